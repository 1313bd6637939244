"""From a model to what is worth trying."""
