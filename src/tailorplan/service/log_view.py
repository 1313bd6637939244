"""The SQL that shows the service's decisions and outcomes as an ordinary log."""

from collections.abc import Sequence

from tailorplan.data.schema import Schema
from tailorplan.data.table import folded
from tailorplan.errors import InputError
from tailorplan.io.arrow import identifier, literal
from tailorplan.service.entries import (
    ACTION,
    ENDED,
    REWARD,
    case_columns,
    fixed_columns,
    json_key,
    outcome_columns,
)

_MOST_COLUMNS = 2_000


def log_view(schema: Schema, earlier: Sequence[str]) -> tuple[str, list[str]]:
    """The query, and the user's columns that it has besides those with a part of their own.

    An episode runs from its first step to its end, a step that is missing, or a row with no outcome yet.
    Such a row still tells where the one before it led. In a programme with no horizon, the rows after it
    make a new episode. What is fixed within an episode is taken from its first row.
    """
    names, last = schema.names, schema.space.horizon - 1
    over = "0" if schema.ongoing else f"(number = {last} and paid)"
    censored = f"(is_last and not ended and not {over})"
    parts = {
        names.episode: "episode || iif(lapses > 0, ' after gap ' || lapses, '')",
        names.step: "step",
        names.action: "taken",
        # An action that was overruled had no known probability.
        names.propensity: "iif(taken = action, propensity, null)",
        names.reward: _cell("outcome", REWARD),
        names.observed or names.censored: f"not {censored}" if names.observed else censored,
    }
    if names.ended:
        parts[names.ended] = "ended"
    taken, others, fixed = set(map(folded, parts)), {}, set(fixed_columns(schema))
    for name in (*case_columns(schema), *outcome_columns(schema), *earlier):
        if folded(name) not in taken:
            taken.add(folded(name))
            records = ["opening"] if name in fixed else ["outcome", "cells"]
            others[name] = f"coalesce({', '.join(_cell(record, json_key(name)) for record in records)}, null)"
    if len(taken) > _MOST_COLUMNS:
        raise InputError(
            f"The log would have {len(taken):,} columns, and SQLite's limit is {_MOST_COLUMNS:,}. Leave "
            "--log out, and keep each reply beside its case."
        )
    columns = ", ".join(f"{sql} as {identifier(name)}" for name, sql in (parts | others).items())
    paid = f"{_cell('outcome', REWARD)} is not null"
    lapse = "ended" if schema.outcome_at_end else "ended or not paid"
    whole = "lapses = 0" + ("" if schema.clock else " and number = position")
    query = f"""
        with marked as (
            select *, rowid as arrival, {paid} as paid, coalesce({_cell("outcome", ENDED)}, 0) as ended,
                coalesce({_cell("outcome", ACTION)}, action) as taken
            from decisions
        ), counted as (
            select *, count(*) over before as number,
                count(*) filter (where {lapse}) over before as lapses,
                min(arrival) over (partition by episode) as joined,
                first_value(cells) over (partition by episode order by position) as opening
            from marked
            window before as (
                partition by episode order by position rows between unbounded preceding and 1 preceding
            )
        ), kept as (
            select *, number = max(number) over run as is_last, max(paid) over run as any_paid
            from counted
            where {"true" if schema.ongoing and schema.clock else whole}
            window run as (partition by episode, lapses)
        )
        select {columns} from kept where any_paid order by joined, position
    """
    return query, list(others)


def _cell(record: str, key: str) -> str:
    return f"""json_extract({record}, {literal(f'$."{key}"')})"""
