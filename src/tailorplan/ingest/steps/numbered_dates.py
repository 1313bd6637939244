"""Notice steps that are dates written as numbers, whose sizes are not their order: 15012024, or 2023.10."""

from collections.abc import Iterator

import numpy as np

from tailorplan.data.column import Column
from tailorplan.ingest.steps.parsing import YEARS, within

Reading = tuple[str, np.ndarray, bool]
"""What numbers may stand for, keys that sort them so, and whether the numbers alone show it."""


def refuse_numbered_dates(column: Column, when: np.ndarray, case: np.ndarray) -> None:
    """Refuse the numbers `when` (m,) if they, or the order of each case's rows, show dates out of order."""
    known = np.flatnonzero(~np.isnan(when))
    values = np.unique(when[known])
    for form, keys, sure in _readings(values) if len(values) > 1 else ():
        if not (falls := np.diff(keys) < 0).any():
            continue
        codes = np.searchsorted(values, when[known])
        if sure or (_is_listed_by(keys[codes], case[known]) and not _is_listed_by(codes, case[known])):
            later, earlier = (known[np.argmax(codes == falls.argmax() + i)] for i in (0, 1))
            column.fail(
                later,
                f"these steps look like {form}, and as numbers {column.shown(later)} would come before "
                f"{column.shown(earlier)}. Write dates such as 2024-01-15 or 2024-01, or number the steps.",
            )


def _readings(values: np.ndarray) -> Iterator[Reading]:
    for digits, years in ((4, YEARS), (2, (0, 99))):
        (rest, year), y = np.divmod(values, 10**digits), "y" * digits
        first, second = np.divmod(rest, 100)
        for form, month, day in (("ddmm", second, first), ("mmdd", first, second), ("mm", rest, np.ones(1))):
            if within(year, *years) and within(month, 1, 12) and within(day, 1, 31):
                yield f"dates in the form {form}{y}", (year * 100 + month) * 100 + day, digits == 4
    major, minor = np.divmod((values * 10_000).round(4), 10_000)
    if within(major, 1, 12) and within(minor, *YEARS):
        yield "months in the form mm.yyyy", minor * 100 + major, True
    if within(minor := minor / 100, 10, 99):
        minor = np.where(minor % 10, minor, minor / 10)
        keys, form = major * 100 + minor, "a year and its months or weeks, where .10 follows .9"
        yield form, keys, within(major, *YEARS) and within(minor, 1, 12)
        # As a number, .10 has lost its zero.
        yield (
            form,
            np.where(np.isin(keys + 9 * minor - 1, keys) & (minor < 10), keys + 9 * minor, keys),
            False,
        )


def _is_listed_by(keys: np.ndarray, case: np.ndarray) -> bool:
    """Whether all cases have their rows in the order of the keys, or all in its reverse."""
    listed = np.argsort(case, kind="stable")
    moves = np.diff(keys[listed])[np.diff(case[listed]) == 0]
    return bool((moves >= 0).all() or (moves <= 0).all())
