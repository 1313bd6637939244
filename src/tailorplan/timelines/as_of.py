"""As-of and range joins of a stream of events to decisions that are sorted by case and time.

Each event finds its decisions by binary search and is added to their running aggregates. So the events
are never sorted by time or held together, and memory grows only with the decisions.
"""

import numpy as np

from tailorplan._runtime.compiling import inlined, kernel

LAST, SUM, LEAST, GREATEST = range(4)
USED, TOO_EARLY, TOO_LATE, BEFORE_ACTION, STILL_OPEN, NO_DECISION, BEFORE_START = range(_FATES := 7)


@kernel
def by_case(case: np.ndarray, cases: int) -> np.ndarray:
    """A stable counting sort of the rows with a case, so that the joins go through memory in order."""
    starts = np.zeros(cases + 1, np.int32)
    for c in case:
        if c >= 0:
            starts[c + 1] += 1
    for c in range(cases):
        starts[c + 1] += starts[c]
    order = np.empty(starts[cases], np.int64)
    for row in range(len(case)):
        c = case[row]
        if c >= 0:
            order[starts[c]] = row
            starts[c] += 1
    return order


@kernel
def _first_after(times: np.ndarray, low: int, high: int, moment: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if times[middle] > moment:
            high = middle
        else:
            low = middle + 1
    return low


@inlined
def _add(how: int, totals: tuple, i: int, count: int, value: float, time: int, known: int) -> None:
    """Of events at one time, the last is the one recorded later, and then the one further down its table."""
    counts, values, times, knowns = totals
    if how == SUM:
        values[i] += value
    elif how == LAST:
        if counts[i] == 0 or time > times[i] or (time == times[i] and known >= knowns[i]):
            values[i], times[i], knowns[i] = value, time, known
    elif counts[i] == 0 or (value < values[i] if how == LEAST else value > values[i]):
        values[i] = value
    counts[i] += count


@kernel
def join_before(
    events: tuple,
    starts: np.ndarray,
    times: np.ndarray,
    opens: np.ndarray,
    longest: int,
    how: int,
    totals: tuple,
) -> np.ndarray:
    """Add each event to the decisions after it was known whose windows hold it; count each fate.

    With no `opens`, the window is all the past: only the first such decision gets it, until `carry`.
    """
    case, time, known, value = events
    fates = np.zeros(_FATES, np.int64)
    for e in range(len(case)):
        low, high = starts[case[e]], starts[case[e] + 1]
        first = _first_after(times, low, high, known[e])
        fate = NO_DECISION if low == high else TOO_LATE if first == high else TOO_EARLY
        for i in range(first, high if len(opens) else min(first + 1, high)):
            if len(opens) and times[i] - longest > time[e]:
                break
            if not len(opens) or opens[i] <= time[e]:
                _add(how, totals, i, 1, value[e], time[e], known[e])
                fate = USED
        fates[fate] += 1
    return fates


@kernel
def carry(starts: np.ndarray, how: int, totals: tuple) -> None:
    """Make each case's aggregates cumulative."""
    counts, values, times, knowns = totals
    for c in range(len(starts) - 1):
        for i in range(starts[c], starts[c + 1] - 1):
            if counts[i]:
                time, known = (times[i], knowns[i]) if how == LAST else (0, 0)
                _add(how, totals, i + 1, counts[i], values[i], time, known)


@kernel
def join_after(
    events: tuple, starts: np.ndarray, times: np.ndarray, windows: tuple, how: int, totals: tuple
) -> np.ndarray:
    """Add each event to its case's latest decision, if that one's window holds it; count each fate."""
    case, time, known, value = events
    opens, closes, awaited, entries = windows
    fates = np.zeros(_FATES, np.int64)
    for e in range(len(case)):
        low, high = starts[case[e]], starts[case[e] + 1]
        i = _first_after(times, low, high, time[e]) - 1
        if i < low:
            fates[
                NO_DECISION if low == high else BEFORE_START if time[e] < entries[case[e]] else TOO_EARLY
            ] += 1
        elif time[e] < opens[i]:
            fates[BEFORE_ACTION] += 1
        elif time[e] >= closes[i]:
            fates[TOO_LATE] += 1
        elif awaited[i]:
            fates[STILL_OPEN] += 1
        else:
            _add(how, totals, i, 1, value[e], time[e], known[e])
            fates[USED] += 1
    return fates


@kernel
def latest(case: np.ndarray, time: np.ndarray, starts: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Each event's latest decision at or before it, or -1."""
    found = np.empty(len(case), np.int64)
    for e in range(len(case)):
        i = _first_after(times, starts[case[e]], starts[case[e] + 1], time[e]) - 1
        found[e] = i if i >= starts[case[e]] else -1
    return found
