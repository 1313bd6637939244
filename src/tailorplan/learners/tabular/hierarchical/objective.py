"""One family's loss as a function of its effects: the kernels, with their arrays laid out."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tailorplan._runtime.simd import WIDTH, aligned_zeros
from tailorplan.learners.tabular.hierarchical import effect_kernels
from tailorplan.learners.tabular.hierarchical.design import Group
from tailorplan.learners.tabular.hierarchical.slots import ReadSlots
from tailorplan.learners.tabular.hierarchical.sweep import NOISE, SOFTMAX, Data, scratch, sweep
from tailorplan.learners.tabular.hierarchical.task import Task


class Jitter(NamedTuple):
    """Noise on the effects."""

    deviations: np.ndarray  # (effects, features)
    start: int  # in the table
    scale: float  # how many deviations it has


class View(NamedTuple):
    """The kernels' arrays for one choice of live effects."""

    data: Data
    layout: effect_kernels.Layout
    weights: np.ndarray  # (slots, features)


@cache
def noise() -> np.ndarray:
    """A fixed table of normal numbers. Kernels read it from seeded places."""
    return np.random.default_rng(0).standard_normal(NOISE).astype(np.float32)


class Objective:
    """Effects are the rows of one array (effects, features), group after group.

    Features are the constant, the inputs, padding to whole vectors, and then `units` for each layer.
    Arguments named `live` are (groups, features) booleans: the effects that take part.
    The rows' `precision` may be changed in place.
    """

    def __init__(self, task: Task, groups: Sequence[Group], inputs: int, units: int) -> None:
        x = aligned_zeros((len(task.x), inputs + -inputs % WIDTH))
        x[:, :inputs] = task.x[:, :inputs]
        self.width = x.shape[1] + 2 * units
        self.inner = self.width - units if units else 0
        self.bounds = np.cumsum([0, *(len(group.codes) for group in groups)])
        self.offsets = np.append(0, np.concatenate([group.counts for group in groups]).cumsum())
        self.slots = np.concatenate([g.slots + np.int32(self.inner * (g.kind != "inner")) for g in groups])
        self.values = np.concatenate([group.values for group in groups])
        self.precision = task.design.rows.weight.astype(np.float32) * ~task.idle

        self._stepped = np.array([group.stepped for group in groups])
        self._read = read = ReadSlots(task, self.inner, bool(self._stepped.any()))
        self._entries = read.renumbered(self.offsets, self.slots, self.values)
        _, count, taken = task.choices
        seen = taken.astype(np.float32) if task.link == SOFTMAX else task.target
        self._data = Data(
            x, task.starts, read.phased, count, read.shift, seen, self.precision, inputs, task.link
        )
        self._weights = aligned_zeros((len(read), self.width))
        self._planes = aligned_zeros((2 * self._weights.size,))
        self._scores = np.zeros((len(count), count.max(initial=1)), np.float32)
        self._room = scratch(self.width, self._scores.shape[1])
        self._live: np.ndarray | None = None

    def view(self, live: np.ndarray) -> View:
        """It leaves out the phases' slots while no live effect differs by step."""
        if live is not self._live:  # a descent asks many times with the same array
            read, data, parent = self._read, self._data, self._read.parent
            if not live[self._stepped].any():
                data, parent = data._replace(first_slot=read.shared), parent[:0]
            layout = effect_kernels.Layout(
                self.bounds, effect_kernels.live_vectors(live), *self._entries, parent, read.prior
            )
            self._live, self._view = live, View(data, layout, self._weights[: len(read.prior) + len(parent)])
        return self._view

    def score(self, live: np.ndarray, effects: np.ndarray, cases: np.ndarray) -> np.ndarray:
        """(m, outcomes) scores; only the rows of `cases` are brought up to date."""
        self._sums(live, effects, cases, 0)
        return self._scores

    def slope(
        self,
        live: np.ndarray,
        effects: np.ndarray,
        cases: np.ndarray | Data,
        out: np.ndarray,
        jitter: Jitter | None = None,
    ) -> None:
        """Write the loss's gradient along the live effects, on these cases or on a sketch."""
        effect_kernels.slopes(self.view(live).layout, self._sums(live, effects, cases, 1, jitter), out)

    def curvature(self, live: np.ndarray, effects: np.ndarray, cases: np.ndarray, out: np.ndarray) -> None:
        """Write the Fisher information's diagonal for the live effects."""
        sums = self._sums(live, effects, cases, 2)
        effect_kernels.curvatures(self.view(live).layout, self._read.leader[: sums.shape[1]], sums, out)

    def _sums(
        self,
        live: np.ndarray,
        effects: np.ndarray,
        cases: np.ndarray | Data,
        planes: int,
        jitter: Jitter | None = None,
    ) -> np.ndarray:
        """(planes, slots, features) from one `sweep`."""
        data, layout, weights = self.view(live)
        if isinstance(cases, Data):
            data, cases = cases, np.arange(len(cases.x))
        deviations, start, scale = jitter or (effects, 0, 0.0)
        effect_kernels.expand(layout, effects, deviations, noise(), start, scale, weights)
        sums = self._planes[: planes * weights.size].reshape(planes, *weights.shape)
        sums.fill(0)
        sweep(data, cases, weights, self._room, self._scores, sums, noise())
        if len(layout.parent):
            effect_kernels.add_to_parents(sums, layout.parent)
        return sums
