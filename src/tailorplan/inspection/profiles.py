"""What each column of a table holds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.data.cells import DATE, number
from tailorplan.data.encoding import MAX_LEVELS
from tailorplan.data.labels import Label, listed
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.ingest.summaries import says_summary

_SAMPLE = 1000
_LEADING = 8  # the first columns and the last rows, where a summary says what it is


@dataclass(frozen=True, eq=False)
class Profile:
    """One column of m rows."""

    name: str
    kind: str  # empty, binary, whole numbers, numbers, categories, text, dates or unclear
    values: list[Label]  # the distinct ones
    codes: np.ndarray  # (m,) positions in `values`; -1 for a gap
    numbers: np.ndarray | None  # (m,) with NaN for gaps, if the column can be read as numbers
    problem: str = ""  # why `read_log` would refuse it as a feature

    @classmethod
    def of(cls, table: Table, name: str) -> "Profile":
        problem, numbers = "", None
        try:
            raw = table.column(name, numeric=True)
            column = raw.typed()
            if not column.categorical or raw.coded:
                numbers = raw.numbers()
        except InputError as error:
            column, problem = table.column(name), str(error).removeprefix(f"{table.title}, ")
        known = np.flatnonzero(~column.gaps())
        codes = np.full(len(table), -1, np.int32)
        values, codes[known] = column.take(known).distinct()
        if not values:
            kind = "empty"
        elif problem:
            kind = "dates" if all(DATE.fullmatch(str(value)) for value in values[:_SAMPLE]) else "unclear"
        elif column.categorical:
            kind = "categories" if len(values) <= MAX_LEVELS else "text"
        else:
            whole = "whole numbers" if isinstance(values[0], int) else "numbers"
            kind = "binary" if set(values) == {0, 1} else whole
        return cls(name, kind, values, codes, numbers, problem)

    @cached_property
    def gaps(self) -> int:
        return int((self.codes < 0).sum())

    @property
    def is_unique(self) -> bool:
        """Whether every row has a value of its own."""
        return len(self.values) == len(self.codes)

    @property
    def summary(self) -> str:
        if self.kind.endswith("numbers") and len(self.values) > 3:
            low, high = (v if isinstance(v, int) else f"{v:.4g}" for v in (self.values[0], self.values[-1]))
            return f"{low} to {high}"
        return listed((v[:16] + "…" * (len(v) > 16) if isinstance(v, str) else v for v in self.values), 3)

    def is_fixed(self, first: np.ndarray) -> bool:
        """Whether each row is empty or like its case's first. `first` (m,) is that row, for each."""
        return bool(((self.codes == self.codes[first]) | (self.codes < 0)).all())

    def orders(self, case: "Profile") -> bool:
        """Whether this column tells the rows of each case apart."""
        pairs = case.codes.astype(np.int64) * len(self.values) + self.codes
        return not self.gaps and len(np.unique(pairs)) == len(pairs)

    def correlation(self, other: np.ndarray, within: np.ndarray | None = None) -> float:
        """The size of the correlation with numbers (m,); for categories, the correlation ratio.

        within: (m,) codes of groups, such as steps, whose means do not count.
        """
        known = (self.codes >= 0) & ~np.isnan(other)
        if self.numbers is not None:
            known &= ~np.isnan(self.numbers)
        if known.sum() < 20 or (self.numbers is None and known.sum() < 5 * len(self.values)):
            return 0.0
        pair = [
            _means(other[known], self.codes[known]) if self.numbers is None else self.numbers[known],
            other[known],
        ]
        if within is not None:
            pair = [values - _means(values, within[known]) for values in pair]
        return abs(np.corrcoef(pair)[0, 1]) if min(map(np.ptp, pair)) > 1e-9 else 0.0


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The mean of each value's group."""
    return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]


def rows_above_summary(table: Table) -> int:
    """How many rows come before a row of totals at the bottom, if there is one."""
    for name in filter(None, table.names[:_LEADING]):
        said = np.flatnonzero(says_summary(table.column(name)))
        if len(said) and said[0] >= max(len(table) - _LEADING, 1):
            return int(said[0])
    return len(table)


def has_decimal_commas(table: Table) -> bool:
    """Whether some column is numbers only if its commas are decimal ones, and none has decimal points."""
    commas = False
    for name in filter(None, table.names):
        texts = [value for value in table.column(name).values[:_SAMPLE] if isinstance(value, str)]
        with_comma, with_point = (all(number(text, mark) is not None for text in texts) for mark in ",.")
        if with_point and not with_comma:
            return False
        # A comma that always has three digits after it may as well group thousands.
        commas |= with_comma and any("," in text and text[-4:-3] != "," for text in texts)
    return commas
