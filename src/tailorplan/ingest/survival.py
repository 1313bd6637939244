"""Times to an event, some of them cut short: how each case's time ended, and the spells of its rows."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tailorplan.data.column import Column, as_column
from tailorplan.data.labels import Finder, listed
from tailorplan.data.spec import LogSpec
from tailorplan.data.spells import CENSORED, COMPETING, EVENT, EXIT, are_timed, spells
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.ingest import final_outcomes
from tailorplan.ingest.marks import happened
from tailorplan.ingest.roles import Roles
from tailorplan.ingest.row_order import Order

_FEWEST_IN_AN_ARM = 30
_LEAST_FOLLOWED = 0.1  # the share still under follow-up at the default limit


def refuse_undeclared_times(rows: Table, roles: Roles, outcome: np.ndarray, seen: np.ndarray) -> None:
    """Refuse final outcomes (n,) that would do as times to an event, which is `seen` (n,) or cut short.

    They would if none is negative or missing, and they vary both with the event and without it.
    """
    if not (outcome >= 0).all() or outcome.max() <= 1:
        return
    if all(len(np.unique(outcome[some])) > 1 for some in (seen, ~seen)):
        mark, limit = roles.ended or roles.observed or roles.censored, _followed_until(outcome, seen)
        plain = "leave `ended` out" if roles.ended else "empty it where it is unknown, or pass censored=None"
        rows.column(roles.reward).fail(
            -1,
            f"this may be a time to an event, which {mark!r} marks as seen or cut short. If so, say how far "
            f"to count it, as with follow_up={min(limit, outcome.max()):g} (--follow-up), or name a column "
            f"that is true for the event in `event` (--event). If it is the whole outcome, {plain}.",
        )


def read_spells(
    rows: Table,
    roles: Roles,
    order: Order,
    acts: np.ndarray,
    seen: np.ndarray,
    marked: np.ndarray,
    spec: LogSpec,
) -> tuple[np.ndarray, float]:
    """(k, 4) the spells of the k sorted rows that `acts` (m,) marks, and the limit of the follow-up.

    seen (n,): the episodes whose event was seen, unless a column `event` says that.
    marked (n,): the episodes that are marked as censored. With no time, they are so at their last decision.
    """
    column, acting = rows.column(roles.reward, numeric=True), order.keep(acts)
    values, steps = column.numbers(), _step_times(rows, roles, acts, acting)
    column.require(
        ~(values < 0), "a time of 0 or more", "Give the time until the event, or until follow-up stopped."
    )
    start = None if roles.start is None else _starts(rows.column(roles.start, numeric=True), acts)
    time, stops = order.latest(values), values[acts]
    own_stops = ((stops != time[acting.case]) & (stops > 0))[~acting.is_last].any()
    if start is None and own_stops and not acting.is_last.all():
        start = (
            _starts(rows.column(roles.step, numeric=True), acts) if steps is not None and roles.step else None
        )
    if start is None or not own_stops:
        time = final_outcomes.final_outcomes(column, values, order, acts)
    lacking = np.isnan(time)
    exit_ = (
        _exits(rows.column(roles.event), order, lacking, spec)
        if roles.event
        else np.where(seen, EVENT, CENSORED)
    )
    # Where only events have a time, those with none are the survivors, and not like the others.
    may_lack = (marked & (~lacking & (exit_ == CENSORED)).any()) | (spec.short_episodes == "censored")
    column.take(order.first).require(
        ~lacking | (may_lack & (exit_ == CENSORED) & ~lacking.all()),
        "a time",
        "Give the time until the event, or until follow-up stopped. If a case with no time was not seen "
        "after its last decision, pass short_episodes='censored' (--short-episodes censored).",
    )
    on_scale = (
        start is None and steps is not None and _is_on_the_time_scale(steps := steps - steps[0], time, acting)
    )
    begun = steps if on_scale else start
    time = np.where(lacking, 0 if begun is None else begun[acting.last], time)
    limit = spec.follow_up or _default_limit(time, exit_ != CENSORED, rows.column(roles.action), order)
    entry = np.zeros(len(stops))
    if start is not None:
        stops = stops if own_stops else np.where(acting.is_last, time[acting.case], np.roll(start, -1))
        _refuse_overlaps(column.take(np.flatnonzero(acts)), start, stops, acting)
        entry, start = start, np.where(acting.step > 0, start, 0)
    elif steps is not None and on_scale:
        start = steps
    else:
        whole = np.column_stack([np.zeros((len(time), 2)), time, exit_])
        return whole[acting.case], limit
    return spells(start, entry, time[acting.case], exit_[acting.case], acting.is_last), limit


def with_censor_codes(column: Column, spec: LogSpec) -> LogSpec:
    """With the one code that `event_codes` left over, so that no other passes for censoring later."""
    if spec.censor_codes or not spec.event_codes:
        return spec
    left = column.take(np.flatnonzero(exits_by_row(column, spec) == CENSORED))
    labels, codes = left.distinct()
    return replace(spec, censor_codes=[labels[code] for code in np.unique(codes)])


def ended_spells(order: Order, ended: np.ndarray) -> np.ndarray:
    """(m, 4) for rows that each last one step, where the episodes `ended` (n,) at their last."""
    step, exit_ = order.step * 1.0, np.where(ended, EVENT, CENSORED)[order.case]
    return spells(step, step, step + 1, exit_, order.is_last)


def described(name: str, spell: np.ndarray, acting: Order, limit: float) -> str:
    """What was read, for `print(log)`."""
    exits = np.bincount(spell[acting.last, EXIT].astype(int), minlength=3)
    text = f"{name!r} is a time to an event, counted up to {limit:g}: {exits[EVENT]:,} events, "
    text += (
        f"{exits[COMPETING]:,} competing ones, " * bool(exits[COMPETING])
        + f"{exits[CENSORED]:,} times cut short"
    )
    if not are_timed(spell, ~acting.is_last):
        text += (
            ". Censoring is modelled from the first step alone; `start` would say when the later ones came"
        )
    return text


def _exits(column: Column, order: Order, lacking: np.ndarray, spec: LogSpec) -> np.ndarray:
    """(n,) how each episode's time ended, as any of its rows says. Those `lacking` a time need not say."""
    exits = exits_by_row(column, spec)
    said, event, competing = (
        order.count(rows) > 0 for rows in (exits >= 0, exits == EVENT, exits == COMPETING)
    )
    column.take(order.last).require(said | lacking, "an event's code", "Say whether the event was seen.")
    if (twice := event & competing).any():
        column.fail(order.last[twice.argmax()], "this episode has two kinds of event. Keep only the first.")
    return np.select([event, competing], [EVENT, COMPETING], CENSORED)


