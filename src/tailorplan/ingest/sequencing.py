"""Which rows of a table are one case's, and in what order: the one path for logs and for cases to decide."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.labels import Finder, Label
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.ingest.identities import identities
from tailorplan.ingest.row_order import Order
from tailorplan.ingest.steps.misordering import misordered
from tailorplan.ingest.steps.numbered_dates import refuse_numbered_dates
from tailorplan.ingest.steps.parsing import Times, read_times


@dataclass(frozen=True, eq=False)
class Sequencing:
    """m rows. Each part is worked out when it is first needed."""

    table: Table
    ids: Column | None  # a row with no id is a case of its own
    steps: Column | None  # (m,) or (1,); with none, the table's order counts
    date_format: str | None = None
    visits: tuple[Label, ...] = ()
    known: np.ndarray | None = None  # (m,) the cases of a wide table, whose rows need no ids

    @cached_property
    def identified(self) -> tuple[np.ndarray, np.ndarray]:
        """(n,) the cases' labels, sorted, and (m,) each row's position among them."""
        m = len(self.table)
        if self.ids is None:
            return np.unique(np.arange(m) if self.known is None else self.known, return_inverse=True)
        within = self.steps if self.steps is not None and len(self.steps) == m else None
        if not (unnamed := self.ids.gaps()).any():
            return identities(self.ids, "a case's id", within)
        named, case = np.flatnonzero(~unnamed), np.cumsum(unnamed) - 1
        labels, codes = identities(self.ids.take(named), "a case's id", within and within.take(named))
        case[named] = codes + unnamed.sum()
        return np.append(np.full(unnamed.sum(), None), labels), case

    @property
    def case(self) -> np.ndarray:
        return self.identified[1]

    @cached_property
    def times(self) -> Times | None:
        """The steps as numbers that sort."""
        if (column := self.steps) is None:
            return None
        if self.visits:
            values, filled = np.full(len(column), np.nan), np.flatnonzero(~column.gaps())
            values[filled] = column.take(filled).positions(Finder(self.visits), "visit")
            return Times(values, "names")
        times = read_times(column, self.date_format)
        if times.kind == "numbers" and len(column) == len(self.table):
            refuse_numbered_dates(column, times.values, self.case)
        return times

    def order(self, when: np.ndarray | None = None) -> Order:
        """The rows by case, and then by `when` (m,) or else by their place in the table."""
        labels, case = self.identified
        rows = np.argsort(case, kind="stable") if when is None else np.lexsort((when, case))
        return Order(rows, np.bincount(case), labels)

    def refuse_misordered(self, step: str, used: Collection[str | None], measured: Collection[str]) -> None:
        """Where no column is named `step`, refuse rows that do not follow one that looks like the steps."""
        others = [name for name in self.table.names if name not in used or name in measured]
        if name := misordered(self.table, self.case, others, measured):
            raise InputError(
                f"{self.table.title} has no column {step!r}, and {name!r} looks like one, but a case's rows "
                f"are not in its order. Rename it to {step!r} to go by it, or for a log pass "
                f"step={name!r} (--step {name!r}). To go by the table's order, add a column of steps, or for "
                "a log pass step=None (--step '')."
            )
