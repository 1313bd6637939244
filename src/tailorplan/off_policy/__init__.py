"""Models of practice and of censoring, importance weights, doubly robust scores and their intervals."""
