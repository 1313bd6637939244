"""One column of a user's table, read as numbers, truths, labels or times."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count
from typing import Any, NoReturn

import numpy as np

from tailorplan.data.labels import Finder, Label, listed, sort_key
from tailorplan.errors import InputError

LARGEST = 1e30
"""The limit on a number's size, which keeps sums of squares finite."""

GAP_WORDS = frozenset({"NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "#N/A", "<NA>", "."})
"""Besides an empty cell, these are missing values. As a state or an action they are ordinary labels."""

_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}
_DRESSED_NUMBER = re.compile(r"[-+(\u2212]?[$€£¥]?\s?[-+]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?\s?[%$€£¥)]?")
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([T ].*)?")


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers or booleans by row, or else distinct `values` (None for an empty cell) and each row's code."""

    values: np.ndarray
    codes: np.ndarray | None
    place: Callable[[int], str]  # names the table, the column and a row, for a message
    decimal: str = "."
    categorical: bool = False  # declared or found to hold categories

    @classmethod
    def of(cls, cells: np.ndarray, place: Callable[[int], str]) -> "Column":
        """From an array (n,) of any type."""
        if cells.dtype.kind in "biuf" and not np.ma.is_masked(cells):
            return cls(np.asarray(cells), None, place)
        return cls.of_objects((cells.astype(str) if cells.dtype.kind in "mM" else cells).tolist(), place)

    @classmethod
    def of_objects(cls, cells: Iterable[Any], place: Callable[[int], str]) -> "Column":
        """From one Python value for each row."""
        seen: dict[Any, int] = defaultdict(count().__next__)
        try:
            codes = np.fromiter(map(seen.__getitem__, cells), np.int32)
        except TypeError as error:
            raise InputError(f"{place(-1)}: expected one number or label in each cell ({error}).") from None
        return cls(np.fromiter(map(_plain, seen), object), codes, place)

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def __getitem__(self, row: int) -> Any:
        return _plain(self.values[row if self.codes is None else self.codes[row]])

    def take(self, rows: np.ndarray) -> "Column":
        """The cells at these positions. Messages still name the rows of the user's table."""

        def place(row: int) -> str:
            return self.place(row if row < 0 else int(rows[row]))

        if self.codes is None:
            return replace(self, values=self.values[rows], place=place)
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.values)) > 0
        return replace(self, values=self.values[used], codes=(np.cumsum(used) - 1)[codes], place=place)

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
        return np.array([value is None or value in GAP_WORDS for value in self.values], bool)[self.codes]

    def numbers(self, truths: bool = True, advice: str = "") -> np.ndarray:
        """(n,) finite floats, and NaN for gaps. With `truths`, a column of true and false gives 1 and 0."""
        numbers, words = self._parse(truths)
        if words.any():
            text = str(self[int(words.argmax())])
            if _DRESSED_NUMBER.fullmatch(text):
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

    def truths(self) -> np.ndarray:
        """(n,) 1 for true, 0 for false and NaN for gaps."""
        numbers, words = self._parse(True)
        valid = ~words & (np.isnan(numbers) | (numbers == 0) | (numbers == 1))
        self.require(valid, "true or false", "Write 1 or 0, true or false, or yes or no.")
        return numbers

    def typed(self) -> "Column":
        """A context column as numbers, or marked as categories. Numbers with a stray word are refused."""
        if self.categorical:
            return self
        if self.codes is not None and self._parse(False)[1].any():
            texts = ["" if value is None or value in GAP_WORDS else str(value) for value in self.values]
            if {text.lower() for text in texts} <= {"", "true", "false"}:
                return Column(self.numbers(), None, self.place)
            dated = np.array([bool(_DATE.fullmatch(text)) for text in texts])
            advice = "Turn dates into numbers, such as an age, or list the column in `categorical`."
            self.require(~dated[self.codes], "a number or a category", advice)
            numeric = np.array([bool(_DRESSED_NUMBER.fullmatch(text)) for text in texts])
            wordy = np.array([bool(text) for text in texts]) & ~numeric
            if numeric.sum() <= wordy.sum() and numeric[self.codes].sum() < wordy[self.codes].sum():
                return replace(self, categorical=True)
        advice = (
            "Correct it, or leave the cell empty if it is unknown. If the column holds categories, "
            "list it in `categorical` (--categorical)."
        )
        return Column(self.numbers(advice=advice), None, self.place)

    def distinct(self) -> tuple[list[Label], np.ndarray]:
        """The labels in no fixed order, and (n,) each row's position among them; -1 for an empty cell."""
        values, codes = self._coded()
        cells = values.tolist()
        if all(
            cell.is_integer() and abs(cell) < 2**53
            for cell in cells
            if isinstance(cell, float) and cell == cell
        ):
            cells = [int(cell) if isinstance(cell, float) and cell == cell else cell for cell in cells]
        seen: dict[Label, int] = defaultdict(count().__next__)
        merged = np.array([-1 if cell is None or cell != cell else seen[cell] for cell in cells], np.int64)
        return list(seen), merged[codes]

    def labels(self, what: str, limit: int, advice: str) -> tuple[tuple[Label, ...], np.ndarray]:
        """As `distinct`, but sorted, and refused past `limit`."""
        found, codes = self.distinct()
        if len(found) > limit:
            self.fail(
                -1,
                f"found {len(found):,} {what}, such as {listed(found[:3])}; the limit is {limit:,}. {advice}",
            )
        ordered, codes = _sorted(found, codes, sort_key)
        return tuple(ordered), codes

    def identities(self, what: str) -> tuple[np.ndarray, np.ndarray]:
        """As `labels`, for any number of them and with no cell empty."""
        if self.codes is None and self.values.dtype.kind == "i":
            return np.unique(self.values.astype(np.int64), return_inverse=True)
        found, codes = self.distinct()
        self.require(codes >= 0, what, "Fill it in, or remove the row.")
        ordered, codes = _sorted(
            found, codes, str if any(isinstance(label, str) for label in found) else None
        )
        return np.array(ordered, object), codes

    def positions(self, finder: Finder, what: str) -> np.ndarray:
        """(n,) each row's position among known labels. Any other cell is refused."""
        found, codes = self.distinct()
        self.require(codes >= 0, f"a known {what}", f"Known {what}s: {listed(finder.known)}.")
        positions = finder(found)[codes]
        if (positions < 0).any():
            self.fail(row := int((positions < 0).argmax()), finder.unknown(self[row], what))
        return positions

    def is_numeric(self) -> bool:
        """Whether most cells are numbers."""
        return 2 * self._parse(False)[1].sum() <= len(self)

    def times(self, date_format: str | None) -> np.ndarray:
        """(n,) seconds, for dates written year first or in `date_format`."""
        values, codes = self._coded()
        seconds = np.array([_seconds(str(_plain(value)), date_format) for value in values])[codes]
        self.require(
            ~np.isnan(seconds),
            f"a date in the form {date_format!r}"
            if date_format
            else "a step number or a date like 2024-01-31",
            "For other dates, give their form in `date_format` (--date-format), such as '%d/%m/%Y'. "
            "If these are names of steps, put the rows in order and pass step=None (--step '').",
        )
        return seconds

    def _coded(self) -> tuple[np.ndarray, np.ndarray]:
        return (
            np.unique(self.values, return_inverse=True) if self.codes is None else (self.values, self.codes)
        )

    def _parse(self, truths: bool) -> tuple[np.ndarray, np.ndarray]:
        """(n,) floats, and (n,) flags for the words among them."""
        if self.codes is None:
            return self.values.astype(float), np.zeros(len(self), bool)
        parsed = [_number(value, self.decimal) for value in self.values]
        if truths and all(number in (None, 0, 1) or number != number for number in parsed):
            meant = [
                _TRUTHS.get(str(v).lower()) if n is None else n
                for v, n in zip(self.values, parsed, strict=True)
            ]
            parsed = parsed if None in meant else meant
        return np.array(parsed, float)[self.codes], np.array([n is None for n in parsed], bool)[self.codes]


