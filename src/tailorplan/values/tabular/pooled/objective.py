"""One family's loss as a function of its effects: the kernels, with their arrays laid out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from tailorplan._runtime.simd import WIDTH, aligned_zeros
from tailorplan.values.tabular.pooled import kernels
from tailorplan.values.tabular.pooled.design import Design, Group

NOISE = 2**14


@cache
def noise() -> np.ndarray:
    """A fixed table of normal numbers. Kernels read it from seeded places."""
    return np.random.default_rng(0).standard_normal(NOISE).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Task:
    """What all families of one part are fitted to."""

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
        if self.link == kernels.SOFTMAX:
            first, count = rows.support.offsets[rows.pair], np.diff(rows.support.offsets)[rows.pair]
        return np.array([first, count, outcome - first], np.int32)

    def losses(self, scores: np.ndarray, rows: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """The negative log-likelihood of each of these rows, less a constant, given its scores."""
        if self.link == kernels.IDENTITY:
            return precision[rows] * (scores[:, 0] - self.target[rows]) ** 2 / 2
        if self.link == kernels.LOGISTIC:
            return precision[rows] * (np.logaddexp(0, scores[:, 0]) - scores[:, 0] * self.target[rows])
        _, count, taken = self.choices[:, rows]
        gaps = scores - scores[np.arange(len(rows)), taken, None]
        odds = np.exp(gaps.clip(max=60)) * (np.arange(scores.shape[1]) < count[:, None])
        return precision[rows] * np.log(odds.sum(1))


class Objective:
    """Effects are the rows of one array (effects, features), group after group.

    Features are the constant, the inputs, padding to whole vectors, and then `units` for each layer.
    Arguments named `live` are (groups, features) booleans: the effects that take part.
    """

    def __init__(self, task: Task, groups: Sequence[Group], inputs: int, units: int) -> None:
        design, rows = task.design, task.design.rows
        self.task, self.inputs, self.units = task, inputs, units
        self.x = np.zeros((len(task.x), inputs + -inputs % WIDTH), np.float32)
        self.x[:, :inputs] = task.x[:, :inputs]
        self.width = self.x.shape[1] + 2 * units
        self.inner = self.width - units if units else 0
        self.stepped = np.array([group.stepped for group in groups])
        self.bounds = np.cumsum([0, *(len(group.codes) for group in groups)])
        self.offsets = np.append(0, np.concatenate([group.counts for group in groups]).cumsum())
        self.slots = np.concatenate([g.slots + np.int32(self.inner * (g.kind != "inner")) for g in groups])
        self.values = np.concatenate([group.values for group in groups])
        self.precision = rows.weight.astype(np.float32)
        self.scores = np.zeros((len(rows.case), task.choices[1].max(initial=1)), np.float32)
        self._views = [self._view(phases) for phases in (0, (design.phases[-1] + 1) * self.stepped.any())]
        self._live: np.ndarray | None = None
        self._leader = np.full(len(self._views[1][1]), -1)
        if task.link == kernels.SOFTMAX:
            blocks = self._leader[self.inner :].reshape(-1, design.block)
            first = self.inner + design.block * np.arange(len(blocks))[:, None]
            blocks[:, : len(rows.support)] = first + rows.support.offsets[rows.support.pair]

    def _view(self, phases: int) -> tuple[Any, ...]:
        """The rows' slots, with this many phases or with none, and room for the slots' weights."""
        task, design, rows = self.task, self.task.design, self.task.design.rows
        block = self.inner + (design.phases[rows.step] + 1) * design.block * (phases > 0)
        first, count, taken = task.choices
        slots = (
            (block + first).astype(np.int32),
            count,
            taken,
            (block + len(design.owner) + design.pair_places[rows.pair]).astype(np.int32),
        )
        odd = (np.arange(self.width) % 2).astype(np.float32)
        data = (self.x, task.starts, *slots, task.target, self.precision, self.inputs, task.link, odd)
        parent = self.inner + np.tile(np.arange(design.block), phases)
        prior = np.append(np.zeros(self.inner), rows.prior * (task.link == kernels.SOFTMAX)).astype(
            np.float32
        )
        return (
            data,
            aligned_zeros((self.inner + design.block + len(parent), self.width)),
            parent,
            prior,
        )

    def arrays(self, live: np.ndarray) -> tuple[Any, np.ndarray, Any]:
        """The kernels' `data`, `weights` and `layout`."""
        if live is not self._live:  # a descent asks many times with the same array
            data, weights, parent, prior = self._views[int(live[self.stepped].any())]
            effects = self.bounds, kernels.live_vectors(live), self.offsets, self.slots, self.values
            self._live, self._arrays = live, (data, weights, (*effects, parent, prior))
        return self._arrays

    def _at(self, live: np.ndarray, effects: np.ndarray) -> tuple[Any, np.ndarray, Any]:
        data, weights, layout = self.arrays(live)
        kernels.expand(layout, effects, effects, noise(), 0, 0.0, weights)
        return data, weights, layout

    def score(self, live: np.ndarray, effects: np.ndarray, cases: np.ndarray) -> np.ndarray:
        """(m, outcomes) scores; only the rows of `cases` are brought up to date."""
        data, weights, _ = self._at(live, effects)
        kernels.sweep(data, cases, weights, None, None, self.scores)
        return self.scores

    def slope(self, live: np.ndarray, effects: np.ndarray, cases: np.ndarray, out: np.ndarray) -> None:
        """Write the loss's gradient along the live effects."""
        data, weights, layout = self._at(live, effects)
        kernels.slopes(data, cases, weights, layout, self.scores, out)

    def curvature(self, live: np.ndarray, effects: np.ndarray, cases: np.ndarray, out: np.ndarray) -> None:
        """Write the Fisher information's diagonal for the live effects."""
        data, weights, layout = self._at(live, effects)
        kernels.curvatures(
            data, cases, weights, layout, self._leader[: len(weights)], noise(), self.scores, out
        )
