"""Simulators: the batched protocol, the one rollout loop, Gymnasium, and the built-in problems."""
