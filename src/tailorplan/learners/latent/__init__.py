"""A hidden discrete state behind the measurements: an input-output hidden Markov model."""
