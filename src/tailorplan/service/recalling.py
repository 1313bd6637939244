"""A request's rows joined with each case's past in the log, as the table that the policy decides on."""

from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.schema import Schema
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.io.formats.served_log import ACTION, ENDED, REWARD
from tailorplan.service.case_records import (
    CaseRecords,
    Conflict,
    add_outcome,
    refuse_contradictions,
    refuse_other_values,
)
from tailorplan.service.entries import (
    Entry,
    case_columns,
    fixed_columns,
    has_plain_states,
    is_one_step,
    json_key,
    step_label,
    storable,
    told_either_way,
)

_MOST_ROUNDS = 1_000


@dataclass(eq=False)
class Case:
    entries: list[Entry]  # the log's and the request's, in order
    sent: Entry  # the request's newest row
    newest: Entry  # the same step among `entries`
    retried: bool  # that step was decided before


def recalled(schema: Schema, records: CaseRecords, sent: list[Entry]) -> list[Case]:
    """A case's newest row is a decision, and so is any other that has no action and is not in the log."""
    by_case: dict[str, list[Entry]] = {}
    for entry in sorted(sent, key=lambda entry: entry.position):
        by_case.setdefault(entry.episode, []).append(entry)
    fixed = [] if is_one_step(schema) else list(map(json_key, fixed_columns(schema)))
    return [_joined(schema, records.of(rows[0]), rows, fixed) for rows in by_case.values()]


def _joined(schema: Schema, case: list[Entry], rows: list[Entry], fixed: list[str]) -> Case:
    by_moment, by_step = {e.moment: e for e in reversed(case)}, {e.step: e for e in case}
    opening = {key: case[0].cells[key] for key in fixed if key in case[0].cells} if case else {}
    latest, kept = case[-1] if case else None, None
    for sent in rows:
        if sent.moment == rows[-1].moment:
            sent.outcome = {}
        if (kept := by_step.get(sent.step) or by_moment.get(sent.moment)) is None:
            if latest and sent.taken is None and sent.position < latest.position and not is_one_step(schema):
                raise Conflict(
                    f"{sent.place(None)}: the log already has a later step of this case, {latest.step}. "
                    "Give an earlier row its action."
                )
            kept = by_moment[sent.moment] = sent
            sent.changed = sent.taken is not None
            insort(case, sent, key=lambda entry: entry.position)
            continue
        advice = "It has this step with other values. Give a new decision its own step."
        retry = sent.moment == rows[-1].moment
        if retry and kept.answer is None and kept.taken is not None:
            raise Conflict(f"{sent.place(None)}: the log has this step, and its action. Ask for the next.")
        refuse_other_values(
            dict.fromkeys(sent.cells if retry else ()) | opening | kept.cells, sent.cells, sent, advice
        )
        if kept.taken is not None:
            advice = "If the answer was overruled, post what was done to /outcomes first."
            refuse_other_values({ACTION: kept.taken}, sent.outcome, sent, advice)
        sent.outcome.pop(ACTION, None)
        add_outcome(kept, sent)
        kept.place, kept.repeats = sent.place, kept.repeats + (() if kept.row is None else (kept.row,))
        kept.row = sent.row
    assert kept is not None
    if has_plain_states(schema):
        _fill_states(schema, case)
    return Case(case, rows[-1], kept, kept.answer is not None)


def _fill_states(schema: Schema, case: list[Entry]) -> None:
    """A new row with no state is where the one before it led, or else in the start state."""
    state, reached, start = json_key(schema.names.state), None, schema.space.start
    for entry in case:
        if entry.answer is None and (known := storable(start) if reached is None else reached) is not None:
            entry.cells.setdefault(state, known)
        if schema.names.next_state and not is_one_step(schema):
            reached = entry.outcome.get(json_key(schema.names.next_state[0]))


