"""A log's states: the one that each row is in, and the one that it leads to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailorplan.data.cells import GAP_WORDS
from tailorplan.data.column import Column
from tailorplan.data.episodes import ENDED, UNKNOWN
from tailorplan.data.labels import Finder, Label, listed, meaning, sort_key, whole
from tailorplan.data.space import MAX_STATES, Space
from tailorplan.data.state_rule import CUT_IT, StateRule, edges_of
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.ingest.row_order import Order
from tailorplan.ingest.views import cells_at

END_MARKER = -1
START = "start"
"""The state at a wide table's first step, if that has no column for it."""


@dataclass(frozen=True, eq=False)
class States:
    """The states of m sorted rows."""

    labels: tuple[Label, ...]
    here: np.ndarray  # (m,)
    reached: np.ndarray  # (m,) a state; on an episode's last row also ENDED (an end marker) or UNKNOWN
    column: Column  # (m,) as the user wrote them
    rule: StateRule | None = None

    def widened(self, space: Space | None) -> Space | None:
        """The declared space, with the combinations that the rule made beyond it."""
        if space is None or len(self.labels) == len(space.states):
            return space
        return replace(space, states=self.labels, ordered=False)

    @property
    def is_scale(self) -> bool:
        """Whether the states are the bins of one measurement, in order."""
        if self.rule is None or len(self.rule.columns) > 1 or len(self.labels) > len(self.column.values):
            return False
        return f"{self.rule.columns[0]} missing" not in self.labels


def read_states(
    table: Table,
    order: Order,
    names: Sequence[str],
    next_names: Sequence[str],
    bins: Mapping[str, Any],
    space: Space | None,
    ongoing: bool,
) -> States:
    """Read the state from no column, one or several, and check the next state against the next row."""
    rule, after = None, None
    if next_names and len(next_names) != max(len(names), 1):
        raise InputError(f"`next_state` must name one column for each of the state's: {listed(names)}.")
    if len(names) > 1 or bins:
        rule = _rule(table, order, names, bins)
        column, after = _combined(table, order, rule, next_names, learning=space is None)
        if space is not None:  # a combination that a policy has not seen is decided, and so comes back
            made = [label for each in (column, after) if each is not None for label in each.distinct()[0]]
            new = [label for label, at in zip(made, space.state_finder(made), strict=True) if at < 0]
            space = replace(space, states=(*space.states, *dict.fromkeys(new))) if new else space
    else:
        column = (
            cells_at(table.column(names[0]), order.rows)
            if names
            else _one_state(table, space, len(order.rows))
        )
        after = table.column(next_names[0]).take(order.rows) if next_names else None

    if space is not None:
        labels, here = space.states, column.positions(space.state_finder, "state")
    elif rule is not None:
        found, here = column.distinct()
        labels = tuple(found)
    else:
        labels, here = column.labels("states", MAX_STATES, CUT_IT)
        column.require(here >= 0, "a state", "Fill it in, or give it a label such as 'unknown'.")
    states = States(labels, here, np.where(order.is_last, UNKNOWN, np.roll(here, -1)), column, rule)
    if after is not None:
        states = _with_arrivals(states, after, order, space, ongoing)
    return _sorted(states) if space is None and rule is None else states


def _sorted(states: States) -> States:
    """With the labels in order. Among numbered states, the start comes first."""
    labels = sorted(states.labels, key=sort_key)
    if [label for label in labels if isinstance(label, str)] == [START]:
        labels.insert(0, labels.pop())
    moved = np.append(Finder(labels)(states.labels), [UNKNOWN, ENDED])
    return replace(states, labels=tuple(labels), here=moved[states.here], reached=moved[states.reached])


def _one_state(table: Table, space: Space | None, rows: int) -> Column:
    if space is not None and len(space.states) - len(space.terminal) > 1:
        table.resolve("state", "`space` lists several states, so name their column with `state`.")
    label = 0 if space is None else space.states[space.is_terminal.argmin()]
    return Column(np.array([label], object), np.zeros(rows, np.int64), lambda row: table.title)


