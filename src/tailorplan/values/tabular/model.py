"""A model turns contexts into small MDPs. It has two parts: transitions and rewards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan._runtime.simd import WIDTH, padded
from tailorplan.data.situations import Situations
from tailorplan.data.tags import saveable
from tailorplan.planning.induction import Solution, mean_rewards, plan
from tailorplan.planning.mdps import MDPs, Steps, Support
from tailorplan.values.protocol import ActionValues, Choice, masked

R = TypeVar("R")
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
class Model(ActionValues):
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
        probabilities, payments = self.transitions.predict(contexts), self.rewards.predict(contexts)
        if probabilities.tables.itemsize < payments.tables.itemsize:  # rounding must not leak a large reward
            tables = probabilities.tables.astype(float)
            sums = self.support.per_pair(tables)[:, self.support.pair]
            probabilities = Steps(
                np.divide(tables, sums, out=tables, where=abs(sums - 1) < 1e-4), probabilities.phases
            )
        rewards = mean_rewards(self.support, probabilities, payments)
        sink = min(0.0, self.reward_range[0])
        return MDPs(
            self.support, probabilities, rewards, self.terminal, self.permitted(eligible, untried), sink=sink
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

    def values(self, at: Situations, untried: bool = False) -> np.ndarray:
        return self._backed_up(at, untried, None)

    def merits(self, at: Situations) -> np.ndarray:
        return self._backed_up(at, False, None if self.penalty is None else -self.penalty)

    def choose(self, at: Situations) -> Choice:
        actions, cut = np.empty(len(at), np.int64), np.zeros(len(at), bool)
        active = self._remaining(at)

        def work(mdps: MDPs, block: slice) -> None:
            here = at.step[block], at.state[block], np.arange(block.stop - block.start)
            actions[block] = cautious_plan(self, mdps, active).choices[here]
            if mdps.cut is not None:
                cut[block] = mdps.cut[here]

        over_blocks(self, at.contexts, at.eligible, work)
        if (closed := ~at.permitted[np.arange(len(at)), actions]).any():  # by a rule that the plan cannot see
            actions[closed] = self.merits(at.take(closed)).argmax(1)
        doubts = self.flags(at.contexts, at.step, at.state)
        return Choice(actions, doubts | {"state left out": cut | doubts.pop("state left out", False)})

    def immediate(self, at: Situations) -> np.ndarray:
        now, n_actions = np.empty(at.eligible.shape), at.eligible.shape[1]

        def work(mdps: MDPs, block: slice) -> None:
            phase = mdps.rewards.phases[at.step[block]]
            pairs = at.state[block, None] * n_actions + np.arange(n_actions)
            now[block] = mdps.rewards.tables[phase[:, None], pairs, np.arange(len(phase))[:, None]]

        over_blocks(self, at.contexts, at.eligible, work)
        return now

    def counts(self, at: Situations) -> tuple[np.ndarray, np.ndarray]:
        return self.visits.sum(0)[at.state], self.visits[at.step, at.state]

    def _backed_up(self, at: Situations, untried: bool, bonus: np.ndarray | None) -> np.ndarray:
        values, active = np.empty(at.eligible.shape), self._remaining(at)

        def work(mdps: MDPs, block: slice) -> None:
            q = plan(mdps, bonus=bonus, active=active, keep_q=True).q
            values[block] = q[at.step[block], at.state[block], :, np.arange(block.stop - block.start)]

        over_blocks(self, at.contexts, at.eligible, work, untried)
        return masked(values, at.permitted, untried | self.tried[at.state])

    def _remaining(self, at: Situations) -> np.ndarray:
        """(H, S) the cells that a plan for these rows needs."""
        active = np.zeros(self.visits.shape[:2], bool)
        active[at.step.min(initial=len(active)) + 1 :] = True
        active[at.step, at.state] = True
        return active


def over_blocks(
    model: Model,
    contexts: np.ndarray,
    eligible: np.ndarray | None,
    work: Callable[[MDPs, slice], R],
    untried: bool = False,
) -> list[R]:
    """Call `work(mdps, block)` on each block of cases, in threads.

    The MDPs are padded to whole lanes with copies of the block's last case.
    """

    def run(block: slice) -> R:
        cases = padded(np.arange(block.start, block.stop))
        return work(
            model.mdps(contexts[cases], None if eligible is None else eligible[cases], untried), block
        )

    return in_threads(run, model.blocks(len(contexts)))


def cautious_plan(model: Model, mdps: MDPs, active: np.ndarray | None = None) -> Solution:
    """The plan that decisions follow: the best one after the penalty for uncertainty."""
    return plan(mdps, bonus=None if model.penalty is None else -model.penalty, active=active)


def action_table(model: Model, contexts: np.ndarray, eligible: np.ndarray | None = None) -> np.ndarray:
    """(n, H, S) each case's action at every step and state; -1 where there is none."""
    table = np.empty((len(contexts), *model.visits.shape[:2]), np.int16)

    def work(mdps: MDPs, block: slice) -> None:
        table[block] = np.moveaxis(cautious_plan(model, mdps).choices, -1, 0)[: block.stop - block.start]

    over_blocks(model, contexts, eligible, work)
    return table
