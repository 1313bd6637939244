"""The cases that one request touches: read from the log, checked against it, and written back."""

import json
import sqlite3
import time
from datetime import UTC, datetime
from math import fsum
from typing import Any
from urllib.parse import unquote

from tailorplan.data.cells import TRUTHS
from tailorplan.data.labels import meaning
from tailorplan.data.schema import Schema
from tailorplan.deciding.capacity import Resource
from tailorplan.errors import InputError
from tailorplan.io.formats.served_log import ACTION, ENDED, EVENTS, REWARD, TAKEN
from tailorplan.service.entries import (
    EVENT_ID,
    Entry,
    has_plain_states,
    is_one_step,
    is_year,
    json_key,
    storable,
)
from tailorplan.service.standing_limits import StandingLimits

_PAST = " union all ".join(
    f"select step, position, cells, outcome, answer, policy, {carried} from {table} where episode = ?1"
    for carried, table in enumerate(("decisions", "carried"))
)
_GIVEN = "select " + " + ".join(
    f"(select count(*) from {table} where {TAKEN} = ?1 and time > ?2 and policy is not null)"
    for table in ("decisions", "carried")
)
_AMOUNTS = " union all ".join(
    f"select {TAKEN}, count(*) from {table} where time > ?1 and policy is not null group by 1"
    for table in ("decisions", "carried")
)
_WRITE = """
    insert into decisions (episode, step, position, cells, outcome, action, propensity, policy, answer)
    values (?, ?, ?, ?, ?, ?, ?, ?, ?) on conflict do update set outcome = excluded.outcome
"""
_CORRECT = 'To change it, post it to /outcomes with "correct": true.'


class Conflict(InputError):
    """A request disagrees with what the log holds."""


