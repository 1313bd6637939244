"""Write tables as CSV, TSV or Parquet: atomically, and so that text stays text in a spreadsheet."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailorplan._runtime.atomic import replacing
from tailorplan.data.labels import FORMULA
from tailorplan.errors import InputError
from tailorplan.tables import arrays
from tailorplan.tables.arrays import literal
from tailorplan.tables.files import FilePath, FileTable, is_parquet
from tailorplan.tables.formats import BY_SUFFIX
from tailorplan.tables.formats.source import suffix_of
from tailorplan.tables.spool import Stored, batch_rows, spool

_NUMBER = r"\s*[-+]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)\s*"
_INTEGER = r"0|-?[1-9][0-9]{0,17}"
_FLOAT = r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?"
_TOO_PRECISE = r"[1-9](\.?[0-9]){17,}$"
_OTHER_FORMATS = {*BY_SUFFIX, ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".feather", ".tplan"}
_BLOCK_ROWS = 250_000


@dataclass(frozen=True)
class _Output:
    """A column to write."""

    name: str
    read: Callable[[int, int], pa.Array]  # the cells from one row up to another
    position: int | None = None  # in the table that it is passed through from


class Writer(ExitStack):
    """A context that gathers new columns block by block, and writes them after those of `table`."""

    def __init__(self, table: FileTable | None = None) -> None:
        super().__init__()
        self._table, self._file = table, self.enter_context(spool())
        self._new: dict[str, Stored] = {}

    def append(self, columns: Mapping[str, np.ndarray]) -> None:
        """Add rows: arrays of numbers (NaN or masked for a gap), or of labels (None for a gap)."""
        for name, values in columns.items():
            try:
                cells = arrays.from_numpy(values)
            except UnicodeError as error:
                raise InputError(f"A label cannot be written as text ({error}). Rename it.") from None
            stored = self._new.setdefault(name, Stored(self._file, cells.type))
            stored.append(cells.cast(stored.type))

    def write(self, path: FilePath, leave_out: Collection[str] = ()) -> None:
        """Write the file, in the format of its suffix, without the columns `leave_out`, new or old.

        A new column takes the place of an old one of its name.
        """
        table, rows = self._table, max(map(len, self._new.values()))
        columns: dict[int | str, _Output] = {}
        if table is not None:
            columns = {
                j: _Output(name, partial(_cells, table, j), j)
                for j, name in enumerate(table.source.schema.names)
            }
        for name in {**self._new, **dict.fromkeys(leave_out)}:
            key = name if table is None or (old := table.find(name)) is None else table.positions[old]
            if name in leave_out:
                columns.pop(key, None)
            else:
                columns[key] = _Output(columns[key].name if key in columns else name, self._new[name].read)
        with replacing(path) as scratch:
            if is_parquet(path):
                _write_parquet(scratch, list(columns.values()), rows, table)
            else:
                _write_text(scratch, Path(path), list(columns.values()), rows, table)


def check_output(path: FilePath) -> None:
    """Refuse a name that promises a format which we do not write."""
    if suffix_of(Path(path)) in _OTHER_FORMATS and not is_parquet(path):
        raise InputError(f"Cannot write a table to {path}. Use a name that ends in .csv, .tsv or .parquet.")


def write_columns(path: FilePath, columns: Mapping[str, np.ndarray]) -> None:
    """Write arrays of equal length as a table."""
    check_output(path)
    columns = {name: _narrowed(cells) for name, cells in columns.items()}
    with Writer() as writer:
        for first in range(0, max(1, *map(len, columns.values())), _BLOCK_ROWS):
            writer.append({name: cells[first : first + _BLOCK_ROWS] for name, cells in columns.items()})
        writer.write(path)


def _narrowed(cells: np.ndarray) -> np.ndarray:
    """Labels that are numbers or booleans of one type, as a masked array of that type."""
    if cells.dtype != object or len(kinds := set(map(type, cells)) - {type(None)}) != 1 or str in kinds:
        return cells
    gaps, kind = np.array([cell is None for cell in cells]), kinds.pop()
    with suppress(OverflowError):
        return np.ma.array(np.where(gaps, kind(), cells).astype(kind), mask=gaps)
    return cells


def _cells(table: FileTable, j: int, first: int, stop: int) -> pa.Array:
    return table.between(first, stop).cells(j)


def _ranges(rows: int, columns: int) -> list[tuple[int, int]]:
    return [(first, first + batch_rows(columns)) for first in range(0, rows, batch_rows(columns))]


def _write_parquet(scratch: Path, columns: list[_Output], rows: int, table: FileTable | None) -> None:
    ranges, given = _ranges(rows, len(columns)), pa.schema([]) if table is None else table.source.schema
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
    with pq.ParquetWriter(scratch, schema) as file:
        for batch in batches:
            file.write_batch(batch)


def _typed(
    read: Callable[[int, int], pa.Array], ranges: list[tuple[int, int]], table: FileTable
) -> Callable[[int, int], pa.Array]:
    """A text file's column as integers or floats, where all its cells are plainly such and lose nothing."""

    def pointed(first: int, stop: int) -> pa.Array:
        cells = read(first, stop)
        return cells if table.decimal == "." else arrays.with_decimal_points(cells)

    def all_are(pattern: str, cells: pa.Array) -> bool:
        return pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py()

    def are_floats(cells: pa.Array) -> bool:
        exact = not pc.any(pc.match_substring_regex(cells, _TOO_PRECISE)).as_py()
        return exact and all_are(_FLOAT, cells) and table.source.doubt(cells) is None

    for kind, fits in ((pa.int64(), partial(all_are, _INTEGER)), (pa.float64(), are_floats)):
        if all(fits(pointed(*each)) for each in ranges):
            return lambda first, stop: pointed(first, stop).cast(kind)
    return lambda first, stop: pc.replace_substring_regex(read(first, stop), f"^'({FORMULA})", r"\1")


