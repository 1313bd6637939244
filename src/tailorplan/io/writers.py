"""Columns into CSV, TSV and Parquet files, so that text stays text in a spreadsheet."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorplan.data.labels import FORMULA
from tailorplan.io import arrow
from tailorplan.io.arrow import literal
from tailorplan.io.files import FileTable
from tailorplan.io.formats.source import suffix_of
from tailorplan.io.spool import batch_rows

_NUMBER = r"\s*[-+]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)\s*"
_INTEGER = r"0|-?[1-9][0-9]{0,17}"
_FLOAT = r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?"
_TOO_PRECISE = r"[1-9](\.?[0-9]){17,}$"

Read = Callable[[int, int], pa.Array]
"""Gives a column's cells from one row up to another."""


@dataclass(frozen=True)
class Output:
    """A column to write."""

    name: str
    read: Read
    position: int | None = None  # in the table that it is passed through from


def row_ranges(rows: int, columns: int) -> list[tuple[int, int]]:
    """The rows to write at a time."""
    return [(first, first + batch_rows(columns)) for first in range(0, rows, batch_rows(columns))]


def write_parquet(scratch: Path, columns: list[Output], rows: int, table: FileTable | None) -> None:
    """`table` is the one that columns are passed through from."""
    ranges, given = row_ranges(rows, len(columns)), pa.schema([]) if table is None else table.source.schema
    reads = [column.read for column in columns]
    if table is not None and table.source.delimiter:
        reads = [c.read if c.position is None else _typed(c.read, ranges, table) for c in columns]
    fields = [
        (pa.field("", pa.null()) if c.position is None else given.field(c.position))
        .with_name(c.name or f"column{j}")
        .with_type(read(0, 0).type)
        for j, (c, read) in enumerate(zip(columns, reads, strict=True))
    ]
    # What pandas or GeoParquet noted about the columns holds as long as they are all there.
    intact = sum(column.position is not None for column in columns) == len(given)
    schema = pa.schema(fields, given.metadata if intact else None)
    batches = (pa.record_batch([read(*each) for read in reads], schema=schema) for each in ranges)
    if any(map(pa.types.is_interval, schema.types)):  # Arrow does not write these
        _copy(schema, batches, "from cells", scratch, "format parquet")
        return
    import pyarrow.parquet as pq  # it is slow to import, and a text file does not need it

    with pq.ParquetWriter(scratch, schema) as file:
        for batch in batches:
            file.write_batch(batch)


def _typed(read: Read, ranges: list[tuple[int, int]], table: FileTable) -> Read:
    """A text file's column as integers or floats, where all its cells are plainly such and lose nothing."""

    def pointed(first: int, stop: int) -> pa.Array:
        cells = read(first, stop)
        return cells if table.decimal == "." else arrow.with_decimal_points(cells)

    def all_are(pattern: str, cells: pa.Array) -> bool:
        return pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py()

    def are_floats(cells: pa.Array) -> bool:
        exact = not pc.any(pc.match_substring_regex(cells, _TOO_PRECISE)).as_py()
        return exact and all_are(_FLOAT, cells) and table.source.doubt(cells) is None

    for kind, fits in ((pa.int64(), partial(all_are, _INTEGER)), (pa.float64(), are_floats)):
        if all(fits(pointed(*each)) for each in ranges):
            return lambda first, stop: pointed(first, stop).cast(kind)
    return lambda first, stop: pc.replace_substring_regex(read(first, stop), f"^'({FORMULA})", r"\1")


def write_text(scratch: Path, path: Path, columns: list[Output], rows: int, table: FileTable | None) -> None:
    given = table.source.delimiter if table is not None else None
    decimal = table.decimal if table is not None and given else "."
    delimiter = "\t" if suffix_of(path) == ".tsv" else given if given not in (None, "\t", " ") else ","

    def printable(column: Output, first: int, stop: int) -> pa.Array:
        cells = arrow.simplified(column.read(first, stop))
        if arrow.is_number(cells.type):
            return cells
        return guarded(arrow.as_text(cells), again=not given or column.position is None)

    schema = pa.schema([(f"c{j}", printable(column, 0, 0).type) for j, column in enumerate(columns)])
    names = guarded(arrow.from_numpy(np.array([column.name for column in columns], object)), again=True)
    header = ", ".join(literal(name) if name else "null" for name in names.to_pylist())
    cells = (
        f"replace({f.name}::varchar, '.', '{decimal}')"
        if pa.types.is_floating(f.type)
        else f"{f.name}::varchar"
        for f in schema
    )
    batches = (
        pa.record_batch([printable(column, *each) for column in columns], schema=schema)
        for each in row_ranges(rows, len(columns))
    )
    query = f"select {header} union all select {', '.join(cells)} from cells"
    compression = "gzip" if path.suffix.lower() == ".gz" else "none"
    options = f"format csv, header false, delimiter {literal(delimiter)}, compression {compression}"
    _copy(schema, batches, query, scratch, options)


def guarded(cells: pa.Array, again: bool) -> pa.Array:
    """Text with an apostrophe before what a spreadsheet would run. Numbers are left alone.

    again: guard what looks guarded too, so that it reads back as it is.
    """
    with suppress(pa.ArrowInvalid):  # a quick way past a column of numbers
        cells[:100].cast(pa.float64()), cells.cast(pa.float64())
        return cells
    start = FORMULA if again else FORMULA.removeprefix("'*")
    if not pc.any(runs := pc.match_substring_regex(cells, f"^{start}")).as_py():
        return cells
    runs = pc.and_not(runs, pc.match_substring_regex(cells, f"^{_NUMBER}$", ignore_case=True))
    return pc.if_else(runs, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def _copy(schema: pa.Schema, batches: Iterator[pa.RecordBatch], query: str, path: Path, options: str) -> None:
    """Have DuckDB write the result of a query on the batches, which it knows as `cells`."""
    raised: list[BaseException] = []

    def watched() -> Iterator[pa.RecordBatch]:
        try:
            yield from batches
        except (Exception, KeyboardInterrupt, SystemExit) as error:  # DuckDB would keep only its text
            raised.append(error)

    with arrow.database() as connection:
        stream = pa.RecordBatchReader.from_batches(schema, watched())
        connection.from_arrow(stream.__arrow_c_stream__()).create_view("cells")
        try:
            connection.execute(f"copy ({query}) to {literal(path)} ({options}, use_tmp_file false)")
        except duckdb.IOException as error:
            raise OSError(str(error)) from error
    if raised:
        raise raised[0]