def as_column(given: Any, where: str) -> Column:
    """An argument that holds one value, or one for each case."""
    if isinstance(given, Column):
        return given
    cells = np.atleast_1d(np.asarray(given, dtype=object if isinstance(given, list | tuple) else None))
    if cells.ndim != 1:
        raise InputError(f"{where}: expected one value or one for each case, found shape {cells.shape}.")
    return Column.of(cells, lambda row: where if row < 0 or len(cells) == 1 else f"{where}, row {row + 1}")


def _plain(cell: Any) -> Label | None:
    """A cell as text, a number, a boolean or None."""
    if isinstance(cell, np.generic) and not isinstance(cell, np.datetime64):
        cell = cell.item()
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, float | Decimal):
        return float(cell) if cell == cell else None
    if cell is None or isinstance(cell, int):
        return cell
    text = cell.isoformat() if isinstance(cell, date) else str(cell)
    return None if text in ("NaT", "<NA>") else text


def _number(cell: Label | None, decimal: str) -> float | None:
    """NaN for a gap, and None for a word."""
    if cell is None or cell in GAP_WORDS:
        return np.nan
    if isinstance(cell, str) and decimal == ",":
        if "." in cell:
            return None
        cell = cell.replace(",", ".")
    try:
        if isinstance(cell, str):
            return None if "_" in cell else float(cell.replace("\N{MINUS SIGN}", "-"))
        return float(cell)
    except (ValueError, OverflowError):
        return None


def _seconds(text: str, date_format: str | None) -> float:
    try:
        if date_format:
            moment = datetime.strptime(text, date_format)
        else:
            moment = datetime.fromisoformat(text.replace("/", "-"))
    except (ValueError, re.error):
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _sorted(labels: list, codes: np.ndarray, key: Callable | None) -> tuple[list, np.ndarray]:
    keys = labels if key is None else list(map(key, labels))
    order = sorted(range(len(labels)), key=keys.__getitem__)
    return [labels[i] for i in order], np.append(np.argsort(order), -1)[codes]
