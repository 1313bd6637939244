"""Samples of a long table."""

import numpy as np

from tailorplan.data.episodes import Episodes

_GOLDEN = (5**0.5 - 1) / 2


def scattered(size: int, most: int) -> np.ndarray | slice:
    """Up to `most` of `size` rows, in order: one from each equal stretch, at a place that has no period.

    A fixed stride would fall in step with the episodes, and never meet some of their steps.
    """
    if size <= most:
        return slice(None)
    edges = np.arange(most + 1) * size // most
    return edges[:-1] + (np.diff(edges) * (np.arange(most) * _GOLDEN % 1)).astype(np.int64)


def some_episodes(episodes: Episodes, among: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    """As many of the episodes `among` as have about this many rows."""
    shuffled = rng.permutation(among)
    return np.sort(shuffled[np.cumsum(episodes.lengths[shuffled]) - episodes.lengths[shuffled] < rows])
