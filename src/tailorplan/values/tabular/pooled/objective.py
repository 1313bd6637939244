"""One family's loss as a function of its effects: the kernels, with their arrays laid out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from tailorplan._runtime.simd import WIDTH, aligned_zeros
from tailorplan.values.tabular.pooled import kernels
from tailorplan.values.tabular.pooled.design import Design, Group
from tailorplan.values.tabular.pooled.sweep import IDENTITY, LOGISTIC, NOISE, SOFTMAX, Data, scratch, sweep

_SKETCH_ROWS = 3  # of a cell for each input, at least
_SKETCH_SHARE = 12  # of the rows, one in so many

Jitter = tuple[np.ndarray, int, float]
"""Noise on the effects: their deviations, where it starts in the table, and how many deviations it has."""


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
        if self.link == SOFTMAX:
            first, count = rows.support.offsets[rows.pair], np.diff(rows.support.offsets)[rows.pair]
        return np.array([first, count, outcome - first], np.int32)

    @cached_property
    def by_cell(self) -> np.ndarray:
        """The rows that are not `idle`, in order of the first outcome that they score, and then of step."""
        rows = np.lexsort((self.design.phases[self.design.rows.step].astype(np.int8), self.choices[0]))
        return rows[~self.idle[rows]]

    @cached_property
    def idle(self) -> np.ndarray:
        """(m,) the rows that tell nothing, since a pair's only edge is certain."""
        return (self.link == SOFTMAX) & (self.choices[1] == 1)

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


