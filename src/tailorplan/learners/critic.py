"""The critic: each logged action's λ-return, less a fitted baseline for its row.

That is a noisy estimate of the action's advantage which no candidate has shaped. Policies are compared by it:
by the performance difference lemma, a policy's gain is the sum of its actions' advantages.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.data.transitions import Transitions
from tailorplan.learners.shared_nuisances import Nuisances
from tailorplan.regression.regressor import Regression, fit_regression

_FULL_RETURNS = 8  # the longest horizon at which returns are not cut short by a fitted value
_LONG_TRACE = 0.88


def long_trace(rows: Transitions) -> float:
    """The trace of the returns that a value is fitted to."""
    return 1.0 if rows.history.horizon <= _FULL_RETURNS and not rows.schema.ongoing else _LONG_TRACE


def regress_returns(
    rows: Transitions,
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    relevance: np.ndarray,
    rounds: int,
    seed: int,
) -> Regression:
    """Returns overlap within an episode, so each counts for less than a row."""
    repeats = min(len(rows) / len(rows.episodes), 1 / (1 - _LONG_TRACE)) ** 0.5
    return fit_regression(x, y, weight, relevance=relevance, repeats=repeats, rounds=rounds, seed=seed)


@dataclass(frozen=True)
class Gain:
    """A mean difference in return, for each case."""

    value: float
    error: float  # standard

    @property
    def z(self) -> float:
        return self.value / self.error if self.error else 0.0

    def __add__(self, other: "Gain") -> "Gain":
        return Gain(self.value + other.value, float(np.hypot(self.error, other.error)))


@dataclass(frozen=True, eq=False)
class Critic:
    rows: Transitions
    nuisances: Nuisances
    residual: np.ndarray  # (m,) a λ-return, less the row's value under practice's action

    def gain(self, actions: np.ndarray, others: np.ndarray | None = None) -> Gain:
        """Of `actions` (m,) over `others`, or else over the logged ones, summed over an episode."""
        logged, inverse = self.rows.episodes.action, 1 / self.nuisances.propensity
        weight = self._weight if others is None else self._weight * (actions != others)
        theirs = weight if others is None else weight * inverse * (logged == others)
        return self._contrast(weight, weight * inverse * (logged == actions), theirs)

    def promised_gain(self, advantages: np.ndarray, favourite: np.ndarray) -> Gain:
        """Whether the departures from practice that `advantages` (m, A) recommend paid, where made.

        Practice is its `favourite` (m,), or where that is -1 its own mixture. Every action with a positive
        advantage counts, weighted by its root. One that is far likelier than most such actions counts for
        less: near a deterministic rule's boundary, the propensity model's error looks like randomisation,
        and the comparison is confounded.
        """
        nuisances, logged = self.nuisances, self.rows.episodes.action
        each, probabilities, clear = np.arange(len(logged)), nuisances.probabilities, favourite >= 0
        promise = (advantages + nuisances.open - (clear * advantages[each, favourite])[:, None]).clip(0)
        shares = self._weight[:, None] * np.sqrt(promise)
        if shares.any():
            promising = shares > 0
            usual = 2 * np.quantile(
                probabilities[promising], 0.5, weights=shares[promising], method="inverted_cdf"
            )
            shares *= probabilities * (usual / probabilities.clip(usual + 1e-9)) ** 2
        weight, inverse = shares.sum(1), 1 / nuisances.propensity
        theirs = weight * np.where(clear, inverse * (logged == favourite), 1)
        return self._contrast(weight, shares[each, logged] * inverse, theirs)

    def _contrast(self, weight: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> Gain:
        """The difference of two weighted means, each standing for the rows' `weight` (Hájek's estimator).

        A few rows cannot show their own variance, so it is at least what the residuals of all would give.
        """
        if not (total := weight.sum()):
            return Gain(0.0, 0.0)
        if not (ours.any() and theirs.any()):
            return Gain(0.0, np.inf)
        y = self.residual
        ours = ours / ours.sum()
        theirs = theirs / theirs.sum()
        episodes = self.rows.episodes
        influence = ours * (y - ours @ y) - theirs * (y - theirs @ y)
        seen = np.sum(np.bincount(episodes.groups[episodes.case], influence) ** 2)
        usual = np.average((y - weight @ y / total) ** 2, weights=weight) * np.sum((ours - theirs) ** 2)
        return Gain(float(total * (ours - theirs) @ y), float(total * np.sqrt(max(seen, usual))))

    @cached_property
    def _weight(self) -> np.ndarray:
        """(m,) each row's part in a case's discounted return. An ongoing log's stand for all ages."""
        rows, discount = self.rows, self.rows.schema.discount
        weight = rows.weight * self.nuisances.censoring_weight
        if rows.schema.ongoing:
            return weight / max(weight @ (1 - discount * rows.followed), 1e-9)
        return weight * discount**rows.episodes.step / len(rows.episodes)
