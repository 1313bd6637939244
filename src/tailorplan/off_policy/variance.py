"""The variance of a weighted mean over few or unequal clusters.

This is Bell and McCaffrey's (2002) bias-reduced estimate with Satterthwaite's degrees of freedom, under
the working model of Imbens and Kolesár (2016): an effect for each cluster, and one for each case.
"""

import numpy as np


def variance_of_mean(unit: np.ndarray, weight: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """The variance, and its degrees of freedom, for `scores` (n,) whose units (n,) are independent."""
    share = weight / weight.sum()
    residual, present = scores - share @ scores, np.bincount(unit) > 0

    def totals(column: np.ndarray) -> np.ndarray:
        return np.bincount(unit, column)[present]

    if present.sum() < 2:
        return np.inf, 0.0
    size, own = totals(share), totals(share**2)
    working = own + _correlation(unit, residual) * (size**2 - own)
    working /= working.sum()
    expected = working * (1 - 2 * size) + size**2  # of a unit's squared total of residuals
    stretch = working / expected
    squares = stretch * totals(share * residual) ** 2
    freedoms = _freedoms(size, working, stretch)
    if squares.any():  # a few large terms also leave few freedoms
        freedoms = min(freedoms, 3 / np.sum((squares / squares.sum()) ** 2))
    return float(squares.sum()), freedoms


def _correlation(unit: np.ndarray, residual: np.ndarray) -> float:
    """Between two cases of one unit, from the analysis of variance. Each unit counts alike."""
    counts = np.bincount(unit)
    if not (spare := len(unit) - np.count_nonzero(counts)):
        return 0.0
    means = np.bincount(unit, residual) / np.maximum(counts, 1)
    within = np.sum((residual - means[unit]) ** 2) / spare
    between = max(means[counts > 0].var(ddof=1) - within * np.mean(1 / counts[counts > 0]), 0)
    return float(between / (between + within)) if between else 0.0


def _freedoms(size: np.ndarray, working: np.ndarray, stretch: np.ndarray) -> float:
    """1 / tr((A C)²), for A = diag(stretch) and C the covariance of the units' totals of residuals.

    C is diag(working) + U M Uᵀ with U = [size, working], so no matrix over the units is built.
    """
    u, m = np.column_stack([size, working]), np.array([[1.0, -1.0], [-1.0, 0.0]])
    low_rank = m @ (u.T * stretch) @ u
    cross = m @ (u.T * stretch**2 * working) @ u
    return float(1 / (np.sum((stretch * working) ** 2) + 2 * np.trace(cross) + np.trace(low_rank @ low_rank)))