def exits_by_row(column: Column, spec: LogSpec) -> np.ndarray:
    """(m,) the way of ending that each code of the event's column declares, or NaN for a gap."""
    if not (spec.competing or spec.event_codes or spec.censor_codes):
        with suppress(InputError):
            return happened(column)

    def among(codes: Any) -> np.ndarray:
        return column.find(Finder(as_column(codes, "The event's codes").distinct()[0])) >= 0

    event, competing = among(spec.event_codes or [1]), among(spec.competing)
    rest, (labels, codes) = ~(event | competing | column.gaps()), column.distinct()
    others = [labels[code] for code in np.unique(codes[rest])]
    only_one = bool(spec.event_codes) and len(others) == 1
    censored = among(spec.censor_codes or (others if only_one else [0]))
    if (both := event * 1 + competing + censored > 1).any():
        column.fail(
            both.argmax(), f"the code {column.shown(both.argmax())} is declared twice. Give it one meaning."
        )
    if (unknown := rest & ~censored).any():
        found = [labels[code] for code in np.unique(codes[unknown])]
        column.fail(
            unknown.argmax(),
            f"the event code {column.shown(unknown.argmax())} was not declared. List each of "
            f"{listed(found)} in `event_codes` (--event-codes) if it is the event, in `competing` "
            f"(--competing) if it is another event that ends the case, or in `censor_codes` "
            f"(--censor-codes) if follow-up stopped. By default 1 is the event, and 0 is censoring.",
        )
    return np.select([event, competing, censored], [EVENT, COMPETING, CENSORED], np.nan)


def _starts(column: Column, acts: np.ndarray) -> np.ndarray:
    column = column.take(np.flatnonzero(acts))
    start = column.numbers(truths=False)
    column.require(start >= 0, "a time of 0 or more", "Give the time at which the row began.")
    return start


def _step_times(rows: Table, roles: Roles, acts: np.ndarray, acting: Order) -> np.ndarray | None:
    """The steps as numbers, if they are."""
    if roles.step is None:
        return acting.step * 1.0
    with suppress(InputError):
        return rows.column(roles.step).take(np.flatnonzero(acts)).numbers(truths=False)
    return acting.step * 1.0 if acting.is_last.all() else None


def _is_on_the_time_scale(steps: np.ndarray, time: np.ndarray, acting: Order) -> bool:
    """Whether all cases share the steps, and each case's time ends between its last and the next."""
    schedule = np.append(steps[acting.case == acting.lengths.argmax()], np.inf)
    last = acting.lengths - 1
    return bool(
        (steps == schedule[acting.step]).all()
        and not ((time < schedule[last]) | (time > schedule[last + 1])).any()
    )


def _refuse_overlaps(stops: Column, start: np.ndarray, stop: np.ndarray, acting: Order) -> None:
    stops.require(~(stop < start), "a time that is not before the row's start", "Correct one of the two.")
    following = np.roll(start, -1)
    if (wrong := ~acting.is_last & ~np.isclose(stop, following)).any():
        row = int(wrong.argmax())
        stops.fail(
            row,
            f"this row stops at {stop[row]:g} and the episode's next starts at {following[row]:g}, so the "
            f"intervals {'overlap' if stop[row] > following[row] else 'leave a gap'}. Start each row where "
            f"the one before it stops.",
        )


def _default_limit(time: np.ndarray, event: np.ndarray, actions: Column, order: Order) -> float:
    """The last time at which enough of each first action's cases would still be followed."""
    arm = actions.distinct()[1][order.first]
    if np.unique(arm, return_counts=True)[1].min() < _FEWEST_IN_AN_ARM:
        arm = np.zeros_like(arm)
    return min(float(time.max()), *(_followed_until(time[arm == a], event[arm == a]) for a in np.unique(arm)))


def _followed_until(time: np.ndarray, event: np.ndarray) -> float:
    """By the reverse Kaplan-Meier curve."""
    times, at, counts = np.unique(time, return_inverse=True, return_counts=True)
    thin = np.cumprod(1 - np.bincount(at, ~event) / counts[::-1].cumsum()[::-1]) < _LEAST_FOLLOWED
    return float(times[thin.argmax()]) if thin.any() else np.inf
