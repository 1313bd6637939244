"""Density ratios for a modified treatment policy, by classification (Díaz and others, 2023).

Each row appears twice, with its logged action and with the shifted one. The odds that a copy is the shifted
one are the ratio of the two densities, so neither density is estimated.
"""

import numpy as np

from tailorplan.regression.regressor import fit_regression

_SURE = 8.0  # log odds


def shift_ratios(
    x: np.ndarray,
    logged: np.ndarray,
    shifted: np.ndarray,
    fold: np.ndarray,
    weight: np.ndarray | None = None,
    *,
    relevance: np.ndarray | None = None,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Cross-fitted ratios of the shifted action's density to practice's, given the history.

    Args:
        x: (m, f) what was known before each action, with all that the shift reads.
        logged: (m,) the amounts, or (m, g) the actions' features or their labels' indicators.
        shifted: The same for what the rule makes of each.
        fold: (m,) at least two codes. A row's ratios come from the other folds.
        weight: (m,) sampling weights.
        relevance: (f,) how likely each input is to matter; 0 leaves one out.
        seed: For the regressions.

    Returns:
        The ratios (m,) at the logged actions, which weight the rows, and (m,) at the shifted ones. The first
        have a mean under 1, and the second are very large, where the shift leaves the log's support.
    """
    both = np.stack([logged, shifted]).reshape(2, len(x), -1).astype(float)
    if (both[0] == both[1]).all():
        return np.ones(len(x)), np.ones(len(x))
    weight = np.ones(len(x)) if weight is None else weight
    relevance = np.ones(x.shape[1]) if relevance is None else relevance
    # The copies differ only in the action, so the action's inputs weigh as much as all the others.
    relevances = np.append(relevance, np.full(2 * both.shape[2], (relevance.sum() or 1) / both.shape[2]))
    label, ratios = np.repeat([0.0, 1.0], len(x)), np.empty((2, len(x)))
    for k in np.unique(fold):
        training = weight * (fold != k)
        # Under a shift in location, the log ratio is a function of the distance from practice's mean.
        means = [
            fit_regression(x, each, training, relevance=relevance, seed=seed).predict(x) for each in both[0].T
        ]
        inputs = np.vstack([np.hstack([x, each, each - np.column_stack(means)]) for each in both])
        fit = fit_regression(
            inputs, label, np.tile(training, 2), logistic=True, relevance=relevances, seed=seed
        )
        ratios[:, fold == k] = np.exp(fit.predict(inputs).clip(-_SURE, _SURE)).reshape(2, -1)[:, fold == k]
    return ratios[0], ratios[1]
