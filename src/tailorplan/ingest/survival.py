"""Times to an event, some of them cut short, as outcomes that can be averaged.

Each case gets its pseudo-observation of the restricted mean: the Kaplan-Meier estimate plus the case's
influence on it. If follow-up ends for reasons that have nothing to do with the event, their mean in any
group of cases is that group's mean time up to the limit. With no time cut short, they are the times.
"""

import numpy as np

from tailorplan.data.table import Table
from tailorplan.ingest.marks import event_marks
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


def restricted_outcomes(
    rows: Table, roles: Roles, order: Order, time: np.ndarray, seen: np.ndarray, limit: float | None
) -> tuple[np.ndarray, float]:
    """As `restricted_times`, with an arm for each first action. An `event` column overrules `seen` (n,)."""
    advice = "Give the time until the event, or until follow-up stopped."
    rows.column(roles.reward).take(order.first).require(time >= 0, "a time of 0 or more", advice)
    if roles.event:
        seen = event_marks(rows.column(roles.event, numeric=True), order)
    return restricted_times(time, seen, rows.column(roles.action).distinct()[1][order.first], limit)


def restricted_times(
    time: np.ndarray, event: np.ndarray, arm: np.ndarray, limit: float | None
) -> tuple[np.ndarray, float]:
    """(n,) pseudo-observations of min(time, limit), and the limit. Follow-up may differ between arms."""
    if np.unique(arm, return_counts=True)[1].min() < _FEWEST_IN_AN_ARM:
        arm = np.zeros_like(arm)
    arms = [np.flatnonzero(arm == a) for a in np.unique(arm)]
    if limit is None:
        limit = min(float(time.max()), *(_followed_until(time[cases], event[cases]) for cases in arms))
    values = np.empty(len(time))
    for cases in arms:
        values[cases] = _pseudo_observations(np.minimum(time[cases], limit), event[cases], limit)
    return values, limit


def _risk_sets(time: np.ndarray, event: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The distinct times, each case's position among them, and at each the cases at risk and the events."""
    times, at, counts = np.unique(time, return_inverse=True, return_counts=True)
    return times, at, counts[::-1].cumsum()[::-1], np.bincount(at, event)


def _followed_until(time: np.ndarray, event: np.ndarray) -> float:
    times, _, at_risk, lost = _risk_sets(time, ~event)
    thin = np.cumprod(1 - lost / at_risk) < _LEAST_FOLLOWED
    return float(times[thin.argmax()]) if thin.any() else np.inf


def _pseudo_observations(time: np.ndarray, event: np.ndarray, limit: float) -> np.ndarray:
    times, at, at_risk, events = _risk_sets(time, event)
    hazard = events / at_risk
    area_after = (np.cumprod(1 - hazard) * np.diff(times, append=limit))[::-1].cumsum()[::-1]
    leverage = len(time) * area_after / np.maximum(at_risk - events, 1)
    return times[0] + area_after[0] - event * leverage[at] + np.cumsum(hazard * leverage)[at]
