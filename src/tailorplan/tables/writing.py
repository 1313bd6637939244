"""Write tables as CSV, TSV or Parquet: atomically, and so that text stays text in a spreadsheet."""

import os
from collections.abc import Mapping
from pathlib import Path

import duckdb
import numpy as np

from tailorplan._runtime.atomic import replacing
from tailorplan.errors import InputError
from tailorplan.tables.files import FORMULA, FileTable, is_parquet, literal, move_rows, workspace

_NUMBER = r"\s*[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*"
_INTEGER = r"0|-?[1-9][0-9]{0,17}"
_FLOAT = r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?"
_BLOCK_ROWS = 250_000


class Writer:
    """Gathers new columns block by block, and writes them to a file, after those of `source` if given."""

    def __init__(self, database: duckdb.DuckDBPyConnection, source: FileTable | None = None) -> None:
        self._database, self._source = database, source
        self._names: list[str] = []

    def append(self, columns: Mapping[str, np.ndarray]) -> None:
        """Add rows: arrays of numbers (NaN or masked for a gap), or of labels (None for a gap)."""
        block, values = {}, []
        for j, cells in enumerate(columns.values()):
            block[f"gap{j}"], cells = np.ma.getmaskarray(cells), np.ma.getdata(cells)
            if cells.dtype.kind in "biuf":
                block[f"v{j}"], value = np.ascontiguousarray(cells), f"v{j}"
            else:
                texts = (None if cell is None else str(cell) for cell in cells.tolist())
                block[f"v{j}"], value = np.fromiter(texts, object), f"v{j}::varchar"
            values.append(f"if(gap{j}, null, {value}) as n{j}")
        self._database.register("block", block)
        into = "insert into added" if self._names else "create table added as"
        try:
            self._database.execute(f"{into} select {', '.join(values)} from block")
        except duckdb.InvalidInputException as error:
            raise InputError(f"A label cannot be written as text ({error}). Rename it.") from None
        self._database.unregister("block")
        self._names = list(columns)

    def write(self, path: str | os.PathLike[str], leave_out: str | None = None) -> None:
        """Write the file, in the format of its suffix. A new column replaces an old one of its name."""
        source, parquet = self._source, is_parquet(path)
        dialect = source.dialect if source is not None else None
        columns = [] if source is None else list(zip(source.names, self._old(source, parquet), strict=True))
        for j, (name, kind) in enumerate(zip(self._names, self._database.table("added").types, strict=True)):
            cell = f"n{j}" if parquet else _as_text(f"n{j}", str(kind), dialect.decimal if dialect else ".")
            if source is not None and (old := source.find(name)) is not None and name != leave_out:
                columns[source.names.index(old)] = old, cell
            elif name != leave_out:
                columns.append((name, cell))
        rows = "added" if source is None else "cells positional join added"
        if parquet:
            named = (
                f"{cell} as {_identifier(name or f'column{j}')}" for j, (name, cell) in enumerate(columns)
            )
            query, options = f"select {', '.join(named)} from {rows}", "format parquet"
        else:
            header = ", ".join(_guarded(f"nullif({literal(name)}, '')") for name, _ in columns)
            query = f"select {header} union all select {', '.join(cell for _, cell in columns)} from {rows}"
            suffixes = [suffix.lower() for suffix in Path(path).suffixes[-2:]]
            delimiter = dialect.delimiter if dialect and dialect.delimiter != "\t" else ","
            delimiter = "\t" if ".tsv" in suffixes else delimiter
            options = (
                f"format csv, header false, delimiter {literal(delimiter)}, "
                f"compression {'gzip' if suffixes[-1:] == ['.gz'] else 'none'}"
            )
        with replacing(path) as scratch:
            try:
                move_rows(
                    self._database, f"copy ({query}) to {literal(scratch)} ({options}, use_tmp_file false)"
                )
            except duckdb.IOException as error:
                raise OSError(str(error)) from error

    def _old(self, source: FileTable, parquet: bool) -> list[str]:
        """The source's columns, as SQL."""
        cells = [f"c{j}" for j in range(len(source.names))]
        if source.dialect is None:
            return cells if parquet else list(map(_as_text, cells, source.types))
        if not parquet:  # a cell that an apostrophe already guards stays as it is
            return [f"if(starts_with({cell}, ''''), {cell}, {_guarded(cell)})" for cell in cells]
        return [self._as_typed(cell, source.dialect.decimal) for cell in cells]

    def _as_typed(self, cell: str, decimal: str) -> str:
        """A column of text as integers or floats where all its cells are plainly such, as SQL."""
        number = cell if decimal == "." else f"translate({cell}, ',.', '.,')"
        checks = ", ".join(f"bool_and(regexp_full_match({number}, '{form}'))" for form in (_INTEGER, _FLOAT))
        integers, floats = self._database.execute(f"select {checks} from cells").fetchall()[0]
        if integers or floats:
            return f"{number}::{'bigint' if integers else 'double'}"
        return f"if(regexp_matches({cell}, {literal('^' + chr(39) + FORMULA)}), {cell}[2:], {cell})"


def check_output(path: str | os.PathLike[str]) -> None:
    """Refuse a name that promises a format which we do not write."""
    if Path(path).suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".tplan"):
        raise InputError(f"Cannot write a table to {path}. Use a name that ends in .csv, .tsv or .parquet.")


def write_columns(path: str | os.PathLike[str], columns: Mapping[str, np.ndarray]) -> None:
    """Write arrays of equal length as a table."""
    check_output(path)
    columns = {name: _narrowed(cells) for name, cells in columns.items()}
    with workspace() as (database, _):
        writer = Writer(database)
        for first in range(0, max(1, *map(len, columns.values())), _BLOCK_ROWS):
            writer.append({name: cells[first : first + _BLOCK_ROWS] for name, cells in columns.items()})
        writer.write(path)


def _narrowed(cells: np.ndarray) -> np.ndarray:
    """Labels that are numbers or booleans of one type, as a masked array of that type."""
    if cells.dtype != object or len(kinds := set(map(type, cells)) - {type(None)}) != 1 or str in kinds:
        return cells
    gaps = np.array([cell is None for cell in cells])
    return np.ma.array(np.where(gaps, kinds.pop()(), cells).tolist(), mask=gaps)


def _as_text(cell: str, kind: str, decimal: str = ".") -> str:
    if kind in ("DOUBLE", "FLOAT"):
        return f"replace({cell}::varchar, '.', '{decimal}')"
    return _guarded(f"{cell}::varchar")


def _guarded(text: str) -> str:
    """SQL that puts an apostrophe before text that a spreadsheet would run. Numbers are left alone."""
    return (
        # The first two branches pass most cells without the cost of a regular expression.
        f"case when {text} >= 'A' or ({text} >= '0' and {text} < ':') then {text} "
        f"when try_cast({text} as double) is not null then {text} "
        f"when regexp_matches({text}, {literal('^' + FORMULA)}) "
        f"and not regexp_full_match({text}, '{_NUMBER}') then '''' || {text} else {text} end"
    )


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""').replace("\0", "") + '"'
