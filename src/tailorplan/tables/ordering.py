"""Put a log's rows in order: by episode, and then by step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.space import MAX_HORIZON

_LARGEST_STEP = 1e15


@dataclass(frozen=True, eq=False)
class Order:
    """n episodes with m rows in all."""

    rows: np.ndarray  # (m,) the table's rows, sorted
    lengths: np.ndarray  # (n,)
    ids: np.ndarray  # (n,)
    first_step: int | None  # None where steps are not numbered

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

    @property
    def step(self) -> np.ndarray:
        """(m,) from 0."""
        return np.arange(len(self.rows)) - self.first[self.case]

    @property
    def is_last(self) -> np.ndarray:
        """(m,) booleans."""
        return self.last[self.case] == np.arange(len(self.rows))

    def at_first(self, column: Column, keys: np.ndarray, why: str) -> Column:
        """A column's value in each episode. It may not change, though later rows may leave it empty.

        `keys` stand for the column's cells, with NaN for a gap.
        """
        ordered = keys[self.rows]
        changed = (ordered != ordered[self.first][self.case]) & ~np.isnan(ordered)
        if changed.any():
            case = self.case[at := changed.argmax()]
            before, after = column.shown(self.rows[self.first[case]]), column.shown(self.rows[at])
            column.fail(
                self.rows[at], f"it changes from {before} to {after} within episode {self.ids[case]}. {why}"
            )
        return column.take(self.rows[self.first])


def in_order(rows: int, episode: Column | None, step: Column | None, date_format: str | None) -> Order:
    """Sort by episode and step, and refuse repeats and gaps. With no steps, the table's order counts."""
    ids, case = (np.arange(rows),) * 2 if episode is None else episode.identities("an episode's label")
    lengths = np.bincount(case)
    if episode is not None and lengths.max() > MAX_HORIZON + 1:  # one more row may hold the final state
        episode.fail(
            -1,
            f"episode {ids[lengths.argmax()]} has {lengths.max():,} rows; the limit on the horizon is "
            f"{MAX_HORIZON:,} steps. Check that this column tells cases apart, or use longer steps.",
        )
    if step is None:
        return Order(np.argsort(case, kind="stable"), lengths, ids, None)

    step.require(~step.gaps(), "a step number or a date", "Fill it in, or remove the row.")
    numbered = date_format is None and step.is_numeric()
    when = step.numbers(truths=False) if numbered else step.times(date_format)
    if numbered:
        advice = "Number each episode's steps 0, 1, 2, ..., or give dates."
        step.require((when == when.round()) & (np.abs(when) < _LARGEST_STEP), "a whole number", advice)
    order = Order(np.lexsort((when, case)), lengths, ids, int(when.min()) if numbered else None)
    when = when[order.rows]
    if (repeated := (np.diff(when) == 0) & ~order.is_last[:-1]).any():
        earlier, later = order.rows[repeated.argmax() :][:2]
        step.fail(
            later,
            f"episode {ids[case[later]]} has step {step.shown(later)} repeated; it is also on row "
            f"{earlier + 1}. Remove one of the rows, or give separate episodes separate labels.",
        )
    if order.first_step is not None and (gap := when != order.step + order.first_step).any():
        row, missing = order.rows[gap.argmax()], order.step[gap.argmax()] + order.first_step
        step.fail(
            row,
            f"a gap in episode {ids[case[row]]}: it has step {step.shown(row)} but no step {missing}. Add "
            "that row, or leave out the episode from the gap on. If these numbers are only times, sort "
            "the rows by them and pass step=None (--step '').",
        )
    return order
