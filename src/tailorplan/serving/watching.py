"""Read the rows that `check` is given: as a log if they have outcomes, or else as cases to decide."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import fields
from typing import Any

import numpy as np

from tailorplan.data.schema import Schema
from tailorplan.data.table import Table, as_table, folded
from tailorplan.deciding.baseline import Baseline, Watched
from tailorplan.errors import InputError
from tailorplan.policy import Policy
from tailorplan.tables.files import Dialect, open_file
from tailorplan.tables.log import Log
from tailorplan.tables.placing import Links
from tailorplan.tables.reading import read_log
from tailorplan.tables.views import Rows

_CASES, _ROWS = 20_000, 100_000  # more would show no change that matters


def watched(policy: Policy, baseline: Baseline, rows: Any, options: Mapping[str, Any]) -> Watched:
    """A sample of a `Log`, a file or a frame. `options` are keywords of `read_log`."""
    schema = policy.schema
    with ExitStack() as stack:
        if isinstance(rows, str | os.PathLike):
            dialect = Dialect(**{f.name: options[f.name] for f in fields(Dialect) if f.name in options})
            rows = stack.enter_context(open_file(rows, dialect, schema.columns_read, schema.encoder.columns))
        if not isinstance(rows, Log):
            table = as_table(rows, schema.encoder.columns)
            if not len(table):
                raise InputError(f"{table.title} is empty: it has column names but no rows.")
            keywords = schema.declarations | schema.reading | {"decimal": table.decimal} | dict(options)
            if not _has_outcomes(schema, table, keywords):
                return _cases(policy, table)
            rows = read_log(table, **_defaults(schema, baseline, table) | _present(keywords, table))
    return Watched.of_log(schema, policy.learned, rows.episodes_in(schema), _CASES, _ROWS)


def _has_outcomes(schema: Schema, table: Table, keywords: Mapping[str, Any]) -> bool:
    def filled(name: str) -> bool:
        listed = (column for own, columns in schema.wide if folded(own) == folded(name) for column in columns)
        found = filter(None, map(table.find, filter(None, [name, *listed])))
        return any(not table.column(column).gaps().all() for column in found)

    outcome = keywords.get("cost") or keywords.get("reward", "reward")
    return filled(keywords.get("action", "action")) and filled(outcome)


def _defaults(schema: Schema, baseline: Baseline, table: Table) -> dict[str, Any]:
    """What the policy's log needed to be read, but its schema does not say."""
    lone = schema.space.horizon == 1 and not table.find(schema.names.episode)
    return {"short_episodes": "ended" if baseline.ended else "censored"} | ({"episode": None} if lone else {})


def _present(keywords: dict[str, Any], table: Table) -> dict[str, Any]:
    """The keywords, less those for columns that the table lacks and `check` can do without."""
    spare = ("propensity", "cluster", "weight", "next_state", "censored")
    named = {role: np.ravel(keywords[role]) for role in spare if keywords.get(role) and not keywords["wide"]}
    absent = {"outcomes", *(role for role, names in named.items() if not all(map(table.find, names)))}
    return {role: value for role, value in keywords.items() if role not in absent}


def _cases(policy: Policy, table: Table) -> Watched:
    schema = policy.schema
    if len(table) > _ROWS:
        case = Links(schema, table, None).case
        table = Rows(
            table, np.flatnonzero(np.random.default_rng(0).random(len(table))[case] < _ROWS / len(table))
        )
    asked = policy.ask(table)
    rows, own = np.flatnonzero(~asked.idle), np.arange(len(asked.at))
    first = own if asked.wide else asked.links.first
    clusters = asked.cases.table.find(schema.names.cluster or "")
    group = asked.cases.table.column(clusters).distinct()[1] if clusters else first
    group = np.unique(group[rows], return_inverse=True)[1]
    return Watched(schema, policy.learned, asked.at.take(rows), group, (first == own)[rows])
