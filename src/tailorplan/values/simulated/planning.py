"""Fitted value iteration inside the one-step model, with each backup distilled into small networks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from tailorplan.data.history import COUNT, LAST
from tailorplan.data.situations import Situations, joined
from tailorplan.data.tags import saveable
from tailorplan.regression.network import Network, projector
from tailorplan.values.precedent import Precedent
from tailorplan.values.rows import LoggedRows
from tailorplan.values.simulated.dynamics import Dynamics

_PHASES = 14
_NEGLIGIBLE = 0.005  # of a reward, after discounting
_LONGEST = 1000
_WARM_UP = 12  # steps that an ongoing programme is simulated for, to see where a policy leads
_MOST_PAIRS = 40_000  # of a situation and an action, in a phase
_DETOURS = 0.3


@dataclass(frozen=True)
class Effort:
    situations: int  # in each phase
    draws: int  # of the next step, for each action
    steps: int  # of training, in each phase


ROUGH, THOROUGH = Effort(2000, 2, 150), Effort(6000, 4, 400)


@saveable("simulated")
@dataclass(frozen=True, eq=False)
class Simulated:
    """Steps are cut into phases. Each has a network for the value, and one for the actions' gaps."""

    inputs: np.ndarray  # the features that the networks read
    scaling: np.ndarray  # (4, inputs) their bounds, centres and spreads
    phases: np.ndarray  # (H,)
    levels: tuple[Network, ...] = ()
    heads: np.ndarray = field(
        default_factory=lambda: np.empty((0, 0))
    )  # (H, units) each step's own head on its phase's `levels`
    gaps: tuple[Network, ...] = ()

    def standardised(self, at: Situations) -> np.ndarray:
        low, high, centre, spread = self.scaling
        x = np.ones((len(at), len(self.inputs) + 1), np.float32)
        x[:, :-1] = (at.features[:, self.inputs].clip(low, high) - centre) / spread
        return x

    def advantages(self, at: Situations) -> np.ndarray:
        gaps = np.empty(at.permitted.shape)
        for phase, rows, x in self._by_phase(at):
            gaps[rows] = self.gaps[phase].predict(x)
        return gaps

    def level(self, at: Situations) -> np.ndarray:
        level, heads = np.empty(len(at)), self.heads.take(at.step, 0, mode="clip")
        for phase, rows, x in self._by_phase(at):
            level[rows] = (self.levels[phase].hidden(x) * heads[rows]).sum(1)
        return level

    def _by_phase(self, at: Situations) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        x, phases = self.standardised(at), self.phases.take(at.step, mode="clip")
        for phase in np.flatnonzero(np.bincount(phases)).tolist():
            rows = np.flatnonzero(phases == phase)
            yield phase, rows, x[rows]


