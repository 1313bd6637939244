"""Find the cases that a policy takes where the log has nothing to show."""

import numpy as np

from tailorplan.evaluation.practice import Practice, least_chance

LEAST_EFFECTIVE = 5.0
"""A step with a smaller effective sample size tells nothing."""
MOST_UNCOVERED = 0.1
"""If the log does not show what happens to more than this share of cases, it cannot tell."""


def unsupported(
    practice: Practice, action: np.ndarray, rows: np.ndarray, before: np.ndarray, after: np.ndarray
) -> float:
    """The weight at `rows` for which the log does not show the policy's `action`."""
    episodes, chance = practice.episodes, practice.chances[rows, action]
    rare = chance < 2 * least_chance(practice.chances.shape[1])
    ruled_out = (action != episodes.action[rows]) & (practice.propensity[rows] > 0.999)
    return shortfall(before, after, rare | ruled_out)


def shortfall(before: np.ndarray, after: np.ndarray, suspect: np.ndarray) -> float:
    """The weight that a step of inverse probability weighting loses, beyond what chance explains.

    With overlap, `after` and `before` have the same expected total. Two standard errors are allowed
    among the `suspect` rows, and five among all.
    """

    def lost(rows: np.ndarray | slice, errors: float) -> float:
        return float((before[rows] - after[rows]).sum() - errors * np.linalg.norm(after[rows]))

    return max(0.0, lost(suspect, 2), lost(slice(None), 5))
