"""Fitted value iteration inside the one-step model, with each backup distilled into small networks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tailorplan.data.history import COUNT, LAST, NOW
from tailorplan.data.observations import Observations, joined
from tailorplan.data.transitions import Transitions
from tailorplan.learners.model_based.dynamics import Dynamics
from tailorplan.learners.model_based.rollouts import simulated_return, visited_observations
from tailorplan.learners.model_based.value_networks import ValueNetworks, scaling_of
from tailorplan.learners.practice import Practice
from tailorplan.regression.network import Network, projector

_PHASES = 14
_NEGLIGIBLE = 0.005  # of a reward, after discounting
_LONGEST = 1000
_LONG = 30  # steps
_EPSILON = 0.8
_MOST_PAIRS = 40_000  # of an observation and an action, in a phase


@dataclass(frozen=True)
class Effort:
    observations: int  # in each phase
    draws: int  # of the next step, for each action
    steps: int  # of training, in each phase


ROUGH, THOROUGH = Effort(2000, 2, 150), Effort(6000, 4, 400)


def plan(
    dynamics: Dynamics,
    rows: Transitions,
    practice: Practice,
    effort: Effort,
    seed: int,
    guide: ValueNetworks | None = None,
    prices: np.ndarray | None = None,
) -> ValueNetworks:
    """The best policy inside the model, as networks.

    Over a long horizon, a perfect policy can put off every correction, so its actions' gaps are nearly 0 and
    the networks' errors decide. The values of an ε-soft policy keep a margin. Its gaps are used if they do
    as well in simulation.

    Args:
        guide: An earlier plan, which shows the observations that a good policy gets into.
        prices: (T, A) what the plan expects to pay for the actions at each later step.
    """
    schema, horizon, rng = rows.schema, rows.history.horizon, np.random.default_rng(seed)
    steps = (
        min(int(np.log(_NEGLIGIBLE) / np.log(schema.discount)) + 1, _LONGEST) if schema.ongoing else horizon
    )
    phases, inputs = _phases(steps), _inputs(dynamics)
    size = _size(effort, rows) * (phases[-1] + 1) // (_PHASES if schema.ongoing else horizon)
    visited = visited_observations(dynamics, rows, practice, guide, size, rng)
    scaling = scaling_of(np.vstack([obs.features[:, inputs] for obs in visited]))
    pools = [
        joined(visited if schema.ongoing else [visited[h] for h in np.flatnonzero(phases == k)])
        for k in range(1 if schema.ongoing else phases[-1] + 1)
    ]
    iterate = partial(_iterate, dynamics, practice, ValueNetworks(inputs, scaling, phases), pools, rng)
    best = iterate(effort, _size(effort, rows), prices, 0.0)
    if schema.ongoing:
        return ValueNetworks(inputs, scaling, phases[:1], best.levels[:1], best.heads[:1], best.gaps[:1])
    if horizon < _LONG or prices is not None:
        return best
    epsilon_soft = replace(
        best, gaps=iterate(ROUGH, _size(ROUGH, rows), None, _EPSILON).gaps, epsilon_soft=True
    )
    return max(epsilon_soft, best, key=partial(simulated_return, dynamics, rows, practice))


def _iterate(
    dynamics: Dynamics,
    practice: Practice,
    frame: ValueNetworks,
    pools: list[Observations],
    rng: np.random.Generator,
    effort: Effort,
    size: int,
    prices: np.ndarray | None,
    epsilon: float,
) -> ValueNetworks:
    """Back up from the last phase to the first. Each starts from the networks of the one after it."""
    level, gap = (
        Network.random(len(frame.inputs), outputs, rng) for outputs in (1, dynamics.history.n_actions)
    )
    levels, gaps, heads, known = [], [], list[np.ndarray](), np.zeros(1)
    for phase in reversed(range(frame.phases[-1] + 1)):
        steps, pool = np.flatnonzero(frame.phases == phase), pools[min(phase, len(pools) - 1)]
        obs = pool.take(rng.permutation(max(len(pool), size))[:size] % len(pool))
        draws, training = effort.draws * (bool(heads) or len(steps) > 1), effort.steps * (1 + (not heads))
        backup = _Backup(dynamics, frame, obs, practice, draws, epsilon, rng)
        price = 0 if prices is None else prices.take(steps[0], 0, mode="clip")
        q = reward = backup.reward - price
        if heads:
            q = reward + backup.going * backup.ahead(partial(_bounded, level, known))[..., 0]
        level = level.fit(backup.x, backup.value(q)[:, None], training, rng)
        heads.append(level.head[:, 0])
        if len(steps) > 1:  # the phase's other steps share the hidden layers, so each needs only a head
            ahead, projection = backup.ahead(level.hidden), projector(level.hidden(backup.x), 1e-4)
            for _ in steps[1:]:
                known = backup.value(q)
                q = reward + backup.going * (ahead @ heads[-1]).clip(known.min(), known.max())
                heads.append(projection @ backup.value(q))
            level = replace(level, head=heads[-1][:, None])
        known, q = backup.value(q), q + price
        gap = gap.fit(backup.x, q - q.mean(1, keepdims=True), training, rng)
        levels.append(level)
        gaps.append(gap)
    return replace(frame, levels=tuple(levels[::-1]), heads=np.array(heads[::-1]), gaps=tuple(gaps[::-1]))


def _bounded(level: Network, known: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A network's values, inside the range of those that it was fitted to."""
    return level.predict(x).clip(known.min(), known.max())


