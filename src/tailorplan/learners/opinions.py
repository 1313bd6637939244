"""Several candidates' action values on a log's rows, and the policies that follow from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.data.transitions import Transitions
from tailorplan.learners.critic import Critic, long_trace
from tailorplan.learners.practice import Practice
from tailorplan.learners.shared_nuisances import Nuisances
from tailorplan.regression.columns import departures


@dataclass(frozen=True, eq=False)
class Opinions:
    """Of k candidates on m rows. A blend is given by its `weights` (k,)."""

    rows: Transitions
    nuisances: Nuisances
    q: np.ndarray  # (k, m, A)
    far_sighted: np.ndarray  # (k,) bool: the values are returns, and do not only rank the actions
    actions: dict[int, np.ndarray]  # (m,) of a candidate that has its own rule for deciding

    @cached_property
    def levels(self) -> np.ndarray:
        """(k, m) the mean value of practice's actions."""
        return np.einsum("kma,ma->km", self.q, self.nuisances.probabilities.astype(float) / self._totals)

    @cached_property
    def advantages(self) -> np.ndarray:
        """(k, m, A) over that."""
        return self.q - self.levels[..., None]

    @cached_property
    def usual(self) -> np.ndarray:
        """(m,) practice's likeliest action."""
        return self.nuisances.probabilities.argmax(1)

    def blended(self, weights: np.ndarray) -> np.ndarray:
        """(m, A) advantages."""
        return np.tensordot(weights, self.advantages, 1)

    def policy(self, weights: np.ndarray, practice: Practice | None = None) -> np.ndarray:
        """(m,) a blend's actions, within the reach of `practice` if that is given."""
        nuisances, used = self.nuisances, np.flatnonzero(weights).tolist()
        penalised = self.blended(weights / weights.sum()) + nuisances.open - nuisances.practice.penalty
        free = self.actions[used[0]] if len(used) == 1 and used[0] in self.actions else penalised.argmax(1)
        if practice is None:
            return free
        within = practice.within_reach(nuisances.probabilities)[np.arange(len(free)), free]
        return np.where(within, free, practice.restrained(penalised, nuisances.probabilities).argmax(1))

    def critic(self, weights: np.ndarray, greedy: bool, trace: float, seed: int) -> Critic:
        """See `Critic.fit`. Weights that sum to less than 1 shrink the advantages."""
        levels = np.vstack(
            [self._level(weights), self.levels[self.far_sighted][: None if self.far_sighted.sum() > 1 else 0]]
        )
        return Critic.fit(self.rows, self.nuisances, self.blended(weights), levels, greedy, trace, seed)

    def returns(self, weights: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """(m,) from each row on, had the actions been the best: the logged ones, plus their regrets.

        effects (k,): the weights of the candidates whose advantages are in the rewards' units.
        """
        rows, advantages, level = self.rows, self.blended(effects), self._level(weights)
        taken, best = (
            advantages[np.arange(len(rows)), rows.episodes.action],
            (advantages + self.nuisances.open).max(1),
        )
        return self.nuisances.returns(rows, level + best, level + taken, long_trace(rows)) + best - taken

    def _level(self, weights: np.ndarray) -> np.ndarray:
        """(m,) the rows' values, by the candidates that have any, or else by the logged returns' means."""
        if (among := (weights + 1e-6) * self.far_sighted).any():
            return among @ self.levels / among.sum()
        rows, zero = self.rows, np.zeros(len(self.rows))
        if rows.schema.ongoing:
            return zero + rows.episodes.reward.mean() / (1 - rows.schema.discount * (1 - rows.ended.mean()))
        returns = self.nuisances.returns(rows, zero, zero, 1.0)
        return returns - departures(returns, rows.stage)

    @property
    def _totals(self) -> np.ndarray:
        """(m, 1) about 1. Their rounding must not leak a large level into the advantages."""
        return self.nuisances.probabilities.sum(1, float, keepdims=True)
