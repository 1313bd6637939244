"""Times of any form as whole microseconds on one axis, and calendar arithmetic on it."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorplan.data.cells import GAP_WORDS, plain
from tailorplan.errors import InputError, as_float
from tailorplan.io import arrow

ALWAYS, NEVER = -(2**62), 2**62
"""Before and after every time. A time that is missing is NEVER."""
DAY = 86_400_000_000

_TICKS = 1_000_000  # in a second, or in one unit of times that are numbers
_UNITS = {
    "s|sec|second": (0, 0, _TICKS),
    "min|minute": (0, 0, 60 * _TICKS),
    "h|hour": (0, 0, 3600 * _TICKS),
    "d|day": (0, 1, 0),
    "w|week": (0, 7, 0),
    "mo|month": (1, 0, 0),
    "y|year": (12, 0, 0),
}
_NUMBER, _LOCAL, _ZONED = "a number", "a time with no zone", "a time with a zone"


@dataclass(frozen=True)
class Span:
    """A length of time. Months and days follow the calendar, so a day may have 23 or 25 hours."""

    months: int
    days: int
    ticks: int
    keyword: str
    numeric: bool = False

    @classmethod
    def of(cls, given: Any, keyword: str) -> "Span":
        span = cls(0, 0, 0, keyword)
        if isinstance(given, timedelta):
            span = cls(0, given.days, given.seconds * _TICKS + given.microseconds, keyword)
        elif isinstance(given, str) and (parts := re.fullmatch(r"(\d+) ?([a-z]+)", given.strip().lower())):
            for names, (months, days, ticks) in _UNITS.items():
                if re.fullmatch(f"({names})s?", parts[2]):
                    span = cls(months * (count := int(parts[1])), days * count, ticks * count, keyword)
        elif 0 < (number := as_float(given)) < NEVER / _TICKS:
            span = cls(0, 0, round(number * _TICKS), keyword, numeric=True)
        if not 0 < span.shortest < (NEVER if span.numeric else 365_000 * DAY):
            raise InputError(
                f"{keyword} must be a length of time such as '14d', in whole s, min, h, d, w, mo or y and "
                f"under 1,000 years, or a positive number where the times are numbers; found {given!r}."
            )
        return span

    @property
    def shortest(self) -> int:
        """Its length with months of 28 days and days of 24 hours."""
        return (28 * self.months + self.days) * DAY + self.ticks


class Axis(AbstractContextManager):
    """Reads all of a timeline's times, and refuses those that cannot be compared."""

    def __init__(self, timezone: str | None) -> None:
        self.timezone, self._kinds = timezone, dict[str, str]()  # where each kind of time was first seen
        self._database = arrow.database()
        try:
            self._database.execute(f"set TimeZone = {arrow.literal(timezone or 'UTC')}")
        except duckdb.Error:
            raise InputError(
                f"`timezone` must be a name such as 'Europe/Rome', found {timezone!r}."
            ) from None
        self._database.execute("set enable_external_access = false")

    def __exit__(self, *_: object) -> None:
        self._database.close()

    @property
    def numeric(self) -> bool:
        return _NUMBER in self._kinds

    @property
    def unit(self) -> int:
        """What a time since an event is counted in."""
        return _TICKS if self.numeric else DAY

    def select(self, columns: Mapping[str, Any], *expressions: str) -> list[pa.Array]:
        """SQL expressions of each row of some columns, with no access to files."""
        rows = self._database.from_arrow(pa.table(dict(columns)).__arrow_c_stream__())
        result = rows.select(*map(duckdb.SQLExpression, expressions)).to_arrow_table()
        return [column.combine_chunks() for column in result.columns]

    def read(
        self, cells: pa.Array, place: Callable[[int], str], form: str | None, wanted: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first and last moment that each cell can mean, which differ for a date with no time.

        Only the `wanted` cells must be times.
        """
        kind, filled = cells.type, arrow.to_numpy(cells.is_valid()).data
        if not (filled := filled if wanted is None else filled & wanted).any():
            return (np.full(len(cells), NEVER),) * 2
        if pa.types.is_timestamp(kind) and (kind.tz or not self.timezone):
            ticks = arrow.to_numpy(cells.cast(pa.int64())).filled(NEVER).clip(ALWAYS, NEVER)
            kinds, (first, last) = {_ZONED if kind.tz else _LOCAL: filled}, (ticks, ticks)
        else:
            if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
                cells = cells.cast(pa.string())
            first, last, kinds = self._parsed(cells, form)
            if (unread := filled & (first == NEVER)).any():
                self._refuse_words(cells, unread, place, form)
        for name, rows in kinds.items():
            if name not in self._kinds and (rows := rows & filled & (first != NEVER)).any():
                self._note(name, f"{place(row := int(rows.argmax()))} has {name} ({cells[row]})")
        return first, last

    def moment(self, given: Any, keyword: str) -> int:
        """One time that the user gave. With no zone it is in `timezone`, or else as the events are."""
        kinds, cells = self._kinds, pa.array([str(plain(given))])
        self._kinds = {}
        try:
            first = int(self.read(cells, lambda row: keyword, None)[0][0])
        finally:
            own, self._kinds = self._kinds, kinds
        if first == NEVER:
            raise InputError(f"{keyword} must be a time such as 2025-03-01, found {given!r}.")
        for name, where in own.items():
            if not (name == _LOCAL and _ZONED in kinds):
                self._note(name, where)
        return first

    def shifted(self, times: np.ndarray, span: Span, by: Any = 1) -> np.ndarray:
        """`times` plus `by` spans, where `by` is one whole number or one for each."""
        if self._kinds and span.numeric != self.numeric:
            advice = "a number, or give the times' `date_format`" if self.numeric else "a unit, as in '14d'"
            raise InputError(f"{next(iter(self._kinds.values()))}, so {span.keyword} needs {advice}.")
        if not (span.months or (span.days and self.timezone)):
            return times + by * span.shortest
        # By way of the local time, so that an hour which comes twice is the later one, as when it is read.
        local = "make_timestamptz(t)::timestamp" if self.timezone else "make_timestamp(t)"
        moved = f"({local} + (to_months((n * {span.months})::int) + to_days((n * {span.days})::int)))"
        columns = {"t": arrow.from_numpy(times), "n": arrow.from_numpy(np.broadcast_to(by, len(times)))}
        (ticks,) = self.select(
            columns, f"if(n = 0, t, epoch_us({moved}{'::timestamptz' * bool(self.timezone)}))"
        )
        return arrow.to_numpy(ticks).data + by * span.ticks

    def shown(self, times: np.ndarray) -> np.ndarray:
        """As numbers, or as the clock in `timezone` shows them."""
        if self.numeric:
            return times / _TICKS if (times % _TICKS).any() else times // _TICKS
        if self.timezone:
            local = self.select({"t": arrow.from_numpy(times)}, "epoch_us(make_timestamptz(t)::timestamp)")
            times = arrow.to_numpy(local[0]).data
        return times.view("datetime64[us]")

    def _parsed(self, cells: pa.Array, form: str | None) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        coded = cells.dictionary_encode(null_encoding="encode")  # times repeat, and zones are slow
        number, zoned, local = "null::double", "null::timestamptz", "c::timestamp"
        dated = str(pa.types.is_date(cells.type))
        if arrow.is_text(cells.type):
            # Without the year first, DuckDB would read 05/01/24 as a day of the year 5.
            iso, offset = r"regexp_matches(c, '^\d{4}[-/]\d')", r"regexp_matches(c, ':[\d.]+ ?[-+A-Za-z]')"
            zoned = f"if({iso} and {offset}, try_cast(c as timestamptz), null)"
            local = f"if({iso} and not {offset}, try_cast(c as timestamp), null)"
            dated = "not contains(c, ':')"
            if form is None:
                number = f"if(abs(try_cast(c as double)) < {NEVER // _TICKS}, try_cast(c as double), null)"
            elif re.search("%[zZ]", form):
                zoned = f"coalesce(try_strptime(c, {arrow.literal(form)}), {zoned})"
            else:
                formed = f"try_strptime(c, {arrow.literal(form)})"
                local = f"coalesce({formed}, {local})"
                dated = f"if({formed} is null, {dated}, {not re.search('%-?[HIXTc]', form)})"
        instant = "::timestamptz" * bool(self.timezone)
        first = f"coalesce(round({number} * {_TICKS})::bigint, epoch_us({zoned}), epoch_us({local}{instant}))"
        last = f"if({dated}, epoch_us(({local} + interval 1 day){instant}) - 1, null)"
        try:
            found = self.select(
                {"c": coded.dictionary}, first, last, f"{number} is not null", f"{zoned} is not null"
            )
        except duckdb.Error as error:
            raise InputError(f"Cannot read times with `date_format` {form!r}: {error}") from None
        codes = arrow.to_numpy(coded.indices).data
        found[1] = pc.coalesce(found[1], found[0])
        firsts, lasts = (arrow.to_numpy(ticks).filled(NEVER)[codes] for ticks in found[:2])
        numbers, zones = (arrow.to_numpy(flags).data[codes] for flags in found[2:])
        return firsts, lasts, {_NUMBER: numbers, _ZONED: zones, _LOCAL: ~(numbers | zones)}

    def _refuse_words(
        self, cells: pa.Array, unread: np.ndarray, place: Callable[[int], str], form: str | None
    ) -> None:
        if not arrow.is_text(cells.type):
            return
        if (words := unread & ~arrow.to_numpy(pc.is_in(cells, pa.array(sorted(GAP_WORDS)))).data).any():
            expected = f"a time in the form {form!r}" if form else "a time such as 2024-01-31 09:30"
            raise InputError(
                f"{place(row := int(words.argmax()))}: expected {expected}, found {str(cells[row])[:80]!r}. "
                "Correct it, or give the times' form in `date_format`, such as '%d/%m/%Y'."
            )

    def _note(self, kind: str, where: str) -> None:
        for other, there in self._kinds.items():
            if other != kind and _NUMBER in (other, kind):
                raise InputError(f"{there}, but {where}. Give all the times as numbers, or all as dates.")
            if other != kind and not self.timezone:
                raise InputError(
                    f"Time zones are mixed: {there}, but {where}. Say in which zone the times without one "
                    "are, with `timezone`, such as timezone='Europe/Rome' or 'UTC'."
                )
        self._kinds.setdefault(kind, where)
