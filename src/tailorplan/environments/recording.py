"""What a rollout sees at each step, and its record as episodes."""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.environments.batched import Columns, Environment, Outcome, Start, stacked, taken
from tailorplan.environments.checking import check_same_columns


@dataclass(frozen=True, eq=False)
class Turn:
    """The k cases of a group that are still running, before their actions at one step."""

    step: int
    cases: np.ndarray  # (k,) positions in the group
    states: np.ndarray  # (k,)
    mask: np.ndarray  # (k, A) bool
    measurements: Columns
    last_actions: np.ndarray  # (k,) -1 at step 0
    last_rewards: np.ndarray  # (k,) NaN at step 0

    def take(self, chosen: np.ndarray) -> "Turn":
        arrays: dict = {name: a[chosen] for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        return Turn(self.step, measurements=taken(self.measurements, chosen), **arrays)


@dataclass(frozen=True, eq=False)
class Batch:
    """Episodes as they were run: `next_state` names the last state reached, terminal or not."""

    episodes: Episodes
    terminated: np.ndarray  # (n,) bool
    masks: np.ndarray  # (m, A) bool
    measurements: Columns  # (m,) each, before the row's action
    final: Columns  # (n,) each, after the last row
    resumed: bool = False


class Recorder:
    """A block's rows in the order that they happen."""

    def __init__(self, env: Environment) -> None:
        self._space, self._width = env.space, env.width
        self._ids: list[np.ndarray] = []
        self._starts: list[Start] = []
        self._rows: list[tuple[np.ndarray, ...]] = []
        self._before: list[Columns] = []
        self._after: list[Columns] = []

    def note_start(self, ids: np.ndarray, start: Start) -> None:
        check_same_columns([*self._starts, start][0].measurements, start.measurements)
        self._ids.append(ids)
        self._starts.append(start)

    def note_step(
        self, ids: np.ndarray, turn: Turn, actions: np.ndarray, propensity: np.ndarray, to: Outcome
    ) -> None:
        check_same_columns(turn.measurements, to.measurements)
        chosen = ids, np.full(len(ids), turn.step), turn.states, turn.mask, actions, propensity
        self._rows.append((*chosen, to.rewards, to.states, to.terminated))
        self._before.append(turn.measurements)
        self._after.append(dict(to.measurements))

    def batch(self) -> Batch:
        if not self._rows:
            empty = Episodes.empty(self._width, len(self._space.actions))
            return Batch(empty, empty.censored, empty.eligible, {}, {})
        columns = [np.concatenate(column) for column in zip(*self._rows, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        owner, step, state, masks, action, propensity, reward, arrival, ended = (c[order] for c in columns)
        ids, lengths = np.unique(owner, return_counts=True)
        last, contexts = lengths.cumsum() - 1, np.concatenate([start.contexts for start in self._starts])
        episodes = Episodes(
            contexts=contexts[np.searchsorted(np.concatenate(self._ids), ids)],
            eligible=np.ones((len(ids), len(self._space.actions)), bool),
            lengths=lengths,
            censored=~ended[last] & (lengths < self._space.horizon),
            ids=ids,
            cluster=None,
            step=step,
            state=state,
            action=action,
            reward=reward,
            next_state=arrival,
            propensity=propensity,
        )
        before, after = stacked(self._before), stacked(self._after)
        return Batch(episodes, ended[last], masks, taken(before, order), taken(after, order[last]))
