"""What a log's step column means: steps that all cases share, or times that only order each case's rows."""

import re
from dataclasses import dataclass

import numpy as np

from tailorplan.data.clock import Clock
from tailorplan.data.column import Column
from tailorplan.data.labels import Label, whole
from tailorplan.data.spec import LogSpec
from tailorplan.ingest.row_order import Order
from tailorplan.ingest.steps.parsing import Times, year_ends

_EQUAL = 1.15  # the most that intervals may differ by and count as equal, as months do
_LEAP = 1.5  # times the usual interval
_WEEKS = 53
_MOSTLY = 0.8  # the share of the episodes out of order that a new year must explain
_LARGEST_STEP = 1e15
_YEAR_FIRST = re.compile(r"\d{4}([-/]\d\d([-/]\d\d.*)?|-?Q\d)")
_TIMED = "If these are only times, and each case starts at its own first row, pass timed=True (--timed)."


@dataclass(frozen=True, eq=False)
class Timing:
    first_step: int | None = None  # where steps are numbered one by one
    visits: tuple[Label, ...] = ()  # where all cases share steps with other numbers or names
    clock: Clock | None = None  # where steps are times
    when: np.ndarray | None = None  # the time of each of the table's rows
    unequal: bool = False  # the time since a case's last row does not follow from the step


def read_timing(name: str, column: Column, times: Times, order: Order, spec: LogSpec, skips: bool) -> Timing:
    """From the rows in `order`, which all have an action. A gap in a schedule is refused.

    skips: the first of the declared visits may have come before any action.
    """
    column, when = column.take(order.rows), times.values[order.rows]
    column.require(np.abs(when) < _LARGEST_STEP, "a step number or a date", "Fill it in, or remove the row.")
    advice = "Correct it, or list the columns in `wide` earliest first."
    column.require((order.step == 0) | (when >= np.roll(when, 1)), "a time after the last step's", advice)
    if spec.visits:
        visits = spec.visits[(first := int(when.min()) * skips) :]
        _refuse_gaps(column, order, when != order.step + first, [repr(visit) for visit in visits])
        return Timing(visits=visits)
    if times.kind != "dates":
        refuse_new_year(name, column, order, when)
    start = when[order.first]
    counted = times.kind == "numbers" and start[0].is_integer() and (when == start[0] + order.step).all()
    if counted and not spec.timed:
        return Timing(int(start[0]), when=times.values if spec.ongoing else None)
    calendar = times.on_calendar()
    timed = spec.timed or spec.ongoing or times.kind == "dates"
    if not timed and (visits := _schedule(column, order, when, calendar)):
        return Timing(visits=visits)
    values = times.values if calendar is None else calendar
    written = () if times.kind == "numbers" or spec.date_format else column.distinct()[0]
    sortable = all(_YEAR_FIRST.fullmatch(str(time)) for time in written)
    return _timed(values, order, calendar is not None, spec, sortable)


def _schedule(
    column: Column, order: Order, when: np.ndarray, calendar: np.ndarray | None
) -> tuple[Label, ...]:
    """The steps that all cases share; none if the cases enter, or are seen, at times of their own."""
    starts, counts = np.unique(when[order.first], return_counts=True)
    staggered = len(starts) > 1 and (calendar is not None or 2 * counts.max() < len(order.ids))
    if staggered and calendar is not None and when.max() > 1e4:  # dates written as numbers
        return ()
    origin = when[order.first][order.case] if staggered else np.full(len(when), starts[counts.argmax()])
    offset, reached = when - origin, np.bincount(order.step)
    typical = np.lexsort((offset, order.step))[np.cumsum(reached) - reached // 2 - 1]  # the medians' rows
    usual = offset[typical]
    if (shared := (reached > 1).sum()) > 1 and (usual == np.arange(len(usual)))[:shared].all():
        usual = np.arange(len(usual), dtype=float)  # one case alone does not change the count
    astray = ~np.isclose(offset, usual[order.step], rtol=1e-9)
    strays, several = (order.count(astray) > 0).sum(), (order.lengths > 1).sum()
    if strays > several / 4 and len(np.unique(offset)) > 1.5 * len(usual):
        return ()
    row = astray.argmax()
    named = {value: column.shown(i) for value, i in zip(*np.unique(when, return_index=True), strict=True)}
    if (usual == usual.round()).all() and not when[row].is_integer() and astray[row]:
        column.require(~astray, "a whole number", _TIMED)
    _refuse_gaps(column, order, astray, [named.get(value, f"{value:g}") for value in origin[row] + usual])
    return () if staggered else tuple(whole(column[i]) for i in typical)


def refuse_new_year(name: str, column: Column, order: Order, when: np.ndarray) -> None:
    """Weeks, months and quarters start again at 1, so their sizes are not their order.

    The sign is a table that is in order, forwards or backwards, but for episodes that have their highest
    steps first. These then leap to their lowest, or go from a year's last step to 1.
    """
    lowest, highest = when[order.first], when[order.last]
    if not (in_a_year := (lowest >= 1) & (highest < _WEEKS + 1)).any():
        return
    later, intervals = order.step > 0, when - np.roll(when, 1)
    ends = year_ends(f"{name} {column[0]}")
    spans_year = (lowest == 1) & np.isin(highest, ends) & (order.lengths > 2)
    year = min((end for end in ends or (12,) if end >= highest.max()), default=_WEEKS)
    round_the_year = (lowest + year - highest)[order.case]
    for rows in (order.rows, -order.rows):
        turns = later & (rows < np.roll(rows, 1))
        count, usual = order.count(turns), intervals[later & ~turns]
        turned = in_a_year & (count == 1) & (rows[order.last] < rows[order.first])
        if not (turned.any() and len(usual)):
            continue
        if (order.is_last & (intervals < round_the_year))[turns].all():
            continue  # only the newest rows are on top, and a new year would take a longer leap
        leaps = order.count(turns & (intervals > _LEAP * np.median(usual))) > 0
        wraps = turned & (leaps | spans_year)
        if wraps.sum() > _MOSTLY * (count > 0).sum():
            case = wraps.argmax()
            column.fail(
                order.last[case],
                f"this case goes from step {column.shown(order.last[case])} to "
                f"{column.shown(order.first[case])}, as if a new year began. Go on counting, write dates, "
                "or list a log's steps in `visits` (--visits). If no year began, sort the rows by step.",
            )


def _refuse_gaps(column: Column, order: Order, astray: np.ndarray, expected: list[str]) -> None:
    if astray.any():
        row = int(astray.argmax())
        column.fail(
            row,
            f"a gap in episode {order.ids[order.case[row]]}: it has step {column.shown(row)} but no step "
            f"{expected[order.step[row]]}. Add that row, or leave out the episode from the gap on. {_TIMED}",
        )


def _timed(values: np.ndarray, order: Order, calendar: bool, spec: LogSpec, sortable: bool) -> Timing:
    when, later = values[order.rows], np.flatnonzero(order.step)
    intervals = when[later] - when[later - 1]
    step = np.zeros(len(later), np.int64) if spec.ongoing else order.step[later]
    shortest = np.full(order.lengths.max(), np.inf)
    np.minimum.at(shortest, step, intervals)
    unequal = bool((intervals > _EQUAL * shortest[step]).any())
    longest = when[order.case == order.lengths.argmax()]
    shared = calendar and not spec.ongoing and (when == longest[order.step]).all()
    interval = None if unequal or not len(later) else float(intervals.max())
    clock = Clock(calendar, spec.date_format, interval, tuple(longest.tolist()) if shared else (), sortable)
    return Timing(clock=clock, when=values, unequal=unequal)
