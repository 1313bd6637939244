"""A column of the timeline: events aggregated over a window before or after each decision."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import pyarrow as pa

from tailorplan.data.matched_shares import BEFORE_ACTION, MATCHED_SHARE
from tailorplan.errors import InputError
from tailorplan.io import arrow
from tailorplan.timelines import as_of
from tailorplan.timelines.cohort import Cohort
from tailorplan.timelines.decision_times import AWAITED, Moments
from tailorplan.timelines.event_cells import as_array, refuse_doubt
from tailorplan.timelines.event_tables import joined
from tailorplan.timelines.matching import Matching
from tailorplan.timelines.scanning import Block, Scanner, Use
from tailorplan.timelines.time_axis import NEVER, Span

_FOLDS = {"last": as_of.LAST, "since": as_of.LAST, "min": as_of.LEAST, "max": as_of.GREATEST}


class Window(ABC):
    """Running aggregates, one for each decision."""

    usual: str  # the aggregate of a column, unless the user names one
    fates: ClassVar[dict[int, str]]

    def __init__(self, scanner: Scanner, use: Use, decisions: Moments, cohort: Cohort) -> None:
        self.use, self.table, self.axis = use, scanner.table(use), scanner.axis
        self.decisions, self.starts = decisions, decisions.starts(len(cohort.ids))
        self.how = use.events.how or (self.usual if use.events.column else "count")
        self.fold, m = _FOLDS.get(self.how, as_of.SUM), len(decisions)
        times = (np.zeros(m * (self.fold == as_of.LAST), np.int64) for _ in range(2))
        self.totals: tuple[np.ndarray, ...] = (np.zeros(m, np.int32), np.zeros(m), *times)
        within = use.events.within
        self.span = None if within is None else Span.of(within, f"`within` of `{use.name}`")
        self._labels: list[pa.Array] = []  # for "last" of what is no number, the values are positions here

    @abstractmethod
    def _join(self, events: tuple) -> np.ndarray: ...

    def add(self, block: Block) -> None:
        column, held = block.column, sum(map(len, self._labels))
        if column is None or self.how in ("count", "since") or not len(block.case):
            values, labelled = np.zeros(len(block.case)), False
        elif labelled := self.how == "last" and not pa.types.is_floating(column.type):
            values = held + np.arange(len(block.case), dtype=float)
        else:
            values = block.numbers()
        fates = self._join((block.case, block.time, block.known, values))
        for code, fate in (
            {as_of.USED: "used", as_of.NO_DECISION: "of a case with no decision"} | self.fates
        ).items():
            self.use.count(fate, fates[code])
        if labelled:
            self._keep_labels(block, held)

    def _keep_labels(self, block: Block, held: int) -> None:
        """Keep only the cells that are some decision's latest."""
        counts, values, cells = *self.totals[:2], block.cells()
        if arrow.is_text(cells.type):
            refuse_doubt(cells, self.table, lambda row: block.place(int(block.rows[row])))
        won = np.flatnonzero((values >= held) & (counts > 0))
        self._labels.append(cells.take((values[won] - held).astype(np.int64)))
        values[won] = held + np.arange(len(won))

    def _aggregates(self, unknown: np.ndarray | bool) -> np.ndarray:
        counts, values, times, _ = self.totals
        gaps = unknown | ((counts == 0) & (self.how not in ("sum", "count")))
        if self._labels:
            return as_array(joined(self._labels).take(pa.array(values.astype(int), mask=gaps)), self.table)
        if self.how == "count":
            values[:] = counts
        elif self.how == "mean":
            values /= np.maximum(counts, 1)
        elif self.how == "since":
            values[:] = (self.decisions.time - times) / self.axis.unit
        values[gaps] = np.nan
        return values


class Before(Window):
    """A measurement: what happened in the window, and was known strictly before the decision."""

    usual = "last"
    fates: ClassVar = {
        as_of.TOO_EARLY: "in no decision's window",
        as_of.TOO_LATE: "not known before the case's last decision",
    }

    def __init__(self, scanner: Scanner, use: Use, decisions: Moments, cohort: Cohort) -> None:
        super().__init__(scanner, use, decisions, cohort)
        self._opens, self._longest = np.zeros(0, np.int64), 0
        if self.span:
            self._opens = self.axis.shifted(decisions.time, self.span, -1)
            self._longest = int((decisions.time - self._opens).max(initial=0))

    def _join(self, events: tuple) -> np.ndarray:
        times = self.decisions.time
        return as_of.join_before(
            events, self.starts, times, self._opens, self._longest, self.fold, self.totals
        )

    def column(self) -> np.ndarray:
        if not self.span:
            as_of.carry(self.starts, self.fold, self.totals)
        return self._aggregates(False)


class After(Window):
    """An outcome: from the action on, until the window closes, the next decision comes or the case ends."""

    usual = "sum"
    fates: ClassVar = {
        as_of.BEFORE_START: "before the case's start",
        as_of.TOO_EARLY: "before the case's first decision",
        as_of.BEFORE_ACTION: "before the period's action",
        as_of.TOO_LATE: "after the window had closed",
        as_of.STILL_OPEN: "in a window that is still open",
    }

    def __init__(
        self, scanner: Scanner, use: Use, decisions: Moments, cohort: Cohort, stop: np.ndarray
    ) -> None:
        super().__init__(scanner, use, decisions, cohort)
        if self.how == "since":
            raise InputError(f"`{use.name}` is an outcome, and how='since' is only for measurements.")
        planned = decisions.next
        if self.span:
            planned = np.minimum(planned, self.axis.shifted(decisions.acted, self.span))
        closes = np.minimum(planned, np.where(stop == NEVER, cohort.end + 1, NEVER)[decisions.case])
        # An unfinished period has no outcome even if its window has closed, or only periods with an early
        # action would have one.
        reach = np.where(decisions.next == NEVER, closes, decisions.next)
        self.awaited = (reach > stop[decisions.case]) | (decisions.action == AWAITED)
        self._windows = decisions.acted, closes, self.awaited, cohort.start
        self.matching = None
        if self.how in ("sum", "count") and (decisions.acted > decisions.time).any():
            idle_close = self.axis.shifted(decisions.time, self.span) if self.span else NEVER
            lost = np.minimum(decisions.next, idle_close) - decisions.time - (planned - decisions.acted)
            self.matching = Matching(decisions, lost.clip(0), closes, ~self.awaited, cohort.end)
        self._lasts = bool((planned == decisions.next).all())  # every window reaches the next decision

    def _join(self, events: tuple) -> np.ndarray:
        if self.matching:
            case, time, _, values = events
            self.matching.add(case, time, np.ones(len(case)) if self.how == "count" else values, self.starts)
        return as_of.join_after(
            events, self.starts, self.decisions.time, self._windows, self.fold, self.totals
        )

    def columns(self) -> dict[str, np.ndarray]:
        """The outcome, with its matched share and what came before the action where those matter."""
        found = {self.use.name: (sums := self._aggregates(self.awaited))}
        if not self.matching:
            return found
        if ((shares := self.matching.shares(sums)) != 1).any():
            found[self.use.name + MATCHED_SHARE] = shares
        if self._lasts and self.matching.before[self.decisions.step > 0].any():
            found[self.use.name + BEFORE_ACTION] = np.where(self.awaited, np.nan, self.matching.before)
        return found
