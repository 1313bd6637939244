"""The built-in problems. All are invented, and none is advice."""
