"""What a policy is worth, from a log: estimates, intervals and diagnostics."""
