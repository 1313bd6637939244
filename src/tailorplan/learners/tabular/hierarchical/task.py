"""What all families of one part are fitted to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.learners.tabular.hierarchical.design import Design
from tailorplan.learners.tabular.hierarchical.sweep import IDENTITY, LOGISTIC, SOFTMAX


@dataclass(frozen=True, eq=False)
class Task:
    """The m rows of n episodes, with their inputs and targets."""

    design: Design
    x: np.ndarray  # (n, inputs) scaled contexts, the constant first
    link: int
    target: np.ndarray  # (m,) standardised rewards

    @cached_property
    def starts(self) -> np.ndarray:
        """(n + 1,) each episode's first row."""
        return np.searchsorted(self.design.rows.case, np.arange(len(self.x) + 1))

    @cached_property
    def choices(self) -> np.ndarray:
        """(3, m) the first outcome that each row scores, how many it scores, and which of them happened."""
        rows, outcome = self.design.rows, self.design.outcome
        first, count = outcome, np.ones_like(outcome)
        if self.link == SOFTMAX:
            first, count = rows.support.offsets[rows.pair], np.diff(rows.support.offsets)[rows.pair]
        return np.array([first, count, outcome - first], np.int32)

    @cached_property
    def idle(self) -> np.ndarray:
        """(m,) the rows that tell nothing, since a pair's only edge is certain."""
        return (self.link == SOFTMAX) & (self.choices[1] == 1)

    @cached_property
    def by_cell(self) -> np.ndarray:
        """The rows that are not `idle`, in order of the first outcome that they score, and then of step."""
        rows = np.lexsort((self.design.phases[self.design.rows.step].astype(np.int8), self.choices[0]))
        return rows[~self.idle[rows]]

    def rows_of(self, cases: np.ndarray) -> np.ndarray:
        """(m,) whether each row belongs to one of these episodes."""
        return np.bincount(cases, minlength=len(self.x)).astype(bool)[self.design.rows.case]

    def losses(self, scores: np.ndarray, rows: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """The negative log-likelihood of each of these rows, less a constant, given its scores."""
        if self.link == IDENTITY:
            return precision[rows] * (scores[:, 0] - self.target[rows]) ** 2 / 2
        if self.link == LOGISTIC:
            return precision[rows] * (np.logaddexp(0, scores[:, 0]) - scores[:, 0] * self.target[rows])
        _, count, taken = self.choices[:, rows]
        gaps = scores - scores[np.arange(len(rows)), taken, None]
        odds = np.exp(gaps.clip(max=60)) * (np.arange(scores.shape[1]) < count[:, None])
        return precision[rows] * np.log(odds.sum(1))
