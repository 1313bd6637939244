"""Fit one step from the history, and plan by simulation."""
