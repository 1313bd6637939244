"""Estimates in words, tables, figures and HTML."""
