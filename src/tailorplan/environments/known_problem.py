"""A problem whose true model is known, so that any policy's value and regret are exact."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.data.labels import listed
from tailorplan.data.space import Space
from tailorplan.environments.batched import Outcome, Start, sample
from tailorplan.environments.rollout import Choose, rollout
from tailorplan.environments.simulator import Simulator
from tailorplan.errors import InputError, whole_number
from tailorplan.ingest.log import Log
from tailorplan.planning.context_free import best_context_free
from tailorplan.planning.induction import Solution, plan
from tailorplan.planning.mdps import MDPs, Steps, Support

Law = Callable[[np.ndarray, int, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_TEST_CASES = 1000
TEST_SEED = 20_220_302
_SWEEPS = 4
_TOLERANCE = 1e-4  # for the rounding in a law's probabilities


@dataclass(frozen=True, eq=False)
class Problem:
    """A contextual MDP to try methods on. Values are exact means over `test_contexts`.

    Attributes:
        name: What to call it.
        space: The states, actions and horizon, with a `start` state.
        features: The names of the context's columns. A log calls them x0, x1, ...
        population: `population(n, rng)` draws contexts (n, d).
        law: `law(contexts (n, d), step, states (n,), actions (n,))` gives each next state's probability
            (n, S), and the mean reward on arriving there, in any shape that broadcasts to (n, S).
        noise: The reward's standard deviation: one number, or one for each step.

    Examples:
        One step, in which the action that matches the context's sign pays 1:

        >>> import numpy as np
        >>> import tailorplan as tp
        >>> def law(contexts, step, states, actions):
        ...     return np.ones((len(states), 1)), (actions == (contexts[:, 0] > 0))[:, None]
        >>> population = lambda n, rng: np.resize([-1.0, 1, 1, 1], (n, 1))
        >>> signs = tp.Problem("signs", tp.Space(1, 2, 1, start=0), ("sign",), population, law)
        >>> signs.optimal_value, signs.blind_value, signs.random_value
        (1.0, 0.75, 0.5)
    """

    name: str
    space: Space
    features: tuple[str, ...] = field(repr=False)
    population: Callable[[int, np.random.Generator], np.ndarray] = field(repr=False)
    law: Law = field(repr=False)
    noise: float | tuple[float, ...] = 0.0

    def batched(self) -> "_Cases":
        """The problem as a batched environment."""
        return _Cases(self)

    def gymnasium(self) -> Any:
        """The problem as a Gymnasium environment. Its states and actions are positions in `space`."""
        from tailorplan.environments.gym_views import SingleCase

        return SingleCase(self.batched())

    def log(self, episodes: int, seed: int = 0) -> Log:
        """Past practice: each decision is the context-free policy's or, half of the time, a uniform one."""
        n_actions = len(self.space.actions)
        probabilities = 0.5 * np.eye(n_actions)[self.blind_actions] + 0.5 / n_actions

        def behave(contexts: np.ndarray, ids: np.ndarray) -> Choose:
            return lambda turn: probabilities[turn.step, turn.states]

        simulator = Simulator(self.batched())
        rollout(simulator, whole_number(episodes, "episodes", 1), behave, whole_number(seed, "seed"))
        return simulator.log

    def move(
        self,
        contexts: np.ndarray,
        step: int,
        states: np.ndarray,
        actions: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the next states (n,) and rewards (n,) of n cases. States and actions are positions."""
        probabilities, payments = self._checked_law(contexts, step, states, actions)
        arrivals = sample(probabilities, rng)
        rewards = payments[np.arange(len(states)), arrivals]
        noise = np.broadcast_to(self.noise, self.space.horizon)[step]
        return arrivals, rewards + noise * rng.standard_normal(len(states))

    def dynamics(self, contexts: Any) -> np.ndarray:
        """The true transitions (n, H, S, A, S). Pass this method as `dynamics` to `learn` or `fit`."""
        return self.model(contexts)[0]

    def model(self, contexts: Any) -> tuple[np.ndarray, np.ndarray]:
        """The true transitions (n, H, S, A, S) and mean rewards (n, H, S, A)."""
        x = np.atleast_2d(np.asarray(contexts, float))
        if x.shape[1:] != (len(self.features),):
            raise InputError(f"Expected contexts of shape (n, {len(self.features)}), found {x.shape}.")
        (horizon, n_states, n_actions), ends = self.space.shape, self.space.is_terminal
        p = np.zeros((len(x), horizon, n_states, n_actions, n_states))
        r = np.zeros(p.shape[:-1])
        p[:, :, ends] = np.eye(n_states)[ends, None]
        shape = len(x), int(np.count_nonzero(~ends)), n_actions
        case, live, action = np.indices(shape).reshape(3, -1)
        rows, state = x[case], np.flatnonzero(~ends)[live]
        for step in range(horizon):
            probabilities, payments = self._checked_law(rows, step, state, action)
            p[:, step][:, ~ends] = probabilities.reshape(*shape, n_states)
            r[:, step][:, ~ends] = (probabilities * payments).sum(1).reshape(shape)
        return p, r

    def value(self, policy: Any) -> float:
        """The mean return of a `Policy`, or of action positions (n, H, S) for the `test_contexts`."""
        table = self._checked_table(policy) if isinstance(policy, np.ndarray) else self._table(policy)
        return self._mean(plan(self._mdps, follow=np.moveaxis(table, 0, -1)))

    def regret(self, policy: Any) -> float:
        """How far `value(policy)` falls short of the optimum."""
        return self.optimal_value - self.value(policy)

    @cached_property
    def test_contexts(self) -> np.ndarray:
        """(1000, d) the fixed cases over which values are means."""
        return self.population(_TEST_CASES, np.random.default_rng(TEST_SEED))

    @cached_property
    def optimal_actions(self) -> np.ndarray:
        """(n, H, S) the best action's position for each of the `test_contexts`; -1 in a terminal state."""
        return np.moveaxis(plan(self._mdps).actions, -1, 0)

    @cached_property
    def blind_actions(self) -> np.ndarray:
        """(H, S) a policy that ignores the context, improved one step at a time to a local optimum."""
        guess, start = plan(self._mdps, keep_q=True).q.mean(-1), np.full(_TEST_CASES, self.start)
        return best_context_free(self._mdps, start, guess=guess, sweeps=_SWEEPS).argmax(-1)

    @cached_property
    def optimal_value(self) -> float:
        """The value of the best policy."""
        return self.value(self.optimal_actions)

    @cached_property
    def blind_value(self) -> float:
        """The value of `blind_actions`."""
        return self.value(self.blind_actions[None])

    @cached_property
    def random_value(self) -> float:
        """The value of uniform random actions."""
        uniform = np.full((*self.space.shape, 1), 1 / len(self.space.actions))
        return self._mean(plan(self._mdps, follow=uniform))

    @cached_property
    def start(self) -> int:
        """The start state's position."""
        return int(self.space.state_index(self.space.start, "A problem's `space.start`")[0])

    @cached_property
    def _mdps(self) -> MDPs:
        (p, r), (horizon, n_states, n_actions) = self.model(self.test_contexts), self.space.shape
        support = Support.where(p.max((0, 1)) > 0)
        probabilities = p.reshape(_TEST_CASES, horizon, -1, n_states)[:, :, support.pair, support.next_state]
        tables = (np.moveaxis(a, 0, -1).copy() for a in (probabilities, r.reshape(_TEST_CASES, horizon, -1)))
        p_steps, r_steps = (Steps.of(table, horizon) for table in tables)
        return MDPs(
            support, p_steps, r_steps, self.space.is_terminal, np.ones((n_states, n_actions, 1), bool)
        )

    def _mean(self, solution: Solution) -> float:
        return float(solution.values[0, self.start].mean())

    def _checked_law(
        self, contexts: np.ndarray, step: int, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Both (n, S)."""
        probabilities, payments = map(np.asarray, self.law(contexts, step, states, actions))
        shape, where = (len(states), len(self.space.states)), f"The law of {self.name!r}, at step {step},"
        if probabilities.shape != shape or not _broadcasts(payments, shape):
            raise InputError(
                f"{where} must give probabilities of shape {shape} and rewards that broadcast to it; found "
                f"{probabilities.shape} and {payments.shape}. One reward for each case is `rewards[:, None]`."
            )
        sound = (np.abs(probabilities.sum(1) - 1) < _TOLERANCE) & (probabilities > -_TOLERANCE).all(1)
        if not sound.all():
            row = sound.argmin()
            state, action = self.space.states[states[row]], self.space.actions[actions[row]]
            raise InputError(
                f"{where} gives state {state!r} and action {action!r} the probabilities "
                f"{listed(probabilities[row].tolist())}. They must be at least 0, and sum to 1."
            )
        return probabilities, np.broadcast_to(payments, shape)

    def _checked_table(self, table: np.ndarray) -> np.ndarray:
        shape, n_actions = (_TEST_CASES, *self.space.shape[:2]), len(self.space.actions)
        if table.ndim != 3 or not _broadcasts(table, shape):
            raise InputError(f"Expected actions' positions of shape {shape}, found {table.shape}.")
        chosen = np.broadcast_to(table, shape)[..., ~self.space.is_terminal]
        if len(odd := chosen[~np.isin(chosen, np.arange(n_actions))]):
            raise InputError(f"An action's position must be from 0 to {n_actions - 1}, found {odd[0]}.")
        return table

    def _table(self, policy: Any) -> np.ndarray:
        """A policy's actions in our positions. Where it has none (a state it never saw), the first action."""
        if not hasattr(policy, "action_table"):
            raise InputError(f"Expected a Policy or an array of actions, found {type(policy).__name__}.")
        space = self.space
        if not set(policy.actions) <= set(space.actions):  # learned from the Gymnasium view
            space = Space(len(space.states), len(space.actions), space.horizon)
        states = space.state_index(policy.states, "The policy")
        actions = np.append(space.action_index(policy.actions, "The policy"), 0)
        theirs = policy.action_table(self.test_contexts)[:, : space.horizon]
        table = np.zeros((_TEST_CASES, *space.shape[:2]), np.int64)
        table[:, : theirs.shape[1], states] = actions[theirs]
        return table


def _broadcasts(array: np.ndarray, shape: tuple[int, ...]) -> bool:
    sizes = zip(array.shape[::-1], shape[::-1], strict=False)
    return array.ndim <= len(shape) and all(size in (1, due) for size, due in sizes)


class _Cases:
    """The cases of a problem that are now running."""

    def __init__(self, problem: Problem) -> None:
        self._problem = replace(problem)  # without its cached test MDPs, which workers do not need
        self.space, self.width = problem.space, len(problem.features)

    def reset(self, n: int, rng: np.random.Generator) -> Start:
        self._contexts, self._step = self._problem.population(n, rng), 0
        self._states = np.full(n, self._problem.start)
        return Start(self._contexts, self._states.copy())

    def step(self, cases: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        states, rewards = self._problem.move(
            self._contexts[cases], self._step, self._states[cases], actions, rng
        )
        self._states[cases], self._step = states, self._step + 1
        return Outcome(states, rewards, self.space.is_terminal[states])