class Objective:
    """Effects are the rows of one array (effects, features), group after group.

    Features are the constant, the inputs, padding to whole vectors, and then `units` for each layer.
    Arguments named `live` are (groups, features) booleans: the effects that take part.
    """

    def __init__(self, task: Task, groups: Sequence[Group], inputs: int, units: int) -> None:
        rows = task.design.rows
        self.task, self.inputs, self.units = task, inputs, units
        self.x = aligned_zeros((len(task.x), inputs + -inputs % WIDTH))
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
        self._room = scratch(self.width, self.scores.shape[1])
        self._live: np.ndarray | None = None
        self._lay_out()

    def _lay_out(self) -> None:
        """Number the slots that some row reads, so that a step's cost follows the log and not the support.

        There are two views of them: with the shared block alone, and with the phases too.
        """
        task, design, rows, inner = self.task, self.task.design, self.task.design.rows, self.inner
        (first, count, taken), idle = task.choices, task.idle
        shift = len(design.owner) + design.pair_places[rows.pair] * (~idle & (self.units > 0))
        first, phase = first * ~idle, (design.phases[rows.step] + 1) * self.stepped.any()
        leader = np.arange(design.block)
        if task.link == SOFTMAX:
            leader[: len(rows.support)] = rows.support.offsets[rows.support.pair]
        used = np.zeros((phase.max(initial=0) + 1, design.block), bool)
        used[phase, first] = used[0, first] = used[0, shift] = True
        used = used[:, leader]
        kept = np.append(np.ones(inner, bool), used)
        place = (kept.cumsum() - 1).astype(np.int32)
        by_block = place[inner:].reshape(used.shape)

        entries = np.append(kept, False).take(self.slots, mode="clip")
        self._effects = (
            np.append(0, entries.cumsum())[self.offsets],
            place[self.slots[entries]],
            self.values[entries],
        )
        shared = (task.link == SOFTMAX) & (leader < len(design.owner))
        self._leader = np.append(np.full(inner, -1), np.where(shared, by_block[:, leader], -1)[used])
        prior = np.zeros(design.block, np.float32)
        prior[: len(rows.prior)] = rows.prior * (task.link == SOFTMAX)
        prior = np.append(np.zeros(inner, np.float32), prior[used[0]])
        parent = by_block[0, np.nonzero(used[1:])[1]].astype(np.int64)
        weights = aligned_zeros((len(prior) + len(parent), self.width))
        self._planes = aligned_zeros((2 * weights.size,))
        seen = taken.astype(np.float32) if task.link == SOFTMAX else task.target
        precision = self.precision * ~idle if task.link == SOFTMAX else self.precision
        by_row = by_block[0, first], count, by_block[0, shift], seen, precision
        data = Data(self.x, task.starts, *by_row, self.inputs, task.link)
        self._views = (
            (data, weights[: len(prior)], parent[:0], prior),
            (data._replace(first_slot=by_block[phase, first]), weights, parent, prior),
        )

    def arrays(self, live: np.ndarray) -> tuple[Data, np.ndarray, Any]:
        """The kernels' `data`, `weights` and `layout`."""
        if live is not self._live:  # a descent asks many times with the same array
            data, weights, parent, prior = self._views[int(live[self.stepped].any())]
            effects = self.bounds, kernels.live_vectors(live), *self._effects
            self._live, self._arrays = live, (data, weights, (*effects, parent, prior))
        return self._arrays

    def score(self, live: np.ndarray, effects: np.ndarray, cases: np.ndarray) -> np.ndarray:
        """(m, outcomes) scores; only the rows of `cases` are brought up to date."""
        self._sums(live, effects, cases, 0)
        return self.scores

    def slope(
        self,
        live: np.ndarray,
        effects: np.ndarray,
        cases: np.ndarray | Data,
        out: np.ndarray,
        jitter: Jitter | None = None,
    ) -> None:
        """Write the loss's gradient along the live effects, on these cases or on a `sketch`."""
        kernels.slopes(self.arrays(live)[2], self._sums(live, effects, cases, 1, jitter), out)

    def curvature(self, live: np.ndarray, effects: np.ndarray, cases: np.ndarray, out: np.ndarray) -> None:
        """Write the Fisher information's diagonal for the live effects."""
        sums = self._sums(live, effects, cases, 2)
        kernels.curvatures(self.arrays(live)[2], self._leader[: sums.shape[1]], sums, out)

    def sketch(self, live: np.ndarray, cases: np.ndarray) -> Data | None:
        """A few rows of each cell, weighted to have about the curvature of all; None if that saves little.

        They are evenly spaced along the cell's precision. With no context, one row has it exactly.
        """
        data, case, rows = self.arrays(live)[0], self.task.design.rows.case, self.task.by_cell
        rows = rows[np.bincount(cases, minlength=len(self.x)).astype(bool)[case[rows]]]
        bounds = np.flatnonzero(np.diff(data.first_slot[rows], prepend=-1, append=-1))
        most = max(_SKETCH_ROWS * self.inputs, len(rows) // _SKETCH_SHARE // max(len(bounds), 1))
        counts = np.diff(bounds).clip(max=1 if self.inputs == 1 else most)
        if 2 * counts.sum() >= len(rows):
            return None
        running = np.append(0, self.precision[rows].cumsum(dtype=float))
        weight = (np.diff(running[bounds]) / counts).repeat(counts)
        picked = rows[np.searchsorted(running, weight.cumsum() - weight / 2).clip(1, len(rows)) - 1]
        order = picked.argsort()  # a cell's rows would each wait for the last one's sums
        picked, weight = picked[order], weight[order].astype(np.float32)
        own = {name: getattr(data, name)[picked] for name in ("first_slot", "outcomes", "cell", "seen")}
        return data._replace(
            x=self.x[case[picked]], starts=np.arange(len(picked) + 1), precision=weight, **own
        )

    def _sums(
        self,
        live: np.ndarray,
        effects: np.ndarray,
        cases: np.ndarray | Data,
        planes: int,
        jitter: Jitter | None = None,
    ) -> np.ndarray:
        data, weights, layout = self.arrays(live)
        if isinstance(cases, Data):
            data, cases = cases, cases.starts[:-1]
        deviations, place, scale = jitter or (effects, 0, 0.0)
        kernels.expand(layout, effects, deviations, noise(), place, scale, weights)
        sums, parent = self._planes[: planes * weights.size].reshape(planes, *weights.shape), layout[5]
        sums.fill(0)
        sweep(data, cases, weights, self._room, self.scores, sums, noise())
        if len(parent):
            kernels.add_to_parents(sums, parent)
        return sums
