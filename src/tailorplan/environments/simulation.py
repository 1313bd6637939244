"""A problem with changing measurements, whose policies are scored by simulation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.data.space import Space
from tailorplan.environments.batched import Columns, Outcome, Start, sample, stacked, taken
from tailorplan.environments.known_problem import TEST_SEED
from tailorplan.errors import InputError, whole_number
from tailorplan.ingest.log import Log

Act = Callable[[Columns, int, np.ndarray], np.ndarray]
"""`act(cases, step, running (n,))` gives the running cases' actions, as positions."""

_TEST_CASES = 5000
_REFERENCE_CASES = 12_000


@dataclass(frozen=True, eq=False)
class Simulation:
    """A problem with changing measurements. Policies are scored with common cases and random numbers.

    Cases are a mapping of columns. A policy sees only those in `context` and `measurements`.

    Attributes:
        name: What `problem` calls it.
        space: The actions and the horizon. There is one state.
        context: The columns that are fixed in an episode.
        measurements: The columns that are measured before each action.
        begin: `begin(n, rng)` gives new cases.
        advance: `advance(cases, step, actions, rng)` gives the cases one step later, their rewards, and
            which of them end. It draws the same random numbers whatever the actions.
        behaviour: `behaviour(cases, step)` gives the probabilities (n, A) of logged practice.
        belief: `belief(cases)` gives a few numbers (n, f) that sum up each case's rows so far.
        drop_out: `drop_out(cases)` gives each case's probability of being lost to the log before its
            next row.
        reading: The keywords of `read_log` that make its actions amounts or a catalogue's items.

    Examples:
        >>> import tailorplan as tp
        >>> wound = tp.problem("wound")
        >>> wound.measurements
        ('area_cm2', 'exudate', 'swab', 'pain')
        >>> by_flow = lambda rows: ["compression" if a > 0.8 else "dressing" for a in rows["ankle_index"]]
        >>> wound.value(by_flow, cases=500) > wound.value(lambda rows: "dressing", cases=500)
        True
    """

    name: str
    space: Space
    context: tuple[str, ...]
    measurements: tuple[str, ...]
    begin: Callable[[int, np.random.Generator], Columns] = field(repr=False)
    advance: Callable[..., tuple[Columns, np.ndarray, np.ndarray]] = field(repr=False)
    behaviour: Callable[[Columns, int], np.ndarray] = field(repr=False)
    belief: Callable[[Columns], np.ndarray] = field(repr=False)
    drop_out: Callable[[Columns], Any] = field(default=lambda cases: 0.0, repr=False)
    reading: dict[str, Any] = field(default_factory=dict, repr=False)

    def table(self, episodes: int, seed: int = 0) -> Columns:
        """Past practice as {column: values}, with a row for each case and step.

        Practice reacts to the measurements, and its probabilities are not recorded.
        """
        env_rng, action_rng = np.random.default_rng(whole_number(seed, "seed")).spawn(2)
        cases, rows = self.begin(n := whole_number(episodes, "episodes", 1), env_rng), []
        running = np.ones(n, bool)
        for step in range(self.space.horizon):
            row, actions = self._row(cases, step), sample(self.behaviour(cases, step), action_rng)
            cases, rewards, ended = self.advance(cases, step, actions, env_rng)
            lost = ~ended & (action_rng.random(n) < self.drop_out(cases)) & (step < self.space.horizon - 1)
            row |= {"action": self.space.action_labels[actions], "reward": rewards, "censored": 1 * lost}
            rows.append(taken(row, running))
            running = running & ~ended & ~lost
        return by_episode(rows)

    def log(self, episodes: int, seed: int = 0) -> Log:
        """The `table` of so many episodes, as `read_log` reads it."""
        from tailorplan.ingest.reading import read_log

        table, measured = self.table(episodes, seed), self.measurements or None
        return read_log(table, self.context, measurements=measured, short_episodes="ended", **self.reading)

    def batched(self) -> "_Cases":
        """The problem as a batched environment, in which nobody drops out."""
        return _Cases(self)

    def value(self, policy: Any, cases: int = _TEST_CASES) -> float:
        """The mean return of a policy on fixed test cases.

        Args:
            policy: A `Policy`, or a function from {column: values} to an action for each row. At each step
                it gets the running cases' rows so far, of which the newest have no action or reward.
            cases: How many test cases to run.
        """
        rows: list[Columns] = []

        def act(now: Columns, step: int, running: np.ndarray) -> np.ndarray:
            if rows:
                rows[-1]["reward"] = now["reward"]
            blank = {"action": np.full(len(running), None), "reward": np.full(len(running), np.nan)}
            rows.append(self._row(now, step) | blank)
            so_far = by_episode([taken(row, running) for row in rows])
            actions = actions_of(policy, so_far, self.space)[so_far["step"] == step]
            rows[-1]["action"][running] = self.space.action_labels[actions]
            return actions

        return self._tested(act, whole_number(cases, "cases", 1))

    def regret(self, policy: Any) -> float:
        """How far `value(policy)` falls short of `reference_value`."""
        return self.reference_value - self.value(policy)

    @cached_property
    def behaviour_value(self) -> float:
        """The value of logged practice."""
        action_rng = np.random.default_rng(TEST_SEED + 1)
        return self._tested(lambda now, step, running: sample(self.behaviour(now, step)[running], action_rng))

    @cached_property
    def reference_value(self) -> float:
        """The value of a policy that is near the best. It takes a few seconds to work out.

        Going back from the last step, every action is tried on many cases with common random numbers, and a
        cubic in `belief` is fitted to the differences. So it knows no more of a case than its rows tell.
        """
        from sklearn.linear_model import Ridge
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler

        rng, n_actions = np.random.default_rng(TEST_SEED + 2), len(self.space.actions)
        visited, advantages = [self.begin(_REFERENCE_CASES, rng)], dict[int, Any]()
        for step in range(self.space.horizon - 1):
            cases, _, ended = self.advance(
                visited[-1], step, sample(self.behaviour(visited[-1], step), rng), rng
            )
            visited.append(taken(cases, np.resize(np.flatnonzero(~ended), _REFERENCE_CASES)))

        def act(now: Columns, step: int, running: np.ndarray) -> np.ndarray:
            return advantages[step].predict(self.belief(now)[running]).argmax(1)

        for step, cases in reversed(list(enumerate(visited))):
            returns = np.column_stack([self._returns(cases, step, act, step, a) for a in range(n_actions)])
            bounded = FunctionTransformer(lambda z: np.tanh(z / 2))
            advantages[step] = make_pipeline(StandardScaler(), bounded, PolynomialFeatures(3), Ridge())
            advantages[step].fit(self.belief(cases), returns - returns.mean(1, keepdims=True))
        return self._tested(act)

    def _tested(self, act: Act, n: int = _TEST_CASES) -> float:
        cases = self.begin(n, np.random.default_rng(TEST_SEED))
        return float(self._returns(cases, 0, act, TEST_SEED + 3).mean())

    def _returns(
        self, cases: Columns, start: int, act: Act, seed: int, first_action: int | None = None
    ) -> np.ndarray:
        """(n,) from step `start` on. `act` finds the last step's payment in the column "reward"."""
        rng, total = np.random.default_rng(seed), np.zeros(len(cases[self.context[0]]))
        running = np.ones(len(total), bool)
        for step in range(start, self.space.horizon):
            actions = np.full(len(total), first_action or 0)
            if step > start or first_action is None:
                actions[running] = act(cases, step, running)
            cases, rewards, ended = self.advance(cases, step, actions, rng)
            total += running * rewards
            cases, running = cases | {"reward": rewards}, running & ~ended
            if not running.any():
                break
        return total

    def _row(self, cases: Columns, step: int) -> Columns:
        n = len(cases[self.context[0]])
        shown = {name: cases[name] for name in (*self.context, *self.measurements)}
        return {"episode": np.arange(n), "step": np.full(n, step), **shown}


