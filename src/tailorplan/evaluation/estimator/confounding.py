"""Check whether confounding is left where practice follows a rule.

Beside the rule's boundary, our models cannot tell which side a case is on, but its action can. So the action
passes for the cause of whatever the sides differ in. The true exceptions, at which the policy's action was
rare, do not share that error. If the model's residuals there are not 0, the rows in doubt hide as much.
"""

import numpy as np

from tailorplan.off_policy.behaviour import Behaviour

RARE = 0.03
"""A probability of the policy's action under practice."""
_SURE = 0.9
_NOTABLE = 2.0  # standard errors


def hidden_bias(behaviour: Behaviour, action: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """(m,) how much the estimate may be too low at each row, for the policy's `action` and TD residuals."""
    rows, likelihood = behaviour.rows, behaviour.probability_of(action).astype(float)
    known, rare = ~(rows.lost & rows.schema.ongoing), (likelihood < RARE) & behaviour.estimated
    found = residual[rare & known & (action == rows.episodes.action)]
    if (
        len(found) < 2
        or abs(found.mean()) <= _NOTABLE * max(found.std(ddof=1), residual[known].std()) / len(found) ** 0.5
    ):
        return np.zeros(len(rows))
    # Of the rows that took the policy's action, the share for which it was the rule's own, less that of all.
    usual = (likelihood - np.median(likelihood[rare])).clip(0)
    doubt = usual * (1 - likelihood) / likelihood.clip(1e-9)
    return found.mean() * doubt * behaviour.estimated * np.mean(behaviour.probabilities.max(1) > _SURE)
