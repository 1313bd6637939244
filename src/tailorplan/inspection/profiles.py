"""What each column of a table holds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.data.cells import DATE, number
from tailorplan.data.labels import Label, listed
from tailorplan.data.table import Table
from tailorplan.errors import InputError

_SAMPLE = 1000


@dataclass(frozen=True, eq=False)
class Profile:
    """One column of m rows."""

    name: str
    kind: str  # empty, whole numbers, numbers, text, dates or unclear
    values: list[Label]  # the distinct ones
    codes: np.ndarray  # (m,) positions in `values`; -1 for a gap
    numbers: np.ndarray | None  # (m,) with NaN for gaps, if the column can be read as numbers
    problem: str  # why `read_log` would refuse it as a feature

    @classmethod
    def of(cls, table: Table, name: str) -> "Profile":
        problem, numbers = "", None
        try:
            raw = table.column(name, numeric=True)
            column = raw.typed()
            if not column.categorical or raw.coded:
                numbers = raw.numbers()
        except InputError as error:
            column, problem = table.column(name), str(error)
        known = np.flatnonzero(~column.gaps())
        codes = np.full(len(table), -1, np.int32)
        values, codes[known] = column.take(known).distinct()
        if not values:
            kind = "empty"
        elif problem:
            kind = "dates" if all(DATE.fullmatch(str(value)) for value in values[:_SAMPLE]) else "unclear"
        elif column.categorical:
            kind = "text"
        else:
            kind = "whole numbers" if isinstance(values[0], int) else "numbers"
        return cls(name, kind, values, codes, numbers, problem)

    @cached_property
    def gaps(self) -> int:
        return int((self.codes < 0).sum())

    @property
    def is_key(self) -> bool:
        """Whether it could identify cases, steps or clusters: it has no gap and no fraction."""
        return not self.gaps and self.kind != "numbers"

    @property
    def summary(self) -> str:
        if self.kind.endswith("numbers") and len(self.values) > 3:
            low, high = (v if isinstance(v, int) else f"{v:.4g}" for v in (self.values[0], self.values[-1]))
            return f"{low} to {high}"
        return listed((v[:16] + "…" * (len(v) > 16) if isinstance(v, str) else v for v in self.values), 3)

    def is_fixed(self, case: "Profile") -> bool:
        """Whether all the rows of each case have the same value, or all have a gap."""
        last = np.empty(len(case.values) + 1, self.codes.dtype)
        last[case.codes] = self.codes
        return bool((last[case.codes] == self.codes).all())

    def orders(self, case: "Profile") -> bool:
        """Whether this column tells the rows of each case apart."""
        pairs = case.codes.astype(np.int64) * len(self.values) + self.codes
        return self.is_key and len(np.unique(pairs)) == len(pairs)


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
