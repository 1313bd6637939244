"""Posted cases and outcomes as the rows that the service's log keeps, each value in one spelling."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.labels import meaning, whole
from tailorplan.data.measurements import ELAPSED
from tailorplan.data.schema import Schema, by_step
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.ingest.before_start import SUFFIX, measured_earlier
from tailorplan.ingest.histories import Links
from tailorplan.ingest.identities import identities
from tailorplan.ingest.marks import censoring_by_row
from tailorplan.ingest.states import END_MARKER
from tailorplan.ingest.steps.parsing import YEARS, read_times
from tailorplan.ingest.survival import exits_by_row
from tailorplan.ingest.value_labels import Blanked
from tailorplan.ingest.views import Rows
from tailorplan.ingest.wide import Lengthened, is_wide, open_steps
from tailorplan.io.formats.served_log import ACTION, ENDED, EVENTS, REWARD

EVENT_ID = "event_id"
"""The column of an outcome that adds to its decision's others."""

_MILLISECONDS = 86_400_000  # in a day

Cells = dict[str, Any]


@dataclass(eq=False, slots=True)
class Entry:
    """One step of one case, from a request or from the log."""

    episode: str
    step: str | None  # as it was written; None on an outcome that names no step
    position: float  # the step from 0, or the time
    cells: Cells
    outcome: Cells
    place: Callable[[str | None], str]  # from a column's name, for a message
    row: int | None = None  # of its answer in the reply
    answer: dict[str, Any] | None = None  # None for an earlier row that came with its action
    policy: str | None = None  # the fingerprint of the one that answered
    repeats: tuple[int, ...] = ()  # the reply's other rows for the same step
    changed: bool = field(default=False, init=False)  # the log lacks it, or some of its outcome

    @property
    def moment(self) -> int:
        """Equal for two spellings of one step or time."""
        return round(self.position * _MILLISECONDS)

    @property
    def taken(self) -> Any:
        """What was done: the answer, unless it was overruled."""
        return self.outcome.get(ACTION, self.answer and storable(self.answer["action"]))


@lru_cache(4096)
def json_key(column: str) -> str:
    """A column's name in a form that is safe inside SQLite's JSON paths."""
    return quote(column, safe=" ")


def storable(value: Any) -> Any:
    """A label or a number, as text if SQLite would change it."""
    return (
        str(value) if isinstance(value, bool) or (isinstance(value, int) and abs(value) >= 2**63) else value
    )


def case_columns(schema: Schema) -> list[str]:
    """What is known of a case at a step, besides its id and the step."""
    names, rule = schema.names, schema.state_rule
    state = rule.columns if rule else [names.state] * (len(schema.space.states) > 1)
    measured = (name for name in schema.measured.columns if name != ELAPSED)
    offered = filter(None, [schema.space.features.offered if schema.space.features else None])
    return list(dict.fromkeys([*state, *fixed_columns(schema), *measured, *offered]))


def fixed_columns(schema: Schema) -> list[str]:
    """Those of `case_columns` that may not change within an episode."""
    sampling = filter(None, [schema.names.cluster, schema.names.weight])
    return [*schema.encoder.columns, *(name for _, name in schema.eligibility), *sampling]


def outcome_columns(schema: Schema) -> list[str]:
    """What an outcome may tell, besides the reward, the action that was taken and the end."""
    names = schema.names
    reached = names.next_state if len(schema.space.states) > 1 else ()
    return [*reached, *names.outcomes, *filter(None, [names.event]), *told_either_way(schema)]


def told_either_way(schema: Schema) -> list[str]:
    """What may come with a case or with its outcome: an action's cost, and the time at which a row began."""
    names, known = schema.names, {*case_columns(schema), schema.names.step}
    costs = (cost for _, cost in schema.action_costs if isinstance(cost, str))
    return [name for name in dict.fromkeys([*costs, names.start]) if name and name not in known]


def event_mark(schema: Schema) -> str | None:
    """The column that says how a time to an event ended."""
    names = schema.names
    return (
        None if schema.follow_up is None else names.event or names.ended or names.observed or names.censored
    )


def required_columns(schema: Schema) -> list[str]:
    """The context, less what is made from a case's rows before its first action."""
    made = {name + SUFFIX for name in measured_earlier(schema)}
    return [name for name in schema.encoder.columns if name not in made]


def is_one_step(schema: Schema) -> bool:
    """Whether each decision is an episode, so that a case's new step is a return and not its next stage."""
    return schema.space.horizon == 1 and not schema.ongoing


def has_plain_states(schema: Schema) -> bool:
    """Whether one column names the state."""
    return schema.state_rule is None and len(schema.space.states) > 1


def is_year(position: float) -> bool:
    """A calendar's times are years in this range, and otherwise days."""
    return YEARS[0] <= position <= YEARS[1]


def step_label(schema: Schema, entry: Entry) -> Any:
    """An entry's step, in a spelling that can be read beside any other entry's."""
    clock = schema.clock
    if clock is None or clock.date_format:
        return entry.step
    if not clock.calendar or is_year(entry.position):
        return entry.position
    return (datetime(1970, 1, 1) + timedelta(milliseconds=entry.moment)).isoformat()


