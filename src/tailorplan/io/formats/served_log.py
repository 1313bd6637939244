"""The service's SQLite log: the SQL that groups its decisions into episodes, also for a file of 0.2.0."""

import re
import sqlite3
from dataclasses import dataclass

from tailorplan.io.arrow import literal

APPLICATION = int.from_bytes(b"tpln")
"""SQLite's `application_id` of such a file."""

ACTION, REWARD, ENDED, EVENTS = "(action)", "(reward)", "(ended)", "(events)"
"""Keys of an outcome that are no user's column."""


def cell(record: str, key: str) -> str:
    """An expression for one value in a column of JSON."""
    return f"""json_extract({record}, {literal(f'$."{key}"')})"""


TAKEN = f"coalesce({cell('outcome', ACTION)}, action)"
IS_PAID = f"({cell('outcome', REWARD)} is not null)"
HAS_ENDED = f"coalesce({cell('outcome', ENDED)}, 0)"
# Where most due outcomes never came, only the user knows if they are lost or if nothing happened.
CENSORED = (
    "case when not is_last then 0 when not finished then 1 "
    "when unpaid and sparse then iif(ended, 0, null) else unpaid end"
)

_RELEASED_VIEW = re.compile(
    r"filter \(where (?P<lapse>ended|ended or not paid)\).*?where (?P<whole>true|lapses = 0.*?)\n.*?"
    r"\)\s+select (?P<columns>episode .*) from kept where any_paid",
    re.DOTALL,
)
_RELEASED_CENSORED = re.compile(r"\(is_last and not ended and not (?:0|\(number = (\d+) and paid\))\)")


@dataclass(frozen=True)
class Grouping:
    """What decides which rows of the table `decisions` are one episode."""

    horizon: int | None  # None in an ongoing programme
    timed: bool  # the steps are times
    outcome_at_end: bool

    def log(self, columns: str) -> str:
        """A query for these expressions on each row that is part of an episode."""
        unpaid = "not last_value(paid) over whole" if self.outcome_at_end else "not min(paid) over whole"
        over = "ended" if self.horizon is None else f"ended or count(*) over whole >= {self.horizon}"
        return f"""{self._placed()}, kept as (
            select *, lead(cells) over whole as following, lead(cells) over whole is null as is_last,
                {unpaid} as unpaid, {over} as finished, first_value(step) over whole as begun,
                max({cell("outcome", REWARD)}) over whole as highest
            from placed where reason is null
            window whole as (
                partition by episode, run order by position
                rows between unbounded preceding and unbounded following
            )
        )
        select {columns} from kept order by joined, position"""

    def left_out(self) -> str:
        """A query for each of the other rows, with the reason."""
        return f"{self._placed()} select episode, step, reason from placed where reason is not null"

    def _placed(self) -> str:
        """Each row with its `run`, which counts its case's earlier episodes, and any `reason` to drop it.

        With no horizon, the rows after a missing outcome begin a new episode, unless most are missing.
        """
        horizon, final = self.horizon, self.outcome_at_end
        ongoing, one_step = horizon is None, horizon == 1
        due = (
            "true"
            if not final or one_step
            else "ended"
            if horizon is None
            else f"(ended or number = {horizon - 1})"
        )
        lapse = "ended or not (paid or sparse)" if ongoing and not final else "ended"
        reasons = {"twice": "its time is in the log twice"}
        if not one_step and not (ongoing and self.timed):
            reasons["run > 0"] = "an earlier step ended the case" + ", or has no outcome" * ongoing
            reasons |= {} if self.timed else {"number != position": "an earlier step is not in the log"}
            reasons |= {} if ongoing else {f"number >= {horizon}": "it is past the horizon"}
        reason = " ".join(f"when {test} then {literal(text)}" for test, text in reasons.items())
        return f"""
        with marked as (
            select episode, step, position, action, propensity, time, cells, outcome, rowid as arrival,
                {IS_PAID} as paid, {HAS_ENDED} as ended, {TAKEN} as taken,
                dense_rank() over by_time - 1 as number,
                position is lag(position) over by_time as twice,
                min(rowid) over (partition by episode) as joined,
                first_value(cells) over by_time as opening
            from decisions window by_time as (partition by episode order by position)
        ), habit as (
            select coalesce(avg(not paid) > 0.5, 0) as sparse from marked
            where {due} and arrival <= (select max(rowid) from decisions where {IS_PAID})
        ), counted as (
            select *, {"number" if one_step else f"count(*) filter (where {lapse}) over before"} as
            run from marked, habit window before as (
                partition by episode order by position rows between unbounded preceding and 1 preceding
            )
        ), placed as (select *, case {reason} end as reason from counted)"""


def prepared(connection: sqlite3.Connection) -> tuple[str, ...]:
    """Make the view `log` whole for this connection, and say which rows are not in it.

    The view of 0.2.0 dropped every episode with no outcome. A temporary one with its columns takes its
    place, so the file does not change. Another program's database is left alone.
    """
    views = dict(connection.execute("select name, sql from sqlite_master where type = 'view'"))
    if connection.execute("pragma application_id").fetchone() != (APPLICATION,):
        return ()
    if found := _RELEASED_VIEW.search(views.get("log", "")):
        columns = found["columns"].replace(
            "iif(lapses > 0, ' after gap ' || lapses,", "iif(run > 0, ' after gap ' || run,", 1
        )
        last = next(iter(_RELEASED_CENSORED.findall(columns)), "")
        grouping = Grouping(
            int(last) + 1 if last else None, "position" not in found["whole"], found["lapse"] == "ended"
        )
        columns = _RELEASED_CENSORED.sub(f"({CENSORED})", columns, count=1)
        columns = columns.replace(', ended as "', ', ended and not unpaid as "', 1)
        columns += ", time as decided_at" * ('"decided_at"' not in columns)
        connection.execute(f"create temp view log as {grouping.log(columns)}")
        connection.execute(f"create temp view left_out as {grouping.left_out()}")
    elif "left_out" not in views:
        return ()
    counts = connection.execute("select reason, count(*) from left_out group by reason")
    return tuple(f"left out of the service's log, since {reason}: {n:,} rows" for reason, n in counts)
