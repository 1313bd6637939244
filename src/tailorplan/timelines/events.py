"""`Events`: which rows of which table, and how they are summed up."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Any

from tailorplan.errors import InputError, one_of

AGGREGATES = ("last", "sum", "count", "mean", "min", "max", "since")


@dataclass(frozen=True, eq=False)
class Events:
    """A table with a row for each event, as a part of a `timeline`.

    Attributes:
        source: A file's path, a frame, a mapping of columns, or a database connection.
        column: What each event holds. "count" and "since" need none.
        how: "last", "sum", "count", "mean", "min", "max", or "since" for the days since the latest event.
            By default "last" for a measurement and "sum" for an outcome, or "count" with no column.
        within: The window's length, such as "90d", "12h" or "6mo"; a number where times are numbers. By
            default a measurement looks at all the past, and an outcome up to the next decision.
        where: Picks rows: {a column: its value, or a list of values}, or a condition in DuckDB's SQL.
        known: The column of the time at which each event was recorded, if that may be later.
        case: This table's column of ids, if it differs from the timeline's.
        time: This table's column of times, if it differs from the timeline's.
        table: A database's table or view, or a workbook's sheet.
        query: In place of `table`, a query in the database's own SQL.
        date_format: The form of the times, as for `strptime`, unless they start with the year.
        delimiter: A text file's separator, if it is misjudged.
        decimal: The decimal mark of numbers held as text, '.' or ','.
        encoding: A text file's encoding, if it is not UTF-8.
        skip: The lines above the header, if they are misjudged.

    Examples:
        >>> Events("labs.csv", "value", "mean", within="1y", where={"test": "HbA1c"}).how
        'mean'
    """

    source: Any = field(repr=False)
    column: str | None = None
    how: str | None = None
    _: KW_ONLY
    within: str | float | timedelta | None = None
    where: str | Mapping[str, Any] | None = None
    known: str | None = None
    case: str | None = None
    time: str | None = None
    table: str | None = None
    query: str | None = None
    date_format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip: int | None = None

    def __post_init__(self) -> None:
        texts = ("column", "known", "case", "time", "table", "query", "date_format", "delimiter", "encoding")
        for name in texts:
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"`{name}` must be text, found {value!r}.")
        if self.how is not None:
            one_of(self.how, "how", AGGREGATES)
        if self.column is None and self.how not in (None, "count", "since"):
            raise InputError(f"how={self.how!r} needs the `column` that holds each event's value.")
        if not isinstance(self.where, str | Mapping | None):
            raise InputError(
                f"`where` must be {{column: value}} or a condition in SQL, found {self.where!r}."
            )
        if self.table and self.query:
            raise InputError("Give either `table` or `query`, not both.")

    @property
    def _origin(self) -> tuple:
        """Equal for events that come from one table, which is then opened once."""
        source = os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else id(self.source)
        return source, self.table, self.query, self.delimiter, self.decimal, self.encoding, self.skip
