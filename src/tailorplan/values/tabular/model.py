"""A model turns contexts into small MDPs. It has two parts: transitions and rewards."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from tailorplan._runtime.simd import WIDTH
from tailorplan.data.tags import saveable
from tailorplan.planning.induction import mean_rewards
from tailorplan.planning.mdps import MDPs, Steps, Support

_BLOCK_NUMBERS = 2_000_000
_BLOCK_CASES = 63 * WIDTH


class Part(Protocol):
    """Transitions or rewards as a function of the context. A part is a saveable dataclass."""

    def predict(self, contexts: np.ndarray) -> Steps:
        """For contexts (n, d), tables (T, E, n): each edge's probability, or the reward paid on it."""

    def draw(self, rng: np.random.Generator) -> "Part":
        """A part that the data would make about as plausible. One with no uncertainty returns itself."""


@saveable("model")
@dataclass(frozen=True, eq=False)
class Model:
    """Every pair of a non-terminal state has at least one edge, if only to the end of the episode."""

    support: Support
    transitions: Part
    rewards: Part
    terminal: np.ndarray  # (S,) bool
    allowed: np.ndarray  # (S, A) bool
    visits: np.ndarray  # (H, S, A) the rows behind each cell
    reward_range: tuple[float, float]  # of one step, as given or else as seen
    penalty: np.ndarray | None = None  # (H, S, A) what deciding subtracts for the model's uncertainty

    @cached_property
    def tried(self) -> np.ndarray:
        """(S, A) the pairs seen at some step."""
        return self.visits.sum(0) > 0

    def permitted(self, eligible: np.ndarray | None = None, untried: bool = False) -> np.ndarray:
        """(S, A, n) the actions open to cases with `eligible` (n, A), or (S, A, 1) where all are alike.

        Pairs never tried are left out, unless `untried` or a case has no other action in that state.
        """
        open_ = self.allowed[:, :, None]
        if eligible is not None and not eligible.all():
            open_ = open_ & eligible.T
        if untried:
            return open_
        known = open_ & self.tried[:, :, None]
        return np.where(known.any(1, keepdims=True), known, open_)

    def mdps(self, contexts: np.ndarray, eligible: np.ndarray | None = None, untried: bool = False) -> MDPs:
        """The MDPs of one block of cases (see `blocks`)."""
        chances, payments = self.transitions.predict(contexts), self.rewards.predict(contexts)
        if chances.tables.itemsize < payments.tables.itemsize:  # rounding must not leak a large reward
            tables = chances.tables.astype(float)
            sums = self.support.per_pair(tables)[:, self.support.pair]
            chances = Steps(np.divide(tables, sums, out=tables, where=abs(sums - 1) < 1e-4), chances.phases)
        rewards = mean_rewards(self.support, chances, payments)
        sink = min(0.0, self.reward_range[0])
        return MDPs(
            self.support, chances, rewards, self.terminal, self.permitted(eligible, untried), sink=sink
        )

    def flags(self, contexts: np.ndarray, step: np.ndarray, state: np.ndarray) -> dict[str, np.ndarray]:
        """This model's own reasons to doubt a decision, each with a mask (n,) of the cases."""
        return {}

    def draw(self, rng: np.random.Generator) -> "Model":
        """One draw from the model's uncertainty, with no penalty."""
        return replace(
            self, transitions=self.transitions.draw(rng), rewards=self.rewards.draw(rng), penalty=None
        )

    def draws(self, count: int, seed: int) -> list["Model"]:
        return [self.draw(rng) for rng in np.random.default_rng(seed).spawn(count)]

    def blocks(self, n: int) -> Iterator[slice]:
        """Cut n cases into blocks whose MDPs take a few megabytes."""
        numbers = len(self.visits) * max(len(self.support), self.allowed.size)
        # An odd number of lanes keeps a table's rows from competing for the same cache sets.
        size = min((_BLOCK_NUMBERS // numbers // WIDTH | 1) * WIDTH, _BLOCK_CASES)
        return (slice(first, min(first + size, n)) for first in range(0, n, size))
