"""Several candidates' action values on a log's rows, and the policies that follow from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.data.transitions import Transitions
from tailorplan.learners.critic import Critic, long_trace, regress_returns
from tailorplan.learners.practice import Practice
from tailorplan.learners.shared_nuisances import Nuisances
from tailorplan.regression.columns import departures


@dataclass(frozen=True, eq=False)
class Predictions:
    """Of k candidates on m rows. An ensemble is given by its `weights` (k,)."""

    rows: Transitions
    nuisances: Nuisances
    q: np.ndarray  # (k, m, A)
    gives_returns: np.ndarray  # (k,) bool: the values are returns, and do not only rank the actions
    actions: dict[int, np.ndarray]  # (m,) of a candidate that has its own rule for deciding

    @cached_property
    def levels(self) -> np.ndarray:
        """(k, m) the mean value of practice's actions."""
        probabilities = self.nuisances.probabilities
        # They sum to 1 only in single precision, which would leak a large level into the advantages.
        return np.einsum("kma,ma->km", self.q, probabilities / probabilities.sum(1, float, keepdims=True))

    @cached_property
    def advantages(self) -> np.ndarray:
        """(k, m, A) over that."""
        return self.q - self.levels[..., None]

    @cached_property
    def usual(self) -> np.ndarray:
        """(m,) practice's likeliest action."""
        return self.nuisances.probabilities.argmax(1)

    def stacked(self, weights: np.ndarray) -> np.ndarray:
        """(m, A) advantages."""
        return np.tensordot(weights, self.advantages, 1)

    def policy(self, weights: np.ndarray, practice: Practice | None = None) -> np.ndarray:
        """(m,) an ensemble's actions, within the reach of `practice` if that is given."""
        nuisances, used = self.nuisances, np.flatnonzero(weights).tolist()
        penalised = self.stacked(weights / weights.sum()) + nuisances.open - nuisances.practice.penalty
        free = self.actions[used[0]] if len(used) == 1 and used[0] in self.actions else penalised.argmax(1)
        if practice is None:
            return free
        within = practice.within_reach(nuisances.probabilities)[np.arange(len(free)), free]
        return np.where(within, free, practice.restrained(penalised, nuisances.probabilities).argmax(1))

    def critic(self, weights: np.ndarray, greedy: bool, trace: float, seed: int) -> Critic:
        """For the best actions at later rows if `greedy`, and else for those of practice.

        Weights that sum to less than 1 shrink the advantages.
        """
        rows, nuisances, advantages = self.rows, self.nuisances, self.stacked(weights)
        several = self.gives_returns & (self.gives_returns.sum() > 1)
        levels = np.vstack([self._level(weights), self.levels[several]])
        taken = advantages[np.arange(len(rows)), rows.episodes.action]
        best = np.nan_to_num((advantages + nuisances.open).max(1), neginf=0) * greedy
        long = nuisances.returns(rows, levels[0] + best, levels[0] + taken, long_trace(rows))
        # The baseline also reads the earlier advantages that no reward has shown yet, for delayed rewards.
        delayed = rows.episodes.before(taken - rows.episodes.reward)
        x = np.hstack([rows.x, np.column_stack([delayed, *levels])], dtype=np.float32)
        relevance, weight = rows.history.relevance, rows.weight * nuisances.censoring_weight
        relevance = np.r_[relevance / relevance.sum(), 0.2, np.full(len(levels), 0.3 / len(levels))]
        level = regress_returns(rows, x, long - taken, weight, relevance, 3, seed).predict(x)
        return Critic(rows, nuisances, nuisances.returns(rows, level + best, level + taken, trace) - level)

    def returns(self, weights: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """(m,) from each row on, had the actions been the best: the logged ones, plus their regrets.

        effects (k,): the weights of the candidates whose advantages are in the rewards' units.
        """
        rows, advantages, level = self.rows, self.stacked(effects), self._level(weights)
        taken = advantages[np.arange(len(rows)), rows.episodes.action]
        best = (advantages + self.nuisances.open).max(1)
        return self.nuisances.returns(rows, level + best, level + taken, long_trace(rows)) + best - taken

    def _level(self, weights: np.ndarray) -> np.ndarray:
        """(m,) the rows' values, by the candidates that have any, or else by the logged returns' means."""
        if (among := (weights + 1e-6) * self.gives_returns).any():
            return among @ self.levels / among.sum()
        rows, zero = self.rows, np.zeros(len(self.rows))
        if rows.schema.ongoing:
            return zero + rows.episodes.reward.mean() / (1 - rows.schema.discount * (1 - rows.ended.mean()))
        returns = self.nuisances.returns(rows, zero, zero, 1.0)
        return returns - departures(returns, rows.stage)
