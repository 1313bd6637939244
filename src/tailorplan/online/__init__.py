"""Learn from a simulator."""
