"""Ways to learn a policy: from a log, adaptively, or as the paper does."""
