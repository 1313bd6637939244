"""Write a table atomically: new columns alone, or with those of a file."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorplan._runtime.atomic import replacing
from tailorplan.errors import InputError
from tailorplan.io import arrow
from tailorplan.io.files import FilePath, FileTable, is_parquet
from tailorplan.io.formats import BY_SUFFIX
from tailorplan.io.formats.source import suffix_of
from tailorplan.io.spool import Stored, spool
from tailorplan.io.writers import Output, Read, guarded, row_ranges, write_parquet, write_text

_OTHER_FORMATS = {*BY_SUFFIX, ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".feather", ".tplan"}
_BLOCK_ROWS = 250_000


class Writer(ExitStack):
    """A context that gathers new columns block by block, and writes them after those of `table`.

    The file is closed to those who may not read the files `sources`.
    """

    def __init__(self, table: FileTable | None = None, sources: Sequence[Path] = ()) -> None:
        super().__init__()
        self._sources = sources
        self._table, self._file = table, self.enter_context(spool())
        self._new: dict[str, Stored] = {}

    def append(self, columns: Mapping[str, np.ndarray]) -> None:
        """Add rows: arrays of numbers (NaN or masked for a gap), or of labels (None for a gap)."""
        for name, values in columns.items():
            try:
                cells = arrow.from_numpy(values)
            except UnicodeError as error:
                raise InputError(f"A label cannot be written as text ({error}). Rename it.") from None
            stored = self._new.setdefault(name, Stored(self._file, cells.type))
            stored.append(cells.cast(stored.type))

    def write(self, path: FilePath, leave_out: Collection[str] = (), merging: Collection[str] = ()) -> None:
        """Write the file, in the format of its suffix, without the columns `leave_out`, new or old.

        A new column takes the place of an old one of its name. Where it is `merging`, gaps keep old cells.
        """
        table, rows = self._table, max(map(len, self._new.values()))
        columns: dict[int | str, Output] = {}
        if table is not None:
            columns = {
                j: Output(name, partial(_cells, table, j), j)
                for j, name in enumerate(table.source.schema.names)
            }
        for name in {**self._new, **dict.fromkeys(leave_out)}:
            key = name if table is None or (old := table.find(name)) is None else table.positions[old]
            if name in leave_out:
                columns.pop(key, None)
            elif name in merging and table is not None and key in columns:
                columns[key] = _merged(columns[key], self._new[name], table)
            else:
                columns[key] = Output(columns[key].name if key in columns else name, self._new[name].read)
        with replacing(path, self._sources) as scratch:
            if is_parquet(path):
                write_parquet(scratch, list(columns.values()), rows, table)
            else:
                write_text(scratch, Path(path), list(columns.values()), rows, table)


def check_output(path: FilePath) -> None:
    """Refuse a name that promises a format which we do not write."""
    if suffix_of(Path(path)) in _OTHER_FORMATS and not is_parquet(path):
        raise InputError(f"Cannot write a table to {path}. Use a name that ends in .csv, .tsv or .parquet.")


def write_columns(path: FilePath, columns: Mapping[str, np.ndarray], sources: Sequence[Path] = ()) -> None:
    """Write arrays of equal length as a table, as private as the files `sources`."""
    check_output(path)
    columns = {name: _narrowed(cells) for name, cells in columns.items()}
    with Writer(sources=sources) as writer:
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


def _merged(old: Output, new: Stored, table: FileTable) -> Output:
    """The new cells, and the old ones in their gaps: in the old type if that holds both."""
    ranges, text = row_ranges(len(new), 1), bool(table.source.delimiter)
    if all((cells := old.read(*each)).null_count == len(cells) for each in ranges):
        return Output(old.name, new.read)

    def holds(kind: pa.DataType, read: Read) -> bool:
        with suppress(pa.ArrowException):
            parts = (read(*each) for each in ranges)
            return all(arrow.cast(arrow.cast(cells, kind), cells.type).equals(cells) for cells in parts)
        return False

    own = old.read(0, 0).type
    kinds = [own.value_type if pa.types.is_dictionary(own) else own]
    if arrow.is_number(own) and pa.types.is_floating(new.type) and holds(pa.float64(), old.read):
        kinds.append(pa.float64())
    kind = next((kind for kind in kinds if holds(kind, new.read)), pa.string())

    def read(first: int, stop: int) -> pa.Array:
        parts = [new.read(first, stop), old.read(first, stop)]
        if arrow.is_text(kind):
            parts = [arrow.as_text(arrow.simplified(cells)) for cells in parts]
        if text and pa.types.is_floating(new.type):  # as the file would have had them
            parts[0] = pc.replace_substring(parts[0], ".", table.decimal)
        elif text:
            parts[0] = guarded(parts[0], again=True)
        return pc.coalesce(*(arrow.cast(cells, kind) for cells in parts))

    return Output(old.name, read, old.position if kind == own else None)