def asked(schema: Schema, table: Table) -> tuple[list[Entry], Table]:
    """A request's rows, and the long table that they come from. A row before the first action has none."""
    table = Blanked(table, schema.missing) if schema.missing else table
    wide = open_steps(schema, table) if is_wide(schema, table) else None
    links = Links(schema, wide.rows if wide else table, None, wide.case if wide else None)
    table, names = links.with_earlier(), schema.names
    steps, positions = _steps(links)
    if np.isnan(positions).any():
        raise InputError(
            f"{table.place(names.step, int(np.isnan(positions).argmax()))}: expected the row's time, as in "
            "the policy's log. The server's log needs it to tell a case's decisions apart."
        )
    replies = {row: reply for reply, row in enumerate(wide.newest.tolist() if wide else range(len(table)))}
    cells = _cells(schema, table, case_columns(schema) + told_either_way(schema))
    parts = _ids(schema, table), steps, positions.tolist(), cells
    rows = zip(*parts, _outcomes(schema, table), strict=True)
    return [
        Entry(*each, partial(table.place, row=row), replies.get(row))
        for row, each in enumerate(rows)
        if not links.leading[row]
    ], table


def reported(schema: Schema, table: Table) -> list[Entry]:
    """Posted outcomes. A column of a wide layout, such as the second step's action, tells its own step."""
    table = Blanked(table, schema.missing) if schema.missing else table
    told = (schema.names.action, schema.names.reward, schema.names.ended or "ended", *outcome_columns(schema))
    wide = tuple(
        (name, by_step(schema.wide, name))
        for name in told
        if any(c and c != name and table.find(c) for c in by_step(schema.wide, name))
    )
    entries, outcomes = [], _outcomes(schema, table)
    ids, stated = _ids(schema, table), np.array([bool(outcome) for outcome in outcomes])
    if wide:
        steps, listed = len(wide[0][1]), Lengthened(table, wide, {})
        keys = {ACTION: told[0], REWARD: told[1], ENDED: told[2]} | {
            json_key(name): name for name in told[3:]
        }
        labels = schema.space.step_labels(np.arange(min(steps, schema.space.horizon))).tolist()
        for row, outcome in enumerate(_outcomes(schema, listed)):
            case, step = divmod(row, steps)
            if outcome := {key: v for key, v in outcome.items() if keys[key] in dict(wide)}:
                label = str(labels[step]) if step < len(labels) else str(step)
                entries.append(Entry(ids[case], label, step, {}, outcome, partial(listed.place, row=row)))
                stated[case] = True
    if not stated.all():
        raise InputError(
            f"{table.place(schema.names.reward, int(stated.argmin()))}: expected a number, found none."
        )
    column = _step_column(schema, table)
    named = np.flatnonzero(~column.gaps()) if column else np.zeros(0, int)
    when: dict[int, tuple[str | None, float]] = {}
    if len(named):
        texts, positions = _steps(Links(schema, Rows(table, named), None))
        when = dict(zip(named.tolist(), zip(texts, positions.tolist(), strict=True), strict=True))
    events = table.column(EVENT_ID) if table.find(EVENT_ID) else None
    for row, outcome in enumerate(outcomes):
        if events and events[row] is not None:
            if REWARD not in outcome:
                raise InputError(f"{table.place(schema.names.reward, row)}: expected what the event paid.")
            summed = (REWARD, *map(json_key, schema.names.outcomes))
            outcome[EVENTS] = {str(whole(events[row])): {k: outcome.pop(k) for k in summed if k in outcome}}
        if outcome:
            text, position = when.get(row, (None, 0))
            entries.append(Entry(ids[row], text, position, {}, outcome, partial(table.place, row=row)))
    return entries


def _ids(schema: Schema, table: Table) -> list[str]:
    ids = table.column(
        schema.names.episode if table.find(schema.names.episode) or not table.find("episode") else "episode",
        "The server's log needs each case's id, to count a request once and to match its outcome.",
    )
    ids.require(~ids.gaps(), "a case's id", "The server's log needs one for each case.")
    identities(ids, "a case's id")  # it refuses those that have lost digits, as it would in the log
    return _texts(ids)


def _step_column(schema: Schema, table: Table) -> Column | None:
    """Also where the policy's log had none, since only a step tells a new decision from a retry."""
    column = schema.column_in(table, "step")
    if column is None and table.find("step") and "step" not in case_columns(schema):
        return table.column("step")
    return column


