"""Tables whose columns are found by name, and those of them that are already in memory."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from tailorplan.data.cells import EXACT
from tailorplan.data.column import Column
from tailorplan.data.labels import INVISIBLE, listed, suggestion
from tailorplan.data.precision import NARROW
from tailorplan.errors import InputError


def folded(name: str) -> str:
    """A column's name as people retype it: 'Next State ' is 'next_state'."""
    return "_".join(unicodedata.normalize("NFC", name.strip(INVISIBLE)).casefold().split())


def words_of(name: str) -> list[str]:
    """The words in a column's name: 'patientID_2' has 'patient', 'id' and '2'."""
    return re.findall(r"[^\W\d_]+|\d{1,9}", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def matches(name: str, pattern: str) -> bool:
    """Whether a column has this name or fits this glob, in any letter case."""
    return folded(name) == folded(pattern) or fnmatchcase(folded(name), folded(pattern))


class Table(ABC):
    """Named columns of equal length."""

    decimal = "."  # the mark in numbers that are held as text

    def __init__(self, title: str, names: Sequence[str], rows: int) -> None:
        self.title, self.names, self.rows = title, tuple(names), rows
        if len(set(self.names)) < len(self.names):
            for name, times in Counter(filter(None, self.names)).items():
                if times > 1:
                    raise InputError(
                        f"{title}: the column {name!r} appears {times} times. Rename or remove one."
                    )

    def __len__(self) -> int:
        return self.rows

    @abstractmethod
    def _column(self, name: str, numeric: bool) -> Column: ...

    def column(self, name: str, role: str = "", numeric: bool = False) -> Column:
        """One column. `numeric` says that its spelling will not matter, which lets a file be read faster."""
        column = self._column(self.resolve(name, role), numeric)
        return column if self.decimal == "." else replace(column, decimal=self.decimal)

    def matrix(self, names: tuple[str, ...]) -> np.ndarray | None:
        """These columns (n, d), if they are at hand as numbers of one precision. It is not yet widened."""
        return None

    def find(self, name: str) -> str | None:
        """The column of this name, or else the one that differs from it only in letter case or spaces."""
        found = self._by_folded_name.get(folded(name), [None])
        if name in found:
            return name
        if len(found) > 1:
            raise InputError(
                f"{self.title}: the column {name!r} is repeated, as {listed(found)}. Remove one."
            )
        return found[0]

    def resolve(self, name: str, role: str = "") -> str:
        """As `find`, but a missing column is refused. `role` is a sentence on why it is needed."""
        if (found := self.find(name)) is None:
            raise InputError(
                f"{self.title} has no column {name!r}.{suggestion(name, self.names)} "
                f"{role + ' ' if role else ''}Its columns are: {listed(self.names, 30) or 'none'}."
            )
        return found

    def expand(self, pattern: str, keyword: str) -> list[str]:
        """The columns that a name, a glob, or several of them with commas between stand for."""
        if (exact := self.find(pattern)) is not None:
            return [exact]
        if found := [name for name in self.names if name and matches(name, pattern)]:
            return found
        if "," in pattern:
            return [
                name for part in pattern.split(",") if part.strip() for name in self.expand(part, keyword)
            ]
        return [self.resolve(pattern, f"Each name or glob in `{keyword}` must match a column.")]

    def place(self, name: str | None, row: int) -> str:
        """Where a cell is, for a message; with row -1, the whole column. Rows count from 1."""
        column = "" if name is None else f", column {name!r}"
        return self.title + column + ("" if row < 0 else f", {self._row(row)}")

    def _row(self, row: int) -> str:
        return f"row {row + 1}"

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.names)}

    @cached_property
    def _by_folded_name(self) -> dict[str, list]:
        names: dict[str, list] = {}
        for name in self.names:
            names.setdefault(folded(name), []).append(name)
        return names


class ArrayTable(Table):
    """An array (n, d) whose columns are taken to have the given names."""

    def __init__(self, cells: np.ndarray, names: Sequence[str]) -> None:
        super().__init__("The array", names, len(cells))
        self._cells = cells

    def _column(self, name: str, numeric: bool) -> Column:
        return Column.of(self._cells[:, self.positions[name]], partial(self.place, name))

    def matrix(self, names: tuple[str, ...]) -> np.ndarray | None:
        plain = self._cells.dtype.kind in "biuf" and names == self.names
        return self._cells if plain else None


class MappingTable(Table):
    """Sequences by name. A single value stands for every row, so single values alone are one row."""

    def __init__(self, cells: Any, title: str = "The table") -> None:
        narrow = getattr(getattr(cells, "dtype", None), "type", None) in NARROW  # `items` would widen a row
        items = list(zip(cells.keys(), cells.to_numpy(), strict=True) if narrow else cells.items())
        self._cells = {str(name): value for name, value in items}
        lengths = {len(value) for value in self._cells.values() if _is_many(value)}
        if len(lengths) > 1:
            raise InputError(f"{title} has columns of different lengths: {listed(sorted(lengths))}.")
        indexed = [(name, value.index) for name, value in self._cells.items() if hasattr(value, "iloc")]
        for (name, index), (other, others) in pairwise(indexed):
            if not index.equals(others):
                raise InputError(
                    f"{title}: the Series {name!r} and {other!r} have different indexes. To match their rows "
                    "by index, give a `pandas.DataFrame` of them. To go by position, give their `to_numpy()`."
                )
        super().__init__(title, [str(name) for name, _ in items], lengths.pop() if lengths else 1)

    def _column(self, name: str, numeric: bool) -> Column:
        cells, place = self._cells[name], partial(self.place, name)
        if isinstance(cells, Column):
            return cells
        if hasattr(cells, "dtype") and np.ndim(cells) == 1:
            array = np.asanyarray(cells)
            rounded = array.dtype.kind == "f" and "int" in str(cells.dtype).lower()  # to make room for gaps
            return Column.of_objects(cells, place) if rounded else Column.of(array, place)
        return Column.of_objects(cells if _is_many(cells) else [cells] * self.rows, place)

    def matrix(self, names: tuple[str, ...]) -> np.ndarray | None:
        values = [self._cells.get(name) for name in names]
        plain = self.rows == 1 and all(isinstance(value, int | float | np.number) for value in values)
        return np.array([values], float) if plain and NARROW.isdisjoint(map(type, values)) else None


