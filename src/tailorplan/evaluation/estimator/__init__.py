"""The one doubly robust estimator: weights, scores and intervals."""