class CaseRecords:
    """Lives for one request, inside its transaction."""

    def __init__(self, database: sqlite3.Connection, limits: StandingLimits | None) -> None:
        self._database, self._limits = database, limits
        self._cases: dict[str, list[Entry]] = {}
        self._awaited: dict[str, list[bool]] = {}  # as they were read
        self._carried: set[str] = set()

    def of(self, sent: Entry) -> list[Entry]:
        """The rows of this entry's case, in order. Add to the list or change its entries, and then `save`."""
        if (case := self._cases.get(episode := sent.episode)) is None:
            case = self._cases[episode] = []

            def place(column: str | None) -> str:
                return f"{sent.place(column)}, on an earlier row in the log"

            found = self._database.execute(_PAST, (episode,)).fetchall()
            for step, position, cells, outcome, answer, policy, carried in sorted(found, key=lambda r: r[1]):
                decision = answer and json.loads(answer)
                parts = json.loads(cells), json.loads(outcome), place, None, decision, policy
                case.append(Entry(episode, step, position, *parts))
                if carried:
                    self._carried.add(episode)
            self._awaited[episode] = list(map(_awaits, case))
        return case

    def left(self, schema: Schema) -> list[tuple[Resource, float]]:
        """What remains of each standing limit."""

        def given(action: Any, seconds: float) -> int:
            return self._database.execute(_GIVEN, (action, since(seconds))).fetchone()[0]

        def amounts(seconds: float) -> list[tuple[Any, int]]:
            return self._database.execute(_AMOUNTS, (since(seconds),)).fetchall()

        return self._limits.left(schema, given, amounts) if self._limits else []

    def refuse_other_calendar(self, schema: Schema, entries: list[Entry]) -> None:
        """Years and dates have no common order."""
        if schema.clock and schema.clock.calendar and not schema.clock.date_format and entries:
            rows = [*(row for entry in entries for row in self.of(entry)[:1]), *entries]
            years = is_year(rows[0].position)
            if odd := next((entry for entry in rows if is_year(entry.position) != years), None):
                raise InputError(
                    f"{odd.place(schema.names.step)}: expected a {'year' if years else 'whole date'}, as the "
                    f"other rows have; found {odd.step!r}."
                )

    def save(self, schema: Schema) -> None:
        """Write what has changed. A case that was carried over from a rotated log joins this one whole."""
        execute, more, counted = self._database.execute, 0, slice(-1 if schema.outcome_at_end else 0, None)
        counted = slice(None) if is_one_step(schema) else counted
        for episode, case in self._cases.items():
            if not (changed := [entry for entry in case if entry.changed]):
                continue
            if episode in self._carried:
                execute("insert into decisions select * from carried where episode = ?", (episode,))
                execute("delete from carried where episode = ?", (episode,))
                self._carried.remove(episode)
            for entry in changed:
                answer, entry.changed = entry.answer, False
                known = (
                    episode,
                    entry.step,
                    entry.position,
                    json.dumps(entry.cells),
                    json.dumps(entry.outcome),
                )
                decided = answer and (storable(answer["action"]), answer["propensity"], entry.policy)
                execute(_WRITE, (*known, *(decided or [None] * 3), answer and json.dumps(answer)))
            before, self._awaited[episode] = (
                self._awaited[episode],
                [_awaits(e) for e in case if e.taken is not None],
            )
            more += sum(self._awaited[episode][counted]) - sum(before[counted])
        if more:
            execute("update notes set value = value + ? where name = 'awaiting'", (more,))

    def keep_outcomes(self, schema: Schema, outcomes: list[Entry], correct: bool) -> dict[str, int]:
        """The reply to posted outcomes."""
        recorded, touched = 0, {}
        for sent in outcomes:
            if add_outcome(self._decision_of(schema, sent), sent, correct):
                recorded += 1
                touched[sent.episode] = sent
        for episode, sent in touched.items():
            refuse_contradictions(schema, self._cases[episode], sent)
        self.save(schema)
        return {"recorded": recorded, "repeated": len(outcomes) - recorded}

    def _decision_of(self, schema: Schema, sent: Entry) -> Entry:
        """With no step, an event or a final outcome pays the latest decision, and others the only one."""
        case, events = self.of(sent), sent.outcome.get(EVENTS, {}).keys()
        paid = [entry for entry in case if events & entry.outcome.get(EVENTS, {}).keys()]
        if sent.step is not None:
            found = [e for e in case if e.step == sent.step or (e.position and e.position == sent.position)]
            if found and paid and paid[0] is not found[0]:
                raise Conflict(f"{sent.place(EVENT_ID)}: this event has already paid step {paid[0].step}.")
            found = found[:1]
        elif events or (schema.outcome_at_end and not is_one_step(schema) and ACTION not in sent.outcome):
            found = paid or case[-1:]
        else:
            found = case
        if len(found) != 1:
            what = "several decisions" if found else "no decision" + f" at step {sent.step}" * bool(sent.step)
            raise InputError(
                f"{sent.place(None)}: the log has {what} for this case. Give the id and step of /decide."
            )
        return found[0]


def since(seconds: float) -> str:
    """That long ago, as the log writes a time."""
    then = datetime.fromtimestamp(max(time.time() - seconds, 0), UTC)
    return then.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def same(one: Any, other: Any) -> bool:
    """Whether two cells differ at most in spelling, as 1, '1.0' and 'True' do."""
    if one == other or one is None or other is None:
        return one == other
    first, second = (TRUTHS.get(str(cell).lower(), meaning(cell)) for cell in (one, other))
    return bool(first == second)


def refuse_other_values(kept: dict[str, Any], given: dict[str, Any], sent: Entry, advice: str) -> None:
    """Refuse a cell that both have, with different values."""
    for key, value in given.items():
        if not same(kept.get(key, value), value):
            raise Conflict(
                f"{sent.place(unquote(key.strip('()')))}: the log has {kept[key]!r}, not {value!r}. {advice}"
            )


