"""What an estimate is built from: models of what was done, and of what a policy would bring."""
