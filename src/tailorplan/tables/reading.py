"""`read_log`: a user's table of past cases, checked and turned into episodes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import EllipsisType
from typing import Any

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.encoding import Encoder
from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import ColumnNames, Schema
from tailorplan.data.space import Space
from tailorplan.data.table import MappingTable, Table, named_table
from tailorplan.errors import InputError
from tailorplan.tables.log import Log
from tailorplan.tables.ordering import Order, in_order
from tailorplan.tables.roles import Roles, assign, names_in
from tailorplan.tables.states import read_states
from tailorplan.tables.steps import read_steps

_LEAK = (
    "The context is fixed at an episode's start, and a later value leaks the outcome. "
    "Use its first value on every row, or make it part of the `state`."
)


def read_log(
    source: Any,
    context: str | Sequence[str],
    *,
    episode: str | None = "episode",
    step: str | None = "step",
    state: str | Sequence[str] | None = "state",
    action: str = "action",
    reward: str | None = "reward",
    next_state: str | Sequence[str] | EllipsisType | None = ...,
    propensity: str | EllipsisType | None = ...,
    censored: str | EllipsisType | None = ...,
    cost: str | None = None,
    cluster: str | None = None,
    short_episodes: str | None = None,
    space: Space | None = None,
    allowed: Mapping[Any, Any] | None = None,
    eligible: Mapping[Any, str] | None = None,
    bins: Mapping[str, int | Sequence[float]] | None = None,
    categorical: str | Sequence[str] | None = None,
    date_format: str | None = None,
    delimiter: str | None = None,
    decimal: str = ".",
    encoding: str = "utf-8",
    skip: int | None = None,
) -> Log:
    """Read a log with a row for each case and step, in any order.

    source: the path of a CSV, TSV or Parquet file, a pandas or polars frame, or a mapping of columns.
    context: names or globs of the features fixed at an episode's start; [] for none.
    episode: tells cases apart. None makes each row a case.
    step: consecutive numbers, or dates. With no such column, or None, the table's order counts.
    state: one column, or several to combine. With no such column, or None, there is one state.
    action, reward: what was done, and what it paid. `cost` names a column to minimise instead.
    next_state, propensity, censored: by default a column of the keyword's name is used; None ignores it.
    cluster: groups episodes that are not independent, such as a site or a school.
    short_episodes: "ended" or "censored", for episodes that stop early where the log does not say why.
    space: the states, actions, horizon and terminal states. By default they are read off the log.
    allowed: {state: [actions]}; a state that is not listed allows all.
    eligible: {action: a true/false column, fixed in an episode}.
    bins: {a numeric column of the state: its edges, or a number of equally filled bins}.
    categorical: names or globs of context columns that are categories though they hold numbers.
    date_format: the form of the steps' dates, as for `strptime`, unless they start with the year.
    delimiter, decimal, encoding, skip: a text file's separator, decimal mark, encoding and title lines.
    """
    if context is None:
        raise InputError("Name the `context` columns, or give [] for none. They are never guessed.")
    if short_episodes not in (None, "ended", "censored"):
        raise InputError(f"`short_episodes` must be 'ended' or 'censored', found {short_episodes!r}.")
    if not isinstance(space, Space | None):
        raise InputError(f"`space` must be a Space(states, actions, horizon), found {space!r}.")
    if not isinstance(bins, Mapping | None):
        raise InputError(f"`bins` must be {{column: edges or a number of bins}}, found {bins!r}.")
    named = {
        "episode": episode,
        "step": step,
        "state": state,
        "action": action,
        "reward": reward,
        "cost": cost,
        "next_state": next_state,
        "propensity": propensity,
        "censored": censored,
        "cluster": cluster,
    }
    expected = [name for given in (context, *named.values()) for name in names_in(given)]
    with _opened(
        source, expected, delimiter=delimiter, decimal=decimal, encoding=encoding, skip=skip
    ) as table:
        roles = assign(table, context, named, bool(bins))
        if not len(table):
            raise InputError(f"{table.title} is empty: it has column names but no rows.")
        episode_column, step_column = (
            None if n is None else table.column(n) for n in (roles.episode, roles.step)
        )
        order = in_order(len(table), episode_column, step_column, date_format)
        states = read_states(table, order, roles.state, roles.next_state, bins or {}, space)
        steps = read_steps(table, roles, order, states, space, short_episodes)

        fixed = _contexts(table, roles, order, steps.cases, categorical)
        encoder = Encoder.learn(fixed, roles.encoding_order)
        names = {role: getattr(roles, role) for role in vars(ColumnNames())}
        names["state"] = roles.state[0] if roles.state and states.rule is None else None
        schema = Schema.declare(
            steps.space,
            encoder,
            allowed,
            eligible,
            cost=cost is not None,
            state_rule=states.rule,
            names=ColumnNames(**{role: name for role, name in names.items() if name}),
        )
        for _, name in schema.eligibility:
            if (found := table.resolve(name, "`eligible` names it.")) not in fixed:
                column = table.column(found)
                fixed[found] = order.at_first(column, column.truths(), _LEAK).take(steps.cases)
        cases = schema.cases(MappingTable(fixed or {"episode": steps.cases}))
        episodes = Episodes(
            contexts=cases.contexts,
            eligible=cases.eligible,
            lengths=steps.lengths,
            censored=steps.censored,
            ids=order.ids[steps.cases],
            cluster=None
            if roles.cluster is None
            else _clusters(table.column(roles.cluster), order)[steps.cases],
            step=order.step[steps.kept],
            state=states.here[steps.kept],
            action=steps.action,
            reward=schema.sign * steps.reward,
            following=steps.following,
            propensity=steps.propensity,
        )
        if schema.eligibility:
            possible = (episodes.eligible[episodes.case] & schema.allowed[episodes.state]).any(1)
            if not possible.all():
                row = order.rows[steps.kept][possible.argmin()]
                raise InputError(
                    f"{table.place(None, row)}: {schema.no_action(episodes.state[possible.argmin()])}"
                )
    return Log(schema, episodes, {name: cells[steps.kept] for name, cells in states.measured.items()})


@contextmanager
def _opened(source: Any, expected: list[str], **dialect: Any) -> Iterator[Table]:
    if isinstance(source, str | os.PathLike):
        from tailorplan.tables.files import Dialect, open_file

        with open_file(source, Dialect(**dialect), expected) as file:
            yield file
    elif (table := named_table(source)) is not None:
        table.decimal = dialect["decimal"]
        yield table
    else:
        raise InputError(
            f"`read_log` needs a file's path, or a pandas or polars frame; found {type(source).__name__}."
        )


def _contexts(
    table: Table, roles: Roles, order: Order, cases: np.ndarray, categorical: Any
) -> dict[str, Column]:
    """Each context column's value for each of the episodes `cases`."""
    declared = {name for pattern in names_in(categorical) for name in table.expand(pattern, "categorical")}
    if stray := declared.difference(roles.context):
        raise InputError(f"`categorical` names {min(stray)!r}, which is not part of the `context`.")
    columns = {}
    for name in roles.context:
        column = table.column(name, numeric=name not in declared)
        column = replace(column, categorical=True) if name in declared else column.typed()
        keys = np.where(column.gaps(), np.nan, column.distinct()[1]) if column.categorical else column.values
        columns[name] = order.at_first(column, keys, _LEAK).take(cases)
    return columns


def _clusters(column: Column, order: Order) -> np.ndarray:
    """(n,) each episode's cluster, as a code."""
    codes = column.identities("a cluster's label")[1]
    order.at_first(column, codes, "An episode belongs to one cluster; use its first.")
    return codes[order.rows[order.first]]
