"""What the log shows of each action: the behaviour policy, and where an action was never tried."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.data.situations import Situations
from tailorplan.data.tags import saveable
from tailorplan.data.transitions import Transitions
from tailorplan.learners.action_values import masked
from tailorplan.regression.classifier import Classifier, fit_classifier

_DUE = 8  # rows that a step should have had of an action, before its absence is no accident
_RARE = 0.004  # a behaviour probability below which a case is not shown to get an action,
_RARE_SHARE = 0.03  # if it is also below this share of the action's overall rate
_SELDOM = 0.3  # of an even share
_MOST_ROWS = 16_000


@saveable("precedent")
@dataclass(frozen=True, eq=False)
class Precedent:
    visits: np.ndarray  # (H, S, A) training rows
    behaviour: Classifier  # the logged actions' probabilities, from the history
    spread: float  # of the rewards

    @classmethod
    def fit(cls, rows: Transitions, seed: int) -> "Precedent":
        episodes, shape = rows.episodes, rows.schema.space.shape
        weight = rows.weight * (np.random.default_rng(seed).random(len(rows.x)) * len(rows.x) < _MOST_ROWS)
        behaviour = fit_classifier(
            rows.x, episodes.action, shape[2], weight, relevance=rows.history.relevance, rounds=6, seed=seed
        )
        return cls(episodes.visits(shape), behaviour, float(rows.history.rewards.spread[0]))

    @cached_property
    def totals(self) -> np.ndarray:
        """(A,) training rows."""
        return self.visits.sum((0, 1))

    @property
    def penalty(self) -> np.ndarray:
        """(A,) what deciding subtracts, so that a few lucky rows do not decide."""
        return self.spread * (2 + 20 / self.totals.clip(1)) / self.totals.clip(1)

    def counts(self, at: Situations) -> tuple[np.ndarray, np.ndarray]:
        return self.visits.sum(0)[at.state], self.visits[np.minimum(at.step, len(self.visits) - 1), at.state]

    def probabilities(self, at: Situations) -> np.ndarray:
        """(m, A) under the behaviour policy."""
        return self.behaviour.probabilities(at.features)[:, : self.visits.shape[2]]

    def offered(self, at: Situations) -> np.ndarray:
        """(m, A) false for an action that the row's step or state lacks beyond chance, as stages do."""
        by_step, by_state = self._lacking
        return ~(by_step.take(at.step, 0, mode="clip") | by_state[at.state])

    def shown(self, at: Situations, probabilities: np.ndarray | None = None) -> np.ndarray:
        """(m, A) whether the log shows each action for such a row. Give its `probabilities`, if at hand."""
        probabilities = self.probabilities(at) if probabilities is None else probabilities
        least = np.where(self._shares > 0, np.minimum(_RARE, _RARE_SHARE * self._shares), np.inf)
        return self.offered(at) & (probabilities >= least)

    def unfamiliarity(self, probabilities: np.ndarray) -> np.ndarray:
        """(m, A) how far an action's standard error in such a row exceeds a usual one, in units of its own.

        It is 0 unless the action is seldom taken there.
        """
        usual = np.sqrt(self._shares / (_SELDOM / len(self._shares)))
        return (np.sqrt(self._shares / probabilities.clip(_RARE)) - np.maximum(usual, 1)).clip(0)

    def open(self, at: Situations, probabilities: np.ndarray | None = None) -> np.ndarray:
        """(m, A) what to add to action values before the best is taken: 0, or -inf."""
        return masked(np.zeros(at.permitted.shape), at.permitted, self.shown(at, probabilities))

    @cached_property
    def _shares(self) -> np.ndarray:
        return self.totals / self.totals.sum()

    @cached_property
    def _lacking(self) -> list[np.ndarray]:
        tables = self.visits.sum(1), self.visits.sum(0)
        return [(rows == 0) & (rows.sum(1, keepdims=True) * self._shares > _DUE) for rows in tables]
