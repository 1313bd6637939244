"""Users' tables, from memory or from files, as columns that can name the place of a bad value."""
