"""A programme with no horizon and limited actions, whose policies are scored by simulation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.environments.batched import Columns, sample, taken
from tailorplan.environments.known_problem import TEST_SEED, Problem
from tailorplan.environments.simulation import actions_of, by_episode
from tailorplan.errors import InputError, whole_number
from tailorplan.ingest.log import Log

_TEST_CASES = 2000
_NEGLIGIBLE = 0.01  # the discount at which a test run stops
_PRICINGS = 25


@dataclass(frozen=True, eq=False)
class Programme:
    """Cases join and leave every week, and only a share of them can get some actions.

    Every policy is scored on the same cases, with common random numbers.

    Attributes:
        week: One week, as a `Problem` whose horizon is 1. Its first action has no limit, and a case leaves
            on reaching a terminal state.
        capacity: {action: the share of a week's cases that can get it}.
        discount: What a reward is worth for each week that it is away.
        behaviour: (S, A) the probabilities of logged practice.

    Examples:
        >>> import tailorplan as tp
        >>> saplings = tp.problem("saplings")
        >>> saplings.capacity
        {'water': 0.12, 'prune': 0.04}
        >>> saplings.value(lambda rows, capacity: "leave", cases=200) < saplings.reference_value
        True
    """

    week: Problem
    capacity: Mapping[Any, float]
    discount: float
    behaviour: np.ndarray = field(repr=False)

    @property
    def name(self) -> str:
        return self.week.name

    @property
    def context(self) -> tuple[str, ...]:
        """The columns that are fixed for a case."""
        return self.week.features

    def table(self, cases: int, weeks: int = 10, seed: int = 0) -> Columns:
        """Past practice as {column: values}, with a row for each case and week.

        Half of the cases are there in week 0, and the others join later. `ended` marks those who leave.
        """
        env_rng, action_rng = np.random.default_rng(whole_number(seed, "seed")).spawn(2)
        contexts = self.week.population(whole_number(cases, "cases", 1), env_rng)
        joins = action_rng.integers(1 - whole_number(weeks, "weeks", 1), weeks, cases).clip(0)

        def act(rows: Columns, states: np.ndarray) -> np.ndarray:
            return sample(self.behaviour[states], action_rng)

        table = self._run(contexts, joins, weeks, act, env_rng)
        space = self.week.space
        cells = space.state_index(table["state"]), space.action_index(table["action"])
        return table | {"propensity": self.behaviour[cells]}

    def log(self, cases: int, weeks: int = 10, seed: int = 0) -> Log:
        """The `table` of so many cases and weeks, as `read_log` reads it."""
        from tailorplan.ingest.reading import read_log

        table = self.table(cases, weeks, seed)
        return read_log(table, self.context, step="week", ended="ended", ongoing=True, discount=self.discount)

    def value(
        self, policy: Any, capacity: Mapping[Any, float] | None = None, cases: int = _TEST_CASES
    ) -> float:
        """The mean discounted return of a policy on fixed test cases, which all join in week 0.

        Args:
            policy: A `Policy`, or a function `(rows, capacity)` that gives an action for each row. It gets
                one week's {column: values} at a time, and must keep to `capacity`, {action: count}.
            capacity: Shares in place of the programme's own; {} sets no limit.
            cases: How many test cases to run.
        """
        space, shares = self.week.space, self.capacity if capacity is None else capacity

        def act(rows: Columns, states: np.ndarray) -> np.ndarray:
            counts = {action: int(share * len(states)) for action, share in shares.items()}
            actions = actions_of(policy, rows, space, capacity=counts)
            for action, count in counts.items():
                if (used := np.count_nonzero(actions == space.action_index(action))) > count:
                    raise InputError(f"The policy gave {action!r} to {used:,} cases; the limit is {count:,}.")
            return actions

        env_rng = np.random.default_rng(TEST_SEED)
        contexts = self.week.population(whole_number(cases, "cases", 1), env_rng)
        weeks = int(np.log(_NEGLIGIBLE) / np.log(self.discount))
        table = self._run(contexts, np.zeros(cases, np.int64), weeks, act, env_rng)
        return float(table["reward"] @ self.discount ** table["week"] / cases)

    def regret(self, policy: Any) -> float:
        """How far `value(policy)` falls short of `reference_value`."""
        return self.reference_value - self.value(policy)

    @cached_property
    def behaviour_value(self) -> float:
        """The value of logged practice, when a case whose action has run out gets the first."""
        space, action_rng = self.week.space, np.random.default_rng(TEST_SEED + 1)

        def as_logged(rows: Columns, capacity: dict[Any, int]) -> np.ndarray:
            actions = sample(self.behaviour[space.state_index(rows["state"])], action_rng)
            for action, count in capacity.items():
                actions[
                    action_rng.permutation(np.flatnonzero(actions == space.action_index(action)))[count:]
                ] = 0
            return space.action_labels[actions]

        return self.value(as_logged)

    @cached_property
    def reference_value(self) -> float:
        """The value of a policy that is near the best: it knows the true model, and prices the limits.

        Each week the limited actions go to the cases that gain most beyond the price (Whittle, 1988).
        """
        q, prices = self._priced(self.week.population(_TEST_CASES, np.random.default_rng(TEST_SEED)))
        space = self.week.space

        def index_policy(rows: Columns, capacity: dict[Any, int]) -> np.ndarray:
            here = q[rows["episode"], space.state_index(rows["state"])]
            limited, counts = space.action_index(list(capacity)), list(capacity.values())
            free = np.where(np.isin(np.arange(len(prices)), limited), -np.inf, here)
            gains, actions = here[:, limited] - free.max(1, keepdims=True), free.argmax(1)
            best_first = np.argsort(prices[limited] - gains, axis=None)
            for case, j in zip(*np.unravel_index(best_first, gains.shape), strict=True):
                if counts[j] and gains[case, j] > 0:
                    actions[case], gains[case], counts[j] = limited[j], 0, counts[j] - 1
            return space.action_labels[actions]

        return self.value(index_policy)

    def _priced(self, contexts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Action values (n, S, A), and the prices (A,) at which discounted use meets the capacity."""
        space, (p, r) = self.week.space, (table[:, 0] for table in self.week.model(contexts))
        shares, prices = np.ones(r.shape[2]), np.zeros(r.shape[2])
        shares[space.action_index(list(self.capacity))] = list(self.capacity.values())
        q, present = r, ~space.is_terminal
        for attempt in range(_PRICINGS):
            chosen = np.eye(len(prices))[(q - prices).argmax(2)] * present[:, None]
            visits = np.linalg.inv(
                np.eye(len(present)) - self.discount * np.einsum("nsa,nsat->nst", chosen, p)
            )
            values = np.einsum("nst,nt->ns", visits, (chosen * (r - prices)).sum(2))
            q = r + self.discount * np.einsum("nsat,nt->nsa", p, values)
            use = np.einsum("ns,nsa->a", visits[:, self.week.start], chosen)
            excess = (use / use.sum() / shares - 1).clip(max=1)
            prices = np.maximum(prices + excess * r.std() * 0.85**attempt, 0)
        return q, prices

    def _run(
        self,
        contexts: np.ndarray,
        joins: np.ndarray,
        weeks: int,
        act: Callable[[Columns, np.ndarray], np.ndarray],
        rng: np.random.Generator,
    ) -> Columns:
        """Every case draws its noise every week, so that one case's action never changes another's draws."""
        space, n, rows = self.week.space, len(contexts), []
        states = np.full(n, self.week.start)
        fixed = dict(zip(self.context, contexts.T, strict=True))
        for week in range(weeks):
            present, actions = (joins <= week) & ~space.is_terminal[states], np.zeros(n, np.int64)
            row = {"episode": np.arange(n), "week": np.full(n, week), **fixed}
            row = taken(row | {"state": space.state_labels[states]}, present)
            if present.any():
                actions[present] = act(row, states[present])
            arrivals, rewards = self.week.move(
                contexts, 0, np.where(present, states, self.week.start), actions, rng
            )
            outcome = {
                "action": space.action_labels[actions],
                "reward": rewards,
                "next_state": space.state_labels[arrivals],
                "ended": 1 * space.is_terminal[arrivals],
            }
            rows.append(row | taken(outcome, present))
            states = np.where(present, arrivals, states)
        return by_episode(rows)
