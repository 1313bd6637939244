"""Put a log's rows in order: by episode, and then by step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.space import MAX_HORIZON


@dataclass(frozen=True, eq=False)
class Order:
    """n episodes with m rows in all."""

    rows: np.ndarray  # (m,) the table's rows, sorted
    lengths: np.ndarray  # (n,)
    ids: np.ndarray  # (n,)

    @cached_property
    def case(self) -> np.ndarray:
        """(m,) the episode that each sorted row belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def last(self) -> np.ndarray:
        """(n,) each episode's last row, among the sorted ones."""
        return np.cumsum(self.lengths) - 1

    @cached_property
    def first(self) -> np.ndarray:
        return self.last - self.lengths + 1

    @cached_property
    def step(self) -> np.ndarray:
        """(m,) from 0."""
        return np.arange(len(self.rows)) - self.first[self.case]

    @property
    def is_last(self) -> np.ndarray:
        """(m,) booleans."""
        return self.last[self.case] == np.arange(len(self.rows))

    def keep(self, kept: np.ndarray) -> "Order":
        """Only the sorted rows marked in `kept` (m,), and the episodes that still have one."""
        lengths = self.count(kept)
        return Order(self.rows[kept], lengths[lengths > 0], self.ids[lengths > 0])

    def ranks(self, when: np.ndarray) -> np.ndarray:
        """(m,) in the table's order, as `when` is: how many distinct earlier times each row's case has."""
        count, ranks = np.cumsum(np.diff(when[self.rows], prepend=when[self.rows[:1]]) != 0), self.rows.copy()
        ranks[self.rows] = count - count[self.first][self.case]
        return ranks

    def count(self, marked: np.ndarray) -> np.ndarray:
        """(n,) how many of each episode's sorted rows are `marked` (m,)."""
        return np.bincount(self.case[marked], minlength=len(self.lengths))

    def last_of(self, leading: np.ndarray) -> np.ndarray:
        """(n,) each episode's last sorted row among those marked in `leading` (m,), which come first."""
        return self.first + self.count(leading) - 1

    def latest(self, values: np.ndarray) -> np.ndarray:
        """(n,) each episode's last value among the sorted `values` (m,) that is not NaN, or else NaN."""
        at = np.maximum.accumulate(np.where(np.isnan(values), -1, np.arange(len(values))))[self.last]
        return np.where(at >= self.first, values[at], np.nan)

    def changes(self, keys: np.ndarray) -> np.ndarray:
        """(m,) the sorted rows whose key is no gap, and differs from that of their episode's first row."""
        return (keys != keys[self.first][self.case]) & ~np.isnan(keys)

    def at_first(self, column: Column, keys: np.ndarray, why: str) -> Column:
        """A sorted column's value in each episode. It may not change, though later rows may leave it empty.

        `keys` stand for the column's cells, with NaN for a gap.
        """
        if (changed := self.changes(keys)).any():
            case = self.case[at := int(changed.argmax())]
            before, after = column.shown(self.first[case]), column.shown(at)
            column.fail(at, f"it changes from {before} to {after} within episode {self.ids[case]}. {why}")
        return column.take(self.first)


def refuse_repeats(order: Order, step: Column, when: np.ndarray) -> None:
    """Refuse two rows of a case at one time. `when` has the numbers behind `step`, in the table's order."""
    if (repeated := (np.diff(when[order.rows]) == 0) & ~order.is_last[:-1]).any():
        earlier, later = order.rows[repeated.argmax() :][:2]
        step.fail(
            later,
            f"episode {order.ids[order.case[repeated.argmax()]]} has step {step.shown(later)} repeated; "
            f"it is also on row {earlier + 1}. Remove one of the rows, or give separate episodes "
            "separate labels.",
        )


def refuse_long(episode: Column, ids: np.ndarray, case: np.ndarray) -> None:
    """Refuse an episode that is past the limit on the horizon."""
    if (lengths := np.bincount(case)).max() > MAX_HORIZON + 1:  # one more row may hold the final state
        episode.fail(
            -1,
            f"episode {ids[lengths.argmax()]} has {lengths.max():,} rows; the limit on the horizon is "
            f"{MAX_HORIZON:,} steps. Check that this column tells cases apart, or use longer steps.",
        )
