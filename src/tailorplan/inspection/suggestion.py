"""The keywords that would read a table as a log, and the doubts about them."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.shared_actions import shares_actions
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.ingest.log import Log
from tailorplan.ingest.reading import read_log
from tailorplan.ingest.roles import FOUND_BY_NAME
from tailorplan.ingest.row_order import Order
from tailorplan.ingest.steps.parsing import date_formats, read_times
from tailorplan.inspection.layouts import Layout
from tailorplan.inspection.profiles import Profile
from tailorplan.inspection.words import hint

_GIVES_AWAY = 0.9  # a correlation with the outcome
_EVIDENCE = 20  # rows

# An option that a refusal may ask for, our answer, and what the user should know about it.
_ANSWERS: list[tuple[str, dict[str, Any], str]] = [
    (
        "--outcome-at-end",
        {"outcome_at_end": True},
        "The reward is the same on all of a case's rows, so it is taken for one final outcome. If each "
        "step pays it, give --no-outcome-at-end.",
    ),
    (
        "--short-episodes",
        {"short_episodes": "ended"},
        "Some cases stop early, and are taken to have ended. If their future is only unknown, give "
        "--short-episodes censored.",
    ),
    ("--timed", {"timed": True}, "The steps are taken for times, which only put a case's rows in order."),
    ("--next-state ''", {"next_state": None}, "The next state does not fit the next row, so it is ignored."),
]


@dataclass(frozen=True)
class Suggestion:
    keywords: dict[str, Any]  # of `read_log`
    parts: dict[str, str]  # {column: its part, or why it has none}
    fixed: dict[str, bool]  # {column: whether it is fixed within a case}, for a long table
    notes: list[str]
    counts: dict[str, Counter]  # {step: rows with each action}
    refusal: str  # what `read_log` says to the keywords; empty if it takes them


def suggest(table: Table, profiles: list[Profile], layout: Layout) -> Suggestion:
    """Sort the columns that have no part into context, measurements and the rest, and try the result."""
    step = layout.roles.get("step")
    formats = date_formats(list(map(str, step.values))) if step and step.kind == "dates" else []
    times = np.arange(len(profiles[0].codes), dtype=float)
    with suppress(InputError):
        if step is not None:
            times = read_times(table.column(step.name).take(np.arange(len(times))), *formats[:1]).values
    rows = _Rows(layout, times)
    fixed = {profile.name: profile.is_fixed(rows.first) for profile in profiles}
    parts, notes = layout.parts, []
    for profile in profiles:
        if profile.name in parts:
            continue
        part, why = _left_out(profile, layout, rows, fixed[profile.name])
        parts[profile.name] = part or ("context" if fixed[profile.name] else "measurement")
        notes += [f"{profile.name!r} {why}"] if why else []

    keywords: dict[str, Any] = {
        "context": [profile.name for profile in profiles if parts[profile.name] == "context"],
        "measurements": [profile.name for profile in profiles if parts[profile.name] == "measurement"],
        "episode": None,
        **{role: None for role in FOUND_BY_NAME if table.find(role) and role not in layout.wide},
        **{role: profile.name for role, profile in layout.roles.items()},
    }
    unread = [each for each in profiles if parts[each.name] in ("an id?", "left out") and fixed[each.name]]
    if "cluster" not in layout.roles and (shared := _sharing_actions(unread, layout, rows)):
        keywords["cluster"], parts[shared.name] = shared.name, "cluster"
        notes = [note for note in notes if not note.startswith(repr(shared.name))]
        notes.append(
            f"Cases with the same {shared.name!r} mostly got their action together, so they are not "
            "independent evidence of its effect. It is taken for the cluster."
        )
    if layout.wide:
        keywords["wide"] = {name: [p and p.name for p in each] for name, each in layout.wide.items()}
        keywords |= {"cost": "cost"} if "cost" in layout.wide else {}
    if formats:
        keywords["date_format"] = formats[0]
    if len(formats) > 1:
        notes.append(f"The dates fit {formats[0]} and {formats[1]} alike. Check --date-format.")
    if (reward := layout.roles.get("reward")) and reward.name != "reward":
        notes.append(f"A higher {reward.name!r} is taken to be better. If lower is, give it as --cost.")
    notes.append(
        "The context must be known before the first action, and a measurement before its own step's."
    )

    log, refusal = _tried(table, keywords, notes)
    return Suggestion(keywords, parts, fixed if layout.is_long else {}, notes, _counts(log, layout), refusal)


class _Rows:
    """How the m rows of a table belong to cases, and what each came to."""

    def __init__(self, layout: Layout, times: np.ndarray) -> None:
        rows = len(times)
        codes = layout.roles["episode"].codes if layout.is_long else np.arange(rows)
        ids, case, lengths = np.unique(codes, return_inverse=True, return_counts=True)
        order = Order(np.lexsort((times, case)), lengths, ids)
        place = order.rows.argsort()
        self.first = order.rows[order.first][case]
        self.is_last, self.step = order.is_last[place], order.step[place]
        self.cases, self.length = len(ids), lengths[case].astype(float)
        paid = [layout.roles.get("reward"), layout.roles.get("cost")]
        paid += [*layout.wide.get("reward", []), *layout.wide.get("cost", [])]
        self.reward = np.nansum(
            [np.zeros(rows), *(p.numbers for p in paid if p and p.numbers is not None)], 0
        )
        self.total = np.bincount(case, self.reward)[case]


def _left_out(profile: Profile, layout: Layout, rows: _Rows, fixed: bool) -> tuple[str, str]:
    """Why a column is no feature, in short and in a sentence; or two empty texts."""
    if len(profile.values) < 2 and profile.gaps in (0, len(profile.codes)):
        return "constant" if profile.values else "empty", ""
    if _is_an_id(profile, rows.cases if fixed else len(profile.codes)):
        return "an id?", "looks like an id or free text, which says nothing about a new case."
    if why := _afterwards(profile, layout, rows, fixed):
        return "afterwards?", f"looks like something known only afterwards: {why}."
    if profile.kind == "dates":
        return "left out", "holds dates. To use it, turn it into a number, such as an age."
    if profile.problem:
        return "left out", f"cannot be used as it is: {profile.problem.partition(', ')[2]}"
    return "", ""


def _sharing_actions(profiles: list[Profile], layout: Layout, rows: _Rows) -> Profile | None:
    """The coarsest of the columns whose groups got their action at once."""
    action = layout.roles.get("action") or next(filter(None, layout.wide.get("action", [])), None)
    found = [
        each
        for each in profiles
        if action and not each.gaps and shares_actions(each.codes, action.codes + 1, rows.step)
    ]
    return min(found, key=lambda each: len(each.values), default=None)


def _is_an_id(profile: Profile, among: int) -> bool:
    """Whether nearly each of so many cases or rows has a label, or a serial number, of its own."""
    values = profile.values
    if profile.kind in ("numbers", "dates") or (profile.kind != "text" and len(values) < 0.9 * among):
        return False
    if profile.kind != "whole numbers":
        return (len(values) >= 10 and profile.kind != "unclear") or bool(hint(profile.name, "case"))
    serial = float(values[-1]) - float(values[0]) < 1.1 * len(values) or len(str(values[0])) > 7
    return bool(hint(profile.name, "case")) or (serial and len(values) >= 10)


def _afterwards(profile: Profile, layout: Layout, rows: _Rows, fixed: bool) -> str:
    if hint(profile.name, "before"):
        return ""
    if hint(profile.name, "after") or profile in layout.late:
        return "its name suggests so"
    outcome = rows.total if fixed else rows.reward
    if profile.correlation(outcome, rows.step) > _GIVES_AWAY or _implies(profile, outcome):
        return "it all but gives the outcome away"
    if fixed and "censored" not in layout.roles and profile.correlation(rows.length) > _GIVES_AWAY:
        return "it all but tells how long the case lasted"
    known, stopped = profile.codes >= 0, rows.is_last & (rows.length < rows.length.max())
    if stopped.any() and known[stopped].mean() > 0.9 and not known[~rows.is_last].any():
        return "it is filled in only where a case stops"
    for action in filter(None, layout.wide.get("action", [])):
        if action.gaps >= _EVIDENCE and not known[action.codes < 0].any():
            return (
                f"only cases with {action.name!r} have it. If it came before that action, list it in --wide"
            )
    return ""


def _implies(profile: Profile, outcome: np.ndarray) -> bool:
    """Whether a column is 0 except where a rare outcome came about, as spending is without a visit."""
    if profile.numbers is None or np.mean(outcome != 0) > 0.5:
        return False
    marked = np.nan_to_num(profile.numbers) != 0
    return marked.sum() >= _EVIDENCE and bool((outcome[marked] != 0).all())


def _tried(table: Table, keywords: dict[str, Any], notes: list[str]) -> tuple[Log | None, str]:
    """Read the log, and add to `keywords` and `notes` what its refusals ask for."""
    while True:
        try:
            return read_log(table, **keywords, decimal=table.decimal), ""
        except InputError as error:
            asked = [a for a in _ANSWERS if a[0] in str(error) and not a[1].items() <= keywords.items()]
            if not asked:
                return None, str(error)
            keywords |= asked[0][1]
            notes.append(asked[0][2])


def _counts(log: Log | None, layout: Layout) -> dict[str, Counter]:
    """By step if the log could be read, and otherwise by column."""
    if log is None:
        columns = filter(None, layout.wide.get("action", [layout.roles.get("action")]))
        return {p.name: Counter(p.values[code] for code in p.codes[p.codes >= 0]) for p in columns}
    space, episodes = log.schema.space, log.episodes
    counts = np.zeros((episodes.step.max() + 1, len(space.actions)), np.int64)
    np.add.at(counts, (episodes.step, episodes.action), 1)
    steps = space.step_labels(np.arange(len(counts)))
    return {
        str(step): Counter(dict(zip(space.actions, row, strict=True)))
        for step, row in zip(steps, counts.tolist(), strict=True)
    }
