"""The states of rows to decide, and the rows that only follow their case's end."""

from typing import Any

import numpy as np

from tailorplan.data.column import as_column
from tailorplan.data.rules import along_past
from tailorplan.data.schema import Schema
from tailorplan.data.table import MappingTable, Table, named_table
from tailorplan.errors import InputError
from tailorplan.ingest.histories import Links

UNFLAGGED = np.zeros(1, bool)
"""A flag that no row has."""


def with_argument(schema: Schema, table: Table, state: Any) -> tuple[Table, Any]:
    """The table that has the states and measurements, and the labels in the argument `state`, if any.

    That argument may instead hold the columns that the state is made from, or measurements.
    """
    if state is None:
        return table, None
    rule, named = schema.state_rule, named_table(state)
    if named is None and rule and len(rule.columns) == 1:
        column = as_column(state, "`state`")
        named = MappingTable({rule.columns[0]: column}, "`state`") if column.is_numeric() else None
    if named is None:
        return table, state
    others = [name for name in (schema.names.state, *schema.measured.columns) if not named.find(name)]
    columns = {name: table.column(name) for name in others if table.find(name)}
    return MappingTable(columns | {name: named.column(name) for name in named.names}, "`state`"), None


def states_in(schema: Schema, table: Table, given: Any) -> tuple[np.ndarray, np.ndarray]:
    """(m,) or (1,) twice: the states' positions, with -1 for a blank, and flags for those never seen."""
    space, rule = schema.space, schema.state_rule
    if given is not None:
        return space.state_index(given), UNFLAGGED
    labels = schema.column_in(table, "state")
    if rule is not None and (labels is None or any(map(table.find, rule.columns))):
        return rule.locate(rule.apply(rule.read(table)), space)
    if labels is not None:
        if (unknown := (positions := labels.find(space.state_finder)) < 0).any():
            labels.take(np.flatnonzero(unknown & ~labels.gaps())).positions(space.state_finder, "state")
        return positions, UNFLAGGED
    if len(space.states) == 1:
        return np.zeros(1, np.int64), UNFLAGGED
    if space.start is None:
        raise InputError(
            f"{table.title} has no column {schema.names.state!r}, and cases do not all start in one state. "
            "Give each case's `state`."
        )
    return space.state_index(space.start), UNFLAGGED


def acting_states(links: Links, states: np.ndarray, case: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(m,) states to act in, and (m,) the rows that only follow their case's end. These get a stand-in."""
    schema, space, table = links.schema, links.schema.space, links.table
    over, idle = (states < 0) | space.is_terminal[states], np.zeros(len(states), bool)
    ended = schema.column_in(table, "ended")
    if ended is None and not over.any():
        return states, idle
    if links.several:
        actions, previous = schema.column_in(table, "action"), links.previous
        left = ended is not None and np.append(ended.truths() == 1, False)[previous]
        idle = (previous >= 0) & (actions is None or actions.gaps()) & along_past(over | left, previous)
    if (wrong := over & ~idle & ~links.leading[case]).any():
        row, labels = int(wrong.argmax()), schema.column_in(table, "state")
        if states[row] < 0 and labels is not None:
            labels.take(case[[row]]).positions(space.state_finder, "state")
        raise InputError(
            f"{table.place(None, case[row])}: the state {space.states[states[row]]!r} is terminal, so "
            "there is nothing to decide. Leave out the cases that have ended."
        )
    return np.where(over, space.is_terminal.argmin(), states), idle
