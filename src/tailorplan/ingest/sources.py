"""What users give as a table, opened."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from tailorplan.data.spec import LogSpec
from tailorplan.data.table import Table, named_table
from tailorplan.errors import InputError
from tailorplan.ingest.stacking_logs import stacked


@contextmanager
def opened(
    source: Any,
    expected: list[str],
    dialect: dict[str, Any],
    spec: LogSpec | None = None,
    notes: list[str] | None = None,
) -> Iterator[Table]:
    """A list of sources is one table. `spec` names the columns that tell their cases apart.

    What the files' readers left out is added to `notes`.
    """
    if isinstance(source, str | os.PathLike):
        from tailorplan.io.files import Dialect, open_file

        with open_file(source, Dialect(**dialect), expected) as file:
            if notes is not None:
                notes += file.source.notes
            yield file
    elif isinstance(source, list | tuple) and source and not all(map(_is_record, source)):
        with ExitStack() as stack:
            tables = [stack.enter_context(opened(each, expected, dialect, spec, notes)) for each in source]
            yield tables[0] if len(tables) == 1 else stacked(tables, spec or LogSpec(()))
    elif (table := named_table(source)) is not None:
        table.decimal = dialect["decimal"] or "."
        yield table
    else:
        raise InputError(
            f"`read_log` needs a file's path, a pandas or polars frame, or a list of those; "
            f"found {type(source).__name__}."
        )


def _is_record(item: Any) -> bool:
    """One row, as opposed to a mapping of columns."""
    return isinstance(item, Mapping) and not any(map(np.ndim, item.values()))
