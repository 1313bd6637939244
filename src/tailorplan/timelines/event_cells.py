"""Arrow cells as ids, numbers and labels, by the rules that a log's cells follow."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorplan.data.cells import EXACT, GAP_WORDS, TRUTHS, number, plain
from tailorplan.data.column import LARGEST, Column
from tailorplan.data.labels import unguarded
from tailorplan.errors import InputError
from tailorplan.io import arrow
from tailorplan.timelines.event_tables import EventTable

_PADDED = re.compile(r"0\d")  # a code such as 007, whose spelling matters


def as_ids(cells: pa.Array, place: Callable[[int], str]) -> pa.Array:
    """Whole numbers as 64-bit integers, and any others as text."""
    if pa.types.is_floating(cells.type):
        exact = 2**24 if pa.types.is_float32(cells.type) else EXACT
        if (row := pc.index(pc.greater(pc.abs(cells), float(exact)), True).as_py()) >= 0:
            raise InputError(
                f"{place(row)}: the id {cells[row]} is too long for a floating-point number, and has lost "
                "digits. Keep such ids as text."
            )
    with suppress(pa.ArrowInvalid):
        if arrow.is_number(cells.type):
            return cells.cast(pa.int64())
        if arrow.is_text(cells.type):
            cells[:100].cast(pa.int64())  # Arrow is slow to fail on a long column of words
            if (whole := cells.cast(pa.int64())).cast(cells.type).equals(cells):
                return whole
    return cells.cast(pa.string())


def has_value(cells: pa.Array, gap_words: bool) -> np.ndarray:
    filled = cells.is_valid()
    if gap_words and arrow.is_text(cells.type):
        filled = pc.and_not(filled, pc.is_in(cells, pa.array(sorted(GAP_WORDS))))
    return arrow.to_numpy(filled).data


def is_among(cells: pa.Array, wanted: Any, decimal: str) -> np.ndarray:
    """Text matches exactly, a number or a truth however it is written, and None an empty cell."""
    several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    values = [plain(value) for value in (wanted if several else [wanted])]
    texts = {value for value in values if isinstance(value, str | None)}
    numbers = {value for value in values if value not in texts}
    truths = TRUTHS if any(isinstance(value, bool) for value in values) else {}

    def fits(cell: Any) -> bool:
        if isinstance(cell, str) and numbers:
            return cell in texts or truths.get(cell.lower(), number(cell, decimal)) in numbers
        return cell in texts or cell in numbers or (cell is not None and str(cell) in texts)

    coded = cells.dictionary_encode(null_encoding="encode")
    matched = np.array([fits(plain(cell)) for cell in coded.dictionary.to_pylist()], bool)
    return matched[arrow.to_numpy(coded.indices).data]


def as_numbers(cells: pa.Array, table: EventTable, place: Callable[[int], str]) -> np.ndarray:
    """Finite floats, from cells that all have a value."""
    if not len(cells):
        return np.zeros(0)
    if arrow.is_text(cells.type):
        refuse_doubt(cells, table, place)
    if arrow.is_number(cells.type) or (arrow.is_text(cells.type) and table.decimal == "."):
        with suppress(pa.ArrowInvalid):
            floats = arrow.to_numpy(cells.cast(pa.float64(), safe=False)).data
            if floats.min() >= -LARGEST and floats.max() <= LARGEST:
                return floats
    values, codes = _distinct(cells)
    return Column(np.fromiter(map(plain, values), object), codes, place, table.decimal).numbers()


def refuse_doubt(cells: pa.Array, table: EventTable, place: Callable[[int], str]) -> None:
    if (row := table.source.doubt(cells)) is not None:
        raise InputError(
            f"{place(row)}: the point in {cells[row]} could group thousands or mark decimals. Give "
            "decimal=',' if it groups thousands, or decimal='.' if not."
        )


def as_array(cells: pa.Array, table: EventTable) -> np.ndarray:
    """For the timeline's table. A text file's column becomes numbers if all its cells are."""
    kind = cells.type
    if pa.types.is_null(kind):
        return np.full(len(cells), np.nan)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return cells.to_numpy(zero_copy_only=False)
    if arrow.is_number(kind):
        numbers = arrow.to_numpy(cells)
        if not cells.null_count:
            return numbers.data
        if pa.types.is_floating(kind) or not (np.abs(numbers.astype(float)) >= EXACT).any():
            return np.ma.filled(numbers.astype(float), np.nan)
    values, codes = _distinct(cells)
    if arrow.is_text(kind) and table.source.untyped:
        values = [value and unguarded(value) for value in values]
        parsed = [None if _PADDED.match(value or "") else number(value, table.decimal) for value in values]
        if None not in parsed and not (np.abs(floats := np.array(parsed, float)) >= EXACT).any():
            return (floats.astype(np.int64) if (floats == floats.round()).all() else floats)[codes]
    return np.array(values, object)[codes]


def _distinct(cells: pa.Array) -> tuple[list[Any], np.ndarray]:
    coded = cells.dictionary_encode(null_encoding="encode")
    return coded.dictionary.to_pylist(), arrow.to_numpy(coded.indices).data
