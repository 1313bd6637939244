"""Outcomes that are missing at random, given the history and the action: doubly robust pseudo-outcomes.

    pseudo-outcome = predicted + 1[known] · (outcome - predicted) / P(known)

Its mean is right if either model is (Robins, Rotnitzky and Zhao, 1994). Both are fitted out of fold.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan.data.transitions import Transitions
from tailorplan.off_policy.overlap import SELDOM_STAYS
from tailorplan.off_policy.probabilities import MOST_ROWS, ROUNDS, Choices
from tailorplan.regression.columns import indicators
from tailorplan.regression.regressor import fit_regression

_MOST_ACTIONS = 32


def with_actions(rows: Transitions) -> tuple[np.ndarray, np.ndarray]:
    """(m, f) what was known at each row and its action, and (f,) how likely each is to matter."""
    taken = indicators(rows.episodes.action, _MOST_ACTIONS)
    x = np.column_stack([rows.known.values, taken]).astype(np.float32)
    return x, np.append(rows.known.relevance, np.full(taken.shape[1], 2.0))


@dataclass(frozen=True, eq=False)
class Missingness:
    """Which of a log's m rows have some outcome."""

    rows: Transitions
    known: np.ndarray  # (m,) bool
    fold: np.ndarray  # (n,)
    seed: int

    @cached_property
    def probability(self) -> np.ndarray:
        """(m,) of having the outcome; 1 at a step where all do."""
        probability, choices = np.ones(len(self.rows)), self._choices
        x, relevance = self._inputs
        found = choices.cross_fit(x[self._exposed], relevance, self.seed, MOST_ROWS)[1]
        probability[self._exposed] = choices.calibrated(found)[:, 1]
        return probability * (np.bincount(self.rows.stage, self.known) > 0)[self.rows.stage]

    @property
    def unseen(self) -> np.ndarray:
        """(m,) bool: such rows seldom or never have the outcome."""
        return self.probability < SELDOM_STAYS

    @property
    def is_predictable(self) -> bool:
        """Whether the history tells who is missing, beyond the step and the action."""
        known = self.rows.known
        return self._choices.depend_on(known.values[self._exposed], known.relevance, self.seed)

    def completed(self, outcome: np.ndarray) -> np.ndarray:
        """(m,) the pseudo-outcomes of `outcome` (m,), whose values at the other rows are not read."""
        (x, relevance), predicted = self._inputs, np.zeros(len(outcome))
        fold, exposed = self.fold[self.rows.episodes.case], self._exposed
        if not (usable := exposed & self.known).any():
            return np.where(self.known, outcome, 0)
        centre = np.median(outcome[usable])

        def fit(held: np.ndarray) -> None:
            train = usable & ~held if (usable & ~held).any() else usable
            model = fit_regression(
                x[train], outcome[train] - centre, relevance=relevance, rounds=ROUNDS, seed=self.seed
            )
            predicted[held] = model.predict(x[held])

        list(in_threads(fit, [exposed & (fold == k) for k in np.unique(fold[exposed])]))
        predicted = (predicted + centre).clip(outcome[usable].min(), outcome[usable].max())
        residual = np.where(self.known, outcome - predicted, 0) / self.probability.clip(SELDOM_STAYS)
        return np.where(exposed, predicted + residual, outcome)

    @cached_property
    def _exposed(self) -> np.ndarray:
        """(m,) bool: the rows of the steps at which some are missing."""
        return (np.bincount(self.rows.stage, ~self.known) > 0)[self.rows.stage]

    @cached_property
    def _inputs(self) -> tuple[np.ndarray, np.ndarray]:
        return with_actions(self.rows)

    @cached_property
    def _choices(self) -> Choices:
        rows, episodes, some = self.rows, self.rows.episodes, self._exposed
        shape = len(rows.stages), len(rows.schema.space.actions), 2
        open_, fold = np.ones((some.sum(), 2), bool), self.fold[episodes.case[some]]
        return Choices(shape, rows.stage[some], episodes.action[some], open_, self.known[some] * 1, fold)
