"""When decisions were made, and what was done: at the action's own events, or once in each period."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tailorplan.errors import InputError
from tailorplan.timelines import as_of
from tailorplan.timelines.cohort import Cohort
from tailorplan.timelines.event_cells import as_array
from tailorplan.timelines.event_tables import joined
from tailorplan.timelines.scanning import Scanner, Use
from tailorplan.timelines.time_axis import ALWAYS, NEVER, Axis, Span

MOST_PERIODS = 100_000_000
AWAITED, NOTHING = -1, -2
"""In place of a label's position: the action is still to come, or the period passed without one."""


@dataclass(frozen=True, eq=False)
class Moments:
    """m decisions, or action events, sorted by case and time."""

    case: np.ndarray
    time: np.ndarray  # measurements come strictly before this
    acted: np.ndarray  # outcomes count from this on
    next: np.ndarray  # and up to this: the next decision's time, or NEVER
    action: np.ndarray  # positions among the labels

    def __len__(self) -> int:
        return len(self.case)

    def take(self, rows: np.ndarray) -> "Moments":
        if rows.dtype == bool and rows.all():
            return self
        return Moments(*(getattr(self, field.name)[rows] for field in fields(self)))

    def starts(self, cases: int) -> np.ndarray:
        """(cases + 1,) where each case's rows begin."""
        return np.append(0, np.bincount(self.case, minlength=cases).cumsum())

    @cached_property
    def step(self) -> np.ndarray:
        return np.arange(len(self)) - self.starts(0)[self.case]

    @cached_property
    def last(self) -> np.ndarray:
        return np.diff(self.case, append=-1) != 0

    def delays(self, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(m,) how long each period of a grid went without an action, and whether its case ended first."""
        idle, end = self.action == NOTHING, end[self.case]
        return np.where(idle, np.minimum(end, self.next), self.acted) - self.time, idle & (end < self.next)


def read_actions(scanner: Scanner, use: Use, cohort: Cohort) -> tuple[Moments, np.ndarray]:
    """The action events within follow-up, and the labels. Those at one time keep their table's order."""
    cases, times, cells = [np.zeros(0, np.int32)], [np.zeros(0, np.int64)], []
    for _, block in scanner.blocks([use]):
        cases.append(block.case)
        times.append(block.time)
        cells.append(block.cells() if use.events.column else pa.array(np.ones(len(block.case), np.int64)))
    coded = joined(cells).dictionary_encode()
    labels = as_array(coded.dictionary, scanner.table(use))
    case, time, action = np.concatenate(cases), np.concatenate(times), np.asarray(coded.indices, np.int32)
    order = np.argsort(time, kind="stable")
    order = order[as_of.by_case(case[order], len(cohort.ids))]
    time = time[order]
    events = Moments(case[order], time, time, time, action[order])
    for fate, rows in {
        "of a case with no start": lambda e: cohort.start[e.case] == NEVER,
        "before the case's start": lambda e: e.time < cohort.start[e.case],
        "after the case's end": lambda e: e.time > cohort.end[e.case],
        "after the case was lost": lambda e: e.time > cohort.lost[e.case],
        "repeating another": _repeats,
    }.items():
        use.count(fate, np.count_nonzero(dropped := rows(events)))
        events = events.take(~dropped)
    return events, labels


def at_events(events: Moments, cohort: Cohort, at: int | None) -> Moments:
    """A decision at each event, and one more `at` that time for each case that is then followed."""
    if at is not None:
        due = np.flatnonzero((cohort.start <= at) & (np.minimum(cohort.end, cohort.lost) >= at))
        places = events.starts(len(cohort.ids))[due + 1]
        case, time = np.insert(events.case, places, due), np.insert(events.time, places, at)
        events = Moments(case, time, time, time, np.insert(events.action, places, AWAITED))
    return replace(events, next=np.where(events.last, NEVER, np.roll(events.time, -1)))


def on_grid(
    events: Moments, cohort: Cohort, axis: Axis, every: Span, steps: int | None, until: int, deciding: bool
) -> tuple[Moments, dict[str, Any]]:
    """A decision in each period that began during follow-up, and the fates of the events that are in none.

    A period's action is its first event, since later ones may be answers to how the period was going.
    """
    start, n = cohort.start, len(cohort.ids)
    if (start == ALWAYS).all():
        start = np.full(n, until if deciding else NEVER)
        np.minimum.at(start, events.case, events.time)
    final = np.minimum(np.minimum(cohort.end, cohort.lost), until - (not deciding))
    counts = np.where(start <= final, (final - start) // every.shortest + 2, 0).clip(max=steps or NEVER)
    if counts.sum(dtype=float) > MOST_PERIODS:
        raise InputError(
            f"`every` would make about {counts.sum(dtype=float):,.0f} rows, of at most {MOST_PERIODS:,}. "
            "Check the cases' starts and `until`, or give longer periods or fewer `steps`."
        )
    case = np.repeat(np.arange(n, dtype=np.int32), counts)
    step = np.arange(len(case)) - np.repeat(counts.cumsum() - counts, counts)
    # Counted from the start, so that a monthly grid from the 31st comes back to the 31st.
    time, following = (axis.shifted(start[case], every, step + k) for k in (0, 1))
    grid = Moments(case, time, time.copy(), following, np.full(len(case), NOTHING, np.int32))
    grid = grid.take(time <= final[case])
    stop = followed_until(cohort, until)[grid.case]
    grid.action[grid.next > stop] = AWAITED
    period = as_of.latest(events.case, events.time, grid.starts(n), grid.time)
    inside = events.time < np.append(grid.next, ALWAYS)[period]
    first = inside & (np.diff(period, prepend=-1) != 0)
    grid.action[period[first]], grid.acted[period[first]] = events.action[first], events.time[first]
    return grid, {"after the period's first": (inside & ~first).sum(), "after the last step": (~inside).sum()}


def followed_until(cohort: Cohort, until: int) -> np.ndarray:
    """(n,) the first moment of which nothing is known; NEVER for a case that was seen to end."""
    stop = np.minimum(cohort.lost + 1, until)
    return np.where(cohort.end < stop, NEVER, stop)


def _repeats(events: Moments) -> np.ndarray:
    """The events with the case, time and action of an earlier one."""
    tied = np.flatnonzero((np.diff(events.case) == 0) & (np.diff(events.time) == 0))
    rows = np.union1d(tied, tied + 1)
    keys = np.column_stack([events.case[rows], events.time[rows], events.action[rows]])
    repeats = np.zeros(len(events), bool)
    repeats[np.delete(rows, np.unique(keys, axis=0, return_index=True)[1])] = True
    return repeats
