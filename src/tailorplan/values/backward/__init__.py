"""Fit the actions' contrasts on what followed them, with no model of the steps between."""
