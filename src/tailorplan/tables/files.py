"""CSV, TSV and Parquet files as tables. DuckDB holds the rows, and spills to disk what memory cannot."""

import copy
import csv
import errno
import glob
import gzip
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np

from tailorplan._runtime.compiling import threads
from tailorplan.data.column import Column
from tailorplan.data.table import Table, folded, matches
from tailorplan.errors import InputError, whole_number

FORMULA = r"'*\s*[-=+@]"
"""How text starts that a spreadsheet would run. We write it after an apostrophe, and read it back without."""

_GUARDED = re.compile("'" + FORMULA)
_DELIMITERS = ",;\t|"
_DOUBLINGS = 7
_HEAD_LINES = 50
_TEXT_ROWS = 500_000  # fetched at a time
_NUMERIC_TYPES = re.compile(r"BOOLEAN|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)")


@dataclass(frozen=True)
class Dialect:
    """How a text file is written. The delimiter and the lines above the header are found if not given."""

    delimiter: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip: int | None = None

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", r"\t"):
            vars(self)["delimiter"] = "\t"
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"`delimiter` must be one character or 'tab', found {self.delimiter!r}.")
        if self.decimal not in (".", ","):
            raise InputError(f"`decimal` must be '.' or ',', found {self.decimal!r}.")
        if self.skip is not None:
            whole_number(self.skip, "skip")


def is_parquet(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".parquet", ".pq", ".parq")


def literal(text: object) -> str:
    """Text as an SQL constant."""
    return "'" + str(text).replace("'", "''").replace("\0", "") + "'"


@contextmanager
def workspace() -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """A database that fetches no extensions, and a private folder for its overflow."""
    with TemporaryDirectory(prefix="tailorplan-") as folder:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": folder,
            "threads": min(threads(), 4),
        }
        with duckdb.connect(config=config) as database:
            database.execute("set enable_progress_bar = false")
            yield database, Path(folder)


def move_rows(database: duckdb.DuckDBPyConnection, statement: str) -> None:
    """Run a statement that moves a whole table, with more memory if long cells turn out to need it."""
    for _ in range(_DOUBLINGS):
        try:
            database.execute(statement)
            return
        except duckdb.OutOfMemoryException:
            amount, unit = database.sql("select current_setting('memory_limit')").fetchall()[0][0].split()
            database.execute(f"set memory_limit = '{2 * float(amount)} {unit}'")
    raise InputError("The table's rows are too large to hold. Leave out its longest text columns.")


class FileTable(Table):
    """Rows of a file, held in the database's table `cells` as columns c0, c1, ..."""

    def __init__(
        self, title: str, names: Sequence[str], database: duckdb.DuckDBPyConnection, text: "_Text | None"
    ) -> None:
        super().__init__(title, names, database.sql("select count(*) from cells").fetchall()[0][0])
        self.database, self._text, self._first = database, text, 0
        self.dialect = None if text is None else text.dialect  # None for Parquet
        self.decimal = "." if text is None else text.dialect.decimal
        self.types = [str(kind) for kind in database.table("cells").types]
        self._positions = {name: j for j, name in enumerate(self.names)}

    def blocks(self, rows: int) -> Iterator["FileTable"]:
        """The table in pieces, whose messages name the rows of the whole."""
        for first in range(0, len(self), rows):
            block = copy.copy(self)
            block._first, block.rows = self._first + first, min(rows, len(self) - first)
            yield block

    def _fetch(self, expressions: str) -> list[np.ndarray]:
        rows = f"rowid >= {self._first} and rowid < {self._first + len(self)}"
        return list(
            self.database.execute(f"select {expressions} from cells where {rows}").fetchnumpy().values()
        )

    def _column(self, name: str, numeric: bool) -> Column:
        j, place = self._positions[name], partial(self.place, name)
        if _NUMERIC_TYPES.fullmatch(self.types[j]):
            cells = self._fetch(f"c{j}::double" if numeric else f"c{j}")[0]
            return Column.of(np.ma.filled(cells, np.nan) if numeric else cells, place)
        if self.dialect is None:
            return Column.of_objects(self._texts(j), place)
        # The database converts a column of plain numbers; any other comes over as text.
        if not numeric:
            value, plain = f"try_cast(c{j} as bigint)", f"v::varchar = trim(c{j})"
        elif self.decimal == ".":
            value, plain = f"try_cast(c{j} as double)", f"not contains(c{j}, '_')"
        else:
            value, plain = f"try_cast(replace(c{j}, ',', '.') as double)", f"not regexp_matches(c{j}, '[_.]')"
        cells, converted = self._fetch(f"{value} as v, c{j} is null or (v is not null and {plain})")
        if converted.all():
            return Column.of(np.ma.filled(cells, np.nan) if numeric else cells, place)
        column = Column.of_objects(self._texts(j), place)
        values = np.fromiter((text and _unguarded(text) for text in column.values), object)
        return replace(column, values=values)

    def _texts(self, j: int) -> Iterator[str | None]:
        return chain.from_iterable(
            block._fetch(f"c{j}::varchar")[0].tolist() for block in self.blocks(_TEXT_ROWS)
        )

    def _row(self, row: int) -> str:
        row += self._first
        return f"row {row + 1}" + ("" if self._text is None else self._text.line(row))


