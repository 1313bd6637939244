"""What SQL can read of a row and of its case's other rows, in a long table and in a wide one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from tailorplan.data.labels import Label
from tailorplan.data.schema import Schema, by_step
from tailorplan.data.table import folded
from tailorplan.errors import InputError
from tailorplan.explaining.sql_text import (
    Test,
    all_of,
    among,
    any_of,
    as_number,
    counted,
    either,
    identifier,
    is_gap,
    is_number,
    is_true,
    literals,
    negated,
    text_of,
)
from tailorplan.explaining.sql_times import SqlTimes
from tailorplan.ingest.before_start import SUFFIX, measured_earlier
from tailorplan.ingest.states import START

CellTest = Callable[[str], Test]
_BEFORE = "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"


class Row(ABC):
    """Writes tests on one row. On the way it collects in `unreadable` those under which they do not hold."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.unreadable: list[Test] = []

    def expect(self, test: Test) -> None:
        self.unreadable.append(negated(test))

    def expect_numbers(self, name: str, labels: Sequence[Label] = ()) -> None:
        self.expect(any_of([is_number(cell := self.cell(name)), is_gap(cell), among(cell, labels)]))

    def cell(self, name: str) -> str:
        """A column, with NULL in place of its codes for a gap."""
        codes = next((codes for listed, codes in self.schema.missing if folded(listed) == folded(name)), ())
        column = identifier(name)
        return f"CASE WHEN {negated(among(column, codes))} THEN {column} END" if codes else column

    @property
    def awaits_action(self) -> Test:
        return is_gap(self.cell(self.schema.names.action), self.schema.space.actions)

    @property
    def idle(self) -> Test:
        """Whether the row has nothing to decide, since an earlier one says that its case has ended."""
        ended = self.schema.names.ended
        return ended is not None and all_of([self.awaits_action, self.earlier(ended, is_true, 1)])

    @abstractmethod
    def fixed(self, name: str, test: CellTest, gap: bool, labels: Sequence[Label] = ()) -> Test:
        """The test of a column that later rows may leave empty. A case with no value answers `gap`."""

    @abstractmethod
    def earlier(self, name: str, test: CellTest, times: int) -> Test:
        """Whether so many of the case's earlier rows pass the test."""

    @abstractmethod
    def last(self, name: str, test: CellTest) -> Test:
        """Whether the row before passes it."""

    @abstractmethod
    def at_steps(self, chosen: np.ndarray) -> Test:
        """Whether the row's step is among the `chosen` (H,)."""


class WideRow(Row):
    """The columns of one step."""

    def __init__(self, schema: Schema, step: int) -> None:
        super().__init__(schema)
        self.step = step

    def cell(self, name: str, step: int | None = None) -> str:
        """Where a step lists no column, it has what `ingest.wide.lengthened` puts there."""
        schema, step = self.schema, self.step if step is None else step
        if own := (listed[step] if (listed := by_step(schema.wide, name)) else name):
            return super().cell(own)
        if name == schema.names.state:
            return literals(["not recorded" if step else START])[0]
        return "1" if name in (column for _, column in schema.eligibility_columns) else "NULL"

    def fixed(self, name: str, test: CellTest, gap: bool, labels: Sequence[Label] = ()) -> Test:
        answer: Test = gap
        for cell in dict.fromkeys([self.cell(name, 0), self.cell(name)]):
            answer = either(is_gap(cell, labels), answer, test(cell))
        return answer

    def earlier(self, name: str, test: CellTest, times: int) -> Test:
        counts = [counted(test(self.cell(name, step))) for step in range(self.step)]
        return self.step >= times and f"{' + '.join(counts)} >= {times}"

    def last(self, name: str, test: CellTest) -> Test:
        return self.step > 0 and test(self.cell(name, self.step - 1))

    def at_steps(self, chosen: np.ndarray) -> Test:
        return bool(chosen[self.step])


