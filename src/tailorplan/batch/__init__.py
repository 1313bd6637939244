"""Decide for files and folders of any size."""
