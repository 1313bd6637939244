"""Doubly robust scores, one for each episode, whose mean estimates a policy's value.

    score = V(first row) + sum over rows of weight * (reward + V(next row) - Q(row))

A backward regression on the features that calibrate the weights corrects V and Q. It also brings the
calibration's own noise into the scores.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.evaluation.balancing import Basis, regress
from tailorplan.evaluation.chances import standardised
from tailorplan.evaluation.crossfit import Reading
from tailorplan.evaluation.practice import Practice, commonest
from tailorplan.evaluation.weighting import Weights, weigh

_MOST_STATES = 40


@dataclass(frozen=True, eq=False)
class Scores:
    """One policy's scores on n episodes with m rows."""

    values: np.ndarray  # (n,)
    adjusted: np.ndarray  # (n,) with each residual enlarged by what the regression took from it (HC2)
    weights: Weights
    luck: np.ndarray  # (m,) how far a row's squared residual falls short of the mean of its cell
    span: float  # the range of the residuals: how wrong the model may be where nothing checks it


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores one policy. With `logged` it is logged practice itself, and otherwise deterministic."""

    practice: Practice
    reading: Reading
    logged: bool = False

    @cached_property
    def ratio(self) -> np.ndarray:
        """(m,) the logged action's probability under the policy, over its propensity."""
        agrees = self.reading.action == self.practice.episodes.action
        return agrees / (1.0 if self.logged else self.practice.propensity)

    @cached_property
    def surprise(self) -> np.ndarray:
        """(m,) reward + V(next row) - Q(row). Rows that stayed make up for censored ones."""
        practice, reading = self.practice, self.reading
        seen = practice.kept / practice.stay * (np.roll(reading.value, -1) - reading.ahead)
        ahead = (practice.kept | practice.lost) * reading.ahead + seen
        return practice.episodes.reward + ahead - (reading.value if self.logged else reading.expected)

    def forecast(self, memory: float) -> tuple[float, np.ndarray]:
        """Roughly the variance of one score, and the effective sample sizes (H,), with this memory."""
        weights, start = weigh(self.practice, self.reading, self.ratio, memory), self.reading.value
        start = start[self.practice.episodes.first]
        return start.var() + weights.of_rows**2 @ self._noise / len(start), weights.effective

    def scores(self, memory: float) -> Scores:
        practice, episodes = self.practice, self.practice.episodes
        if self.logged and not practice.lost.any():
            weights = weigh(practice, self.reading, self.ratio, 1.0)
            return Scores(episodes.returns, episodes.returns, weights, 0 * self.ratio, 0.0)
        weights = weigh(practice, self.reading, self.ratio, memory, self._basis)
        w, (correction, residual, leverage) = weights.of_rows, np.zeros((3, len(self.ratio)))
        for rows in filter(len, reversed(practice.by_step)):
            kept, outcome = practice.kept[rows], self.surprise[rows]
            later, inverse = correction[rows[kept] + 1], 1 / practice.stay[rows[kept]]
            carried = w[rows[kept]] * inverse
            usual = carried @ later / carried.sum() if carried.any() else 0.0
            outcome[kept] += usual + inverse * (later - usual)
            outcome[practice.lost[rows]] += usual
            correction[rows], leverage[rows] = regress(self._basis(rows), w[rows], outcome)
            residual[rows] = outcome - correction[rows]
        start = (self.reading.value + correction)[episodes.first]
        return Scores(
            values=start + np.bincount(episodes.case, w * residual),
            adjusted=start + np.bincount(episodes.case, w * residual / np.sqrt(1 - leverage)),
            weights=weights,
            luck=(self._typical(residual**2) - residual**2) * (self.ratio > 0),
            span=float(np.ptp(self.surprise)),
        )

    @cached_property
    def _noise(self) -> np.ndarray:
        return self._typical(self.surprise**2)

    @cached_property
    def _earlier(self) -> np.ndarray:
        """(m,) the sum of earlier surprises, which tells of what the model misses about a case."""
        return self.practice.episodes.before(self.surprise)

    def _typical(self, column: np.ndarray) -> np.ndarray:
        """(m,) the mean over the rows of the same step and state that took the policy's action."""
        episodes, agrees = self.practice.episodes, self.ratio > 0
        cell = episodes.step * len(self.practice.schema.space.states) + episodes.state
        return (np.bincount(cell, column * agrees) / np.maximum(np.bincount(cell, agrees), 1))[cell]

    def _basis(self, rows: np.ndarray) -> Basis:
        """The state, a few summaries of the model and the past, and the context alone and by state."""
        episodes, value = self.practice.episodes, self.reading.value[rows]
        state, x = episodes.state[rows], self.practice.features[episodes.case[rows]]
        level = np.bincount(state, value)[state] / np.bincount(state)[state]
        chance = self.practice.chances[rows, self.reading.action[rows]] * (not self.logged)
        summaries = [level, chance, value, np.log(self.reading.ratio[rows] + 0.05), self._earlier[rows]]
        summary = standardised(np.column_stack(summaries).astype(np.float32).astype(float))
        blocks = [state[:, None] == commonest(state, _MOST_STATES), summary, x, x * summary[:, :1]]
        ridge = [3, 20, 10 + 4 * x.shape[1], 20 + 8 * x.shape[1]]
        return Basis(np.column_stack(blocks), np.repeat(ridge, [block.shape[1] for block in blocks]))
