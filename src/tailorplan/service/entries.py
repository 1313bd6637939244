"""Posted cases and outcomes as the rows that the service's log keeps."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.labels import whole
from tailorplan.data.measurements import ELAPSED
from tailorplan.data.schema import Schema
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.ingest.cases import Asked
from tailorplan.ingest.histories import Links

ACTION, REWARD, ENDED = "(action)", "(reward)", "(ended)"
"""Keys of an outcome that `json_key` never gives."""

Cells = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """One step of one case."""

    key: tuple[str, str | None]  # the id and the step, as text
    place: str  # for a message
    outcome: Cells
    position: float = 0  # orders the case's rows
    cells: Cells = field(default_factory=dict)
    row: int | None = None  # of its decision in the reply; None for an earlier row that came with its action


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
    return list(dict.fromkeys([*state, *fixed_columns(schema), *measured]))


def fixed_columns(schema: Schema) -> list[str]:
    """Those of `case_columns` that may not change within an episode."""
    sampling = filter(None, [schema.names.cluster, schema.names.weight])
    return [*schema.encoder.columns, *(name for _, name in schema.eligibility), *sampling]


def outcome_columns(schema: Schema) -> list[str]:
    """What an outcome may tell, besides the reward, the action that was taken and the end."""
    names = schema.names
    reached = names.next_state if len(schema.space.states) > 1 else ()
    return [*reached, *names.outcomes, *filter(None, [names.event])]


def decided(asked: Asked) -> list[Entry]:
    """A request's rows. A case's newest row is a decision, and so is any other that has no action."""
    links, wide = asked.links, asked.wide
    schema, table = links.schema, links.table
    if links.when is None and (schema.clock or (schema.ongoing and links.column is None)) and not wide:
        raise InputError(
            f"{table.place(schema.names.step, 0)}: expected the row's time, as in the policy's log. The "
            "server's log needs it to tell a case's decisions apart."
        )
    keys, outcomes, cells = _keys(links, True), _outcomes(schema, table), _cells(table, case_columns(schema))
    positions = np.resize(links.step if links.when is None else links.when, len(table)).tolist()
    if schema.space.start is not None and schema.state_rule is None and len(schema.space.states) > 1:
        for each in cells:
            each.setdefault(json_key(schema.names.state), storable(schema.space.start))
    followed, entries = set(links.previous.tolist()), []
    replies = range(len(table)) if wide is None else wide.newest.tolist()
    reply_of = {row: reply for reply, row in enumerate(replies)}
    for row, key in enumerate(keys):
        reply = None if row in followed and ACTION in outcomes[row] else reply_of.get(row)
        if (ACTION in outcomes[row]) if reply is None else not asked.idle[reply]:
            outcome = outcomes[row] if reply is None else {}
            entries.append(Entry(key, table.place(None, row), outcome, positions[row], cells[row], reply))
    return entries


def reported(schema: Schema, table: Table) -> list[Entry]:
    """Posted outcomes."""
    links, outcomes = Links(schema, table, None), _outcomes(schema, table)
    if {} in outcomes:
        raise InputError(
            f"{table.place(schema.names.reward, outcomes.index({}))}: expected a number, found none."
        )
    keys = _keys(links, links.column is not None)
    return [Entry(key, table.place(None, row), outcomes[row]) for row, key in enumerate(keys)]


def _keys(links: Links, stepped: bool) -> list[tuple[str, str | None]]:
    schema, table = links.schema, links.table
    ids = table.column(
        schema.names.episode if table.find(schema.names.episode) or not table.find("episode") else "episode",
        "The server's log needs each case's id, to count a request once and to match its outcome.",
    )
    ids.require(~ids.gaps(), "a case's id", "The server's log needs one for each case.")
    steps: list[Any] = [None] * len(table)
    if links.column is not None and links.when is not None:
        steps = _texts(links.column)
    elif stepped:
        steps = list(map(str, schema.space.step_labels(np.resize(links.step, len(table))).tolist()))
    return list(zip(_texts(ids), steps, strict=True))


def _texts(column: Column) -> list[str]:
    """7, 7.0 and '7' are the same."""
    return [str(whole(column[row])) for row in range(len(column))]


def _cells(table: Table, names: list[str]) -> list[Cells]:
    """For each row, those of these columns that it has a value in."""
    rows: list[Cells] = [{} for _ in range(len(table))]
    for name in filter(table.find, names):
        column, key = table.column(name), json_key(name)
        for row, cells in enumerate(rows):
            if (value := column[row]) is not None:
                cells[key] = storable(value)
    return rows


def _outcomes(schema: Schema, table: Table) -> list[Cells]:
    rows, space = _cells(table, outcome_columns(schema)), schema.space

    def add(key: str, known: np.ndarray, values: np.ndarray) -> None:
        for row, value in zip(np.flatnonzero(known), values.tolist(), strict=True):
            rows[row][key] = storable(value)

    if (column := schema.column_in(table, "action")) is not None:
        known = ~column.gaps()
        taken = column.take(np.flatnonzero(known)).positions(space.action_finder, "action")
        add(ACTION, known, space.action_labels[taken])
    if (column := schema.column_in(table, "reward")) is not None:
        add(REWARD, ~np.isnan(rewards := column.numbers()), rewards[~np.isnan(rewards)])
    ended = np.full(len(table), np.nan)
    if name := table.find(schema.names.ended or "ended"):
        ended = table.column(name).truths()
    if schema.state_rule is None and (name := next(filter(table.find, schema.names.next_state), None)):
        ended[np.append(space.is_terminal, False)[table.column(name).find(space.state_finder)]] = 1
    add(ENDED, ~np.isnan(ended), ended[~np.isnan(ended)].astype(int))
    return rows