def add_outcome(kept: Entry, sent: Entry, correct: bool = False) -> bool:
    """Whether it told anything new. Amounts add up where each comes with its event's id."""
    old, given = kept.outcome, dict(sent.outcome)
    events, told = old.get(EVENTS, {}), given.pop(EVENTS, {})
    if not correct:
        advice = f"{_CORRECT} Amounts add up if each has its own {EVENT_ID!r}."
        refuse_other_values(old, given, sent, advice)
        for name, amounts in told.items():
            refuse_other_values(events.get(name, {}), amounts, sent, _CORRECT)
    new = old | given
    if told:
        # What was paid with no id is one more event, named by the empty text.
        unnamed = {key: old[key] for amounts in told.values() for key in amounts if key in old}
        new[EVENTS] = events = (events or ({"": unnamed} if unnamed else {})) | told
        for key in {key for amounts in events.values() for key in amounts}:
            new[key] = fsum(amounts.get(key, 0) for amounts in events.values())
    elif events and new.get(REWARD) != old.get(REWARD):  # a corrected total; each event still counts once
        rest = fsum(amounts.get(REWARD, 0) for name, amounts in events.items() if name)
        new[EVENTS] = events | {"": events.get("", {}) | {REWARD: new[REWARD] - rest}}
    kept.outcome, kept.changed = new, kept.changed or new != old
    return new != old


def refuse_contradictions(schema: Schema, case: list[Entry], sent: Entry) -> None:
    """Refuse changes after which a case's rows could not all be true."""
    space, state, where = schema.space, json_key(schema.names.state), sent.place(None)
    reaching = (
        json_key(schema.names.next_state[0]) if has_plain_states(schema) and schema.names.next_state else ""
    )
    if schema.follow_up is not None:
        _refuse_early_times(schema, case, sent)
    if is_one_step(schema):
        return
    for number, (entry, following) in enumerate(zip(case, [*case[1:], None], strict=True)):
        if not (entry.changed or (following and following.changed)):
            continue
        reached, ended = entry.outcome.get(reaching), entry.outcome.get(ENDED)
        last = not schema.ongoing and (number if schema.clock else entry.position) >= space.horizon - 1
        if reached is not None and not (last or ended) and space.state_finder([reached])[0] < 0:
            raise InputError(f"{where}: {space.state_finder.unknown(reached, 'state')}")
        if following is None or (ended and schema.ongoing and schema.clock):  # such a case may join again
            continue
        if ended:
            raise Conflict(
                f"{where}: the case cannot end at step {entry.step} and have step {following.step}."
            )
        adjacent = schema.clock or following.position == entry.position + 1
        if adjacent and reached is not None and not same(reached, now := following.cells.get(state, reached)):
            raise Conflict(
                f"{where}: the next state of step {entry.step} is {reached!r}, but the state at step "
                f"{following.step} is {now!r}. {_CORRECT}"
            )
    if schema.outcome_at_end and schema.follow_up is None:
        finals = {
            e.outcome[REWARD] for e in case if REWARD in e.outcome and (e.outcome[REWARD] or e is case[-1])
        }
        if len(finals - {0}) > 1:
            raise Conflict(f"{where}: the case has one outcome, but would have {sorted(finals)}. {_CORRECT}")


def _refuse_early_times(schema: Schema, case: list[Entry], sent: Entry) -> None:
    """Where rows have a start, each must begin before it stops."""
    names = schema.names
    for entry in case if names.start else ():
        start = (entry.cells | entry.outcome).get(json_key(names.start))
        start = entry.position if names.start == names.step and schema.clock else start
        if REWARD in entry.outcome and not (start is not None and 0 <= start <= entry.outcome[REWARD]):
            raise InputError(
                f"{sent.place(names.start)}: expected a start from 0 up to the row's time, "
                f"{entry.outcome[REWARD]:g}; found {'none' if start is None else f'{start:g}'}."
            )


def _awaits(entry: Entry) -> bool:
    return entry.policy is not None and REWARD not in entry.outcome
