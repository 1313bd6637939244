"""Weigh the ways to get action values by what happened to held-out episodes."""

import numpy as np

from tailorplan.learners.a_learning import Returns

_DOUBT = 0.25  # the standard deviation of a weight, before the evidence
_LEAST_WEIGHT = 0.08


def weigh(returns: Returns, advantages: np.ndarray, belief: np.ndarray) -> np.ndarray:
    """Regress the returns on the members' held-out advantages (members, m, A), with weights kept positive.

    The returns add back later regrets, which depend on the weights, so this is repeated.
    """
    from scipy.optimize import nnls

    advantages = advantages - (advantages * returns.probabilities).sum(2, keepdims=True)
    x, weights = advantages[:, *returns.taken].T, belief
    for _ in range(3):
        blended = np.tensordot(weights, advantages, 1)
        returns.fit_level(returns.targets(blended, returns.trace), blended, 2)
        y, precision = returns.unexplained - returns.luck, returns.precisions
        residual = y - x @ weights
        # Heavy rows are often noisy ones too, so the evidence is scaled by its sandwich variance.
        size = (x * x).sum(1) * precision
        scale = np.sqrt(precision * size.sum() / (size @ (precision * residual**2) + 1e-300))
        design = np.vstack([x * scale[:, None], np.eye(len(belief)) / _DOUBT])
        weights = nnls(design, np.append(y * scale, belief / _DOUBT))[0]
        weights = weights / weights.sum() if weights.any() else belief
    weights = np.where(weights < _LEAST_WEIGHT, 0, weights)
    return weights / weights.sum()
