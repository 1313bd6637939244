"""Any scikit-learn estimator as an oracle. It learns how the context corrects a context-free model."""