class Recalled(Table):
    """Episodes as a long table. `sources` (m,) has the request's row that each row came with."""

    def __init__(self, schema: Schema, episodes: list[tuple[Case, list[Entry]]], sent: Table) -> None:
        self.entries = rows = [entry for _, episode in episodes for entry in episode]
        self.sources = np.array(
            [case.sent.row if e.row is None else e.row for case, episode in episodes for e in episode]
        )
        names, fixed, one_step = schema.names, set(fixed_columns(schema)), is_one_step(schema)
        self._cells: dict[str, list] = {}
        for name in case_columns(schema):
            key = json_key(name)
            cells = [entry.cells.get(key) for entry in rows]
            if name in fixed or sent.find(name) or any(cell is not None for cell in cells):
                self._cells[name] = cells
        for name in told_either_way(schema):
            self._cells[name] = [(entry.cells | entry.outcome).get(json_key(name)) for entry in rows]
        # The id tells a returning case's decisions apart, so that each is randomised afresh.
        returns = one_step and not schema.clock
        parts: dict[str, list] = {
            names.episode: [f"{e.episode} at {e.step}" if returns and e.position else e.episode for e in rows]
        }
        if not returns:
            parts[names.step] = [step_label(schema, entry) for entry in rows]
        if not one_step:
            parts[names.action] = [entry.taken for entry in rows]
            parts[names.reward] = [entry.outcome.get(REWARD) for entry in rows]
        self._cells, self.ids = parts | self._cells, parts[names.episode]
        super().__init__("The request", list(self._cells), len(rows))

    def _column(self, name: str, numeric: bool) -> Column:
        cells, place = self._cells[name], partial(self.place, name)
        if numeric and all(cell is None or type(cell) in (int, float) for cell in cells):
            return Column(np.array(cells, float), None, place)
        return Column.of_objects(cells, place)

    def place(self, name: str | None, row: int) -> str:
        return super().place(name, row) if row < 0 else self.entries[row].place(name)


def rounds(schema: Schema, cases: list[Case], sent: Table, looks_back: bool) -> Iterator[Recalled]:
    """The tables to decide, in turn. Where the policy `looks_back`, a row waits for the answers before it."""
    episodes = [(case, episode) for case in cases for episode in _episodes(schema, case)]
    undecided = [[i for i, entry in enumerate(episode) if entry.taken is None] for _, episode in episodes]
    depth = max(map(len, undecided), default=0) if looks_back else 0
    if depth > _MOST_ROUNDS:
        raise InputError(f"A case has {depth:,} rows with no action. Give each earlier row its action.")
    for back in range(depth, 1, -1):
        due = zip(episodes, undecided, strict=True)
        yield Recalled(schema, [(c, e[: at[-back] + 1]) for (c, e), at in due if len(at) >= back], sent)
    if episodes:
        yield Recalled(schema, episodes, sent)


def _episodes(schema: Schema, case: Case) -> list[list[Entry]]:
    """Those that the request has a row of. After its end a case may join again only where steps are times."""
    found: list[list[Entry]] = [[]]
    for entry in case.entries:
        if found[-1] and (is_one_step(schema) or found[-1][-1].outcome.get(ENDED)):
            if not (is_one_step(schema) or (schema.ongoing and schema.clock)):
                break
            found.append([])
        if not found[-1] or found[-1][-1].moment != entry.moment:
            found[-1].append(entry)
    return [rows for rows in found if any(entry.row is not None or entry.changed for entry in rows)]


def settle(schema: Schema, cases: list[Case]) -> None:
    """Drop the rows that had nothing to decide. One in a terminal state tells how its case ended."""
    state = json_key(schema.names.state)
    for case in cases:
        rows = case.entries
        idle = next((i for i, entry in enumerate(rows) if entry.taken is None), 0)
        if idle and has_plain_states(schema) and rows[idle].cells.get(state) in schema.space.terminal:
            told = {ENDED: 1} | {json_key(name): rows[idle].cells[state] for name in schema.names.next_state}
            add_outcome(rows[idle - 1], Entry("", None, 0, {}, told, rows[idle].place))
        rows[:] = [entry for entry in rows if entry.taken is not None]
    check(schema, cases)


def check(schema: Schema, cases: list[Case]) -> None:
    """Refuse what has changed since the last save, if it contradicts the rest of its case."""
    for case in cases:
        refuse_contradictions(schema, [entry for entry in case.entries if entry.taken is not None], case.sent)
