"""Users' tables as logs to learn from, and as cases to decide."""
