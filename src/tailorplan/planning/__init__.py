"""Backward induction, reachability and occupancy: arrays in, arrays out."""
