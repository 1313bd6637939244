"""Files of any format as tables."""

import copy
import csv
import os
import re
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorplan.data.cells import EXACT, GAP_WORDS, plain
from tailorplan.data.column import Column
from tailorplan.data.labels import unguarded, whole
from tailorplan.data.table import Table, folded
from tailorplan.errors import InputError
from tailorplan.io import arrow
from tailorplan.io.formats import BY_SUFFIX, read_parquet, reader_of
from tailorplan.io.formats.source import IF_UTF_16, Dialect, Request, Source
from tailorplan.io.partitions import partition_of
from tailorplan.io.spool import Stored, batch_rows, needing_room, spool

FilePath = str | os.PathLike[str]

_GAP = f"^({'|'.join(map(re.escape, sorted(GAP_WORDS)))})?$"
_SAVETXT = r"^-?\d\.\d{18}e[-+]\d+$"  # how NumPy writes any number


def is_parquet(path: FilePath) -> bool:
    return BY_SUFFIX.get(Path(path).suffix.lower()) is read_parquet


class FileTable(Table):
    """The rows of a file, or some of them. A column is in memory only while it is being read."""

    def __init__(self, title: str, source: Source, stored: list[Stored], dialect: Dialect) -> None:
        super().__init__(title, source.names or source.schema.names, len(stored[0]) if stored else 0)
        self.source, self.decimal = source, dialect.decimal or "."
        self.sizes, self._titles = [self.rows], [title]  # of each file, where the table joins several
        self._stored, self._first = stored, 0
        self._order: np.ndarray | None = None
        self._reordered: dict[int, Stored] = {}

    def between(self, first: int, stop: int) -> "FileTable":
        """The rows from `first` up to `stop`. Messages still name the rows of the file."""
        block = copy.copy(self)
        block._first, block.rows = self._first + first, min(stop, len(self)) - first
        return block

    def reordered(self, order: np.ndarray) -> "FileTable":
        """The table whose row i is row `order[i]` of the file."""
        table = copy.copy(self)
        table._first, table.rows, table._order, table._reordered = 0, len(order), order, {}
        return table

    def cells(self, j: int) -> pa.Array:
        """Column j as the file has it, but with value labels in place of their codes."""
        stored = self._stored[j]
        if self._order is not None:
            if j not in self._reordered:
                self._reordered[j] = Stored(stored.file, stored.type)
                self._reordered[j].append(stored.read(0, len(stored)).take(arrow.from_numpy(self._order)))
            stored = self._reordered[j]
        cells = stored.read(self._first, self._first + len(self))
        return arrow.replaced(cells, labels) if (labels := self.source.labels.get(self.names[j])) else cells

    def resolve(self, name: str, role: str = "") -> str:
        if self.source.header_in_doubt:
            role += " If the header is further down, give the number of lines above it as `skip` (--skip)."
            role += f" {IF_UTF_16}" * bool(self.source.delimiter)
        return super().resolve(name, role.strip())

    def place(self, name: str | None, row: int) -> str:
        if row < 0:
            return super().place(name, row)
        row = self._first + row if self._order is None else int(self._order[self._first + row])
        starts = [0, *accumulate(self.sizes)]
        file = min(bisect_right(starts, row), len(self.sizes)) - 1
        place = super().place(name, row - starts[file]) + self.source.locate(row)
        return self._titles[file] + place.removeprefix(self.title)

    def _column(self, name: str, numeric: bool) -> Column:
        j, place = self.positions[name], partial(self.place, name)
        if fault := self.source.unusable.get(name):
            raise InputError(f"{self.reordered(np.array(fault[:1])).place(name, 0)}: {fault[1]}")
        if pa.types.is_duration(kind := self._stored[j].type):
            ticks = arrow.to_numpy(self.cells(j).cast(pa.int64()))
            return Column.of(np.ma.filled(ticks.astype(f"m8[{kind.unit}]"), np.timedelta64("NaT")), place)
        cells = arrow.simplified(self.cells(j))
        if labels := self.source.labels.get(name):
            coded = {label: whole(code) for code, label in labels.items()}
            return Column(*_coded(cells), place, coded=coded)
        if arrow.is_number(cells.type):
            return Column.of(_filled(arrow.to_numpy(cells)) if numeric else arrow.to_numpy(cells), place)
        decimals = pa.types.is_decimal(kind)
        cells = arrow.as_text(cells)
        if numeric and (row := self.source.doubt(cells)) is not None:
            raise InputError(
                f"{place(row)}: the point in {cells[row]} could group thousands or mark decimals. Pass "
                "decimal=',' (--decimal ,) if it groups thousands, or decimal='.' (--decimal .) if not."
            )
        # Arrow converts a column of plain numbers; any other comes over as text.
        with suppress(pa.ArrowInvalid):
            if numeric:
                return Column(_floats(cells, "." if decimals else self.decimal), None, place)
            if self.source.untyped:
                return Column.of(arrow.to_numpy(_plain_numbers(cells)), place)
        values, codes = _coded(self.cells(j) if decimals else cells)
        if self.source.untyped:
            values = np.fromiter((value and unguarded(value) for value in values), object, len(values))
        return Column(values, codes, place)


