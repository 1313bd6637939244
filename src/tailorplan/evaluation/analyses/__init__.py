"""What is asked after the verdict: for whom, at what cost, and how far it can be trusted."""
