"""Users' context columns as numbers: the one path for fitting, evaluating and deciding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.data.cells import GAP_WORDS
from tailorplan.data.column import LARGEST, Column
from tailorplan.data.labels import Finder, Label
from tailorplan.data.precision import widened
from tailorplan.data.table import Table, as_table
from tailorplan.data.tags import saveable

MAX_LEVELS = 200

FEWEST_CASES = 5
"""A value that fewer cases share could be traced to one of them, so no policy holds it."""

WITHHELD = ""
"""The level that no cell has. It keeps the place of a category that a policy does not know."""


@saveable("feature")
@dataclass(frozen=True, eq=False)
class Feature:
    """One column: a number, or a category with one indicator for each of its `levels`."""

    name: str
    levels: tuple[Label, ...] | None = None
    typical: tuple[float, ...] | None = None  # stands in for an unknown value: the median, or levels' shares
    has_gaps: bool = False  # the log had missing values, so one more feature marks them
    binary: bool = False  # the log had only 0 and 1, so true and false may stand for them
    codes: tuple[tuple[str, Label], ...] = ()  # the log's value labels, each with its code
    as_printed: bool = True  # single precision is read as its shortest decimal, and not bit for bit

    def __post_init__(self) -> None:
        if self.codes and self.levels is not None:  # a level that is withheld takes its code with it
            vars(self)["codes"] = tuple(pair for pair in self.codes if pair[0] in self.levels)

    @classmethod
    def from_saved(cls, fields: dict[str, Any], **options: Any) -> "Feature":
        """A file that does not say `as_printed` was learned from numbers that were widened bit for bit."""
        return cls(as_printed=fields.pop("as_printed", False), **fields)

    @classmethod
    def learn(cls, name: str, column: Column) -> "Feature":
        """From a column that `Column.typed` gave."""
        gaps = column.gaps()
        known = column.take(np.flatnonzero(~gaps))
        if not len(known):
            return cls(name, (WITHHELD,), (0.0,))
        if not column.categorical:
            numbers = known.numbers()
            binary = bool(np.isin(numbers, (0, 1)).all())
            common = tuple(
                pair for pair in column.coded.items() if (numbers == pair[1]).sum() >= FEWEST_CASES
            )
            return cls(name, None, (_middle(numbers),), bool(gaps.any()), binary, common)
        advice = (
            "Group the rare ones, or leave an identifier or free text out of `context` and `measurements`."
        )
        levels, codes = known.labels("categories", MAX_LEVELS, advice, as_written=True)
        shares = tuple((np.bincount(codes) / len(codes)).tolist())
        return cls(name, levels, shares, bool(gaps.any()), codes=tuple(column.coded.items()))

    @property
    def width(self) -> int:
        return 1 if self.levels is None else len(self.levels)

    @property
    def is_ignored(self) -> bool:
        """Whether nothing was learned from the column: it was always empty, or all its values were rare."""
        return set(self.levels or ()) == {WITHHELD}

    @property
    def has_categories(self) -> bool:
        return bool(self.levels) and not self.is_ignored

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.levels or ())

    @cached_property
    def _by_code(self) -> tuple[Finder, np.ndarray] | None:
        """Finds the codes, with each one's level and -1. None if a code is also another's label."""
        labels, codes = zip(*self.codes, strict=True)
        levels, as_labels = self._finder(labels), self._finder(codes)
        return (
            (Finder(codes), np.append(levels, -1))
            if ((as_labels < 0) | (as_labels == levels)).all()
            else None
        )

    def _levels_in(self, column: Column) -> np.ndarray:
        """(n,) positions, or -1. A level also goes by its code, unless the cells have labels of their own."""
        level = column.find(self._finder)
        if self.codes and not column.coded and (level < 0).any() and self._by_code:
            finder, levels = self._by_code
            return np.where(level < 0, levels[column.find(finder)], level)
        return level

    def write(self, column: Column, out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fill `out` (n, width). Return (n,) flags for missing values, and for categories never seen."""
        if self.levels is None:
            if self.codes and not column.coded:
                column = replace(column, coded=dict(self.codes))
            numbers = column.numbers(truths=self.binary)
            out[:, 0] = numbers if self.as_printed else column.bit_for_bit(numbers)
            unknown = gaps = np.isnan(out[:, 0])
        elif self.is_ignored:
            out[:] = 0
            return np.zeros(len(out), bool), np.zeros(len(out), bool)
        else:
            gaps = replace(column, gap_words=GAP_WORDS.difference(self.levels)).gaps()
            level = np.where(gaps, -1, self._levels_in(column))
            out[:] = level[:, None] == np.arange(self.width)
            unknown = level < 0
        if self.typical is None:
            column.require(~gaps, "a number", "This policy knows no typical value to put in its place.")
        else:
            out[unknown] = self.typical
        return gaps, unknown & ~gaps

    def read(self, x: np.ndarray) -> np.ndarray:
        """(n,) the cells that `write` made `x` (n, width) from, with NaN or None for what was not known."""
        if self.levels is None:
            return x[:, 0]
        return np.array([*self.levels, None], object)[np.where((x == 1).any(1), x.argmax(1), -1)]


