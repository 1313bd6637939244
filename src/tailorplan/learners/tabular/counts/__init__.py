"""The default model for many states and no telling context: own counts, shrunk toward what is alike."""
