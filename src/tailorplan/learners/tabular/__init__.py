"""Fit transitions and rewards from the context, and plan exactly for each case."""