def _size(effort: Effort, rows: Transitions) -> int:
    return int(np.clip(_MOST_PAIRS // rows.history.n_actions, 300, effort.observations))


class _Backup:
    """Every action, tried on n observations with common random numbers."""

    def __init__(
        self,
        dynamics: Dynamics,
        frame: ValueNetworks,
        obs: Observations,
        practice: Practice,
        draws: int,
        epsilon: float,
        rng: np.random.Generator,
    ) -> None:
        self.x, self._bias = frame.standardised(obs), practice.open(obs) - practice.penalty
        self._epsilon, self._open = epsilon, np.isfinite(self._bias)
        case, action = np.indices(obs.permitted.shape).reshape(2, -1)
        step = dynamics.step(obs.features[case], action)
        self.reward = step.reward.reshape(len(obs), -1)
        self.going = dynamics.schema.discount * (1 - step.ending.reshape(len(obs), -1))
        self._arrivals = [
            frame.standardised(
                dynamics.advance(obs, case, action, step, dynamics.noise(len(obs), rng)[..., case])
            )
            for _ in range(draws)
        ]

    def ahead(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """(n, A, any) the mean of a function of the next observation."""
        total = sum(function(arrival).astype(float) for arrival in self._arrivals)
        return np.reshape(total, (*self.reward.shape, -1)) / len(self._arrivals)

    def value(self, q: np.ndarray) -> np.ndarray:
        """(n,) that of the action that would be chosen, or with probability `epsilon` of any open one."""
        best = q[np.arange(len(q)), (q + self._bias).argmax(1)]
        return best + self._epsilon * (q.mean(1, where=self._open) - best) if self._epsilon else best


def _phases(horizon: int) -> np.ndarray:
    """(H,) runs of steps that grow longer toward the start, where the policy changes least."""
    if horizon <= _PHASES:
        return np.arange(horizon)
    left = np.arange(horizon, 0, -1)
    edges = np.maximum(np.geomspace(1, horizon, _PHASES).round(), np.arange(1, _PHASES + 1))
    return _PHASES - 1 - np.searchsorted(edges, left)


def _inputs(dynamics: Dynamics) -> np.ndarray:
    """The features that a step depends on, those that they follow from, and those that the rules read."""
    history, schema = dynamics.history, dynamics.schema
    used = np.isin(np.arange(history.width), dynamics.features)
    for places in history.series:
        used[places[NOW]] |= used[places[places >= 0]].any()
    used[history.fixed - len(history.eligibility) : history.fixed] = True
    for rule in schema.past_rules:
        used[history.actions[rule.after, [LAST, COUNT]]] = True
    used[history.series[[position for _, position in schema.row_eligibility], NOW]] = True
    return np.flatnonzero(used)
