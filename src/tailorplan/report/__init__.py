"""The HTML report on an estimate."""
