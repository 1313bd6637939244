"""What users give as a table, opened."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tailorplan.data.table import Table, named_table
from tailorplan.errors import InputError


@contextmanager
def opened(source: Any, expected: list[str], dialect: dict[str, Any]) -> Iterator[Table]:
    if isinstance(source, str | os.PathLike):
        from tailorplan.io.files import Dialect, open_file

        with open_file(source, Dialect(**dialect), expected) as file:
            yield file
    elif (table := named_table(source)) is not None:
        table.decimal = dialect["decimal"] or "."
        yield table
    else:
        raise InputError(
            f"`read_log` needs a file's path, or a pandas or polars frame; found {type(source).__name__}."
        )
