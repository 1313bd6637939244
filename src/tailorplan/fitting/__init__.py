"""Make a policy from a log, or from a declaration alone."""