@contextmanager
def open_file(
    path: str | os.PathLike[str], dialect: Dialect, expected: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[FileTable]:
    """Read a file. Its header is the line that holds most of the names or globs `expected`.

    A row of empty cells is left out, unless every column is one of the `optional` ones.
    """
    with workspace() as (database, folder):
        text = None
        try:
            if is_parquet(path):
                Path(path).open("rb").close()
                rows = f"read_parquet({_exactly(Path(path))}, hive_partitioning = false)"
                names = database.sql(f"from {rows}").columns
            else:
                text = _Text(Path(path), dialect, expected, optional, folder / "rows.csv")
                rows, names = text.query(), text.names
            # The database needs a few blocks of memory for each column, and spills the rest.
            database.execute(f"set memory_limit = '{160 + 3 * len(names)}MB'")
            columns = ", ".join(f"c{j}" for j in range(len(names)))
            move_rows(database, f"create table cells as from {rows} as given({columns})")
        except UnicodeError as error:
            raise InputError(
                f"{path} is not {dialect.encoding} text ({error}). Save it as UTF-8 CSV or as Parquet, "
                "or name its `encoding` (--encoding), such as cp1252 or utf-16."
            ) from None
        except (OSError, EOFError, LookupError, csv.Error) as error:
            cause = getattr(error, "strerror", None) or error
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                cause = f"no room for its working copy in {folder.parent} ({cause}). Free some, or set TMPDIR"
            raise InputError(f"Cannot read {path}: {cause}.") from None
        except duckdb.Error as error:
            raise InputError(
                f"Cannot read {path}: {(text and text.fault()) or str(error).splitlines()[0]}"
            ) from None
        yield FileTable(str(path), names, database, text)


class _Text:
    """A text file's header, and a copy of its rows in UTF-8 with one kind of line end."""

    def __init__(
        self, path: Path, dialect: Dialect, expected: Sequence[str], optional: Sequence[str], body: Path
    ) -> None:
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding=dialect.encoding) as file, body.open("w", encoding="utf-8") as out:
            head = [line.removeprefix("\ufeff") for line in islice(file, (dialect.skip or 0) + _HEAD_LINES)]
            skip, delimiter = _header(path, head, dialect, expected)
            lines = chain(head[skip:], file)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            self.names = [_unguarded(name.strip()) for name in next(reader)]
            out.writelines(line if line.strip(" \n") else "\n" for line in lines)
        self.dialect = replace(dialect, delimiter=delimiter, skip=skip)
        self._body, self._above, self._delimiter = body, skip + reader.line_num, delimiter
        self._keep_empty = set(map(folded, self.names)) <= set(map(folded, optional))

    def query(self) -> str:
        columns = [f"c{j}" for j in range(len(self.names))]
        types = ", ".join(f"{column}: 'varchar'" for column in columns)
        kept = "true" if self._keep_empty else f"coalesce({', '.join(columns)}) is not null"
        return (
            f"(from read_csv({_exactly(self._body)}, auto_detect = false, header = false, "
            f"delim = {literal(self._delimiter)}, quote = '\"', escape = '\"', hive_partitioning = false, "
            f"buffer_size = 8000000, columns = {{{types}}}) where {kept})"
        )

    def line(self, row: int) -> str:
        """The line of the file that a row is on, for a message."""
        lone = len(self.names) == 1
        kept = (
            line for line, cells in self._records() if any(cells) or (self._keep_empty and (cells or lone))
        )
        return "".join(f" (line {line})" for line in islice(kept, row, row + 1))

    def fault(self) -> str | None:
        """The first line whose fields do not match the header."""
        for line, cells in self._records():
            if cells and len(cells) != len(self.names):
                return (
                    f"line {line} has {len(cells)} fields, but the header on line {self._above} has "
                    f"{len(self.names)}. Check its quotes, and put a value that holds {self._delimiter!r} in "
                    "double quotes. If the header is misjudged, give --delimiter or --skip."
                )
        return None

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        with self._body.open(encoding="utf-8") as file, suppress(csv.Error):
            reader, above = csv.reader(file, delimiter=self._delimiter), 0
            for cells in reader:
                yield self._above + above + 1, cells
                above = reader.line_num


def _header(path: Path, head: list[str], dialect: Dialect, expected: Sequence[str]) -> tuple[int, str]:
    """The number of lines above the header, and the delimiter."""
    names = set(map(folded, expected))
    globs = [pattern for pattern in expected if set(pattern) & set("*?[")]

    def merit(choice: tuple[int, str]) -> tuple[int, int, int]:
        cells = next(csv.reader([head[choice[0]]], delimiter=choice[1], skipinitialspace=True))
        found = len(names & set(map(folded, cells)))
        found += sum(len(cells) > 1 and any(matches(cell, pattern) for cell in cells) for pattern in globs)
        return found, -choice[0], len(cells)

    filled = [
        i for i, line in enumerate(head) if i >= (dialect.skip or 0) and line.strip(_DELIMITERS + " \n")
    ]
    if not filled:
        raise InputError(f"{path} is empty. It needs a header of column names, and then the rows.")
    lines = filled if dialect.skip is None else filled[:1]
    return max(((i, delimiter) for i in lines for delimiter in dialect.delimiter or _DELIMITERS), key=merit)


def _exactly(path: Path) -> str:
    """A local file's name in SQL, where it would otherwise be taken for a glob or a URL."""
    return literal(glob.escape(str(path.resolve())))


def _unguarded(text: str) -> str:
    return text[1:] if _GUARDED.match(text) else text
