"""Calibrate one step's weights on the data, and fit the regression that goes with them."""

from dataclasses import dataclass

import numpy as np

_MOST_LEVERAGE = 0.7


@dataclass(frozen=True, eq=False)
class Basis:
    """p functions of what is known before the action, at k rows."""

    features: np.ndarray  # (k, p)
    ridge: np.ndarray  # (p,) the effective rows that it takes to trust each one


def effective_size(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def balance(basis: Basis, weights: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Tilt `weights` (k,) into shares that nearly give the feature means that `wanted` gives.

    This is ridge calibration from survey sampling, w (1 + features @ b), kept above zero.
    """
    used, share, mean, inverse = _moments(basis, weights)
    tilt = inverse @ (wanted @ basis.features / wanted.sum() - mean)
    tilted = np.zeros(len(weights))
    tilted[used] = share * np.maximum(1 + (basis.features[used] - mean) @ tilt, 0.05)
    return tilted / tilted.sum()


def regress(basis: Basis, weights: np.ndarray, outcome: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted ridge regression: the fitted values (k,) and each row's leverage (k,)."""
    leverage = np.zeros(len(weights))
    if not weights.any():
        return np.zeros(len(weights)), leverage
    used, share, mean, inverse = _moments(basis, weights)
    centred = basis.features[used] - mean
    slopes = inverse @ ((share * outcome[used]) @ centred)
    leverage[used] = np.minimum(share * (1 + ((centred @ inverse) * centred).sum(1)), _MOST_LEVERAGE)
    return share @ outcome[used] + basis.features @ slopes - mean @ slopes, leverage


def _moments(basis: Basis, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The rows with weight, their shares, their feature means and the inverse of the ridged covariance."""
    used = np.flatnonzero(weights)
    share = weights[used] / weights.sum()
    mean = share @ basis.features[used]
    scaled = (basis.features[used] - mean) * np.sqrt(share)[:, None]
    return used, share, mean, np.linalg.inv(scaled.T @ scaled + np.diag(basis.ridge / effective_size(share)))