def plan(
    dynamics: Dynamics,
    rows: LoggedRows,
    precedent: Precedent,
    effort: Effort,
    seed: int,
    guide: Simulated | None = None,
    prices: np.ndarray | None = None,
) -> Simulated:
    """guide: an earlier plan, which shows the situations that a good policy gets into.
    prices (T, A): what the plan expects to pay for the actions at each later step.
    """
    schema, history, rng = rows.schema, rows.history, np.random.default_rng(seed)
    n_actions, discount = history.n_actions, schema.discount
    size = int(np.clip(_MOST_PAIRS // n_actions, 300, effort.situations))
    horizon = (
        min(int(np.log(_NEGLIGIBLE) / np.log(discount)) + 1, _LONGEST) if schema.ongoing else history.horizon
    )
    phases, prices = _phases(horizon), np.zeros((1, n_actions)) if prices is None else prices
    visited = _visited(
        dynamics, rows, precedent, guide, size * len(np.unique(phases)) // history.horizon, rng
    )
    inputs = _inputs(dynamics)
    seen = np.vstack([at.features[:, inputs] for at in visited])
    scaling = np.array([seen.min(0) - 0.5, seen.max(0) + 0.5, seen.mean(0), seen.std(0) + 0.05], np.float32)
    frame = Simulated(inputs, scaling, phases)
    level, gap = (Network.random(len(inputs), outputs, rng) for outputs in (1, n_actions))
    levels, gaps, heads = [], [], list[np.ndarray]()
    for phase in reversed(range(phases[-1] + 1)):
        steps = np.flatnonzero(phases == phase)
        pool = joined(visited if schema.ongoing else visited[steps[0] : steps[-1] + 1])
        at = pool.take(rng.permutation(max(len(pool), size))[:size] % len(pool))
        backup = _Backup(dynamics, frame, at, precedent, effort.draws * (bool(heads) or len(steps) > 1), rng)
        price, training = prices.take(steps[0], 0, mode="clip"), effort.steps * (1 + (not heads))
        reward = backup.reward - price
        q = reward + (backup.ahead(level.predict)[..., 0] * backup.going if heads else 0)
        level = level.fit(backup.x, backup.best(q)[:, None], training, rng)
        heads.append(level.head[:, 0])
        if len(steps) > 1:  # the phase's other steps share the hidden layers, so each needs only a head
            ahead, projection = backup.ahead(level.hidden), projector(level.hidden(backup.x), 1e-4)
            for _ in steps[1:]:
                known = backup.best(q)
                q = reward + backup.going * (ahead @ heads[-1]).clip(known.min(), known.max())
                heads.append(projection @ backup.best(q))
            level = replace(level, head=heads[-1][:, None])
        q += price
        gap = gap.fit(backup.x, q - q.mean(1, keepdims=True), training, rng)
        levels.append(level)
        gaps.append(gap)
    kept = slice(1 if schema.ongoing else None)
    return replace(
        frame,
        phases=phases[kept],
        levels=tuple(levels[::-1])[kept],
        heads=np.array(heads[::-1])[kept],
        gaps=tuple(gaps[::-1])[kept],
    )


class _Backup:
    """Every action, tried on n situations with the same luck."""

    def __init__(
        self,
        dynamics: Dynamics,
        frame: Simulated,
        at: Situations,
        precedent: Precedent,
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        self.x, self._bias = frame.standardised(at), precedent.open(at) - precedent.penalty
        case, action = np.indices(at.permitted.shape).reshape(2, -1)
        step = dynamics.step(at.features[case], action)
        self.reward = step.reward.reshape(len(at), -1)
        self.going = dynamics.schema.discount * (1 - step.ending.reshape(len(at), -1))
        self._arrivals = [
            frame.standardised(
                dynamics.advance(at, case, action, step, dynamics.luck(len(at), rng)[..., case])
            )
            for _ in range(draws)
        ]

    def ahead(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """(n, A, any) the mean of a function of the next situation."""
        total = sum(function(arrival).astype(float) for arrival in self._arrivals)
        return np.reshape(total, (*self.reward.shape, -1)) / len(self._arrivals)

    def best(self, q: np.ndarray) -> np.ndarray:
        """(n,) the value of the action that would be chosen."""
        return q[np.arange(len(q)), (q + self._bias).argmax(1)]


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
        used[places[0]] |= used[places[places >= 0]].any()
    used[history.fixed - len(history.eligibility) : history.fixed] = True
    for rule in schema.past_rules:
        used[history.actions[rule.after, [LAST, COUNT]]] = True
    used[history.series[[position for _, position in schema.row_eligibility], 0]] = True
    return np.flatnonzero(used)


def _visited(
    dynamics: Dynamics,
    rows: LoggedRows,
    precedent: Precedent,
    guide: Simulated | None,
    size: int,
    rng: np.random.Generator,
) -> list[Situations]:
    """Situations at each step: simulated on from a mix of logged ones and earlier simulated ones.

    Actions follow the guide, or else the behaviour policy, with random detours.
    """
    episodes, size, ongoing = rows.episodes, max(size, 200), rows.schema.ongoing
    by_step = np.split(
        np.argsort(episodes.step, kind="stable"),
        np.cumsum(np.bincount(episodes.step, minlength=rows.history.horizon)),
    )

    bare = replace(rows.at, contexts=rows.x[:, :0], measurements=rows.x[:, :0])  # as simulated ones are

    def logged(step: int, count: int) -> list[Situations]:
        among = np.arange(len(rows.x)) if ongoing else by_step[step]
        return [bare.take(rng.choice(among, count))] if len(among) else []

    visited = [joined(logged(0, size))]
    for step in range(_WARM_UP if ongoing else rows.history.horizon - 1):
        at = joined([visited[-1], *logged(step, size // 2)])
        at = at.take(rng.permutation(len(at))[:size])
        open_ = np.isfinite(precedent.open(at))
        liked = (
            np.log(precedent.probabilities(at) + 1e-9) + rng.gumbel(size=open_.shape)
            if guide is None
            else guide.advantages(at)
        )
        liked = np.where(rng.random((len(at), 1)) < _DETOURS, rng.random(open_.shape), liked)
        action = np.where(open_, liked, -np.inf).argmax(1)
        expected = dynamics.step(at.features, action)
        after = dynamics.advance(at, np.arange(len(at)), action, expected, dynamics.luck(len(at), rng))
        going = 1.01 - expected.ending
        kept = np.searchsorted(np.cumsum(going), (np.arange(size) + 0.5) * going.sum() / size)
        visited.append(after.take(kept))
    return visited
