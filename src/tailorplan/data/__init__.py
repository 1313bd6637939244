"""Labels, columns, episodes and features: the vocabulary of every layer above."""
