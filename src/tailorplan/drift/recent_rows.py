"""Read the rows that `check` is given: as a log if they have outcomes, or else as cases to decide."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np

from tailorplan.data.schema import Schema, by_step
from tailorplan.data.spec import names_in
from tailorplan.data.table import MappingTable, Table, as_table
from tailorplan.deciding.drift_reference import DriftReference, Sample
from tailorplan.errors import InputError
from tailorplan.ingest.histories import Links
from tailorplan.ingest.log import Log
from tailorplan.ingest.reading import read_log
from tailorplan.ingest.views import Rows
from tailorplan.ingest.wide import is_wide
from tailorplan.io.files import Dialect, open_file
from tailorplan.policy import Policy

_CASES, _ROWS = 20_000, 100_000  # more would show no change that matters
_ROLES = (
    "episode",
    "step",
    "action",
    "reward",
    "cost",
    "propensity",
    "next_state",
    "ended",
    "censored",
    "cluster",
    "weight",
)


@contextmanager
def opened(schema: Schema, rows: Any, options: Mapping[str, Any]) -> Iterator[Log | Table]:
    """A `Log` as it is, and a file or a frame as a table. `options` are keywords of `read_log`."""
    if isinstance(rows, str | os.PathLike):
        dialect = Dialect(**{f.name: options[f.name] for f in fields(Dialect) if f.name in options})
        with open_file(rows, dialect, schema.columns_read, schema.encoder.columns) as table:
            yield table
    else:
        yield rows if isinstance(rows, Log) else as_table(rows, schema.encoder.columns)


def as_log(
    schema: Schema, baseline: DriftReference, source: Log | Table, options: Mapping[str, Any]
) -> Log | Table:
    """The rows as a log if they have actions and outcomes, and otherwise as they are."""
    if not len(source):
        raise InputError("There are no rows to check. Give recent cases, or a recent log.")
    if isinstance(source, Table):
        keywords = _keywords(schema, source) | dict(options)
        if _has_outcomes(schema, source, keywords):
            return read_log(source, **_defaults(schema, baseline, source) | keywords)
    return source


def sampled(policy: Policy, source: Log | Table) -> tuple[Sample, Table]:
    """A sample of the rows, and one of the cases' contexts before imputation.

    Rows that await their outcome count too: those that have one may be other kinds of case.
    """
    schema = policy._schema
    if isinstance(source, Table):
        return _as_cases(policy, source)
    contexts = source.episodes.contexts[np.random.default_rng(0).permutation(len(source))[:_CASES]]
    return (
        Sample.of_log(schema, policy._learned, source.episodes_in(schema), _CASES, _ROWS),
        MappingTable(source.schema.encoder.decode(contexts)),
    )


def _has_outcomes(schema: Schema, table: Table, keywords: Mapping[str, Any]) -> bool:
    def filled(name: str) -> bool:
        found = filter(None, map(table.find, filter(None, [name, *by_step(schema.wide, name)])))
        return any(not table.column(column).gaps().all() for column in found)

    outcome = keywords.get("cost") or keywords.get("reward", "reward")
    return filled(keywords.get("action", "action")) and filled(outcome)


def _defaults(schema: Schema, baseline: DriftReference, table: Table) -> dict[str, Any]:
    """What the policy's log needed to be read, but its schema does not say."""
    lone = schema.space.horizon == 1 and schema.column_in(table, "episode") is None
    return {"short_episodes": "ended" if baseline.ended else "censored"} | ({"episode": None} if lone else {})


def _keywords(schema: Schema, table: Table) -> dict[str, Any]:
    """How the policy's log was read. Where the table lacks a part's column, the default name is used."""
    keywords = schema.declarations | schema.reading | {"decimal": table.decimal, "outcomes": None}
    if not is_wide(schema, table):
        for role in filter(keywords.get, _ROLES):
            if not all(map(table.find, names_in(keywords[role]))):
                del keywords[role]
    return keywords | ({"cost": "cost"} if schema.cost and "cost" not in keywords else {})


def _as_cases(policy: Policy, table: Table) -> tuple[Sample, Table]:
    """As `decide` reads them."""
    schema = policy._schema
    if len(table) > _ROWS:
        case = Links(schema, table, None).case
        draws = np.random.default_rng(0).random(len(table))[case]
        table = Rows(table, np.flatnonzero(draws < _ROWS / len(table)))
    asked = policy._ask(table)
    rows, own = np.flatnonzero(~asked.idle), np.arange(len(asked.obs))
    first = own if asked.wide else asked.links.first
    clusters = asked.cases.table.find(schema.names.cluster or "")
    group = asked.cases.table.column(clusters).distinct()[1] if clusters else first
    group = np.unique(group[rows], return_inverse=True)[1]
    seen = Sample(schema, policy._learned, asked.obs.take(rows), group, (first == own)[rows])
    return seen, Rows(asked.cases.table, rows[seen.earliest])
