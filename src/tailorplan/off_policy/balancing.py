"""Calibrate one stage's weights on the data, and fit the regression that goes with them."""

from dataclasses import dataclass

import numpy as np

_MOST_LEVERAGE = 0.7
_NEWTON_STEPS = 25
_TOLERANCE = 1e-3  # of a coefficient


@dataclass(frozen=True, eq=False)
class Basis:
    """p functions of what is known before the action, at k rows. The first is the constant 1."""

    features: np.ndarray  # (k, p)
    ridge: np.ndarray  # (p,) each one's penalty, in effective rows
    # (k, p) the features less their discounted values at the next row, if that is of the same stage
    net: np.ndarray | None = None
    # (p,) multiplies the ridge in `balance`, where a feature is better left to the regression
    balance_factor: np.ndarray | float = 1.0

    def used(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The rows with weight, their features, their net features, and the penalty (p,)."""
        rows = np.flatnonzero(weights)
        features = self.features[rows].astype(float)
        net = features if self.net is None else self.net[rows].astype(float)
        return rows, features, net, self.ridge * abs(weights[rows] @ net[:, 0]) / effective_size(weights)


def effective_size(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def balance(basis: Basis, weights: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Tilt `weights` (k,) so that they nearly give the net features the totals `wanted` (p,).

    This is entropy balancing (Hainmueller, 2012) with a ridge: w exp(features @ b), by Newton's method.
    """
    weights = weights * wanted[0] / (weights.sum() if basis.net is None else weights @ basis.net[:, 0])
    rows, features, net, penalty = basis.used(weights)
    penalty = penalty * basis.balance_factor

    def state(tilt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tilted = weights[rows] * np.exp(np.minimum(features @ tilt, 30))
        return tilted, wanted - tilted @ net - penalty * tilt

    tilted, gap = state(tilt := np.zeros(len(wanted)))
    for _ in range(_NEWTON_STEPS):
        step = np.linalg.solve((net.T * tilted) @ features + np.diag(penalty), gap)
        while np.linalg.norm((trial := state(tilt + step))[1]) > np.linalg.norm(gap) and _large(step):
            step /= 2
        tilt, (tilted, gap) = tilt + step, trial
        if not _large(step):
            break
    weights[rows] = tilted * wanted[0] / (tilted @ net[:, 0])
    return weights


def regress(basis: Basis, weights: np.ndarray, outcome: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted ridge regression of `outcome` (k, J): the coefficients (p, J) and each row's leverage (k,).

    Where the basis has net features, they are the regressors and the features their instruments.
    """
    leverage = np.zeros(len(weights))
    if not weights.any():
        return np.zeros((len(basis.ridge), outcome.shape[1])), leverage
    rows, features, net, penalty = basis.used(weights)
    weighted = features.T * weights[rows]
    projector = np.linalg.inv(weighted @ net + np.diag(penalty)) @ weighted
    leverage[rows] = np.einsum("kp,pk->k", net, projector).clip(0, _MOST_LEVERAGE)
    return projector @ outcome[rows], leverage


def implied(basis: Basis, weights: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """(k,) each row's weight in the sum that `regress` predicts for features with the totals `wanted` (p,).

    The regression makes up for what `weights` leave unbalanced, and these weights show the added variance.
    """
    rows, features, net, penalty = basis.used(weights)
    tilt = np.linalg.solve(
        (net.T * weights[rows]) @ features + np.diag(penalty), wanted - weights[rows] @ net
    )
    found = weights.copy()
    found[rows] *= 1 + features @ tilt
    return found


def _large(step: np.ndarray) -> bool:
    return bool(np.abs(step).max() > _TOLERANCE)
