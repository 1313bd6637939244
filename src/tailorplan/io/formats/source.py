"""What a format is asked for, what it gives, and what several formats need to give it."""

import gzip
import importlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from fnmatch import translate
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tailorplan.data.cells import EXACT, GAP_WORDS, is_value, number
from tailorplan.data.table import folded
from tailorplan.errors import InputError, whole_number

HEAD_LINES = 50
"""The header is looked for in so many lines."""
IF_UTF_16 = "If the file is UTF-16 text, give its `encoding` (--encoding): utf-16-le or utf-16-be."
"""Without a byte-order mark it passes for UTF-8, and fails only later."""


@dataclass(frozen=True)
class Dialect:
    """How a file is written. What is None is found out, or refused where the file leaves it open."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None  # by default UTF-8, or what a statistical file declares
    skip: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", r"\t"):
            vars(self)["delimiter"] = "\t"
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"`delimiter` must be one character or 'tab', found {self.delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal` must be '.' or ',', found {self.decimal!r}.")
        if self.skip is not None:
            whole_number(self.skip, "skip")


@dataclass(frozen=True)
class Request:
    """What the reader of a file is after."""

    dialect: Dialect
    expected: Sequence[str]  # names and globs of columns, by which the header and the sheet are found
    optional: Sequence[str] = ()  # in a file of only such columns, a row of empty cells is a row

    def found(self, cells: Sequence[str]) -> int:
        """How many of the expected columns a row names."""
        names = set(map(folded, cells))
        globbed = sum(any(map(glob.match, names)) for glob in self._globs) if len(cells) > 1 else 0
        return len(names & self._names) + globbed

    def header_among(self, rows: Mapping[int, Sequence[str]]) -> int:
        """The first of the rows that name most expected columns, or else the first that is full of words."""
        if self.dialect.skip is not None:
            return min(rows)
        if self.found(rows[best := max(rows, key=lambda i: self.found(rows[i]))]):
            return best
        words = {i: sum(number(cell, ".") is None for cell in row if cell) for i, row in rows.items()}
        return next(i for i in rows if 3 * words[i] >= 2 * max(words.values()))

    def keeps_empty_rows(self, names: Sequence[str]) -> bool:
        return set(map(folded, names)) <= set(map(folded, self.optional))

    @cached_property
    def _names(self) -> set[str]:
        return {folded(name) for given in self.expected for name in (given, *given.split(","))} - {""}

    @cached_property
    def _globs(self) -> list[re.Pattern]:
        return [re.compile(translate(name)) for name in self._names if set(name) & set("*?[")]


@dataclass(frozen=True, eq=False)
class Source:
    """A file's columns. In `schema` they have the names that they are written back under."""

    schema: pa.Schema
    batches: Iterable[Sequence[pa.Array]]
    names: Sequence[str] = ()  # those that they are asked for by, if they differ
    part: str = ""  # follows the file's name in messages
    locate: Callable[[int], str] = lambda row: ""  # follows a row's number in messages
    delimiter: str | None = None  # only of a text file
    header_in_doubt: bool = False  # it names none of the columns that were asked for
    untyped: bool = False  # text may stand for a number, and may have a spreadsheet's guard
    doubt: Callable[[pa.Array], int | None] = lambda cells: None  # a row whose point may group thousands
    labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)  # {column: {code: value label}}
    unusable: Mapping[str, tuple[int, str]] = field(default_factory=dict)  # {column: (a row, its fault)}
    notes: tuple[str, ...] = ()  # on what was not taken as it stands

    @classmethod
    def of(cls, columns: Iterable[tuple[str, Sequence[Any]]], dialect: Dialect, **fields: Any) -> "Source":
        """From names, and lists of Python values or arrays of floats."""
        named = [(name, _array(cells, dialect.decimal or ".")) for name, cells in columns]
        schema = pa.schema([(name, cells.type) for name, cells in named])
        return cls(schema, [[cells for _, cells in named]], **fields)


def is_units(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the row under a header describes the columns, as 'years' and 'kg' do, and is no case.

    It has no number or date, and no label that a case has or could have. It has words above numbers, and
    differs from all the cases in a second column too.
    """
    worded, odd = False, 0
    for cell, column in zip(map(str.strip, row), zip_longest(*below, fillvalue=""), strict=False):
        filled = [text for text in map(str.strip, column) if text and text not in GAP_WORDS]
        if not cell or cell in GAP_WORDS:
            odd += len(filled) == len(column)
        elif is_value(cell) or cell in filled:
            return False
        elif 2 * sum(map(is_value, filled)) > len(filled):
            worded, odd = True, odd + 1
        elif cell[0].isalnum() and len(set(filled)) == len(filled) > 0:  # one more id
            return False
    return worded and odd > 1


def suffix_of(path: Path) -> str:
    """In lower case, and of the name without any '.gz'."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_text(path: Path, encoding: str | None = None) -> IO[str]:
    """Open a file, gzipped or not, with its line ends as they are."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding or "utf-8-sig", newline="")


def empty(path: Path) -> InputError:
    """The refusal of a file that has no header."""
    return InputError(f"{path} is empty. It needs a header of column names, and then the rows.")


def from_extra(module: str, path: Path) -> ModuleType:
    """Import a library of the `files` extra."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"Reading {path} needs the `files` extra. Install it with: pip install 'tailorplan[files]'"
        ) from None


def _array(cells: Sequence[Any], decimal: str) -> pa.Array:
    """A column in its values' type, or as text where they have several. Whole numbers are integers."""
    if isinstance(cells, np.ndarray):
        return pa.array(cells, mask=np.isnan(cells))
    cells = [_tidied(cell) for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) == 1 and kinds <= {bool, float, str, date, datetime, time, timedelta}:
        return pa.array(cells)
    limit = EXACT if float in kinds else 2**63
    if kinds and kinds <= {int, float} and all(abs(cell) < limit for cell in cells if type(cell) is int):
        return pa.array(cells)
    texts = (str(cell).replace(".", decimal) if type(cell) is float else cell for cell in cells)
    return pa.array([text if text is None else str(text) for text in texts], pa.string())


def _tidied(cell: Any) -> Any:
    if cell == "" or cell != cell:
        return None
    return int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < EXACT else cell
