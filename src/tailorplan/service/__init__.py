"""The HTTP service and its log."""
