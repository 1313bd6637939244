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
    behaviour: Behaviour,
    action: np.ndarray,
    weight: np.ndarray,
    residual: np.ndarray,
    paid: np.ndarray | None,
) -> tuple[float, np.ndarray]:
    """What to add to the mean of the scores, and to each episode's (n,) for the sake of their variance.

    The correction is shrunk as James and Stein's estimator is, since it is noisy and mostly not needed. Its
    variance also counts where the rewards show a slope that the present does not explain: the model has then
    estimated that slope, with the same noise.

    Args:
        action: (m,) the policy's.
        weight: (m,) the rows' discounted weights.
        residual: (m,) before targeting.
        paid: (m,) the rewards, if the model reads the past.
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

    def fitted(error: np.ndarray) -> tuple[float, np.ndarray, float]:
        """The slope, each episode's influence on it, and the share of it that shrinkage leaves."""
        slope = instrument @ error / strength
        influence = np.bincount(episodes.case, instrument * (error - slope * centred(count))) / strength
        usual = np.mean(error[used] ** 2) * (instrument @ instrument) / strength**2
        return (
            slope,
            influence,
            max(1 - _NOTABLE**2 * max(influence @ influence, usual) / (slope**2 + 1e-300), 0),
        )

    slope, influence, share = fitted(centred(residual))
    counted = share
    if paid is not None:
        x = np.column_stack([*map(centred, rows.present.condensed.values.T), np.zeros(len(rows))])
        counted = max(share, fitted(centred(paid) - x @ np.linalg.lstsq(x.T @ x, x.T @ paid)[0])[2])
    return float(-share * slope * gap), -np.sqrt(counted) * gap * influence * len(episodes) / rows.case_weight