def _steps(links: Links) -> tuple[list[str], np.ndarray]:
    """Each row's step as text, and (m,) its position from 0 or its time; NaN where a time is lacking."""
    schema, space, m = links.schema, links.schema.space, len(links.table)
    column, long = _step_column(schema, links.table), links.known_cases is None
    if column is not None and links.when is not None:
        return _texts(column), links.when
    if long and (schema.clock or (schema.ongoing and column is None)):
        return _texts(column) if column else [""] * m, np.full(m, np.nan)
    if column is not None and long and is_one_step(schema):
        first, times = str(space.step_labels(np.zeros(1, int))[0]), read_times(column).values
        texts = [first if gap else text for gap, text in zip(column.gaps(), _texts(column), strict=True)]
        return texts, np.where(np.array(texts) == first, 0, times - space.first_step)
    ignored = column is not None and links.column is None and long
    step = np.resize(space.step_index(column, endless=schema.ongoing) if ignored else links.step, m)
    return list(map(str, space.step_labels(step).tolist())), step.astype(float)


def _texts(column: Column) -> list[str]:
    """7, 7.0 and '7' are the same."""
    return [str(whole(column[row])) for row in range(len(column))]


@lru_cache(2)
def _numeric(schema: Schema) -> frozenset[str]:
    """The columns that hold numbers, or truths."""
    names, rule = schema.names, schema.state_rule
    found = [f.name for f in (*schema.encoder.features, *schema.measured.features) if f.levels is None]
    for columns in (rule.columns, names.next_state) if rule else ():
        found += [name for name, edges in zip(columns, rule.edges, strict=False) if edges is not None]  # type: ignore[union-attr]
    return frozenset([*found, *names.outcomes, *told_either_way(schema), *filter(None, [names.weight])])


def _cells(schema: Schema, table: Table, names: list[str]) -> list[Cells]:
    """For each row, those of these columns that it has a value in."""
    rows: list[Cells] = [{} for _ in range(len(table))]
    states = (schema.names.state, *schema.names.next_state) if has_plain_states(schema) else ()
    opening = [name for _, name in schema.eligibility_columns]
    for name in filter(table.find, names):
        numeric = name in _numeric(schema) or name in opening
        column, key = table.column(name, numeric=numeric), json_key(name)
        if numeric:
            numbers = column.truths() if name in opening else column.numbers()
            if name == schema.names.weight:
                column.require(~(numbers < 0), "a weight of 0 or more")
            values = [None if x != x else whole(x) for x in numbers.tolist()]
        else:
            values = [column[row] for row in range(len(column))]
        if name in states:
            found = zip(values, column.find(schema.space.state_finder), column.gaps(), strict=True)
            values = [schema.space.states[at] if at >= 0 else None if gap else v for v, at, gap in found]
        for cells, value in zip(rows, values, strict=True):
            if value is not None:
                cells[key] = storable(value)
    return rows


def _outcomes(schema: Schema, table: Table) -> list[Cells]:
    rows, space = _cells(schema, table, outcome_columns(schema)), schema.space

    def add(key: str, known: np.ndarray, values: np.ndarray) -> None:
        for row, value in zip(np.flatnonzero(known), values.tolist(), strict=True):
            rows[row][key] = storable(value)

    if (column := schema.column_in(table, "action")) is not None:
        known = ~column.gaps()
        given = column.take(np.flatnonzero(known))
        taken = space.action_labels[given.positions(space.action_finder, "action")]
        add(ACTION, known, given.numbers(truths=False) if space.has_amounts else taken)
    if (column := schema.column_in(table, "reward")) is not None:
        rewards, (low, high) = column.numbers(), space.reward_range or (-np.inf, np.inf)
        low = max(low, 0) if schema.follow_up else low  # a time to an event
        column.require(~((rewards < low) | (rewards > high)), f"a value from {low:g} to {high:g}")
        add(REWARD, ~np.isnan(rewards), rewards[~np.isnan(rewards)])
    ended = np.full(len(table), np.nan)
    for name in filter(table.find, {"ended", schema.names.ended or "ended"}.difference(case_columns(schema))):
        ended = np.fmax(ended, table.column(name).truths())
    if schema.state_rule is None and (name := next(filter(table.find, schema.names.next_state), "")):
        reached = (column := table.column(name)).find(space.state_finder)
        marked = np.array([meaning(column[row]) == END_MARKER for row in range(len(column))], bool)
        ended[np.where(reached < 0, marked, space.is_terminal[reached])] = 1
    if mark := event_mark(schema):
        ended = _times_ended(schema, table, mark, np.array([REWARD in row for row in rows]), ended)
    add(ENDED, ~np.isnan(ended), ended[~np.isnan(ended)].astype(int))
    return rows


def _times_ended(schema: Schema, table: Table, mark: str, timed: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """(m,) 1 for an event, 0 for a time cut short, or NaN. A time and its event's code come together."""
    names = schema.names
    if not table.find(mark) and not timed.any():
        return ended
    column = table.column(mark, "It says whether each time ended in the event.")
    column.require(~column.gaps() | ~timed, "how the time ended", "Say whether the event was seen.")
    if names.event:
        ended = exits_by_row(column, schema.spec).clip(max=1)
    elif not names.ended:
        ended = 1 - censoring_by_row(column, bool(names.observed), reasons=True)
    column.require(timed | (ended != 1), "no event without its time", f"Give the time in {names.reward!r}.")
    return ended