class _Cases:
    """The cases of a simulation that are now running."""

    def __init__(self, problem: Simulation) -> None:
        self._problem, self.space, self.width = problem, problem.space, len(problem.context)

    def reset(self, n: int, rng: np.random.Generator) -> Start:
        self._now, self._cases, self._step = self._problem.begin(n, rng), np.arange(n), 0
        contexts = np.column_stack([self._now[name] for name in self._problem.context])
        return Start(contexts, measurements=self._measured())

    def step(self, cases: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        running = taken(self._now, np.searchsorted(self._cases, cases))
        self._now, rewards, ended = self._problem.advance(running, self._step, actions, rng)
        self._cases, self._step = cases, self._step + 1
        return Outcome(None, rewards, ended, measurements=self._measured())

    def _measured(self) -> Columns:
        return {name: self._now[name] for name in self._problem.measurements}


def by_episode(steps: list[Columns]) -> Columns:
    """One table of each step's rows, with an episode's rows together and in order."""
    table = stacked(steps)
    return taken(table, np.argsort(table["episode"], kind="stable"))


def actions_of(policy: Any, rows: Columns, space: Space, **options: Any) -> np.ndarray:
    """(m,) the position of the action that a policy, or a function of the columns, gives each row."""
    if not callable(act := getattr(policy, "act", policy)):
        raise InputError(f"Expected a policy, or a function of the rows; found {type(policy).__name__}.")
    actions, m = space.action_index(act(rows, **options), "The policy"), len(rows["episode"])
    if len(actions) not in (1, m):
        raise InputError(f"The policy gave {len(actions):,} actions for {m:,} rows. Give one for each row.")
    return np.resize(actions, m)
