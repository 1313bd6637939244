"""Compare recent rows with a policy's training log."""