class FrameTable(Table):
    """A pandas, polars or Arrow frame. The named levels of a pandas index count as columns."""

    def __init__(self, native: Any) -> None:
        import narwhals as nw

        try:
            frame = nw.from_native(native)
        except (TypeError, nw.exceptions.DuplicateError) as error:
            raise InputError(f"Expected a data frame with no column repeated: {error}") from None
        index = nw.maybe_get_index(frame)
        if index is not None and (levels := [n for n in index.names if n and n not in frame.columns]):
            frame = nw.from_native(native.reset_index(levels))
        self._frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        self._keys = {str(name): name for name in self._frame.columns}
        super().__init__("The frame", [str(name) for name in self._frame.columns], len(self._frame))

    def _column(self, name: str, numeric: bool) -> Column:
        import narwhals as nw

        series, place = self._frame.get_column(self._keys[name]), partial(self.place, name)
        if series.dtype in (nw.Categorical, nw.Enum):
            narrow = series.head(0).to_numpy().dtype.type in NARROW
            labels = series.to_numpy() if narrow else series.to_list()
            return replace(Column.of_objects(labels, place), categorical=True)
        if series.dtype == nw.Decimal or (series.dtype.is_integer() and series.null_count()):
            return Column.of_objects(series.to_list(), place)  # as floats, long ones would lose digits
        cells = series.to_numpy()
        return Column.of(cells, place) if cells.ndim == 1 else Column.of_objects(series.to_list(), place)

    def matrix(self, names: tuple[str, ...]) -> np.ndarray | None:
        # pandas is slow to hand over columns one by one. polars is not, and would make numbers of dates.
        if not (names and self._frame.implementation.is_pandas() and self._keys.keys() >= set(names)):
            return None
        frame = self._frame if names == self.names else self._frame[:, [self.positions[n] for n in names]]
        cells = frame.to_native().to_numpy()
        if cells.dtype.kind not in "biuf":
            return None
        mixed = {kind.type for kind in set(frame.to_native().dtypes.tolist())} - {cells.dtype.type}
        return np.ascontiguousarray(cells) if NARROW.isdisjoint(mixed) else None


def named_table(source: Any) -> Table | None:
    """`source` as a table, if its columns have names: a frame, a mapping, records or one row of a frame."""
    if isinstance(source, Table):
        return source
    if isinstance(source, np.ndarray | np.void):
        names = source.dtype.names
        return MappingTable({name: source[name] for name in names}) if names else None
    if isinstance(source, Mapping):
        return MappingTable(source)
    if isinstance(source, list | tuple):
        if not source or not all(isinstance(record, Mapping) for record in source):
            return None
        keys = dict.fromkeys(name for record in source for name in record)
        return MappingTable({name: [record.get(name) for record in source] for name in keys})
    if hasattr(source, "collect_schema") or hasattr(source, "columns"):
        return FrameTable(source)
    if hasattr(source, "items") and all(isinstance(name, str) for name, _ in source.items()):
        return MappingTable(source)
    return None


def as_table(source: Any, names: tuple[str, ...]) -> Table:
    """Cases as a table. An array holds the columns `names`, for one case or many; None is one empty case."""
    if (table := named_table(source)) is not None:
        return table
    try:
        cells = np.asarray(() if source is None else source)
    except ValueError:
        raise InputError("The contexts' rows differ in length. Give each case the same columns.") from None
    if cells.dtype.kind == "U" or (cells is not source and _altered(cells, source)):
        cells = np.asarray(source, object)
    shape = cells.shape
    if cells.ndim < 2 and source is not None:
        cells = cells.reshape(-1, 1) if len(names) == 1 else cells.reshape(1, -1)
    cells = np.atleast_2d(cells)
    if cells.ndim > 2 or (names and cells.shape[1] != len(names)):
        raise InputError(
            f"Expected a frame, or an array with {len(names)} context columns ({listed(names)}); "
            f"found {'none' if source is None else f'shape {shape}'}."
        )
    return ArrayTable(cells[:, : len(names)], names)


def _altered(cells: np.ndarray, source: Any) -> bool:
    """Whether NumPy has rounded long codes, or widened singles, to give them the other cells' type."""
    if cells.dtype.kind != "f":
        return False
    listed = cells.dtype == float and isinstance(source, list | tuple) and len(source) > 0
    first = source[0] if listed and cells.ndim > 1 else source
    narrow = listed and isinstance(first, list | tuple) and not NARROW.isdisjoint(map(type, first))
    return narrow or bool((np.abs(cells).astype(float) >= EXACT).any())


def _is_many(value: Any) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0
