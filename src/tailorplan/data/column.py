"""One column of a user's table, read as numbers, truths, labels or times."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NoReturn

import numpy as np

from tailorplan.data.cells import (
    DATE,
    DRESSED_NUMBER,
    EXACT,
    GAP_WORDS,
    TRUTHS,
    gap_words_among,
    number,
    plain,
    quantities,
)
from tailorplan.data.labels import (
    Finder,
    Label,
    listed,
    may_differ,
    respellings,
    sort_key,
    sorted_labels,
    usual_spellings,
)
from tailorplan.data.precision import NARROW, widened
from tailorplan.errors import InputError

LARGEST = 1e30
"""The limit on a number's size, which keeps sums of squares finite."""


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers or booleans by row, or else distinct `values` (None for an empty cell) and each row's code."""

    values: np.ndarray
    codes: np.ndarray | None
    place: Callable[[int], str]  # names the table, the column and a row, for a message
    decimal: str = "."
    categorical: bool = False  # declared or found to hold categories
    gap_words: frozenset[str] = GAP_WORDS
    coded: Mapping[Any, Any] = field(default_factory=dict)  # the codes behind a file's value labels
    declared: bool = False  # the user has said which of those stand for a missing value
    stored: type = float  # the precision that its numbers came in

    @classmethod
    def of(cls, cells: np.ndarray, place: Callable[[int], str]) -> "Column":
        """From an array (n,) of any type."""
        if cells.dtype.type in NARROW:
            return cls(np.ma.filled(cells, np.nan), None, place, stored=cells.dtype.type)
        if cells.dtype.kind in "biuf" and not np.ma.is_masked(cells):
            return cls(np.asarray(cells), None, place)
        if cells.dtype.kind == "m":  # durations count in days
            return cls(cells / np.timedelta64(1, "D"), None, place)
        if cells.dtype.kind == "M":
            cells = np.where(np.isnat(cells), "", cells.astype(str))
        return cls.of_objects(cells.tolist(), place)

    @classmethod
    def of_objects(cls, cells: Iterable[Any], place: Callable[[int], str]) -> "Column":
        """From one Python value for each row."""
        seen: dict[Any, int] = defaultdict(count().__next__)
        try:
            codes = np.fromiter(map(seen.__getitem__, cells), np.int32)
        except TypeError as error:
            raise InputError(f"{place(-1)}: expected one number or label in each cell ({error}).") from None
        stored = np.float32 if np.float32 in map(type, seen) else float
        return cls(np.fromiter(map(plain, seen), object), codes, place, stored=stored)

    @classmethod
    def stacked(cls, columns: Sequence["Column"], place: Callable[[int], str]) -> "Column":
        """Columns, one below another."""
        kinds = {column.stored for column in columns if not column.gaps().all()}
        stored = kinds.pop() if len(kinds) == 1 else float
        if all(column.codes is None and column.values.dtype.kind == "f" for column in columns):
            return cls(np.concatenate([widened(c.values) for c in columns]), None, place, stored=stored)
        values, codes = list[Any](), []
        for distinct, at in map(cls._coded, columns):
            codes.append(at + len(values))
            values += distinct.tolist()
        merged = cls.of_objects(map(plain, values), place)
        return replace(
            merged,
            stored=stored,
            codes=merged._coded()[1][np.concatenate(codes)],
            decimal="," if any(column.decimal == "," for column in columns) else ".",
            categorical=all(column.categorical or column.gaps().all() for column in columns),
            declared=any(column.declared for column in columns),
            coded={label: code for column in columns for label, code in column.coded.items()},
        )

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def __getitem__(self, row: int) -> Any:
        return plain(self.values[row if self.codes is None else self.codes[row]])

    def take(self, rows: np.ndarray) -> "Column":
        """The cells at these positions. Messages still name the rows of the user's table."""
        outer = self.place  # `self` would keep all its cells in memory

        def place(row: int) -> str:
            return outer(row if row < 0 else int(rows[row]))

        if self.codes is None:
            return replace(self, values=self.values[rows], place=place)
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.values)) > 0
        return replace(self, values=self.values[used], codes=(np.cumsum(used) - 1)[codes], place=place)

    def blanked(self, rows: np.ndarray) -> "Column":
        """With gaps in the rows of a mask."""
        if not rows.any():
            return self
        if self.codes is None and self.values.dtype.kind == "f":
            return replace(self, values=np.where(rows, np.nan, self.values))
        values, codes = self._coded()
        blank = replace(
            self, values=np.array([*values.tolist(), None], object), codes=np.where(rows, len(values), codes)
        )
        return blank.take(np.arange(len(self)))

    def fail(self, row: int, message: str) -> NoReturn:
        """Refuse one row, or with -1 the whole column."""
        raise InputError(f"{self.place(int(row))}: {message}")

    def require(self, valid: np.ndarray, expected: str, advice: str = "") -> None:
        """Refuse the first row that is not `valid`."""
        if not valid.all():
            self.fail(
                row := int(valid.argmin()), f"expected {expected}, found {self.shown(row)}. {advice}".strip()
            )

    def shown(self, row: int) -> str:
        """A cell, for a message."""
        return "no value" if self[row] is None else repr(self[row])[:80]

    def gaps(self) -> np.ndarray:
        """(n,) the missing values."""
        if self.codes is None:
            return self.values != self.values
        return np.array([value is None or value in self.gap_words for value in self.values], bool)[self.codes]

    def numbers(self, truths: bool = True, advice: str = "") -> np.ndarray:
        """(n,) finite floats, and NaN for gaps. With `truths`, a column of true and false gives 1 and 0."""
        numbers, words = self._parse(truths)
        if words.any():
            text = str(self[int(words.argmax())])
            if DRESSED_NUMBER.fullmatch(text):
                advice = (
                    "If the comma is a decimal comma, pass decimal=',' (--decimal ,). Otherwise write"
                    if "," in text and self.decimal == "."
                    else f"The decimal mark is {self.decimal!r} (see --decimal). Write"
                ) + " plain numbers, with no thousands separator or unit."
            self.require(
                ~words, "a number", advice or "Correct it, or leave the cell empty if it is unknown."
            )
        self.require(
            ~(np.abs(numbers) > LARGEST), f"a finite number within ±{LARGEST:g}", "Correct or rescale it."
        )
        return numbers

    def bit_for_bit(self, numbers: np.ndarray) -> np.ndarray:
        """Its `numbers` as they were stored: 0.3 in single precision is 0.30000001192092896."""
        return numbers.astype(self.stored).astype(float)

    def truths(self) -> np.ndarray:
        """(n,) 1 for true, 0 for false and NaN for gaps."""
        numbers, words = self._parse(True)
        valid = ~words & (np.isnan(numbers) | (numbers == 0) | (numbers == 1))
        self.require(valid, "true or false", "Write 1 or 0, true or false, or yes or no.")
        return numbers

    def typed(self, categorical: bool = False) -> "Column":
        """A context column or a measurement, as numbers or marked as categories.

        Unless it is declared `categorical`, it is refused if it holds dates, or numbers with units or words.
        """
        declared = categorical or self.categorical
        if declared or self._holds_categories():
            words = GAP_WORDS if self.codes is None else gap_words_among(self.values)
            way_out = None if declared else "list the column in `categorical` (--categorical)"
            return replace(self, categorical=True, gap_words=words).unified(way_out)
        advice = (
            "A column of numbers holds no unit and no text: correct it, or leave the cell empty if it is "
            "unknown. If the column holds categories, list it in `categorical` (--categorical)."
        )
        return Column(self.numbers(advice=advice), None, self.place, coded=self.coded)

    def _holds_categories(self) -> bool:
        numbers, words = self._parse(False)
        if np.nanmax(np.abs(numbers), initial=0) >= EXACT and not words.any():
            # Long whole numbers that floats cannot tell apart are codes.
            known = self.take(np.flatnonzero(~np.isnan(numbers)))
            return len(known.unified(None).distinct()[0]) > len(np.unique(known._parse(False)[0]))
        if self.codes is None or not (words.any() or self.coded):
            return False
        texts = ["" if value is None or value in GAP_WORDS else str(value) for value in self.values]
        truths = {text.lower() for text in texts} <= {"", "true", "false", "0", "1"}
        if truths and all(code == TRUTHS.get(label.lower(), code) for label, code in self.coded.items()):
            return False
        if not words.any():  # value labels name the categories, or a few points of a scale
            return 2 * sum(text in self.coded for text in texts) > sum(map(bool, texts))
        dated = np.array([bool(DATE.fullmatch(text)) for text in texts])
        advice = (
            "Turn dates into numbers, such as an age, or list the column in `categorical` (--categorical)."
        )
        self.require(~dated[self.codes], "a number or a category", advice)
        numeric = quantities(texts)
        wordy = np.array([bool(text) for text in texts]) & ~numeric
        return numeric.sum() <= wordy.sum() and numeric[self.codes].sum() < wordy[self.codes].sum()

    def distinct(self) -> tuple[list[Label], np.ndarray]:
        """The labels as written, unsorted, and (n,) each row's position among them; -1 for an empty cell."""
        values, codes = self._coded()
        cells = values.tolist()
        if all(
            cell.is_integer() and abs(cell) < EXACT
            for cell in cells
            if isinstance(cell, float) and cell == cell
        ):
            cells = [int(cell) if isinstance(cell, float) and cell == cell else cell for cell in cells]
        seen: dict[Label, int] = defaultdict(count().__next__)
        merged = np.array([-1 if cell is None or cell != cell else seen[cell] for cell in cells], np.int64)
        return list(seen), merged[codes]

    def unified(self, way_out: str | None = "declare them in `space` (--space)") -> "Column":
        """The column with one spelling for each label.

        Spellings that may be different labels are refused with `way_out`, or without one stay apart. So do
        categories such as the genotypes 'AA' and 'Aa', which are safe apart.
        """
        if self.codes is None:
            return self
        found, codes = self.distinct()
        gaps = self.gap_words if self.categorical else ()
        groups = []
        for group in respellings([self.pointed(label) for label in found]):
            group = [i for i in group if found[i] not in gaps]
            spellings = sorted((found[i] for i in group), key=sort_key)
            if not may_differ(spellings, found):
                groups.append(group)
            elif way_out and not (self.categorical and len(str(spellings[0])) > 1):
                self.fail(
                    int(np.isin(codes, group).argmax()),
                    f"{listed(spellings)} could be one label in several spellings. If they are, write it in "
                    f"one way. If they are different, {way_out}.",
                )
        if not (groups := [group for group in groups if len(group) > 1]):
            return self
        usual = usual_spellings(found, groups, np.bincount(codes[codes >= 0], minlength=len(found)))
        return replace(self, values=np.array([*usual, None], object), codes=codes % (len(found) + 1))

    def labels(
        self, what: str, limit: int, advice: str, as_written: bool = False
    ) -> tuple[tuple[Label, ...], np.ndarray]:
        """As `distinct`, but each in one spelling, sorted, and refused past `limit`."""
        found, codes = (self if as_written else self.unified()).distinct()
        if len(found) > limit:
            self.fail(
                -1,
                f"found {len(found):,} {what}, such as {listed(found[:3])}; the limit is {limit:,}. {advice}",
            )
        ordered, codes = sorted_labels(found, codes, sort_key)
        return tuple(ordered), codes

    def find(self, finder: Finder) -> np.ndarray:
        """(n,) each row's position among known labels, or -1. A value label also goes by its code."""
        found, codes = self.distinct()
        positions = finder(found)
        for i in np.flatnonzero(positions < 0) if self.coded or self.decimal == "," else ():
            positions[i] = finder([self.coded.get(found[i], self.pointed(found[i]))])[0]
        return np.append(positions, -1)[codes]

    def positions(self, finder: Finder, what: str) -> np.ndarray:
        """As `find`, but any other cell is refused."""
        if ((positions := self.find(finder)) < 0).any():
            if self[row := int(positions.argmin())] is None:
                self.require(positions >= 0, f"a known {what}", f"Known {what}s: {listed(finder.known)}.")
            self.fail(row, finder.unknown(self[row], what))
        return positions

    def is_numeric(self) -> bool:
        """Whether most cells are numbers."""
        return 2 * self._parse(False)[1].sum() <= len(self)

    def pointed(self, label: Label) -> Label:
        """A label with a point for its decimal comma."""
        return label.replace(",", ".") if self.decimal == "," and isinstance(label, str) else label

    def _coded(self) -> tuple[np.ndarray, np.ndarray]:
        if self.codes is not None:
            return self.values, self.codes
        values, codes = np.unique(self.values, return_inverse=True)
        return widened(values) if values.dtype.type in NARROW else values, codes

    def _parse(self, truths: bool) -> tuple[np.ndarray, np.ndarray]:
        """(n,) floats, and (n,) flags for the words among them."""
        if self.codes is None:
            return np.array(widened(self.values)), np.zeros(len(self), bool)
        parsed = [number(value, self.decimal) for value in self.values]
        if truths and all(n in (None, 0, 1) or n != n for n in parsed):
            meant = [
                TRUTHS.get(str(v).lower()) if n is None else n
                for v, n in zip(self.values, parsed, strict=True)
            ]
            parsed = parsed if None in meant else meant
        if self.coded and None in parsed:
            coded = {label: code for label, code in self.coded.items() if not isinstance(code, str)}
            parsed = [coded.get(v, n) for v, n in zip(self.values, parsed, strict=True)]
        return np.array(parsed, float)[self.codes], np.array([n is None for n in parsed], bool)[self.codes]


def as_column(given: Any, where: str) -> Column:
    """An argument that holds one value, or one for each case."""
    if isinstance(given, Column):
        return given
    cells = np.atleast_1d(np.asarray(given, dtype=object if isinstance(given, list | tuple) else None))
    if cells.ndim != 1:
        raise InputError(f"{where}: expected one value or one for each case, found shape {cells.shape}.")
    return Column.of(cells, lambda row: where if row < 0 or len(cells) == 1 else f"{where}, row {row + 1}")
