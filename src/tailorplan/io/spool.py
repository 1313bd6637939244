"""Columns in a temporary file, so that memory does not grow with a table.

Their file has no name. The system frees it however the process ends, so no copy of the rows is left behind.
"""

import errno
import os
import pickle
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO

import pyarrow as pa

from tailorplan.errors import InputError

_IN_MEMORY = 32_000_000  # bytes
_PIECE_ROWS = 61_440
_BATCH_CELLS = 1_000_000


def batch_rows(columns: int) -> int:
    """How many rows of a table to handle at a time."""
    return min(max(_BATCH_CELLS // max(columns, 1), 1024), _PIECE_ROWS)


@contextmanager
def spool() -> Iterator[IO[bytes]]:
    """A file for `Stored` columns."""
    with needing_room(), SpooledTemporaryFile(_IN_MEMORY) as file:
        yield file


@contextmanager
def needing_room() -> Iterator[None]:
    """Name a full temporary folder as the cause."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"There is no room for a working copy of the table in {gettempdir()} ({error.strerror}). "
            "Free some, or set TMPDIR."
        ) from None


class Stored:
    """One column, in pieces, in a file that it shares with others."""

    def __init__(self, file: IO[bytes], kind: pa.DataType) -> None:
        self.file, self.type = file, kind
        self._starts, self._offsets = [0], list[int]()

    def __len__(self) -> int:
        return self._starts[-1]

    def append(self, cells: pa.Array) -> None:
        for first in range(0, len(cells), _PIECE_ROWS):
            # A slice would be stored with all that it was cut from.
            piece = pa.concat_arrays([cells.slice(first, _PIECE_ROWS)])
            self._offsets.append(self.file.seek(0, os.SEEK_END))
            self._starts.append(len(self) + len(piece))
            pickle.dump(piece, self.file, pickle.HIGHEST_PROTOCOL)

    def read(self, first: int, stop: int) -> pa.Array:
        """The rows from `first` up to `stop`."""
        pieces, i = [], bisect_right(self._starts, first) - 1
        while (start := max(self._starts[i], first)) < min(stop, len(self)):
            self.file.seek(self._offsets[i])
            pieces.append(pickle.load(self.file).slice(start - self._starts[i], stop - start))
            i += 1
        return pa.concat_arrays(pieces) if pieces else pa.nulls(0, self.type)