def _write_text(
    scratch: Path, path: Path, columns: list[_Output], rows: int, table: FileTable | None
) -> None:
    given = table.source.delimiter if table is not None else None
    decimal = table.decimal if table is not None and given else "."
    delimiter = "\t" if suffix_of(path) == ".tsv" else given if given not in (None, "\t", " ") else ","

    def printable(column: _Output, first: int, stop: int) -> pa.Array:
        cells = arrays.simplified(column.read(first, stop))
        if arrays.is_number(cells.type):
            return cells
        return _guarded(arrays.as_text(cells), again=not given or column.position is None)

    schema = pa.schema([(f"c{j}", printable(column, 0, 0).type) for j, column in enumerate(columns)])
    names = _guarded(arrays.from_numpy(np.array([column.name for column in columns], object)), again=True)
    header = ", ".join(literal(name) if name else "null" for name in names.to_pylist())
    cells = (
        f"replace({f.name}::varchar, '.', '{decimal}')"
        if pa.types.is_floating(f.type)
        else f"{f.name}::varchar"
        for f in schema
    )
    batches = (
        pa.record_batch([printable(column, *each) for column in columns], schema=schema)
        for each in _ranges(rows, len(columns))
    )
    query = f"select {header} union all select {', '.join(cells)} from cells"
    compression = "gzip" if path.suffix.lower() == ".gz" else "none"
    options = f"format csv, header false, delimiter {literal(delimiter)}, compression {compression}"
    _copy(schema, batches, query, scratch, options)


def _guarded(cells: pa.Array, again: bool) -> pa.Array:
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

    with arrays.database() as connection:
        stream = pa.RecordBatchReader.from_batches(schema, watched())
        connection.from_arrow(stream.__arrow_c_stream__()).create_view("cells")
        try:
            connection.execute(f"copy ({query}) to {literal(path)} ({options}, use_tmp_file false)")
        except duckdb.IOException as error:
            raise OSError(str(error)) from error
    if raised:
        raise raised[0]
