"""Supervised learning: our regressor, the scikit-learn adapter, and folds."""
