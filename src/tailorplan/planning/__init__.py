"""Backward induction, policy iteration, reachability and occupancy: arrays in, arrays out."""
