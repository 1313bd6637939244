"""`Timeline`: the long table, with an account of the events that made it."""

import os
import textwrap
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from tailorplan._runtime.atomic import replacing
from tailorplan.io import arrow
from tailorplan.io.files import is_parquet
from tailorplan.io.writers import Output, write_parquet, write_text
from tailorplan.io.writing import check_output


class Timeline(dict[str, np.ndarray]):
    """A dict of columns, for `read_log`, `Policy.act` or a frame's constructor. Print it for its summary."""

    def __init__(
        self, columns: Mapping[str, np.ndarray], summary: dict[str, dict[str, int]], heading: str
    ) -> None:
        super().__init__(columns)
        self.summary = summary
        """{a table's part: {"used", or why not: rows}}. Each row of each table is counted once."""
        self._heading = heading

    def __repr__(self) -> str:
        columns = textwrap.fill(f"Columns: {', '.join(self)}.", 110, subsequent_indent="  ")
        return f"{self._heading}\n{columns}\n\n{account(self.summary)}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table.

        Args:
            path: Ends in .parquet, .csv or .tsv. An earlier file is replaced only by a complete one.
        """
        check_output(path)
        columns = [Output(name, partial(_between, _to_arrow(cells))) for name, cells in self.items()]
        rows = len(self["episode"])
        with replacing(path) as scratch:
            if is_parquet(path):
                write_parquet(scratch, columns, rows, None)
            else:
                write_text(scratch, Path(path), columns, rows, None)


def account(summary: Mapping[str, Mapping[str, int]]) -> str:
    """How many rows of each table were used, and why the others were not."""
    lines, width = [], max(len(f"{count:,}") for fates in summary.values() for count in fates.values())
    for name, fates in summary.items():
        lines.append(f"{name}: {fates['used']:,} of {sum(fates.values()):,} rows used")
        lines += [f"  {count:>{width},} {fate}" for fate, count in fates.items() if fate != "used"]
    return "\n".join(lines)


def _to_arrow(cells: np.ndarray) -> pa.Array:
    try:
        return pa.array(cells, from_pandas=True)
    except pa.ArrowException:  # numbers among words
        return arrow.from_numpy(cells)


def _between(cells: pa.Array, first: int, stop: int) -> pa.Array:
    part = cells[first:stop]
    return part.combine_chunks() if isinstance(part, pa.ChunkedArray) else part
