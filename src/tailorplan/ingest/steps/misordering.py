"""Where no column is named as the steps, notice one that looks like them and that the rows do not follow."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import numpy as np

from tailorplan.data.table import Table, words_of
from tailorplan.errors import InputError
from tailorplan.ingest.steps.parsing import Times, date_formats, read_times

_TIME = (
    r"a?(step|time(stamp|point)?|date(time)?|dt|day|week|wk|month|quarter|year|visit|period|stage|phase|wave"
    r"|round|cycle|session|term|seq(uence)?|t)(n|no|num|id)?"
)
_TIMELY = re.compile(rf"\b{_TIME}s?\b")
_ONLY_TIME = re.compile(rf"((study|calendar|fiscal|event|{_TIME}) )?{_TIME}( (n|no|nr|num|number|id|index))?")
_COUNTDOWN = re.compile(r"\b(left|remaining|countdown|until|to|ago|before)\b")
_AMOUNT = re.compile(r"\b(dos(e|age)|mc?g|ml|units|amount|price|discount|stock|balance)\b")
_MOST_UNNAMED = 50  # columns to look through for steps that go by some other name


def misordered(table: Table, case: np.ndarray, names: Iterable[str], measured: Collection[str]) -> str | None:
    """One of these columns that looks like the steps, unless the table's order agrees with such a column.

    Only the columns with the best sign count:

    1. it holds dates, or its name is that of a time; or its name only speaks of time, and it moves steadily;
    2. it counts by ones;
    3. it counts as a schedule does, such as 0, 2, 4 or 0, 3, 6, 12. So does a dose that tapers, so an
       amount or one of the `measured` columns does not count.
    """
    words = {name: " ".join(words_of(name)) for name in filter(None, names)}
    names = [name for name in words if not _COUNTDOWN.search(words[name])]
    timely = [name for name in names if _TIMELY.search(words[name])]
    listed = np.argsort(case, kind="stable")
    within = np.diff(case[listed]) == 0
    found: list[tuple[int, bool, str]] = []  # the sign, whether it rises within every case, and the column
    for name in dict.fromkeys(timely + names[:_MOST_UNNAMED] if within.any() else ()):
        is_amount = name in measured or _AMOUNT.search(words[name])
        for times in _readings(table, name):
            is_time = times.kind == "dates" or _ONLY_TIME.fullmatch(words[name])
            moves = np.diff(times.values[listed])[within]
            intervals = np.diff(times.values[np.lexsort((times.values, case))])[within]
            if not (intervals > 0).all():  # with ties or gaps, only a table that is newest first shows
                if is_time and not (moves > 0).any() and (moves < 0).mean() > 0.5:
                    found.append((1, False, name))
                continue
            rises = bool((moves > 0).all())
            steady = len(moves) > 1 and (rises or (moves < 0).all() or (intervals == intervals[0]).all())
            if is_time or (name in timely and steady):
                found.append((1, rises, name))
            elif steady and (intervals == 1).all():
                found.append((2, rises, name))
            elif steady and not is_amount and _is_schedule(times.values, intervals, np.bincount(case).max()):
                found.append((3, rises, name))
    _, rises, column = min(found, key=lambda each: (each[0], not each[1]), default=(0, True, ""))
    return None if rises else column


def _is_schedule(values: np.ndarray, intervals: np.ndarray, longest: int) -> bool:
    """Whole numbers that start at 0, and are evenly spaced or shared by all cases."""
    if longest < 3 or values.min() != 0 or (values != values.round()).any():
        return False
    return bool((intervals == intervals[0]).all()) or len(np.unique(values)) == longest


def _readings(table: Table, name: str) -> Iterator[Times]:
    """Each way in which a column can be read as steps."""
    try:
        column = table.column(name)
    except InputError:  # nobody asked for it
        return
    first = column[int(column.gaps().argmin())]
    for date_format in (None, *(date_formats([first]) if isinstance(first, str) else ())):
        with suppress(InputError):
            yield read_times(column, date_format)