@contextmanager
def open_file(
    path: FilePath | Sequence[FilePath],
    dialect: Dialect,
    expected: Sequence[str],
    optional: Sequence[str] = (),
    root: Path | None = None,
) -> Iterator[FileTable]:
    """Read a file, or several as one table. The header is the row with most of the names or globs `expected`.

    A row of empty cells is left out, unless every column is one of the `optional` ones.
    For files under a folder `root`, a subfolder such as 'site=north' is a column that is not written back.
    """
    request = Request(dialect, expected, optional)
    with spool() as file, ExitStack() as sources:
        tables = []
        for each in [path] if isinstance(path, str | os.PathLike) else path:
            with _reading(each, dialect), needing_room():
                source = sources.enter_context(reader_of(Path(each), dialect)(Path(each), request))
                stored = [Stored(file, kind) for kind in source.schema.types]
                for batch in source.batches:
                    for column, cells in zip(stored, batch, strict=True):
                        column.append(cells)
                names = list(source.names or source.schema.names)
                for name, value in partition_of(Path(each), root).items() if root and stored else ():
                    if folded(name) not in map(folded, names):
                        names.append(name)
                        stored.append(Stored(file, pa.string()))
                        stored[-1].append(pa.repeat(pa.scalar(value, pa.string()), len(stored[0])))
            source = replace(source, batches=(), names=names)
            tables.append(FileTable(f"{each}{source.part}", source, stored, dialect))
            if not isinstance(path, str | os.PathLike):
                sources.close()
        yield tables[0] if len(tables) == 1 else _joined(tables, dialect)


@contextmanager
def _reading(path: FilePath, dialect: Dialect) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {dialect.encoding or 'UTF-8'} text ({error}). Save it as UTF-8 CSV or as "
            "Parquet, or name its `encoding` (--encoding), such as cp1252, utf-16-le or utf-16-be."
        ) from None
    except (OSError, EOFError, LookupError, zlib.error, csv.Error, pa.ArrowException, duckdb.Error) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0].rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}.") from None


def _joined(tables: list[FileTable], dialect: Dialect) -> FileTable:
    """One table after another. A column that a table lacks is empty there."""
    try:
        fields = (zip(table.names, (each.type for each in table._stored), strict=True) for table in tables)
        schema = pa.unify_schemas([pa.schema(list(each)) for each in fields], promote_options="permissive")
        stored = [Stored(tables[0]._stored[0].file, kind) for kind in schema.types]
        for table in tables:
            for column, name in zip(stored, schema.names, strict=True):
                j = table.positions.get(name)
                column.append(arrow.cast(pa.nulls(len(table)) if j is None else table.cells(j), column.type))
    except pa.ArrowException as error:
        raise InputError(
            f"The files' columns do not fit together: {error}. Give each column one type."
        ) from None
    joined = FileTable(f"{tables[0].title} and the files with it", Source(schema, ()), stored, dialect)
    joined.sizes, joined._titles = [len(table) for table in tables], [table.title for table in tables]
    return joined


def _coded(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Distinct values, and each row's position among them."""
    coded = cells.dictionary_encode(null_encoding="encode")
    return np.fromiter(map(plain, coded.dictionary.to_pylist()), object), arrow.to_numpy(coded.indices).data


def _filled(numbers: np.ma.MaskedArray) -> np.ndarray:
    """As floats with NaN for gaps, unless that would lose digits."""
    floats = np.ma.filled(numbers if numbers.dtype.kind == "f" else numbers.astype(float), np.nan)
    return numbers if numbers.dtype.kind in "iu" and (np.abs(floats) >= EXACT).any() else floats


def _floats(cells: pa.Array, decimal: str) -> np.ndarray:
    """Raises ArrowInvalid unless all the cells are gaps or plain numbers that floats hold."""

    def parsed(cells: pa.Array) -> pa.Array:
        cells = pc.utf8_trim_whitespace(cells)
        if decimal == ",":
            cells = arrow.with_decimal_points(arrow.without(cells, _GAP))
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64())
        return arrow.without(cells, _GAP).cast(pa.float64())

    parsed(cells[:100])  # Arrow is slow to fail on a long column of words
    floats = _filled(arrow.to_numpy(parsed(cells)))
    if (np.abs(floats) >= EXACT).any():
        raise pa.ArrowInvalid
    return floats


def _plain_numbers(cells: pa.Array) -> pa.Array:
    """Raises ArrowInvalid unless spelling tells nothing, as it would in '007'."""
    cells = pc.utf8_trim_whitespace(cells)
    if all(pc.all(pc.match_substring_regex(part, _SAVETXT)).as_py() for part in (cells[:100], cells)):
        return cells.cast(pa.float64())
    cells[:100].cast(pa.int64())
    whole = cells.cast(pa.int64())
    parts = (slice(first, first + batch_rows(1)) for first in range(0, len(cells), batch_rows(1)))
    if not all(whole[part].cast(cells.type).equals(cells[part]) for part in parts):  # with no second copy
        raise pa.ArrowInvalid
    return whole
