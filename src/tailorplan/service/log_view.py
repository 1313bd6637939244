"""The SQL that shows the service's decisions and outcomes as an ordinary log."""

from collections.abc import Sequence

from tailorplan.data.schema import Schema
from tailorplan.data.table import folded
from tailorplan.errors import InputError
from tailorplan.ingest.steps.parsing import YEARS
from tailorplan.io.arrow import identifier, literal
from tailorplan.service.entries import (
    ACTION,
    ENDED,
    EVENTS,
    REWARD,
    case_columns,
    fixed_columns,
    has_plain_states,
    is_one_step,
    json_key,
    outcome_columns,
    storable,
)

_MOST_COLUMNS = 2_000


def _cell(record: str, key: str) -> str:
    return f"""json_extract({record}, {literal(f'$."{key}"')})"""


TAKEN = f"coalesce({_cell('outcome', ACTION)}, action)"
_PAID = f"({_cell('outcome', REWARD)} is not null)"
_ENDED = f"coalesce({_cell('outcome', ENDED)}, 0)"


def log_view(schema: Schema, earlier: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The queries of the views `log` and `left_out`, and the user's columns with no part of their own.

    Each row of the table is in one of the two. What is fixed in an episode is taken from its first row.
    """
    names, reward = schema.names, _cell("outcome", REWARD)
    # Where most due outcomes never came, only the user knows if they are lost or if nothing happened.
    censored = (
        "case when not is_last then 0 when not finished then 1 "
        "when unpaid and sparse then iif(ended, 0, null) else unpaid end"
    )
    parts = {
        names.episode: "episode || iif(run > 0, ' from ' || begun, '')",
        names.step: _step(schema),
        names.action: "taken",
        # An action that was overruled had no known probability.
        names.propensity: "iif(taken = action, propensity, null)",
        names.reward: f"iif(is_last, {reward}, nullif({reward}, 0))" if schema.outcome_at_end else reward,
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
    unpaid = "not last_value(paid) over whole" if schema.outcome_at_end else "not min(paid) over whole"
    over = "ended" if schema.ongoing else f"ended or count(*) over whole >= {schema.space.horizon}"
    log = f"""{_placed(schema)}, kept as (
            select *, lead(cells) over whole as following, lead(cells) over whole is null as is_last,
                {unpaid} as unpaid, {over} as finished, first_value(step) over whole as begun
            from placed where reason is null
            window whole as (
                partition by episode, run order by position
                rows between unbounded preceding and unbounded following
            )
        )
        select {columns} from kept order by joined, position"""
    left_out = f"{_placed(schema)} select episode, step, reason from placed where reason is not null"
    return {"log": log, "left_out": left_out}, list(others)


def awaiting_count(schema: Schema) -> str:
    """An expression for the decisions with no outcome. Where a case has one outcome, its newest counts."""

    def count(table: str) -> str:
        later = f"select 1 from {table} where episode = here.episode and position > here.position"
        newest = f"and not exists ({later})" if schema.outcome_at_end and not is_one_step(schema) else ""
        return f"(select count(*) from {table} as here where policy is not null and not {_PAID} {newest})"

    return f"{count('decisions')} + {count('carried')}"


def open_cases(schema: Schema, since: str) -> str:
    """A query on the table `known` for the cases that may go on, or be paid, or were decided `since` then."""
    over = f"max({_ENDED})" + ("" if schema.ongoing else f" or count(*) >= {schema.space.horizon}")
    paid = f"{'max' if schema.outcome_at_end else 'min'}({_PAID}) and max({_cell('outcome', EVENTS)}) is null"
    return f"""select episode from known group by episode
        having max(time) > {literal(since)} or not (({over}) and {paid})"""


def _placed(schema: Schema) -> str:
    """Each row with its `run`, which counts its case's earlier episodes, and any `reason` to leave it out.

    With no horizon, the rows after a missing outcome begin a new episode, unless most outcomes are missing.
    """
    horizon, final = schema.space.horizon, schema.outcome_at_end
    due = "true" if not final or is_one_step(schema) else f"(ended or number = {horizon - 1})"
    lapse = "ended or not (paid or sparse)" if schema.ongoing and not final else "ended"
    reasons = {"twice": "its time is in the log twice"}
    if not is_one_step(schema) and not (schema.ongoing and schema.clock):
        reasons["run > 0"] = "an earlier step ended the case" + ", or has no outcome" * schema.ongoing
        if schema.clock:
            reasons[f"number >= {horizon}"] = "it is past the horizon"
        else:
            reasons["number != position"] = "an earlier step is not in the log"
            reasons |= {} if schema.ongoing else {f"number >= {horizon}": "it is past the horizon"}
    reason = " ".join(f"when {test} then {literal(text)}" for test, text in reasons.items())
    return f"""
        with marked as (
            select episode, step, position, action, propensity, time, cells, outcome, rowid as arrival,
                {_PAID} as paid, {_ENDED} as ended, {TAKEN} as taken,
                dense_rank() over by_time - 1 as number,
                position is lag(position) over by_time as twice,
                min(rowid) over (partition by episode) as joined,
                first_value(cells) over by_time as opening
            from decisions window by_time as (partition by episode order by position)
        ), habit as (
            select coalesce(avg(not paid) > 0.5, 0) as sparse from marked
            where {due} and arrival <= (select max(rowid) from decisions where {_PAID})
        ), counted as (
            select *, {"number" if is_one_step(schema) else f"count(*) filter (where {lapse}) over before"} as
            run from marked, habit window before as (
                partition by episode order by position rows between unbounded preceding and 1 preceding
            )
        ), placed as (select *, case {reason} end as reason from counted)"""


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
        return f"coalesce({_cell('cells' if is_one_step(schema) else 'opening', key)}, {default})"
    own = f"coalesce({_cell('outcome', key)}, {_cell('cells', key)})"
    if name not in names.next_state or len(space.states) == 1:
        return own
    # The next row is what the next decision saw. A label that is no state only marks the end.
    state = (schema.state_rule.columns if schema.state_rule else [names.state])[names.next_state.index(name)]
    if has_plain_states(schema):
        known = ", ".join(literal(str(storable(label))) for label in space.states)
        own = f"iif(cast({own} as text) in ({known}), {own}, null)"
    return f"case when not is_last then {_cell('following', json_key(state))} when not unpaid then {own} end"