class LongRow(Row):
    """One of a case's rows. It reads the others through windows, unless it is `alone`."""

    def __init__(self, schema: Schema, alone: bool) -> None:
        super().__init__(schema)
        self._derived = {} if alone else {name + SUFFIX: name for name in measured_earlier(schema)}
        several = schema.space.horizon > 1 or schema.ongoing or bool(self._derived)
        self._alone = alone or schema.anonymous or not several
        self._id = identifier(schema.names.episode)
        self._case = f"PARTITION BY {text_of(self._id)}"
        # A row with no id is a case of its own. SQLite reads an absent column's name as text.
        self._named = f"{text_of(self._id)} NOT IN ('', {literals([schema.names.episode])[0]})"

    def expect_numbers(self, name: str, labels: Sequence[Label] = ()) -> None:
        super().expect_numbers(self._derived.get(name, name), labels)

    @property
    def idle(self) -> Test:
        """Also where it only measures its case before the first action."""
        if not self._derived:
            return super().idle
        if self.schema.clock is None:
            return any_of([super().idle, self._leads])
        acted = self.earlier(self.schema.names.action, self._is_action, 1)
        followed = f"LEAD(1) OVER ({self._history}) = 1"
        return any_of([super().idle, all_of([self._named, self.awaits_action, negated(acted), followed])])

    def fixed(self, name: str, test: CellTest, gap: bool, labels: Sequence[Label] = ()) -> Test:
        cell = self.cell(self._derived.get(name, name))
        blank = is_gap(cell, labels)
        if self._alone:
            return either(blank, gap, test(cell))
        if name in self._derived:
            return self._before_start(name, blank, test(cell), gap)
        own, clock = _answer(blank, test(cell)), self.schema.clock
        if (
            self._derived or not self._has_steps or (clock and not clock.sortable)
        ):  # any row that has the value will do, since it is fixed
            first = f"MAX({own}) OVER ({self._case})"
        else:
            first = f"FIRST_VALUE({own}) OVER ({self._case} ORDER BY {self._order})"
        return f"COALESCE({own}, CASE WHEN {self._named} THEN {first} END, {int(gap)}) = 1"

    def earlier(self, name: str, test: CellTest, times: int) -> Test:
        if self._alone:
            return False
        count = f"SUM({counted(test(self.cell(name)))}) OVER ({self._history} {_BEFORE})"
        return all_of([self._named, f"{count} >= {times}"])

    def last(self, name: str, test: CellTest) -> Test:
        return not self._alone and f"LAG({counted(test(self.cell(name)))}) OVER ({self._history}) = 1"

    def at_steps(self, chosen: np.ndarray) -> Test:
        if self.schema.clock is None:
            self.expect(self._is_step(np.ones(len(chosen), bool)))
            return self._is_step(chosen)
        rank = "0"
        if not self._alone:
            counts = counted(negated(self.awaits_action)) if self._derived else "1"
            before = f"SUM({counts}) OVER ({self._history} {_BEFORE})"
            rank = f"COALESCE(CASE WHEN {self._named} THEN {before} END, 0)"
        by_rank = f"{rank} IN ({', '.join(map(str, np.flatnonzero(chosen)))})"
        if not (shared := np.array(self.schema.clock.shared)).size:
            return by_rank
        other = negated(self._times.among(shared))
        if self._derived:  # the rows that lead have no step, and so need no shared time
            other = all_of([other, any_of([negated(self.awaits_action), self._times.after(shared[0])])])
        by_time = self._times.among(shared[chosen[: len(shared)]])
        return either(self._in_some_row(other), by_rank, by_time)

    def _in_some_row(self, test: Test) -> Test:
        if self._alone:
            return test
        return any_of([test, all_of([self._named, f"MAX({counted(test)}) OVER ({self._case}) = 1"])])

    def _is_action(self, cell: str) -> Test:
        return negated(is_gap(cell, self.schema.space.actions))

    def _is_step(self, chosen: np.ndarray) -> Test:
        labels = self.schema.space.step_labels(np.arange(len(chosen)))
        return among(self._step, labels[chosen].tolist(), labels.tolist())

    def _before_start(self, name: str, blank: Test, test: Test, gap: bool) -> Test:
        """The test of a measurement's latest value on the rows that lead."""
        if self.schema.clock is not None or self.schema.space.visits:
            raise InputError(
                f"This tree asks about {name!r}, which one SQL expression can find only where steps are "
                "numbered one by one. Give the table one row for each case, with a column of that name, and "
                "use to_sql(alone=True). Or use `act`."
            )
        blank = any_of([blank, negated(self._leads)])
        window = f"{self._case} ORDER BY {counted(blank)}, {self._order} DESC"
        return f"COALESCE(FIRST_VALUE({_answer(blank, test)}) OVER ({window}), {int(gap)}) = 1"

    @cached_property
    def _leads(self) -> Test:
        """Whether the row comes before the first step, and has no action."""
        space = self.schema.space
        if space.visits:
            return all_of([self.awaits_action, negated(self._is_step(np.ones(space.horizon, bool)))])
        return all_of([self.awaits_action, f"{as_number(self._step)} < {space.first_step}"])

    @property
    def _has_steps(self) -> bool:
        return not self.schema.stepless and "step" not in self.schema.names.ignored

    @property
    def _step(self) -> str:
        if not self._has_steps:
            raise InputError(
                "This tree depends on the order of a case's rows, and its log had no column of steps. A "
                "database keeps rows in no order. Number the steps in the log and learn again, or use `act`."
            )
        return self.cell(self.schema.names.step)

    @cached_property
    def _times(self) -> SqlTimes:
        assert self.schema.clock is not None
        if not self.schema.clock.sortable:
            raise InputError(
                "This tree depends on the order of a case's rows, and SQL cannot sort the log's times. Write "
                "them as numbers or as 2024-01-31, or give their `date_format`, and learn again."
            )
        times = SqlTimes(self._step, self.schema.clock)
        self.unreadable.append(self._in_some_row(negated(times.readable)))
        if not self._alone and not self.schema.clock.date_format:  # times in two zones do not sort as text
            day = f"OVER ({self._case}, {times.day})"
            self.unreadable.append(f"MIN({times.zone}) {day} <> MAX({times.zone}) {day}")
        return times

    @cached_property
    def _order(self) -> str:
        """Keys that sort a case's rows. Names and dates as text would sort by their letters."""
        space, step = self.schema.space, self._step
        if self.schema.clock is not None:
            return self._times.order
        if not space.visits:
            self.expect(is_number(step))
            return as_number(step)
        places = np.eye(space.horizon, dtype=bool)
        self.expect(self._is_step(np.ones(space.horizon, bool)))
        whens = " ".join(f"WHEN {self._is_step(at)} THEN {k}" for k, at in enumerate(places))
        return f"CASE {whens} ELSE -1 END"

    @property
    def _history(self) -> str:
        """A window that needs all of a case's rows. `SqlRule` refuses one by the bare id at its start."""
        return f"PARTITION BY {self._id} IS NULL, {text_of(self._id)} ORDER BY {self._order}"


def _answer(blank: Test, test: Test) -> str:
    """1 or 0, and NULL for a gap."""
    return f"CASE WHEN {blank} THEN NULL WHEN {test} THEN 1 ELSE 0 END"