@dataclass(frozen=True, eq=False)
class Encoded:
    features: np.ndarray  # (n, d) finite
    novel: np.ndarray  # (n,) bool: has a category that the log never showed
    filled: np.ndarray  # (n,) bool: has a gap in a column where the log had none


@saveable("encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    """Numbers pass through unscaled, so a function of the raw context sees what it expects.

    The encoded features are those of `features` in turn, and then the marks of missing values.
    """

    columns: tuple[str, ...]  # in the order that an array of contexts has them
    features: tuple[Feature, ...]  # in an order that does not depend on the table's

    @classmethod
    def numeric(cls, width: int, seen: np.ndarray | None = None) -> "Encoder":
        """For a simulator's contexts, named x0, x1, ... The medians of those `seen` will fill gaps."""
        columns = tuple(f"x{j}" for j in range(width))
        if seen is None or not len(seen):
            return cls(columns, tuple(map(Feature, columns)))
        medians = zip(columns, np.median(seen, axis=0).tolist(), strict=True)
        return cls(columns, tuple(Feature(name, typical=(median,)) for name, median in medians))

    @classmethod
    def learn(cls, columns: Mapping[str, Column], order: Sequence[str]) -> "Encoder":
        """From the log's context columns, with one row for each case."""
        return cls(tuple(columns), tuple(Feature.learn(name, columns[name]) for name in order))

    @cached_property
    def sources(self) -> np.ndarray:
        """(d,) the position in `columns` that each encoded feature comes from."""
        position = {name: j for j, name in enumerate(self.columns)}
        values = [position[feature.name] for feature in self.features for _ in range(feature.width)]
        return np.array(values + [position[f.name] for f in self.features if f.has_gaps], np.int64)

    @property
    def meanings(self) -> list[tuple[str, str | None]]:
        """For each encoded feature, its column, and what a 1 means unless it is a plain number."""
        meanings: list[tuple[str, str | None]] = []
        for feature in self.features:
            if feature.levels is None:
                meanings.append((feature.name, "1" if feature.binary else None))
            else:
                meanings += [(feature.name, repr(level)) for level in feature.levels]
        return meanings + [(feature.name, "missing") for feature in self.features if feature.has_gaps]

    @property
    def in_column_order(self) -> np.ndarray:
        """The encoded features' positions, sorted as `columns` are, without the marks of missing values."""
        return self.sources[: sum(feature.width for feature in self.features)].argsort(kind="stable")

    @cached_property
    def layout(self) -> list[tuple[Feature, slice, int | None]]:
        """Each feature, its place in the encoding, and the place of its mark for missing values."""
        layout: list[tuple[Feature, slice, int | None]] = []
        start, mark = 0, sum(feature.width for feature in self.features)
        for feature in self.features:
            layout.append((feature, slice(start, start + feature.width), mark if feature.has_gaps else None))
            start, mark = start + feature.width, mark + feature.has_gaps
        return layout

    @cached_property
    def _passes_through(self) -> bool:
        numeric = all(feature.levels is None for feature in self.features)
        return numeric and self.sources.tolist() == list(range(len(self.columns)))

    def encode(self, contexts: Any) -> Encoded:
        """Read a frame or a mapping (by name), or an array of one case or many."""
        table = as_table(contexts, self.columns)
        novel, filled = np.zeros((2, len(table)), bool)
        x = matrix_of(table, self.columns, self.features) if self._passes_through else None
        if x is not None and x.min(initial=0) >= -LARGEST and x.max(initial=0) <= LARGEST:
            return Encoded(x, novel, filled)
        x = np.empty((len(table), len(self.sources)))
        for feature, place, mark in self.layout:
            gaps, unseen = feature.write(_context_column(table, feature), x[:, place])
            novel |= unseen
            if mark is None:
                filled |= gaps
            else:
                x[:, mark] = gaps
        return Encoded(x, novel, filled)

    def decode(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """The context columns that gave the features (n, d), with NaN or None for missing values."""
        columns = {}
        for feature, place, mark in self.layout:
            gaps = False if mark is None else x[:, [mark]] == 1
            columns[feature.name] = feature.read(np.where(gaps, np.nan, x[:, place]))
        return {name: columns[name] for name in self.columns}


def matrix_of(table: Table, columns: tuple[str, ...], features: Sequence[Feature]) -> np.ndarray | None:
    """(n, d) the floats of numeric features, if the table has them at hand."""
    x = table.matrix(columns)
    return x if x is None or x.dtype == float else widened(x, all(f.as_printed for f in features))


def _middle(numbers: np.ndarray) -> float:
    """The median if enough cases share it, and otherwise a number near it that is no case's own."""
    ordered, median = np.sort(numbers), float(np.median(numbers))
    if (ordered == median).sum() >= FEWEST_CASES:
        return median
    if len(ordered) < 2 * FEWEST_CASES:
        return float(f"{median:.1g}")
    return float(ordered[len(ordered) // 2 - FEWEST_CASES :][: 2 * FEWEST_CASES].mean())


def _context_column(table: Table, feature: Feature) -> Column:
    return table.column(feature.name, "It is part of the policy's context.", numeric=feature.levels is None)
