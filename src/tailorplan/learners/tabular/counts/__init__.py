"""The default model for many states and no context that matters: own counts, shrunk toward what is alike."""
