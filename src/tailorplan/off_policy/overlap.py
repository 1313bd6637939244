"""Find positivity violations: the cases that a policy takes where the log has nothing to show."""

from dataclasses import dataclass

import numpy as np

from tailorplan.off_policy.balancing import effective_size
from tailorplan.off_policy.behaviour import Behaviour
from tailorplan.off_policy.importance_weights import Weights

LEAST_EFFECTIVE = 5.0
"""A stage with a smaller effective sample size tells nothing."""
MOST_VIOLATED = 0.1
"""If the log does not show what happens to more than this share of cases, it cannot tell."""
SELDOM_STAYS = 0.02
"""Cases that stay under observation with a lower probability tell nothing of their like."""


@dataclass(frozen=True, eq=False)
class Overlap:
    """At each stage."""

    effective: np.ndarray  # effective sample sizes
    violated: np.ndarray  # the share of all cases whose outcome the log does not show
    floored: np.ndarray  # the share, beyond those, whose weight was lost to the propensities' floor
    clipped: np.ndarray  # the share whose weight was lost to clipping


def unlikely(behaviour: Behaviour, action: np.ndarray) -> np.ndarray:
    """(m,) bool: the behaviour policy seldom or never takes `action` at such a row."""
    ruled_out = (action != behaviour.rows.episodes.action) & (behaviour.propensity > 0.999)
    return ruled_out | (behaviour.probability_of(action) < 2 * behaviour.floor)


def overlap(
    behaviour: Behaviour, weights: Weights, suspect: np.ndarray, floored: np.ndarray, among: np.ndarray
) -> Overlap:
    """For the episodes `among` (n,), given the rows (m,) at which the policy's action is `unlikely`.

    floored (m,): the share of each row's weight that the propensities' floor takes.
    """
    log = behaviour.rows
    inside, cases = among[log.episodes.case], log.case_weight @ among
    effective, violated, withheld, clipped = np.zeros((4, len(log.stages)))
    for stage, rows in enumerate(rows[inside[rows]] for rows in log.stages):
        final, arriving = weights.final[rows], weights.arriving[rows].sum()
        effective[stage] = effective_size(final)
        if effective[stage] < min(LEAST_EFFECTIVE, arriving / 2):  # a few rows may stand for themselves
            violated[stage] += arriving / cases
        elif arriving:
            whole = weights.prior[rows].sum() if log.schema.ongoing else cases
            violated[stage] += _deficit(weights.prior[rows], weights.proposed[rows], suspect[rows]) / whole
            clipped[stage] = (weights.proposed[rows] - weights.capped[rows]).sum() / whole
            withheld[stage] = weights.prior[rows] @ floored[rows] / whole
        if stage + 1 < len(violated):
            going_on, stay = final * log.going_on[rows], behaviour.stay[rows]
            violated[stage + 1] += (
                _deficit(going_on, final * log.followed[rows] / stay, stay < SELDOM_STAYS) / cases
            )
    return Overlap(effective, violated, (withheld - violated).clip(0), clipped)


def _deficit(before: np.ndarray, after: np.ndarray, suspect: np.ndarray) -> float:
    """The weight that a step of inverse probability weighting loses, beyond what chance explains.

    With overlap, `after` and `before` have the same expected total. Two standard errors are allowed
    among the `suspect` rows, and five among all.
    """

    def lost(rows: np.ndarray | slice, errors: float) -> float:
        return float((before[rows] - after[rows]).sum() - errors * np.linalg.norm(after[rows]))

    return max(0.0, lost(suspect, 2), lost(slice(None), 5))
