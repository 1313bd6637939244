"""Small operations on a column of numbers for each row."""

import numpy as np


def departures(outcome: np.ndarray, group: np.ndarray) -> np.ndarray:
    """(m,) each row's outcome less its group's mean."""
    return outcome - np.bincount(group, outcome)[group] / np.bincount(group)[group]


def determines(key: np.ndarray, outcome: np.ndarray) -> bool:
    """Whether rows with the same key (m,) always have the same outcome."""
    _, first, same = np.unique(key, return_index=True, return_inverse=True)
    return bool((outcome == outcome[first[same]]).all())


def commonest(codes: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` of the codes that occur, the commonest first."""
    counts = np.bincount(codes)
    return np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))]


def standardised(columns: np.ndarray, limit: float = np.inf) -> np.ndarray:
    """(m, k) with mean 0, unit variance, and no value beyond `limit`. A constant column becomes 0."""
    centred = columns - columns.mean(0)
    spread = np.where(np.ptp(columns.astype(float, copy=False), axis=0) > 0, centred.std(0), np.inf)
    return (centred / spread.clip(1e-300)).clip(-limit, limit)


def indicators(codes: np.ndarray, most: int) -> np.ndarray:
    """(m, up to `most`) a column for each of the commonest codes."""
    return codes[:, None] == commonest(codes, most)
