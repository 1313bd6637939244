"""Files, frames and databases as chunks of Arrow columns, so that memory does not grow with the events."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from glob import escape
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorplan.data.cells import plain
from tailorplan.data.column import Column
from tailorplan.data.labels import listed
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.io import arrow
from tailorplan.io.files import is_parquet, open_file
from tailorplan.io.formats.source import Dialect, Source
from tailorplan.io.spool import Stored, spool
from tailorplan.timelines.events import Events

CHUNK_ROWS = 2_000_000
_FETCHED_ROWS = 50_000
_POSTGRES = ("postgresql://", "postgres://")

Read = Callable[[list[str]], Iterable[Sequence[pa.Array]]]
"""Gives the named columns, a chunk of rows at a time."""


class EventTable(Table):
    """A table that is read from top to bottom, any number of times."""

    source = Source(pa.schema([]), ())  # what a file's format says about its cells

    def __init__(self, title: str, names: Sequence[str], read: Read) -> None:
        super().__init__(title, names, 0)
        self._read = read

    def _column(self, name: str, numeric: bool) -> Column:
        raise NotImplementedError("Events are read in chunks.")

    def chunks(self, names: Iterable[str]) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        """The number of rows above each chunk, and its columns."""
        wanted, first = list(dict.fromkeys(names)), 0
        with _reading(self.title, duckdb.Error, pa.ArrowException, OSError):
            for columns in self._read(wanted):
                yield first, dict(zip(wanted, map(_plain_type, columns), strict=True))
                first += len(columns[0])


def open_events(events: Events, title: str, expected: Sequence[str], stack: ExitStack) -> EventTable:
    """Open a source until `stack` closes. `title` names one that is no file; `expected` finds a header."""
    source = events.source
    dialect = Dialect(events.delimiter, events.decimal, events.encoding, events.skip, events.table)
    if isinstance(source, str) and source.startswith(_POSTGRES):
        source = stack.enter_context(_postgres(source, title))
    if isinstance(source, str | os.PathLike):
        table = _from_path(Path(source), events, dialect, expected, stack)
    elif isinstance(source, duckdb.DuckDBPyConnection):
        table = _from_duckdb(title, source, _query(events, title))
    elif callable(getattr(type(source), "cursor", None)):
        table = _from_cursor(title, source, _query(events, title), stack)
    elif events.query or events.table:
        raise InputError(
            f"{title}: `table` and `query` need a database file or a DB-API connection, such as an "
            f"SQLAlchemy engine's raw_connection(); found {type(source).__name__}."
        )
    else:
        table = _from_memory(title, source)
    table.decimal = events.decimal or "."
    return table


def joined(pieces: Sequence[pa.Array]) -> pa.Array:
    """One piece after another, in a type that holds them all."""
    kind = _common({piece.type for piece in pieces})
    return pa.concat_arrays([piece.cast(kind) for piece in pieces]) if pieces else pa.nulls(0)


def _from_path(
    path: Path, events: Events, dialect: Dialect, expected: Sequence[str], stack: ExitStack
) -> EventTable:
    title, start = str(path), b""
    with _reading(title, OSError, duckdb.Error, sqlite3.Error):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(16)
        if start[8:12] == b"DUCK":
            duck = stack.enter_context(arrow.database())
            duck.execute(f"attach {arrow.literal(path.resolve())} as events (read_only); use events")
            names = [name for (name,) in duck.execute("show tables").fetchall()]
            return _from_duckdb(title, duck, _query(events, title, names))
        if start == b"SQLite format 3\0":
            lite = stack.enter_context(
                closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True))
            )
            listing = "select name from sqlite_master where type in ('table', 'view') and name not glob ?"
            names = [name for (name,) in lite.execute(listing, ["sqlite_*"])]
            return _from_cursor(title, lite, _query(events, title, names), stack)
    if events.query:
        raise InputError(f"{path} is no DuckDB or SQLite file, so it takes no `query`. Use `where`.")
    if start and is_parquet(path):  # straight from the file, and only the columns that are needed
        query = f"from read_parquet({arrow.literal(escape(str(path.resolve())))}, hive_partitioning = false)"
        return _from_duckdb(title, stack.enter_context(arrow.database()), query)
    opened = stack.enter_context(open_file(path, dialect, expected))

    def read(names: list[str]) -> Iterator[list[pa.Array]]:
        for first in range(0, len(opened), CHUNK_ROWS):
            block = opened.between(first, first + CHUNK_ROWS)
            yield [block.cells(opened.positions[name]) for name in names]

    table = EventTable(opened.title, opened.names, read)
    vars(table).update(source=opened.source, place=opened.place, resolve=opened.resolve)
    return table


def _query(events: Events, title: str, tables: Sequence[str] = ()) -> str:
    if events.query:
        return events.query
    if (name := events.table or (tables[0] if len(tables) == 1 else None)) is None:
        among = f" Its tables are: {listed(tables)}." if tables else ""
        raise InputError(f"{title} is a database. Give `table` or `query` with it, in `Events`.{among}")
    return f"select * from {arrow.identifier(name)}"


def _from_duckdb(title: str, connection: duckdb.DuckDBPyConnection, query: str) -> EventTable:
    with _reading(title, duckdb.Error):
        if (rows := connection.sql(query)) is None:
            raise InputError(f"{title}: the query gives no table. Write a SELECT.")

    def read(names: list[str]) -> Iterator[list[pa.Array]]:
        for batch in rows.project(", ".join(map(arrow.identifier, names))).to_arrow_reader(CHUNK_ROWS):
            yield batch.columns

    return EventTable(title, rows.columns, read)


def _from_cursor(title: str, connection: Any, query: str, stack: ExitStack) -> EventTable:
    """The query runs once, and its rows wait in a nameless file."""
    file, parts = stack.enter_context(spool()), list[list[Stored]]()
    # psycopg's ordinary cursor would fetch the whole result at once.
    on_server = any(kind.__module__.startswith("psycopg") for kind in type(connection).__mro__)
    options = {"name": "tailorplan_events", "withhold": True} if on_server else {}
    with (
        _reading(title, getattr(connection, "Error", Exception)),
        closing(connection.cursor(**options)) as cursor,
    ):
        cursor.execute(query)
        while rows := cursor.fetchmany(_FETCHED_ROWS):
            records = (row.values() for row in rows) if isinstance(rows[0], Mapping) else rows
            parts.append([])
            for cells in map(_from_objects, zip(*records, strict=True)):
                parts[-1].append(Stored(file, cells.type))
                parts[-1][-1].append(cells)
        columns = [column[0] for column in cursor.description or ()]

    def read(names: list[str]) -> Iterator[list[pa.Array]]:
        kinds = {j: _common({part[j].type for part in parts}) for j in map(columns.index, names)}
        for first in range(0, len(parts), many := max(CHUNK_ROWS // _FETCHED_ROWS, 1)):
            chunk = parts[first : first + many]
            yield [joined([p[j].read(0, len(p[j])).cast(kind) for p in chunk]) for j, kind in kinds.items()]

    return EventTable(title, columns, read)


@contextmanager
def _postgres(address: str, title: str) -> Iterator[Any]:
    try:
        import psycopg
    except ImportError:
        raise InputError(
            "A PostgreSQL address needs the `postgres` extra: pip install 'tailorplan[postgres]'"
        ) from None
    try:
        connection = psycopg.connect(address)
    except psycopg.ProgrammingError:  # its message quotes the address, with any password
        raise InputError(f"{title}: expected an address such as postgresql://user@host/database.") from None
    except psycopg.Error as error:
        raise InputError(f"Cannot read {title}: {str(error).splitlines()[0]}") from None
    with closing(connection):
        connection.read_only = True
        yield connection


def _from_memory(title: str, source: Any) -> EventTable:
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        levels = [name for name in source.index.names if name and name not in source.columns]
        pairs = list((source.reset_index(levels) if levels else source).items())
    elif isinstance(source, Mapping):
        pairs = list(source.items())
    elif isinstance(source, list | tuple) and all(isinstance(record, Mapping) for record in source):
        keys = dict.fromkeys(name for record in source for name in record)
        pairs = [(name, [record.get(name) for record in source]) for name in keys]
    elif hasattr(source, "__arrow_c_stream__") or hasattr(source, "collect_schema"):
        whole = pa.table(source if hasattr(source, "__arrow_c_stream__") else source.collect())
        pairs = list(zip(whole.column_names, whole.columns, strict=True))
    else:
        raise InputError(
            f"{title}: expected a file's path, a frame, a mapping of columns or a database connection; "
            f"found {type(source).__name__}."
        )
    columns = {str(name): cells for name, cells in pairs}
    lengths = {len(c) if hasattr(c, "__len__") and not isinstance(c, str) else -1 for c in columns.values()}
    if len(lengths) > 1 or -1 in lengths:
        raise InputError(f"{title}: each column must be a sequence, and all of one length.")

    def read(names: list[str]) -> Iterator[list[pa.Array]]:
        converted = [_from_sequence(columns[name]) for name in names]
        for first in range(0, max(lengths), CHUNK_ROWS):
            yield [cells.slice(first, CHUNK_ROWS) for cells in converted]

    return EventTable(title, [str(name) for name, _ in pairs], read)


def _from_sequence(cells: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if getattr(cells, "dtype", object) != np.dtype(object):
        with suppress(pa.ArrowException, TypeError):
            if not pa.types.is_nested((typed := pa.array(cells, from_pandas=True)).type):
                return typed
    return _from_objects(cells)


def _from_objects(cells: Iterable[Any]) -> pa.Array:
    """Times become text, since Arrow would take one with no zone for UTC beside one that has a zone."""
    return next(iter(Source.of([("", list(map(plain, cells)))], Dialect()).batches))[0]


def _plain_type(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Null, booleans, numbers, dates, times in microseconds, or trimmed text; NaN and empty text are null."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    if pa.types.is_dictionary(kind := cells.type):
        return _plain_type(cells.dictionary_decode())
    if pa.types.is_timestamp(kind):
        return cells.cast(pa.timestamp("us", kind.tz), safe=False)
    if pa.types.is_date(kind):
        return cells.cast(pa.date32(), safe=False)
    if pa.types.is_duration(kind):  # in days, as everywhere
        return pc.divide(cells.cast(pa.duration("us"), safe=False).cast(pa.int64()), 86_400e6)
    if pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale):
        cells = cells if pa.types.is_float32(kind) else cells.cast(pa.float64())
        return pc.if_else(gaps, None, cells) if pc.any(gaps := pc.is_nan(cells)).as_py() else cells
    if pa.types.is_decimal(kind):
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())
    if arrow.is_number(kind) or pa.types.is_null(kind):
        return cells
    text = pc.utf8_trim_whitespace(arrow.as_text(arrow.simplified(cells)).cast(pa.string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def _common(kinds: set[pa.DataType]) -> pa.DataType:
    if len(kinds := kinds - {pa.null()}) <= 1:
        return next(iter(kinds), pa.null())
    return pa.float64() if all(map(arrow.is_number, kinds)) else pa.string()


@contextmanager
def _reading(title: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot read {title}: {cause}.") from None


def placing(table: EventTable, name: str, first: int) -> Callable[[int], str]:
    """Names the cells of a chunk that has `first` rows above it."""
    place = partial(table.place, name)
    return lambda row: place(row if row < 0 else first + row)
