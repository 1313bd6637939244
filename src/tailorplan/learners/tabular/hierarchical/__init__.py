"""The default oracle: Bayesian linear models and small networks, pooled across steps, states and actions."""
