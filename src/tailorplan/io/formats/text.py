"""Delimited text. We find the header by the columns that are asked for, and DuckDB parses the rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorplan.data.cells import THOUSANDS
from tailorplan.data.labels import INVISIBLE, unguarded
from tailorplan.errors import InputError
from tailorplan.io.arrow import database, literal, to_numpy
from tailorplan.io.formats.source import HEAD_LINES, IF_UTF_16, Request, Source, empty, is_units, open_text
from tailorplan.io.spool import batch_rows

MAX_ROW_BYTES = 8_000_000

_BLOCK_LINES = 100
_DELIMITERS = ",;\t|"
_COMMENT = "# "  # as numpy.savetxt starts a header


@contextmanager
def read_text(path: Path, request: Request) -> Iterator[Source]:
    """DuckDB gets the rows as a nameless copy, since it takes few encodings and only one kind of line end."""
    dialect = request.dialect
    with TemporaryFile("w+", encoding="utf-8", newline="") as body:
        with open_text(path, dialect.encoding) as file:
            head = [line.lstrip(INVISIBLE) for line in islice(file, (dialect.skip or 0) + HEAD_LINES)]
            skip, delimiter = _header(path, head, request)
            first = _uncommented(head[skip], delimiter, request)
            lines = chain([first], head[skip + 1 :], file)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            names = [unguarded(name.strip()) for name in next(reader)]
            above, notes = skip + reader.line_num, list[str]()
            if _starts_with_units(head[above:], delimiter):
                next(reader)
                notes.append(f"{path}: line {above + 1} was taken for a row of units, and left out.")
            body.writelines(_with_one_line_end(lines, delimiter))
        rows = _Rows(body, delimiter, len(names), skip + reader.line_num, request.keeps_empty_rows(names))
        written = [_COMMENT * (first != head[skip] and delimiter != " ") + names[0], *names[1:]]
        # Semicolons come with decimal commas, unless some number shows otherwise.
        cells = (cell.strip() for line in head[skip + 1 :] for cell in _split([line], delimiter))
        points = delimiter != ";" or any(
            re.fullmatch(r"-?\d*\.\d+", c) and not THOUSANDS.fullmatch(c) for c in cells
        )
        yield Source(
            pa.schema([(name, pa.string()) for name in written]),
            rows.batches(path),
            names,
            locate=rows.line,
            delimiter=delimiter,
            header_in_doubt=not request.found(names),
            untyped=True,
            notes=tuple(notes),
            doubt=partial(_grouped, points) if delimiter != "," and not dialect.decimal else Source.doubt,
        )


def _header(path: Path, head: list[str], request: Request) -> tuple[int, str]:
    """The number of lines above the header, and the delimiter that parts it into the columns asked for."""
    filled = [i for i in range(request.dialect.skip or 0, len(head)) if head[i].strip(_DELIMITERS + " \r\n")]
    if not filled:
        raise empty(path)
    rows, delimiters = {}, {}
    for i, below in zip(filled, [*(head[i] for i in filled[1:]), ""], strict=True):
        spaced = head[i].startswith(_COMMENT) and len(head[i].split()) - 1 == len(below.split()) > 1
        splits = {
            delimiter: _split([_uncommented(head[i], delimiter, request), *head[i + 1 :]], delimiter)
            for delimiter in request.dialect.delimiter or _DELIMITERS + " " * spaced
        }
        delimiters[i], rows[i] = max(splits.items(), key=lambda s: (request.found(s[1]), len(s[1])))
    skip = request.header_among(rows)
    if request.dialect.skip is None and head[skip].startswith(_COMMENT):  # it may only describe the header
        as_good = (
            i for i in rows if i > skip and request.found(rows[i]) >= max(request.found(rows[skip]), 1)
        )
        skip = next(as_good, skip)
    return skip, delimiters[skip]


def _split(lines: list[str], delimiter: str) -> list[str]:
    """The cells of the row that starts on the first line."""
    with suppress(csv.Error):  # a cell too long to be a name
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])
    return []


def _starts_with_units(lines: list[str], delimiter: str) -> bool:
    with suppress(csv.Error):
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        return bool(rows) and is_units(rows[0], list(filter(any, rows[1:])))
    return False


def _uncommented(line: str, delimiter: str, request: Request) -> str:
    """A header without the mark of a comment, unless that is part of a name, as in '# visits'."""
    if not line.startswith(_COMMENT):
        return line
    first, *others = map(str.strip, line.split(delimiter))
    named = request.found([first]) or first.removeprefix(_COMMENT) in others
    return line if named else line.removeprefix(_COMMENT)


def _with_one_line_end(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    """Blocks of rows that end alike. Inside a quoted cell, line ends stay as they are."""
    opened, d = r' ?"(?:[^"]++|"")*+', re.escape(delimiter)
    ends_in_quotes = re.compile(rf'(?:(?:{opened}" *?|(?! ?")[^{d}]*+){d})*+{opened}')
    quoted = False
    while block := list(islice(lines, _BLOCK_LINES)):
        text = "".join(block)
        if quoted or '"' in text or "\r" in text or " \n" in text or not text.endswith("\n"):
            for i, line in enumerate(block):
                if '"' in line:
                    quoted = bool(ends_in_quotes.fullmatch('"' * quoted + line))
                if not quoted:
                    block[i] = line.rstrip("\r\n") + "\n" if line.strip(" \r\n") else "\n"
            text = "".join(block)
        yield text


def _grouped(points: bool, cells: pa.Array) -> int | None:
    """The first row with a number such as 1.200, if the column's points may well group thousands.

    points: other numbers of the file have decimal points. Then only 1.200 beside 448 is in doubt, since
    whatever wrote 448 would have written 1.2.
    """

    def matching(pattern: str) -> np.ndarray:
        return to_numpy(pc.match_substring_regex(cells, rf"^\s*({pattern})\s*$")).filled(False).nonzero()[0]

    grouped = matching(THOUSANDS.pattern)
    if not len(grouped) or len(grouped) < len(matching(r".*\..*")):
        return None
    return (
        None if points and not (len(matching(r"-?\d+")) and len(matching(r".*\.\d\d0"))) else int(grouped[0])
    )


class _Rows:
    """The lines below a header, in UTF-8."""

    def __init__(self, body: IO[str], delimiter: str, width: int, above: int, keep_empty: bool) -> None:
        self._body, self._delimiter, self._width = body, delimiter, width
        self._above, self._keep_empty = above, keep_empty

    def batches(self, path: Path) -> Iterator[Sequence[pa.Array]]:
        self._body.seek(0)
        name = self._body.name if isinstance(self._body.name, str) else f"/dev/fd/{self._body.fileno()}"
        columns = [f"c{j}" for j in range(self._width)]
        types = ", ".join(f"{column}: 'varchar'" for column in columns)
        query = (
            f"from read_csv({literal(name)}, auto_detect = false, header = false, hive_partitioning = false, "
            f"delim = {literal(self._delimiter)}, quote = '\"', escape = '\"', new_line = '\\n', "
            f"buffer_size = {MAX_ROW_BYTES}, max_line_size = {MAX_ROW_BYTES}, columns = {{{types}}}) "
            f"where {'true' if self._keep_empty else f'''coalesce({', '.join(columns)}) is not null'''}"
        )
        try:
            with database() as connection:
                for batch in connection.sql(query).to_arrow_reader(batch_rows(self._width)):
                    yield batch.columns
        except (duckdb.Error, OSError) as error:
            cause = str(error).splitlines()[0]
            if "Maximum line size" in str(error):
                cause = (
                    f"a row is over {MAX_ROW_BYTES:,} bytes long. Check its quotes, or save it as Parquet."
                )
            raise InputError(f"Cannot read {path}: {self._fault() or cause}") from None

    def line(self, row: int) -> str:
        """The line of the file that a row is on, for a message."""
        kept = (
            line
            for line, cells in self._records()
            if any(cells) or (self._keep_empty and (cells or self._width == 1))
        )
        return "".join(f" (line {line})" for line in islice(kept, row, row + 1))

    def _fault(self) -> str | None:
        """The first line whose fields do not match the header."""
        for line, cells in self._records():
            if cells and len(cells) != self._width:
                return (
                    f"line {line} has {len(cells)} fields, but the header on line {self._above} has "
                    f"{self._width}. Check its quotes, and put a value that holds {self._delimiter!r} in "
                    f"double quotes. If the header is misjudged, give --delimiter or --skip. {IF_UTF_16}"
                )
        return None

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        self._body.seek(0)
        reader, above = csv.reader(self._body, delimiter=self._delimiter), 0
        with suppress(csv.Error):
            for cells in reader:
                yield self._above + above + 1, cells
                above = reader.line_num
