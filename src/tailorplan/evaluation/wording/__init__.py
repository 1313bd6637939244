"""An estimate in words and tables, for the terminal, notebooks and the report."""
