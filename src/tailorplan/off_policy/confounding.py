"""Check whether confounding is left where practice follows a rule.

Near the rule's boundary, the nuisance models misclassify a case's side, while its action reveals it. So there
the side is a residual confounder. The true exceptions, far from the boundary, do not share that bias. If the
rows near it are a mixture of the two sides, their gain is linear in the propensity. So the apparent gain is
also regressed on the share of the action's variance that an unknown side could explain. A slope shows that
something still predicts both residuals.
"""

import numpy as np

from tailorplan.off_policy.behaviour import Behaviour

_RULE = 0.8  # between the plateaus' probabilities, from which practice wholly counts as a rule
_RELIABILITY = 0.5  # noise in the estimated propensities attenuates the slope about so far


def hidden_bias(
    behaviour: Behaviour, action: np.ndarray, advantage: np.ndarray, residual: np.ndarray
) -> np.ndarray:
    """(2, m) how far the truth may lie below and above the estimate at each row, with signs.

    Each end allows for at least the slope's standard error. Both fade as practice becomes less of a rule,
    since a middling propensity is then true, and an effect may well vary with it.

    Args:
        action: (m,) the policy's.
        advantage: (m,) the model's, of that action over the logged one.
        residual: (m,) before targeting.
    """
    rows = behaviour.rows
    p = behaviour.probability_of(action).astype(float).clip(behaviour.floor, 1 - behaviour.floor)
    weight = p * (1 - p) * behaviour.estimated * ~(rows.lost & rows.schema.ongoing)
    if not weight.any():
        return np.zeros((2, len(p)))
    low, high = behaviour.plateaus
    by_side = ((p - low) * (high - p)).clip(0) / (p * (1 - p))
    effect = (advantage + ((action == rows.episodes.action) / p - 1) * residual) / (1 - p)
    x = np.column_stack([by_side, np.ones(len(p)), p / (1 - p)])
    projector = np.linalg.pinv((x.T * weight) @ x, 1e-9) @ (x.T * weight)
    slopes = projector @ effect
    error = np.linalg.norm(np.bincount(rows.unit[rows.episodes.case], projector[0] * (effect - x @ slopes)))
    shift = -slopes[0] / _RELIABILITY
    ends = np.array([min(shift, -error), max(shift, error)]) * min((high - low) / _RULE, 1) ** 4
    return np.outer(ends, by_side * (1 - p) * behaviour.estimated)
