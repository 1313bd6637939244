"""JSON Lines and SQLite, whose cells each have a type of their own."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from tailorplan.data.labels import INVISIBLE, listed
from tailorplan.errors import InputError
from tailorplan.io.arrow import identifier
from tailorplan.io.formats.served_log import prepared
from tailorplan.io.formats.source import IF_UTF_16, Request, Source, open_text


@contextmanager
def read_json_lines(path: Path, request: Request) -> Iterator[Source]:
    """An object on each line. A key that a line lacks is a gap, and a nested value is its JSON text."""
    columns: dict[str, list[Any]] = defaultdict(list)
    lines: list[int] = []
    with open_text(path, request.dialect.encoding) as file:
        for line, text in enumerate(file, 1):
            if not (text := text.lstrip(INVISIBLE).strip()):
                continue
            for name, cell in _record(text, f"{path}, line {line}").items():
                cells = columns[name]
                cells += [None] * (len(lines) - len(cells))
                cells.append(json.dumps(cell, ensure_ascii=False) if isinstance(cell, dict | list) else cell)
            lines.append(line)
    padded = ((name, cells + [None] * (len(lines) - len(cells))) for name, cells in columns.items())
    source = Source.of(padded, request.dialect, locate=lambda row: f" (line {lines[row]})")
    columns.clear()
    yield source


def _record(text: str, where: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{where}: this is not JSON ({error}). Write one object on each line. {IF_UTF_16}"
        ) from None
    if not isinstance(record, dict):
        raise InputError(
            f"{where}: expected {{column: value, ...}}, found {text[:40]}. Write one object on each line."
        )
    return record


@contextmanager
def read_sqlite(path: Path, request: Request) -> Iterator[Source]:
    """The table or view that `sheet` names, or else the one called 'log', or else the only one."""
    # SQLite cannot make its working files in a read-only folder. With no journal, the file is whole.
    sealed = "&immutable=1" * (
        not os.access(path.resolve().parent, os.W_OK) and not Path(f"{path}-wal").exists()
    )
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro{sealed}", uri=True)) as connection:
            query = (
                "select name from sqlite_master where type in ('table', 'view') and name not glob 'sqlite_*'"
            )
            tables = [name for (name,) in connection.execute(query)]
            table = request.dialect.sheet or (tables[0] if len(tables) == 1 else "log")
            if table not in tables:
                raise InputError(
                    f"{path} has no table {table!r}. Name one with `sheet` (--sheet): "
                    f"{listed(tables) or 'none'}."
                )
            notes = prepared(connection) if table in ("log", "left_out") else ()
            cursor = connection.execute(f"select * from {identifier(table)}")
            names, rows = [column[0] for column in cursor.description], cursor.fetchall()
    except sqlite3.Error as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    source = Source.of(
        ((name, [row[j] for row in rows]) for j, name in enumerate(names)), request.dialect, notes=notes
    )
    rows.clear()
    yield source
