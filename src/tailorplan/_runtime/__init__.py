"""Compiling, workers, progress, display and safe writing: what knows nothing of policies."""
