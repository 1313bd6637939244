"""The nuisance estimates that all learners share. A training fold takes those of its whole log."""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.transitions import Transitions
from tailorplan.learners.practice import Practice
from tailorplan.off_policy.behaviour import Behaviour

_LEAST_STAY = 0.12  # the probability of staying under observation


@dataclass(frozen=True, eq=False)
class Nuisances:
    """For m rows."""

    practice: Practice
    probabilities: np.ndarray  # (m, A) of the actions under practice, out of fold
    propensity: np.ndarray  # (m,) of the logged action: as logged, or else as estimated
    open: np.ndarray  # (m, A) 0 for an action that the log supports there, and else -inf
    censoring_weight: np.ndarray  # (m,) the inverse probability of censoring weight

    def returns(self, rows: Transitions, value: np.ndarray, expected: np.ndarray, trace: float) -> np.ndarray:
        """(m,) λ-returns: r + discount * (V + trace * (return - Q)), where V and Q are of the next row.

        value (m,) is V under the policy to follow, and expected (m,) is Q at the logged action.
        """
        y = rows.episodes.reward.copy()
        for here in reversed(rows.by_step):
            after = here[rows.followed[here]] + 1
            later = value[after] + trace * self.censoring_weight[after] * (y[after] - expected[after])
            y[after - 1] += rows.schema.discount * later
        return y

    def precision(self, rows: Transitions, residual: np.ndarray) -> np.ndarray:
        """(m,) the rows' weights, over the variance of `residual` (m,) at each step."""
        step, weight = rows.episodes.step, rows.weight * self.censoring_weight
        squares = weight * residual**2
        overall = squares.sum() / (weight.sum() + 1e-12) + 1e-300
        variance = (np.bincount(step, squares) + 20 * overall) / (np.bincount(step, weight) + 20)
        return weight / np.maximum(variance, 0.1 * overall)[step]


def nuisances_of(rows: Transitions, seed: int) -> Nuisances:
    if rows.whole is None:
        return rows.shared(_fit, seed)
    practice, *arrays = vars(nuisances_of(rows.whole, seed)).values()
    return Nuisances(practice, *(each[rows.places] for each in arrays))


def _fit(rows: Transitions, seed: int) -> Nuisances:
    """A censored row had not ended, so its weight goes to similar rows that went on.

    Where hardly any went on, the rows that ended would bias the fit, and are left out too.
    """
    behaviour = Behaviour.of(rows, seed)
    policy, probabilities = behaviour.fitted
    practice, stay = Practice.of(rows, policy), behaviour.stay
    known = ~rows.lost & rows.followed_up & (rows.final | (stay > _LEAST_STAY))
    censoring_weight = known / np.where(rows.followed, stay.clip(_LEAST_STAY), 1)
    open_ = practice.open(rows.bare, probabilities)
    return Nuisances(practice, probabilities, behaviour.propensity_by(probabilities), open_, censoring_weight)
