"""Policies and rules of every kind, each as an action for every row of a log."""
