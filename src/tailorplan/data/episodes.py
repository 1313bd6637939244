"""Trajectories as arrays: positions in place of labels, and rewards in place of costs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from tailorplan.data.action_features import rows_of
from tailorplan.data.spells import CENSORED, EXIT, STOP

ENDED = -1
"""In `next_state`: the episode ended before the horizon, in no named state. It has no future."""
UNKNOWN = -2
"""In `next_state`: not recorded, because the episode reached the horizon or was censored."""
RAW, CUT, STAY, GOING_ON, UNSEEN = range(5)
"""The columns of `completion`: the reward as it was read; whether the row was censored before its end; the
probability that it would not be; a pseudo-outcome of the episode's going on; and the share of the
pseudo-reward
that rests on no such rows."""


@dataclass(frozen=True, eq=False)
class Episodes:
    """n episodes with m rows in all, sorted by episode and then step. Each has at least one row."""

    contexts: np.ndarray  # (n, d) float64, finite
    eligible: np.ndarray  # (n, A) bool: the actions that each case may get
    lengths: np.ndarray  # (n,) rows in each episode
    censored: np.ndarray  # (n,) bool: the future after the last row is unknown, not zero
    ids: np.ndarray  # (n,) the user's episode labels
    cluster: np.ndarray | None  # (n,) integer codes of groups that are not independent
    step: np.ndarray  # (m,) from 0
    state: np.ndarray  # (m,)
    action: np.ndarray  # (m,)
    reward: np.ndarray  # (m,) float64, higher is better; NaN only on a censored episode's last row
    next_state: np.ndarray  # (m,) the next state, ENDED or UNKNOWN
    propensity: np.ndarray  # (m,) the logged action's probability; NaN where it is not known
    # (m, k) float64 as `Schema.measured` encodes them, taken before the row's action; NaN for a gap
    measurements: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    # (n, k) the measurements after the last row, where a closing row gives them; else NaN
    final: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    weight: np.ndarray | None = None  # (n,) positive sampling weights, read with mean 1
    when: np.ndarray | None = None  # (m,) the user's times (dates in days), where steps only order the rows
    spell: np.ndarray | None = None  # (m, 4) as in `spells`, where episodes may end in an event
    completion: np.ndarray | None = None  # (m, 5) where `reward` holds pseudo-outcomes; see `RAW`
    amount: np.ndarray | None = None  # (m,) exactly, where `action` is the nearest on a grid
    offered: np.ndarray | None = None  # (m, A) bool, where a catalogue's items on offer differ by row
    carried: np.ndarray | None = None  # (m,) the part of `reward` that came after the next row's measurements

    def __post_init__(self) -> None:
        width = self.measurements.shape[1]
        for name, rows in (("measurements", len(self.step)), ("final", len(self))):
            if not getattr(self, name).size:
                vars(self)[name] = np.full((rows, width), np.nan)

    @classmethod
    def empty(cls, width: int, n_actions: int, measured: int = 0) -> "Episodes":
        whole, real = np.empty(0, np.int64), np.empty(0)
        by_row: dict = dict.fromkeys(("step", "state", "action", "next_state"), whole)
        by_row |= {"reward": real, "propensity": real, "measurements": np.empty((0, measured))}
        eligible = np.empty((0, n_actions), bool)
        return cls(np.empty((0, width)), eligible, whole, np.empty(0, bool), whole, None, **by_row)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def case(self) -> np.ndarray:
        """(m,) the episode that each row belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def first(self) -> np.ndarray:
        """(n,) each episode's first row."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def followed(self) -> np.ndarray:
        """(m,) bool: the next row is the same episode's."""
        return np.append(np.diff(self.case) == 0, False)

    def by_step(self, horizon: int) -> list[np.ndarray]:
        """The rows at each step, at least up to the horizon."""
        ends = np.cumsum(np.bincount(self.step, minlength=horizon))
        return np.split(np.argsort(self.step, kind="stable"), ends[:-1])

    @property
    def returns(self) -> np.ndarray:
        """(n,) the sum of each episode's observed rewards."""
        return np.bincount(self.case, self.reward, len(self))

    def discounted(self, discount: float) -> np.ndarray:
        """(n,) the sum of each episode's observed rewards, discounted to its first row."""
        return np.bincount(self.case, self.reward * discount**self.step, len(self))

    @property
    def time(self) -> np.ndarray:
        """(n,) the position of each episode's first row among all the rows' distinct times."""
        if self.when is None:
            return np.zeros(len(self), np.int64)
        return np.unique(self.when, return_inverse=True)[1][self.first]

    @property
    def last(self) -> np.ndarray:
        """(n,) each episode's last row."""
        return self.first + self.lengths - 1

    @property
    def groups(self) -> np.ndarray:
        """(n,) codes from 0 of the units that are independent of each other: clusters, or else episodes."""
        if self.cluster is None:
            return np.arange(len(self))
        return np.unique(self.cluster, return_inverse=True)[1]

    def arrivals(self, n_states: int) -> np.ndarray:
        """(m,) `next_state` as a model numbers it: the end of the episode is state `n_states`."""
        return np.where(self.next_state == ENDED, n_states, self.next_state)

    def before(self, column: np.ndarray) -> np.ndarray:
        """(m,) the sum of `column` (m,) over each row's earlier rows in its episode."""
        total = np.roll(np.cumsum(column), 1)
        total[:1] = 0
        return total - total[self.first][self.case]

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        """The rows of the episodes picked by a mask or by positions."""
        lengths = self.lengths[chosen]
        shift = self.first[chosen] - (np.cumsum(lengths) - lengths)
        return np.repeat(shift, lengths) + np.arange(lengths.sum())

    def take(self, chosen: np.ndarray) -> "Episodes":
        """The episodes picked by a mask or by positions, which may repeat."""
        rows = self.rows(chosen)
        arrays = {f.name: getattr(self, f.name) for f in fields(self)}
        taken: dict = {
            name: a if a is None else rows_of(a, rows if name in _BY_ROW else chosen)
            for name, a in arrays.items()
        }
        return Episodes(**taken)

    @property
    def raw_reward(self) -> np.ndarray:
        """(m,) the rewards as they were read."""
        return self.reward if self.completion is None else self.completion[:, RAW]

    @property
    def shown_reward(self) -> np.ndarray:
        """(m,) the rewards that a policy would have been shown."""
        return self.raw_reward if self.carried is None else self.raw_reward - self.carried

    @property
    def unpaid(self) -> np.ndarray:
        """(n,) bool: the last reward is missing."""
        return np.isnan(self.reward[self.last])

    def cut_short(self, follow_up: float | None) -> np.ndarray:
        """(n,) bool: `censored`, or for a time to an event, censored before the end of the follow-up."""
        if follow_up is None or self.spell is None:
            return self.censored
        return (self.spell[self.last, EXIT] == CENSORED) & (self.spell[self.last, STOP] < follow_up)

    def by_row(self, kept: np.ndarray) -> dict:
        """The fields that have a value for each row, at the rows `kept` (m,)."""
        return {name: a[kept] for name in _BY_ROW if (a := getattr(self, name)) is not None}

    def without_last(self, cut: np.ndarray) -> "Episodes":
        """Without the last rows of the censored episodes `cut` (n,), nor the episodes that had no other."""
        if not cut.any():
            return self
        kept = self.followed | ~cut[self.case]
        by_row = self.by_row(kept)
        final = np.where(cut[:, None], self.measurements[self.last], self.final)
        return replace(self, lengths=self.lengths - cut, final=final, **by_row).take(self.lengths > cut)

    def visits(self, shape: tuple[int, int, int]) -> np.ndarray:
        """(H, S, A) rows in each cell."""
        cells = np.ravel_multi_index((self.step, self.state, self.action), shape)
        return np.bincount(cells, minlength=int(np.prod(shape))).reshape(shape)


_BY_ROW = {
    "amount",
    "carried",
    "offered",
    "step",
    "state",
    "action",
    "reward",
    "next_state",
    "propensity",
    "measurements",
    "when",
    "spell",
    "completion",
}


def join(batches: Sequence[Episodes]) -> Episodes:
    """One batch after another. Clusters, weights and times are kept only if every batch has them."""
    arrays = {f.name: [getattr(batch, f.name) for batch in batches] for f in fields(Episodes)}
    joined: dict = {
        name: None if any(part is None for part in parts) else np.concatenate(parts)
        for name, parts in arrays.items()
    }
    return Episodes(**joined)
