"""`timeline`: tables of events, joined into a long table of decisions."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from tailorplan.data.matched_shares import ACTION_CENSORED, ACTION_DELAY
from tailorplan.data.table import folded
from tailorplan.errors import InputError, whole_number
from tailorplan.timelines.cohort import Cohort, read_cohort
from tailorplan.timelines.decision_times import (
    AWAITED,
    NOTHING,
    Moments,
    at_events,
    followed_until,
    on_grid,
    read_actions,
)
from tailorplan.timelines.events import Events
from tailorplan.timelines.recipe import read_recipe
from tailorplan.timelines.scanning import Scanner, Use
from tailorplan.timelines.time_axis import ALWAYS, NEVER, Axis, Span
from tailorplan.timelines.timeline_table import Timeline, account
from tailorplan.timelines.windows import After, Before

_OWN = ("episode", "step", "action", "reward", "censored")


def timeline(
    cases: Any,
    *,
    case: str | None = None,
    time: str | None = None,
    action: Events | None = None,
    reward: Events | None = None,
    measurements: Mapping[str, Events] | None = None,
    outcomes: Mapping[str, Events] | None = None,
    columns: str | Sequence[str] | None = None,
    every: str | float | timedelta | None = None,
    nothing: Any = None,
    steps: int | None = None,
    start: Any = None,
    end: Any = None,
    lost: Any = None,
    until: Any = None,
    at: Any = None,
    timezone: str | None = None,
    date_format: str | None = None,
) -> Timeline:
    """Turn tables of timestamped events into a log, with a row for each case and decision.

    Args:
        cases: A table with a row for each case; or `Events`, of which each case's earliest gives its row.
            Or the path of a recipe, a .toml file that holds these keywords; those given here prevail.
        case: The column of ids, in every table.
        time: The column of times, in every table of events.
        action: What was done. Each of these events is a decision, unless `every` is given.
        reward: What each decision earned, from its action on. An event pays only the latest decision.
        measurements: {a name: the events to sum up}, of those known strictly before each decision.
        outcomes: {a name: the events to sum up}, over windows like the reward's.
        columns: Names or globs of the cases' own columns to keep. By default all.
        every: The length of a period, such as "7d". Each has one decision, from the case's start on.
        nothing: The label of a period with no action. By default "none", or 0 where actions are numbers.
        steps: The most decisions that a case has.
        start: When each case entered: a column of `cases`, `Events`, or one time for all. By default the
            cases' own `time` column if they have one, and else the first action.
        end: When a case ended, and has no future, in the same forms. The earliest event counts.
        lost: When a case was lost to follow-up, so that its future is unknown, in the same forms.
        until: The export's end. A window that is still open then has no reward yet. By default just after
            the latest row of the actions, measurements and outcomes.
        at: Gives the cases that are to be decided at this time, in place of `until`: their rows so far, and
            a newest row with no action, which the column `due` marks.
        timezone: The zone of the times that have none, and of the calendar, such as "Europe/Rome".
        date_format: The form of the times, as for `strptime`, unless they start with the year.

    Returns:
        The columns `episode`, `step`, the time, the cases' own, the measurements, `action`, `reward`, the
        outcomes and `censored`, sorted by case and time. Print it to see which events were used.

    Examples:
        >>> offers = {"id": [1, 1], "at": ["2024-01-10", "2024-01-20"], "kind": ["mail", "call"]}
        >>> orders = {"id": [1, 1], "at": ["2024-01-12", "2024-01-22"], "amount": [7, 20]}
        >>> paid = Events(orders, "amount", "sum", within="14d")
        >>> shared = {"case": "id", "time": "at", "until": "2024-02-01"}
        >>> timeline({"id": [1]}, action=Events(offers, "kind"), reward=paid, **shared)["reward"].tolist()
        [7.0, nan]
    """
    keywords = dict(locals())
    if isinstance(cases, str | os.PathLike) and Path(cases).suffix.lower() == ".toml":
        given = {name: value for name, value in keywords.items() if value is not None and name != "cases"}
        return timeline(**recipe_at(Path(cases)) | given)
    if not (isinstance(case, str) and isinstance(time, str)):
        raise InputError("`timeline` needs `case` and `time`: the names of the columns of ids and of times.")
    if every is None and nothing is not None:
        raise InputError("`nothing` labels a period with no action, so it needs `every`.")
    period = None if every is None else Span.of(every, "`every`")
    steps = None if steps is None else whole_number(steps, "steps", 1)
    entry = Use("cases", cases if isinstance(cases, Events) else Events(cases))
    (acts, pays), before = _uses({"action": action, "reward": reward}), _uses(measurements, "measurements")
    after, acts.gap_words = [pays, *_uses(outcomes, "outcomes")], False
    bounds = {
        name: Use(name, given) if isinstance(given := keywords[name], Events) else given
        for name in ("start", "end", "lost")
    }
    timing = [acts, *(use for use in bounds.values() if isinstance(use, Use))]
    for use in (entry, *timing):
        if use.events.how or use.events.within is not None:
            raise InputError(f"`{use.name}` takes single events, so it has no `how` or `within`.")
    uses = [entry, *timing, *before, *after]

    with Axis(timezone) as axis, Scanner(uses, axis, case, time, date_format) as scanner:
        cohort = read_cohort(scanner, entry, columns, bounds, isinstance(cases, Events))
        added = ["due"] * (at is not None) + [use.name for use in (*before, *after[1:])]
        _refuse_repeats([*_OWN, *cohort.columns, *added], [use.name for use in uses])
        scanner.until = stop = _export_end(scanner, [acts, *before, *after], until, at)
        events, labels = read_actions(scanner, acts, cohort)
        if period is None:
            decisions = at_events(events, cohort, None if at is None else stop)
            if steps is not None:
                decisions = decisions.take(decisions.step < steps)
            fates: dict[str, Any] = {
                "after the last step": len(events) - np.count_nonzero(decisions.action >= 0)
            }
        else:
            decisions, fates = on_grid(events, cohort, axis, period, steps, stop, at is not None)
        del events
        if at is not None:
            decisions, fates["of a case that is not due"] = _due(decisions, cohort, stop)
        for fate, count in (fates | {"used": np.count_nonzero(decisions.action >= 0)}).items():
            acts.count(fate, count)
        _count_cases(entry, cohort, decisions, "not due" if at is not None else "with no decision")
        if not len(decisions) and at is None:
            raise InputError(f"There is no decision to make a row of.\n{account(_summary([entry, acts]))}")

        followed = followed_until(cohort, stop)
        looks = {use: Before(scanner, use, decisions, cohort) for use in before}
        waits = {use: After(scanner, use, decisions, cohort, followed) for use in after}
        for use, block in scanner.blocks([*before, *after]):
            (looks.get(use) or waits[use]).add(block)
        censored = _censored(decisions, waits[pays].awaited, followed, stop, steps, period)
        measured = {use.name: looks.pop(use).column() for use in before}
        earned = {name: cells for use in after for name, cells in waits.pop(use).columns().items()}
        when, (ends,) = axis.shown(decisions.time), axis.shown(np.array([stop]))

    table = {"episode": cohort.ids[decisions.case], "step": decisions.step}
    if folded(time) not in map(folded, [*_OWN, *cohort.columns, *added]):
        table[time] = when
    table |= {name: cells[decisions.case] for name, cells in cohort.columns.items()}
    table |= {**measured, "action": _labelled(decisions.action, labels, nothing), **earned}
    if at is not None:
        heading = f"{decisions.last.sum():,} cases are due, with {len(decisions):,} rows so far."
        return Timeline(table | {"due": decisions.last}, _summary(uses), heading)
    heading = (
        f"{len(decisions):,} decisions of {decisions.last.sum():,} cases, up to "
        f"{str(ends)[:19].removesuffix('T00:00:00')}. {censored.sum():,} cases are censored."
    )
    if period is not None:
        table |= _waiting(decisions, cohort)
    return Timeline(table | {"censored": censored}, _summary(uses), heading)


def recipe_at(path: Path) -> dict[str, Any]:
    """The keywords of `timeline` that a TOML file holds."""
    return read_recipe(path, ["cases", *(timeline.__kwdefaults__ or ())])


def _uses(named: Any, keyword: str = "") -> list[Use]:
    if not isinstance(named, Mapping | None):
        raise InputError(f"`{keyword}` must be {{a name: Events(...)}}, found {type(named).__name__}.")
    for name, events in (named or {}).items():
        if not isinstance(events, Events):
            raise InputError(
                f"`{name}` must be given as Events(table, column), found {type(events).__name__}."
            )
    return [Use(str(name), events) for name, events in (named or {}).items()]


def _refuse_repeats(*lists: list[str]) -> None:
    for names in lists:
        if repeated := [name for name, times in Counter(map(folded, names)).items() if times > 1]:
            raise InputError(
                f"The timeline would have {repeated[0]!r} twice. Rename the measurement or outcome, "
                "or leave the cases' own column out with `columns`."
            )


def _export_end(scanner: Scanner, uses: list[Use], until: Any, at: Any) -> int:
    """Some events are read first, since they say whether a given time with no zone is in UTC."""
    blocks = scanner.blocks([replace(use, tally=Counter()) for use in uses])
    if until is None and at is None:
        return max((block.newest for _, block in blocks), default=ALWAYS) + 1
    next(blocks, None)
    return scanner.axis.moment(until, "`until`") if at is None else scanner.axis.moment(at, "`at`")


def _due(decisions: Moments, cohort: Cohort, at: int) -> tuple[Moments, int]:
    """The rows of the cases that await an action, and the number of actions in the other rows."""
    due = np.zeros(len(cohort.ids), bool)
    due[decisions.case[decisions.action == AWAITED]] = True
    rows = (due & (np.minimum(cohort.end, cohort.lost) >= at))[decisions.case]
    return decisions.take(rows), int(np.count_nonzero(decisions.action[~rows] >= 0))


def _count_cases(entry: Use, cohort: Cohort, decisions: Moments, otherwise: str) -> None:
    entry.count("used", used := np.count_nonzero(decisions.last))
    entry.count("with no start", unstarted := np.count_nonzero(cohort.start == NEVER))
    entry.count(otherwise, len(cohort.ids) - used - unstarted)


def _censored(
    decisions: Moments,
    awaited: np.ndarray,
    followed: np.ndarray,
    until: int,
    steps: int | None,
    period: Span | None,
) -> np.ndarray:
    """True on the last row of a case whose reward is still open, or whose later decisions are unknown.

    A grid goes on after the export. Without one, a case that was followed to the export's end has had all
    its decisions.
    """
    cut_short = followed < (until if period is None else NEVER)
    unfinished = cut_short[decisions.case] & (decisions.step + 1 != steps)
    return decisions.last & (awaited | unfinished)


def _waiting(decisions: Moments, cohort: Cohort) -> dict[str, np.ndarray]:
    """The columns on the cases that ended while an action could still have come, if there are any."""
    delay, ended = decisions.delays(cohort.end)
    if not (delay[ended] < delay[decisions.action >= 0].max(initial=0)).any():
        return {}
    share = np.where(decisions.action == AWAITED, np.nan, delay / (decisions.next - decisions.time))
    return {"action" + ACTION_DELAY: share, "action" + ACTION_CENSORED: ended}


def _labelled(action: np.ndarray, labels: np.ndarray, nothing: Any) -> np.ndarray:
    if nothing is None:
        nothing = 0 if len(labels) and labels.dtype.kind in "biuf" else "none"
    if (action >= 0).all():
        return labels[action]
    if labels.dtype.kind == "f" and not isinstance(nothing, str):
        return np.append(labels, [nothing, np.nan])[action]
    known = np.array([*labels.tolist(), None, None], object)
    known[NOTHING] = type(known[0])(nothing) if labels.dtype == bool and nothing == 0 else nothing
    return known[action]


def _summary(uses: list[Use]) -> dict[str, dict[str, int]]:
    return {use.name: {"used": 0, **use.tally} for use in uses}
