"""A model turns contexts into small MDPs. It has two parts: transitions and rewards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, TypeVar, cast

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan._runtime.simd import WIDTH, padded
from tailorplan.data.observations import Observations
from tailorplan.data.schema import Schema
from tailorplan.data.tags import saveable
from tailorplan.learners.action_values import ActionValues, Choice, masked
from tailorplan.learners.practice import TabularPractice
from tailorplan.learners.tabular.soundness import check_array, check_part, check_supports
from tailorplan.planning.induction import Solution, action_counts, mean_rewards, plan
from tailorplan.planning.mdps import MDPs, Steps, Support, annuity

R = TypeVar("R")
_BLOCK_NUMBERS = 1_000_000
_BLOCK_CASES = 63 * WIDTH
_DEMAND_BLOCKS = 8
_DEMAND_STATES = 20_000  # of all the cases that are followed
_DUE = 8  # rows

Cells = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Rows as their steps, states and cases in a block of MDPs."""


class Part(Protocol):
    """Transitions or rewards as a function of the context. A part is a saveable dataclass.

    It may declare itself `constant` (see `Model.constant`), or `external` if it calls the user's function.
    """

    def predict(self, contexts: np.ndarray) -> Steps:
        """For contexts (n, d), tables (T, E, n): each edge's probability, or the reward paid on it."""

    def draw(self, rng: np.random.Generator) -> "Part":
        """A part that the data would make about as plausible. One with no uncertainty returns itself."""


