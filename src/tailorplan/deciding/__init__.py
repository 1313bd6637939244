"""From action values: choose, flag, explore and share out capacity."""
