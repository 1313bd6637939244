"""Oracles fit the parts of a model from rows."""
