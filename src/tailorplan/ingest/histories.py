"""Where each row to decide stands in its case: its step, and the row before it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.data.clock import Clock
from tailorplan.data.column import Column, as_column
from tailorplan.data.labels import Finder
from tailorplan.data.matched_shares import matched_shares
from tailorplan.data.observations import Observations, Past
from tailorplan.data.rules import along_past
from tailorplan.data.schema import Schema
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.ingest.action_costs import costs_of
from tailorplan.ingest.before_start import WithEarlier, leading_rows, measured_earlier
from tailorplan.ingest.sequencing import Sequencing
from tailorplan.ingest.steps.parsing import read_times
from tailorplan.ingest.steps.schedules import refuse_new_year

_EARLIEST_YEAR = 1900
_SKIPPED = 1.5  # times the usual interval, past which a row must be missing


@dataclass(frozen=True, eq=False)
class Links:
    """How m rows follow each other. Each part is worked out when it is first needed."""

    schema: Schema
    table: Table
    given: Any  # the argument `step`
    known_cases: np.ndarray | None = None  # (m,) for a wide table, whose rows need no ids

    @cached_property
    def sequencing(self) -> Sequencing:
        ids = None if self.known_cases is not None else self.schema.column_in(self.table, "episode")
        form = self.schema.clock.date_format if self.schema.clock else None
        return Sequencing(self.table, ids, self.column, form, known=self.known_cases)

    @cached_property
    def case(self) -> np.ndarray:
        """(m,) the first row in the table of each row's case."""
        ids = self.sequencing.ids if len(self.table) > 1 else None
        if self.known_cases is not None:
            return self.known_cases
        if ids is None or (ids.values.dtype.kind == "i" and (np.diff(ids.values) > 0).all()):
            return np.arange(len(self.table))
        return np.unique(case := self.sequencing.case, return_index=True)[1][case]

    @cached_property
    def leading(self) -> np.ndarray:
        """(m,) the rows that only measure a case before its first action, where the policy's log had such."""
        schema, space, column = self.schema, self.schema.space, self.column
        if not measured_earlier(schema) or self.known_cases is not None or self.given is not None:
            return np.zeros(len(self.table), bool)
        actions = schema.column_in(self.table, "action")
        idle = np.ones(len(self.table), bool) if actions is None else actions.gaps()
        if column is None or self.when is not None:
            order = self.sequencing.order(self.when)
            return leading_rows(order, ~idle[order.rows])[order.rows.argsort()]
        early = column.find(Finder(space.visits)) < 0 if space.visits else column.numbers() < space.first_step
        return idle & early & (np.bincount(self.case, ~early)[self.case] > 0)

    def with_earlier(self) -> Table:
        """The table, with the context that its `leading` rows give."""
        if not (measured := measured_earlier(self.schema)):
            return self.table
        when = self.when
        if when is None and self.leading.any() and self.column is not None:
            when, early = np.full(len(self.table), np.inf), np.flatnonzero(self.leading)
            with suppress(InputError):  # names that tell no order count in the table's
                when[early] = read_times(self.column.take(early)).values
        order = self.sequencing.order(when if self.given is None else None)
        return WithEarlier(self.table, order, self.leading[order.rows], measured, self.schema.encoder.columns)

    @cached_property
    def several(self) -> bool:
        """Whether some case has more than one row."""
        return bool((self.case != np.arange(len(self.case))).any())

    @cached_property
    def column(self) -> Column | None:
        """The steps as the user gave them."""
        if self.given is None:
            return self.schema.column_in(self.table, "step")
        return as_column(self.given, "`step`")

    @cached_property
    def when(self) -> np.ndarray | None:
        """(m,) or (1,) the rows' times, if the policy's log had times and these steps are not positions."""
        clock = self.schema.clock
        if clock is None or (column := self.column) is None or self._are_positions(clock, column):
            return None
        times = self.sequencing.times
        assert times is not None
        if (when := times.on_calendar() if clock.calendar else times.values) is None:
            column.fail(-1, "expected dates or years, as in the policy's log, or steps numbered from 0.")
        if self.known_cases is None:
            column.require(~np.isnan(when), "a date or a time", "Fill it in, or remove the row.")
        return when

    @cached_property
    def step(self) -> np.ndarray:
        """(m,) or (1,) positions from 0."""
        schema, space = self.schema, self.schema.space
        if self.known_cases is not None:
            return self._ranks(np.arange(len(self.table)))
        if self.given is None and self.column is None:
            return self._listed()
        if self.when is None:
            given = self.column if self.given is None else self.given
            if self.column is not None and self.leading.any():
                given = self.column.take(
                    np.where(self.leading, self.leading.argmin(), np.arange(len(self.table)))
                )
            step = space.step_index(given, endless=schema.ongoing)
            step = step * ~self.leading if self.leading.any() else step
            if schema.ongoing:
                self._refuse_new_year(step + space.first_step)
            return step
        self._refuse_new_year(self.when)
        when = np.broadcast_to(self.when, len(self.table)) if len(self.when) == 1 else self.when
        if len(self.table) not in (1, len(when)):
            raise InputError(
                f"Found {len(self.table)} cases and {len(when)} steps. Give one step, or one for each."
            )
        alone = len(self.table) == 1
        step = np.zeros(len(when), np.int64) if alone else self._ranks(when)
        if schema.clock and (shared := np.array(schema.clock.shared)).size:
            other = ~np.isin(when, shared) & ~self.leading
            other = other if alone else np.bincount(self.case, other)[self.case] > 0
            step = np.where(other, step, np.searchsorted(shared, when))
        return self._within_horizon(step)

    @cached_property
    def previous(self) -> np.ndarray:
        """(m,) the case's latest row at an earlier step, or -1."""
        if not self.several:
            return np.full(len(self.table), -1)
        key = self.case * (self.step.max() + 2) + self.step
        key[self.leading] = -2
        order = np.argsort(key, kind="stable")
        stop = np.searchsorted(key[order], key)
        before = order[stop - 1]
        found = (stop > 0) & (self.case[before] == self.case) & ~self.leading[before]
        first = np.searchsorted(key[order], key[before])
        if (twice := found & (stop - first > 1)).any():
            earlier, later = order[first[twice.argmax()] :][:2]
            raise InputError(
                f"{self.table.place(None, later)}: this case has the same step on row {earlier + 1}, so its "
                "past is unclear. Remove one of the rows, or give separate cases separate ids."
            )
        return np.where(found, before, -1)

    @cached_property
    def first(self) -> np.ndarray:
        """(m,) the earliest row of each row's case."""
        order = np.lexsort((np.broadcast_to(self.step, len(self.case)), self.leading, self.case))
        return order[np.searchsorted(self.case[order], self.case)]

    def past(self) -> Past:
        """Only the rows that another follows are read for their action and reward."""
        schema, past = self.schema, Past.unknown(len(self.table))
        if not self.several:
            return past
        earlier = self.previous[self.previous >= 0]
        if (actions := schema.column_in(self.table, "action")) is not None:
            past.action[earlier] = actions.find(schema.space.action_finder)[earlier]
            if schema.space.has_amounts:
                amount = np.full(len(self.table), np.nan)
                amount[earlier] = actions.take(earlier).numbers(truths=False)
                past = replace(past, amount=amount)
        if schema.outcome_at_end:
            past.reward[earlier] = 0
        elif (rewards := schema.column_in(self.table, "reward")) is not None:
            past.reward[earlier] = schema.sign * rewards.take(earlier).numbers()
            if (shares := matched_shares(self.table, schema.names.reward)) is not None:
                past.reward[earlier] *= shares[earlier]
        past.reward[earlier] -= costs_of(schema.action_costs, self.table, past.action, required=False)[
            earlier
        ]
        return replace(past, previous=self.previous)

    def incomplete(self, obs: Observations, past: Past, rewards: bool) -> np.ndarray:
        """(m,) the later rows that come without some earlier row, or its action, or if needed its reward."""
        known = (past.action >= 0) & ~(np.isnan(past.reward) & rewards)
        broken = (obs.step > 0) & ~np.append(known, False)[past.previous] | self._skipped()
        broken |= (past.previous >= 0) & (obs.step - obs.step[past.previous] > 1)
        if self.known_cases is None and (self.when is not None or self.column is None):
            broken |= self.begun_earlier(obs) | ((obs.step == 0) & self.schema.ongoing & (not self.several))
        return along_past(broken, past.previous)

    def begun_earlier(self, obs: Observations) -> np.ndarray:
        """(m,) the rows taken for their case's first, which may well be later ones.

        The state tells, where all cases start in one of several. Otherwise nothing does if each case comes
        with one row and its time, as in an export of only the newest rows.
        """
        space = self.schema.space
        if space.start is not None and len(space.states) - len(space.terminal) > 1:
            return (obs.step == 0) & (obs.state != space.state_index(space.start))
        return (obs.step == 0) & self._unplaced

    @property
    def assumed(self) -> tuple[str, ...]:
        """What was taken for granted where a column was absent."""
        schema, space, names, notes = self.schema, self.schema.space, self.schema.names, []
        if (
            len(space.states) > 1
            and schema.state_rule is None
            and schema.column_in(self.table, "state") is None
        ):
            notes.append(f"No column {names.state!r}: every case is in the start state, {space.start!r}.")
        if space.horizon > 1 and self.column is None:
            first = f"every case is at the first step, {space.step_labels(np.zeros(1, int))[0]}"
            notes.append(
                f"No column {names.step!r}: "
                + ("a case's rows count in their order." if self.several else first + ".")
            )
        if np.any(self._unplaced):
            notes.append(
                "Each case has one row, which counts as its first step. For a later step, give the case's "
                "earlier rows too, or the step's number from 0 in place of its time."
            )
        return tuple(notes)

    @property
    def _unplaced(self) -> np.ndarray | bool:
        """(m,) or (1,) where no case has several rows, those with a time that does not tell their step."""
        schema, clock = self.schema, self.schema.clock
        if clock is None or schema.ongoing or schema.space.horizon == 1 or self.known_cases is not None:
            return False
        origin = (0,) if schema.names.start == schema.names.step else ()  # of a time to an event
        return not self.several and self.when is not None and ~np.isin(self.when, (*clock.shared, *origin))

    def _skipped(self) -> np.ndarray | bool:
        """(m,) the rows that come so long after the one before that another must be missing."""
        if self.when is None or not self.several or not (clock := self.schema.clock) or not clock.interval:
            return False
        when = np.broadcast_to(self.when, len(self.case))
        return (self.previous >= 0) & (when - when[self.previous] > _SKIPPED * clock.interval)

    def _are_positions(self, clock: Clock, column: Column) -> bool:
        """Small numbers are no dates, and one number for all cases is no time that orders their rows."""
        lone = self.given is not None and len(column) == 1 and not self.schema.ongoing
        if not (clock.calendar or lone) or not column.is_numeric() or column.gaps().any():
            return False
        highest = _EARLIEST_YEAR if clock.calendar else self.schema.space.horizon
        return bool(column.numbers(truths=False).max(initial=0) < highest)

    def _listed(self) -> np.ndarray:
        """With no steps given, a case's rows count in the table's order, as they do in a log."""
        schema, table = self.schema, self.table
        if (schema.space.horizon == 1 and not schema.ongoing) or not self.several:
            return np.zeros(1, np.int64)
        if "step" not in schema.names.ignored:
            read = set(map(table.find, schema.columns_read))
            self.sequencing.refuse_misordered(schema.names.step, read, schema.measured.columns)
        return self._within_horizon(self._ranks(np.arange(len(table))))

    def _refuse_new_year(self, when: np.ndarray) -> None:
        """As in a log. Cases may reach a new year though the policy's log did not."""
        if len(when) == len(self.table) and self.several and self.column is not None:
            rows = (order := self.sequencing.order(when)).rows
            refuse_new_year(self.schema.names.step, self.column.take(rows), order, when[rows])

    def _ranks(self, when: np.ndarray) -> np.ndarray:
        """(m,) how many distinct earlier times each row's case has, from its first action on."""
        ranks = self.sequencing.order(when).ranks(when)
        return (ranks - np.bincount(self.case, self.leading).astype(int)[self.case]).clip(0)

    def _within_horizon(self, step: np.ndarray) -> np.ndarray:
        horizon = self.schema.space.horizon
        if not self.schema.ongoing and (late := step >= horizon).any():
            raise InputError(
                f"{self.table.place(None, int(late.argmax()))}: this case already has {horizon} rows, "
                "which is the policy's horizon. Leave out the cases that have finished, or give separate "
                "cases separate ids."
            )
        return step