@saveable("model")
@dataclass(frozen=True, eq=False)
class Model(ActionValues):
    """A pair with no edges, as one never tried may be, pays nothing and ends the episode."""

    support: Support
    transitions: Part
    rewards: Part
    terminal: np.ndarray  # (S,) bool
    allowed: np.ndarray  # (S, A) bool
    visits: np.ndarray  # (H, S, A) the rows behind each cell
    reward_range: tuple[float, float]  # of one step, as given or else about as seen
    penalty: np.ndarray | None = None  # (H, S, A) what deciding subtracts for the model's uncertainty
    discount: float = 1.0
    ongoing: bool = False  # the last step repeats for ever; H is 1 unless a case's age matters
    prices: np.ndarray | None = None
    practice: TabularPractice | None = None  # restrains the action at hand, and not the plan for later ones

    @cached_property
    def tried(self) -> np.ndarray:
        """(S, A) the pairs seen at some step."""
        return self.visits.sum(0) > 0

    @cached_property
    def lacking(self) -> np.ndarray:
        """(H, S, A) the actions that a step lacks far beyond chance, in one state or in all.

        They belong to other steps, as in a trial with stages.
        """

        def absent(visits: np.ndarray) -> np.ndarray:
            usual = visits.sum(0) / visits.sum((0, 2), keepdims=True).clip(1)
            return (visits == 0) & (visits.sum(2, keepdims=True) * usual > _DUE)

        return absent(self.visits) | absent(self.visits.sum(1, keepdims=True))

    @cached_property
    def remaining(self) -> np.ndarray:
        """(H,) the discounted number of steps from each step on."""
        return annuity(len(self.visits), self.discount, self.ongoing)

    @cached_property
    def bar(self) -> float:
        """The widest gap between two returns: a charge that no action is worth."""
        return float(np.ptp([0, *self.reward_range]) * self.remaining[0])

    @cached_property
    def caution(self) -> np.ndarray | None:
        """(H, S, A) what deciding adds to the rewards: the penalty and the prices, negated."""
        return self._bonus(self.penalty)

    @property
    def restrained(self) -> bool:
        """Whether practice may overrule the plan."""
        return self.practice is not None and self.practice.restrains

    @property
    def uses_history(self) -> bool:
        """Where age matters, a case's earlier rows are what tells it."""
        return self.ongoing and len(self.visits) > 1

    @property
    def table_model(self) -> "Model":
        return self

    @cached_property
    def constant(self) -> bool:
        """Whether both parts say that they read neither the context nor the step, as counts do."""
        return all(getattr(part, "constant", False) for part in (self.transitions, self.rewards))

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
        return self._assembled(
            self.transitions.predict(contexts), self.rewards.predict(contexts), eligible, untried
        )

    def _assembled(
        self, probabilities: Steps, payments: Steps, eligible: np.ndarray | None, untried: bool
    ) -> MDPs:
        if probabilities.tables.itemsize < payments.tables.itemsize:  # rounding must not leak a large reward
            tables = probabilities.tables.astype(float)
            sums = self.support.per_pair(tables)[:, self.support.pair]
            probabilities = Steps(
                np.divide(tables, sums, out=tables, where=abs(sums - 1) < 1e-4), probabilities.phases
            )
        rewards = mean_rewards(self.support, probabilities, payments)
        permitted, sink = self.permitted(eligible, untried), min(0.0, self.reward_range[0])
        terms = sink, self.discount, self.ongoing
        return MDPs(self.support, probabilities, rewards, self.terminal, permitted, None, *terms)

    def draw(self, rng: np.random.Generator) -> "Model":
        """One draw from the model's uncertainty, with no penalty."""
        return replace(
            self, transitions=self.transitions.draw(rng), rewards=self.rewards.draw(rng), penalty=None
        )

    def draws(self, count: int, seed: int) -> list["Model"]:
        return [self.draw(rng) for rng in np.random.default_rng(seed).spawn(count)]

    def blocks(self, n: int) -> Iterator[slice]:
        """Cut n cases into blocks whose MDPs take a few megabytes."""
        return (slice(first, min(first + self._block_size, n)) for first in range(0, n, self._block_size))

    def values(self, obs: Observations, untried: bool = False) -> np.ndarray:
        """Later actions pay their prices and keep to their steps, but no charge counts in the values."""
        restraint = self._restraint

        def solve(mdps: MDPs, active: np.ndarray) -> Solution:
            best = plan(mdps, bonus=restraint, active=active, keep_q=restraint is None)
            return best if restraint is None else plan(mdps, follow=best.actions, active=active, keep_q=True)

        shown = self.tried[obs.state] & ~self.lacking[self.step_of(obs), obs.state]
        if self.practice and not untried:
            shown = shown & self.practice.supported(obs)
        return masked(self._q(obs, solve, untried), obs.permitted, untried | shown)

    def penalised(self, obs: Observations) -> np.ndarray:
        q = self._q(obs, lambda mdps, active: plan(mdps, bonus=self.caution, active=active, keep_q=True))
        q = masked(q, obs.permitted, self.tried[obs.state])
        if self.practice and self.restrained:
            return self.practice.restrained(q + self.price(obs), obs) - self.price(obs)
        return q

    def choose(self, obs: Observations) -> Choice:
        if self.restrained:
            return super().choose(obs)
        actions, cut = np.empty(len(obs), np.int64), np.zeros(len(obs), bool)
        active = self._remaining(obs)

        def work(mdps: MDPs, rows: slice, here: Cells) -> None:
            actions[rows] = plan(mdps, bonus=self.caution, active=active).choices[here]
            if mdps.cut is not None:
                cut[rows] = mdps.cut[here]

        self._over_rows(obs, work)
        closed = ~obs.permitted[np.arange(len(obs)), actions]  # by a rule that the plan cannot see
        if closed.any():
            actions[closed] = self.penalised(obs.take(closed)).argmax(1)
        return Choice(actions, {"state left out": cut})

    def favourite(self, obs: Observations) -> np.ndarray:
        return self.practice.favourite(obs) if self.practice else super().favourite(obs)

    def immediate(self, obs: Observations) -> np.ndarray:
        now, n_actions = np.empty(obs.eligible.shape), obs.eligible.shape[1]

        def work(mdps: MDPs, rows: slice, here: Cells) -> None:
            step, state, case = (index[:, None] for index in here)
            now[rows] = mdps.rewards.tables[
                mdps.rewards.phases[step], state * n_actions + np.arange(n_actions), case
            ]

        self._over_rows(obs, work)
        return now

    def next_states(self, obs: Observations, actions: np.ndarray, u: np.ndarray) -> np.ndarray:
        support, arrivals = self.support, np.empty(len(obs), np.int64)
        pair = obs.state * support.n_actions + actions
        edges = support.offsets[pair, None] + np.arange(np.diff(support.offsets).max() + 1)
        edges[edges >= support.offsets[pair + 1, None]] = -1

        def work(mdps: MDPs, rows: slice, here: Cells) -> None:
            own, (step, _, case) = edges[rows], (index[:, None] for index in here)
            totals = (
                mdps.probabilities.tables[mdps.probabilities.phases[step], own, case] * (own >= 0)
            ).cumsum(1)
            drawn = own[np.arange(len(own)), ((totals > u[rows, None]) | (own < 0)).argmax(1)]
            arrivals[rows] = np.append(support.next_state, support.n_states)[drawn]

        self._over_rows(obs, work)
        return arrivals

    def counts(self, obs: Observations) -> tuple[np.ndarray, np.ndarray]:
        return self.visits.sum(0)[obs.state], self.visits[self.step_of(obs), obs.state]

    def offered(self, obs: Observations) -> np.ndarray:
        return masked(np.zeros(1), obs.permitted, ~self.lacking[self.step_of(obs), obs.state]) == 0

    def drawn_penalised(self, obs: Observations) -> np.ndarray:
        """The draws lie side by side on the axis of cases, so that one plan serves them all."""
        draws, active, step = cast(list[Model], self.fixed_draws), self._remaining(obs), self.step_of(obs)

        def work(rows: slice) -> np.ndarray:
            x, eligible = obs.contexts[rows], np.tile(obs.eligible[rows], (len(draws), 1))
            moves = Steps.joined([draw.transitions.predict(x) for draw in draws])
            mdps = self._assembled(
                moves, Steps.joined([draw.rewards.predict(x) for draw in draws]), eligible, True
            )
            q = plan(mdps, bonus=self._restraint, active=active, keep_q=True).q
            return q[step[rows], obs.state[rows], :, np.arange(len(mdps)).reshape(len(draws), -1)]

        size = max(1, self._block_size // 4)
        return np.hstack(
            in_threads(work, [slice(i, i + size) for i in range(0, len(obs), size)]), dtype=float
        )

    def demand(self, obs: Observations, steps: int) -> Callable[[np.ndarray], np.ndarray]:
        """Plan at the prices, and follow the cases from their first rows, or with no end from any."""
        if self.restrained:  # a policy that keeps near practice meets rows like the log's
            return lambda prices: ActionValues.demand(replace(self, prices=prices), obs, steps)(prices)
        rows = np.flatnonzero(self.ongoing | (obs.step == 0))
        most = min(_DEMAND_BLOCKS * self._block_size, 4 * WIDTH + _DEMAND_STATES // len(self.terminal))
        rows = np.random.default_rng(0).permutation(rows)[:most]
        x, eligible, start = obs.contexts[rows], obs.eligible[rows], obs.state[rows]
        blocks = [(self.mdps(x[block], eligible[block]), start[block]) for block in self.blocks(len(rows))]

        def shares(prices: np.ndarray) -> np.ndarray:
            bonus = replace(self, prices=prices).caution
            counts = np.sum(
                [action_counts(mdps, plan(mdps, bonus=bonus).actions, first) for mdps, first in blocks], 0
            )
            return counts / counts.sum(1, keepdims=True).clip(1e-9)

        return shares

    def check_saved(self, schema: Schema) -> None:
        shape = (len(self.visits) if self.ongoing else schema.space.horizon, *schema.space.shape[1:])
        horizon, n_states, n_actions = shape
        for allowed in (schema.allowed, self.allowed):
            check_array(allowed, "allowed actions", shape[1:], "b")
        check_array(self.terminal, "terminal states", (n_states,), "b")
        check_array(self.visits, "visits", shape, "iuf")
        if self.penalty is not None:
            check_array(self.penalty, "penalties", shape, "f")
        if self.prices is not None:
            check_array(self.prices, "prices", (1 if self.ongoing else horizon, n_actions), "f")
        if not (horizon and 0 < self.discount <= 1) or (self.ongoing and self.discount == 1):
            raise ValueError("its discount is out of range")
        check_supports(self, n_states, n_actions)
        for part in (self.transitions, self.rewards):
            check_part(part, len(schema.encoder.sources), horizon, len(self.support))

    def step_of(self, obs: Observations) -> np.ndarray:
        """(m,) each row's step in this model, whose last step stands for all later ones."""
        return np.minimum(obs.step, len(self.visits) - 1)

    @cached_property
    def _block_size(self) -> int:
        numbers = len(self.visits) * max(len(self.support), self.allowed.size)
        # An odd number of vectors keeps a table's rows from competing for the same cache sets.
        return min((_BLOCK_NUMBERS // numbers // WIDTH | 1) * WIDTH, _BLOCK_CASES)

    @cached_property
    def _restraint(self) -> np.ndarray | None:
        """The bonus under which actions pay their prices and keep to their steps."""
        return self._bonus(self.lacking * self.bar if self.lacking.any() else None)

    def _bonus(self, penalty: np.ndarray | None) -> np.ndarray | None:
        """(H, S, A) what a plan adds to the rewards, for this `penalty` and the prices."""
        if self.prices is None:
            return None if penalty is None else -penalty
        return np.broadcast_to(-self.prices[:, None] - (0 if penalty is None else penalty), self.visits.shape)

    def _q(
        self, obs: Observations, solve: Callable[[MDPs, np.ndarray], Solution], untried: bool = False
    ) -> np.ndarray:
        q, active = np.empty(obs.eligible.shape), self._remaining(obs)

        def work(mdps: MDPs, rows: slice, here: Cells) -> None:
            q[rows] = solve(mdps, active).q[here[0], here[1], :, here[2]]

        self._over_rows(obs, work, untried)
        return q

    def _over_rows(
        self, obs: Observations, work: Callable[[MDPs, slice, Cells], None], untried: bool = False
    ) -> None:
        """Call `work` on blocks of rows. Neighbouring rows of one case share an MDP."""
        x, eligible, step = obs.contexts, obs.eligible, self.step_of(obs)
        if len(x) == 1:  # as a service asks, where each microsecond shows
            here = step, obs.state, np.zeros(1, np.int64)
            over_blocks(self, x, eligible, lambda mdps, rows: work(mdps, rows, here), untried)
            return
        new, read = np.ones(len(obs) + 1, bool), x[:, :0] if self.constant else x
        new[1:-1] = (read[1:, :1] != read[:-1, :1]).any(1)
        rows = np.flatnonzero(~new)
        new[rows] = (read[rows] != read[rows - 1]).any(1) | (eligible[rows] != eligible[rows - 1]).any(1)
        first, case = np.flatnonzero(new), np.cumsum(new) - 1

        def run(mdps: MDPs, block: slice) -> None:
            rows = slice(first[block.start], first[block.stop])
            work(mdps, rows, (step[rows], obs.state[rows], case[rows] - block.start))

        cases = first[:-1] if len(rows) else slice(None)
        over_blocks(self, x[cases], eligible[cases], run, untried)

    def _remaining(self, obs: Observations) -> np.ndarray:
        """(H, S) the cells that a plan for these rows needs."""
        active, step = np.zeros(self.visits.shape[:2], bool), self.step_of(obs)
        active[step.min(initial=len(active)) + 1 :] = True
        active[step, obs.state] = True
        active[-1] |= self.ongoing  # that step follows itself
        return active


def over_blocks(
    model: Model,
    contexts: np.ndarray,
    eligible: np.ndarray | None,
    work: Callable[[MDPs, slice], R],
    untried: bool = False,
) -> list[R]:
    """Call `work(mdps, block)` on each block of cases, in threads.

    The MDPs are padded to whole vectors with copies of the block's last case.
    """

    def run(block: slice) -> R:
        cases = padded(np.arange(block.start, block.stop))
        return work(
            model.mdps(contexts[cases], None if eligible is None else eligible[cases], untried), block
        )

    return in_threads(run, model.blocks(len(contexts)))


def action_table(model: Model, contexts: np.ndarray, eligible: np.ndarray | None = None) -> np.ndarray:
    """(n, H, S) each case's action at every step and state; -1 where there is none."""
    table = np.empty((len(contexts), *model.visits.shape[:2]), np.int16)

    def work(mdps: MDPs, block: slice) -> None:
        choices = plan(mdps, bonus=model.caution).choices
        table[block] = np.moveaxis(choices, -1, 0)[: block.stop - block.start]
        if model.restrained:
            case, step, state = np.nonzero(table[block] >= 0)
            x, may = contexts[block][case], np.ones((len(case), model.allowed.shape[1]), bool)
            may = may if eligible is None else eligible[block][case]
            obs = Observations(x, may, state, step, may & model.allowed[state], x[:, :0])
            table[block][case, step, state] = model.choose(obs).actions

    over_blocks(model, contexts, eligible, work)
    return table
