"""Arrow arrays to and from NumPy and text.

Arrow's own conversions import pandas wherever it is installed, which would slow every command's start.
"""

from collections.abc import Mapping
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorplan._runtime.compiling import threads
from tailorplan.data.precision import widened

_TICKS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def database() -> duckdb.DuckDBPyConnection:
    """A database that fetches no extensions and writes no files of its own."""
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
        "threads": min(threads(), 4),
    }
    return duckdb.connect(config=config).execute("set enable_progress_bar = false")


def literal(text: object) -> str:
    """Text as an SQL constant."""
    return "'" + str(text).replace("'", "''").replace("\0", "") + "'"


def identifier(name: str) -> str:
    """Text as the name of an SQL table or column."""
    return '"' + name.replace('"', '""') + '"'


def to_numpy(cells: pa.Array) -> np.ma.MaskedArray:
    """Numbers or booleans, masked where they are null."""
    if pa.types.is_boolean(cells.type):
        return np.ma.array(to_numpy(cells.cast(pa.uint8())), bool)
    unmasked = pa.Array.from_buffers(cells.type, len(cells), [None, cells.buffers()[1]], offset=cells.offset)
    gaps = to_numpy(cells.is_null()).data if cells.null_count else np.ma.nomask
    return np.ma.array(np.from_dlpack(unmasked), mask=gaps, copy=True)


def from_numpy(cells: np.ndarray) -> pa.Array:
    """Numbers or booleans, with null for NaN and for what is masked; anything else as text."""
    gaps, cells = np.ma.getmaskarray(cells), np.ma.getdata(cells)
    buffers: list[Any]
    if cells.dtype.kind == "b":
        kind, buffers = pa.bool_(), [np.packbits(cells, bitorder="little")]
    elif cells.dtype.kind in "iuf":
        kind, buffers, gaps = pa.from_numpy_dtype(cells.dtype), [np.array(cells)], gaps | (cells != cells)
    elif (coded := _few_texts(values := cells.tolist())) is not None:
        return from_numpy(coded[0]).take(from_numpy(np.ma.array(coded[1], mask=gaps)))
    else:
        texts = [None if cell is None else str(cell).encode() for cell in values]
        gaps = gaps | np.array([text is None for text in texts], bool)
        ends = np.cumsum([0, *(len(text or b"") for text in texts)], dtype=np.int32)
        kind, buffers = pa.string(), [ends, b"".join(filter(None, texts))]
    valid = np.packbits(~gaps, bitorder="little")
    return pa.Array.from_buffers(kind, len(cells), [pa.py_buffer(buffer) for buffer in (valid, *buffers)])


def _few_texts(cells: list[Any]) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct cells and each one's position among them, if they are labels that repeat."""
    if set(map(type, cells)) <= {str, type(None)} and 2 * len(distinct := dict.fromkeys(cells)) < len(cells):
        position = {cell: code for code, cell in enumerate(distinct)}
        return np.fromiter(distinct, object), np.fromiter(map(position.__getitem__, cells), np.int32)
    return None


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def cast(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """The cells in another type. In a wider float, 0.3 stays 0.3."""
    if (
        pa.types.is_floating(cells.type)
        and pa.types.is_floating(kind)
        and kind.bit_width > cells.type.bit_width
    ):
        cells = from_numpy(widened(to_numpy(cells).filled(np.nan)))
    return cells.cast(kind)


def simplified(cells: pa.Array) -> pa.Array:
    """The cells in a type that DuckDB prints without loss, which for some is text."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return simplified(cells.dictionary_decode())
    if pa.types.is_float16(kind):
        return cast(cells, pa.float32())
    if pa.types.is_duration(kind):
        ticks, digits = cells.cast(pa.int64()).to_pylist(), _TICKS[kind.unit]
        return from_numpy(np.array([t if t is None else _clock(t, digits) for t in ticks], object))
    zoned = pa.types.is_timestamp(kind) and kind.tz
    if zoned or pa.types.is_decimal(kind) or pa.types.is_null(kind) or pa.types.is_string_view(kind):
        return cells.cast(pa.string())
    return cells


def as_text(cells: pa.Array) -> pa.Array:
    """Simplified cells of any type, as DuckDB prints them."""
    if is_text(cells.type):
        return cells
    with database() as connection:
        rows = connection.from_arrow(pa.Table.from_arrays([cells], ["cell"]).__arrow_c_stream__())
        return rows.project("cell::varchar").to_arrow_table()[0].combine_chunks()


def replaced(cells: pa.Array, labels: Mapping[Any, str]) -> pa.Array:
    """The cells as text, with `labels` in place of those that have one."""
    coded = (cast(cells, pa.float64()) if pa.types.is_floating(cells.type) else cells).dictionary_encode()
    names = [labels.get(code, code) for code in coded.dictionary.to_pylist()]
    return from_numpy(np.array(names, object)).take(coded.indices)


def without(cells: pa.Array, pattern: str) -> pa.Array:
    """Text, with null where it matches a regular expression."""
    return pc.if_else(pc.match_substring_regex(cells, pattern), pa.nulls(1, cells.type)[0], cells)


def with_decimal_points(cells: pa.Array) -> pa.Array:
    """Text with a point for each comma. What had a point is no number any more."""
    return pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")


def _clock(ticks: int, digits: int) -> str:
    seconds, fraction = divmod(abs(ticks), 10**digits)
    clock = f"{'-' * (ticks < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}.{fraction:0{digits}}".rstrip("0") if fraction else clock
