"""File formats. Each is a function from a path and a `Request` to a context that holds a `Source`."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from tailorplan.errors import InputError
from tailorplan.io.formats.parquet import read_parquet
from tailorplan.io.formats.records import read_json_lines, read_sqlite
from tailorplan.io.formats.source import Dialect, Request, Source, suffix_of
from tailorplan.io.formats.statistical import STATISTICAL, read_statistical
from tailorplan.io.formats.text import read_text
from tailorplan.io.formats.workbook import read_workbook

Reader = Callable[[Path, Request], AbstractContextManager[Source]]

BY_SUFFIX: dict[str, Reader] = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), read_parquet),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_lines),
    **dict.fromkeys(STATISTICAL, read_statistical),
}

# Names do not tell these: many programs export text as .xls, and a database may be called anything.
_BY_SIGNATURE: dict[bytes, Reader] = {
    b"PK\x03\x04": read_workbook,
    b"\xd0\xcf\x11\xe0": read_workbook,
    b"SQLite format 3\0": read_sqlite,
}
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]|\0{4}")  # not in text, whose UTF-16 has shorter runs of zeros


def reader_of(path: Path, dialect: Dialect) -> Reader:
    """The function that reads a file. What is of no other format is text, unless it is binary."""
    if path.is_fifo() or path.is_char_device():  # it can be read only once
        return BY_SUFFIX.get(suffix_of(path), read_text)
    with path.open("rb") as file:
        start = file.read(256)
    signed = (reader for signature, reader in _BY_SIGNATURE.items() if start.startswith(signature))
    reader = next(signed, BY_SUFFIX.get(suffix := suffix_of(path), read_text))
    declared = dialect.encoding or dialect.delimiter or suffix in (".csv", ".tsv", ".txt")
    if reader is read_text and not declared and path.suffix.lower() != ".gz" and _CONTROL.search(start):
        name = ".duckdb" if start[8:12] == b"DUCK" else suffix or "binary"
        raise InputError(
            f"Cannot read {path}: the format {name!r} is not supported. Export the table as CSV or Parquet."
        )
    return reader
