"""The default oracle: hierarchical Bayesian linear models and small networks."""
