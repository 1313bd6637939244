"""The SQL that shows the service's decisions and outcomes as an ordinary log."""

from collections.abc import Sequence

from tailorplan.data.schema import Schema
from tailorplan.data.table import folded
from tailorplan.errors import InputError
from tailorplan.ingest.steps.parsing import YEARS
from tailorplan.io.arrow import identifier, literal
from tailorplan.io.formats.served_log import CENSORED, EVENTS, HAS_ENDED, IS_PAID, REWARD, Grouping, cell
from tailorplan.service.entries import (
    case_columns,
    fixed_columns,
    has_plain_states,
    is_one_step,
    json_key,
    outcome_columns,
    storable,
)

_MOST_COLUMNS = 2_000


def log_view(schema: Schema, earlier: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The queries of the views `log` and `left_out`, and the user's columns with no part of their own.

    Each row of the table is in one of the two. What is fixed in an episode is taken from its first row.
    """
    names, reward = schema.names, cell("outcome", REWARD)
    censored = CENSORED
    if schema.follow_up is not None:  # a case's last time is its outcome, and any other was cut short
        reward = f"iif(is_last, {reward if names.start else 'highest'}, null)"
        censored = "case when not is_last then 0 when unpaid and sparse then null else not ended end"
    elif schema.outcome_at_end:
        reward = f"iif(is_last, {reward}, nullif({reward}, 0))"
    parts = {
        names.episode: "episode || iif(run > 0, ' from ' || begun, '')",
        names.step: _step(schema),
        names.action: "taken",
        # An action that was overruled had no known probability.
        names.propensity: "iif(taken = action, propensity, null)",
        names.reward: reward,
        names.observed or names.censored: f"not ({censored})" if names.observed else censored,
    }
    if names.ended:
        parts[names.ended] = "ended and not unpaid"
    taken, others = set(map(folded, parts)), {}
    for name in (*case_columns(schema), *outcome_columns(schema), *earlier):
        if folded(name) not in taken:
            taken.add(folded(name))
            others[name] = _own_column(schema, name)
    parts |= others | ({} if "decided_at" in taken else {"decided_at": "time"})
    if len(parts) > _MOST_COLUMNS:
        raise InputError(
            f"The log would have {len(parts):,} columns, and SQLite's limit is {_MOST_COLUMNS:,}. Leave "
            "--log out, and keep each reply beside its case."
        )
    columns = ", ".join(f"{sql} as {identifier(name)}" for name, sql in parts.items())
    horizon = None if schema.ongoing else schema.space.horizon
    grouping = Grouping(horizon, schema.clock is not None, bool(schema.outcome_at_end))
    return {"log": grouping.log(columns), "left_out": grouping.left_out()}, list(others)


def awaiting_count(schema: Schema) -> str:
    """An expression for the decisions with no outcome. Where a case has one outcome, its newest counts."""

    def count(table: str) -> str:
        later = f"select 1 from {table} where episode = here.episode and position > here.position"
        newest = f"and not exists ({later})" if schema.outcome_at_end and not is_one_step(schema) else ""
        return f"(select count(*) from {table} as here where policy is not null and not {IS_PAID} {newest})"

    return f"{count('decisions')} + {count('carried')}"


def open_cases(schema: Schema, since: str) -> str:
    """A query on the table `known` for the cases that may go on, or be paid, or were decided `since` then."""
    over = f"max({HAS_ENDED})" + ("" if schema.ongoing else f" or count(*) >= {schema.space.horizon}")
    paid = (
        f"{'max' if schema.outcome_at_end else 'min'}({IS_PAID}) and max({cell('outcome', EVENTS)}) is null"
    )
    return f"""select episode from known group by episode
        having max(time) > {literal(since)} or not (({over}) and {paid})"""


def _step(schema: Schema) -> str:
    """One spelling for all times, however each was sent."""
    clock, whole = schema.clock, "position = cast(position as integer)"
    if clock is None:
        first = schema.space.visits[0] if schema.space.visits else schema.space.first_step
        return literal(str(first)) if is_one_step(schema) else "step"
    if clock.date_format:
        return "step"
    number = f"iif({whole}, cast(position as integer), position)"
    form = f"iif({whole}, '%Y-%m-%d', '%Y-%m-%dT%H:%M:%f')"
    date = f"strftime({form}, position * 86400, 'unixepoch')"
    is_year = f"position between {YEARS[0]} and {YEARS[1]}"
    year = f"iif(exists (select 1 from decisions where not {is_year}), {number} || '-01-01', {number})"
    return f"iif({is_year}, {year}, {date})" if clock.calendar else number


def _own_column(schema: Schema, name: str) -> str:
    names, space, key = schema.names, schema.space, json_key(name)
    if name in fixed_columns(schema):
        default = {names.weight: "1", names.cluster: "episode"}.get(name, "null")
        return f"coalesce({cell('cells' if is_one_step(schema) else 'opening', key)}, {default})"
    own = f"coalesce({cell('outcome', key)}, {cell('cells', key)})"
    if name not in names.next_state or len(space.states) == 1:
        return own
    # The next row is what the next decision saw. A label that is no state only marks the end.
    state = (schema.state_rule.columns if schema.state_rule else [names.state])[names.next_state.index(name)]
    if has_plain_states(schema):
        known = ", ".join(literal(str(storable(label))) for label in space.states)
        own = f"iif(cast({own} as text) in ({known}), {own}, null)"
    return f"case when not is_last then {cell('following', json_key(state))} when not unpaid then {own} end"
