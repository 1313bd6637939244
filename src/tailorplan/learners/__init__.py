"""From a log to action values, and the choice among them."""