def _rule(table: Table, order: Order, names: Sequence[str], bins: Mapping[str, Any]) -> StateRule:
    cuts = {table.resolve(name, "`bins` names it."): value for name, value in bins.items()}
    if stray := [name for name in cuts if name not in names]:
        raise InputError(
            f"`bins` cuts {stray[0]!r}, which is not one of the state's columns. List it in `state`."
        )
    edges = (
        edges_of(n, table.column(n, numeric=True), cuts[n], order.rows, order.case) if n in cuts else None
        for n in names
    )
    return StateRule(tuple(names), tuple(edges))


def _combined(
    table: Table, order: Order, rule: StateRule, next_names: Sequence[str], learning: bool
) -> tuple[Column, Column | None]:
    """The rule's states, and those that `next_names` give."""

    def read(names: Sequence[str]) -> list[Column]:
        columns = [column.take(order.rows) for column in rule.read(table, names)]
        return [
            c.unified() if learning and e is None else c for c, e in zip(columns, rule.edges, strict=True)
        ]

    here = rule.apply(read(rule.columns))
    if not next_names:
        return here, None
    then = read(next_names)
    after = rule.apply(then)
    found, codes = after.distinct()
    codes[np.all([column.gaps() for column in then], axis=0)] = len(found)  # nothing was measured
    return here, Column(np.array([*found, None], object), codes, after.place)


def _with_arrivals(states: States, after: Column, order: Order, space: Space | None, ongoing: bool) -> States:
    """Take each episode's last arrival from the `next_state` column, which may add states."""
    found, codes = after.labels("states", 2 * MAX_STATES, CUT_IT, as_written=space is not None)
    known = Finder(states.labels)(found)
    blank = np.array([at < 0 and label in GAP_WORDS for at, label in zip(known, found, strict=True)] + [True])
    codes = np.where(blank[codes], -1, codes)
    if (wrong := (codes >= 0) & ~order.is_last & (np.append(known, -1)[codes] != states.reached)).any():
        row = int(wrong.argmax())
        after.fail(
            row,
            f"the next state is {after.shown(row)}, which contradicts the state "
            f"{states.column.shown(row + 1)} on episode {order.ids[order.case[row]]}'s next row. Correct "
            "one, name the right `state` column, or ignore this one with next_state=None (--next-state '').",
        )

    # A label that every episode reaches at the horizon, and that none acts in, only marks the end there.
    arrival = codes[order.last]
    at_horizon = (order.lengths == (order.lengths.max() if space is None else space.horizon)) & (not ongoing)
    closing = np.unique(arrival[at_horizon & (arrival >= 0)])
    if len(closing) == 1:
        at = known[closing[0]]
        if at < 0 or (space is not None and space.is_terminal[at]):
            arrival[at_horizon] = -1

    new: dict[Label, int] = {}
    positions = np.append(known, UNKNOWN)
    for code in np.unique(arrival[arrival >= 0]):
        if known[code] >= 0:
            continue
        if meaning(found[code]) == END_MARKER and (space is not None or (arrival[at_horizon] < 0).all()):
            positions[code] = ENDED
        elif space is not None:
            after.fail(
                order.last[(arrival == code).argmax()], space.state_finder.unknown(found[code], "state")
            )
        else:
            positions[code] = new.setdefault(_like(states.labels, found[code]), len(states.labels) + len(new))
    reached = states.reached.copy()
    reached[order.last] = positions[arrival]
    return replace(states, labels=(*states.labels, *new), reached=reached)


def _like(labels: tuple[Label, ...], new: Label) -> Label:
    """A label from the `next_state` column, in the type of the others where it can be."""
    return str(new) if all(isinstance(label, str) for label in labels) else whole(meaning(new))
