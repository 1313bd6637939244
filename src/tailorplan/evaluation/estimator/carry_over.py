"""Allow for late effects of a case's earlier actions that the model has missed.

Short traces let a row stand for the policy's though its case has left the policy before, perhaps many times.
If each departure has a slight lasting effect, as a message that tires a customer does, the errors add up over
the steps. So the TD residuals are regressed on the count of earlier departures, with one slope for all steps.
The departures' random part is the instrument. Under the policy the count is 0, which gives the bias.
"""

import numpy as np

from tailorplan.off_policy.behaviour import Behaviour

_NOTABLE = 1.5  # standard errors, up to which no correction is made


def carry_over(
    behaviour: Behaviour, action: np.ndarray, weight: np.ndarray, residual: np.ndarray
) -> tuple[float, np.ndarray]:
    """What to add to the mean of the scores, and to each episode's (n,) for the sake of their variance.

    The correction is shrunk as James and Stein's estimator is, since it is noisy and mostly not needed.

    Args:
        action: (m,) the policy's.
        weight: (m,) the rows' discounted weights.
        residual: (m,) before targeting.
    """
    rows, episodes = behaviour.rows, behaviour.rows.episodes
    departs = action != episodes.action
    count, none = episodes.before(departs * 1.0), (0.0, np.zeros(len(episodes)))
    used = ~departs & ~(rows.lost & rows.schema.ongoing)
    if not (gap := weight @ count / len(episodes)):
        return none

    def centred(column: np.ndarray) -> np.ndarray:
        means = np.bincount(rows.stage, column * used) / np.bincount(rows.stage, used).clip(1)
        return (column - means[rows.stage]) * used

    instrument = centred(episodes.before(departs - 1 + behaviour.probability_of(action).astype(float)))
    if (strength := instrument @ count) <= 0:
        return none
    error = centred(residual)
    slope = instrument @ error / strength
    influence = np.bincount(episodes.case, instrument * (error - slope * centred(count))) / strength
    variance = max(influence @ influence, np.mean(error[used] ** 2) * (instrument @ instrument) / strength**2)
    share = max(1 - _NOTABLE**2 * variance / (slope**2 + 1e-300), 0)
    return float(-share * slope * gap), -np.sqrt(share) * gap * influence * len(episodes) / rows.case_weight
