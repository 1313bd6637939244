"""What a column of steps holds, and how it orders each case's rows."""
