"""From tables of timestamped events to a long table of decisions."""
