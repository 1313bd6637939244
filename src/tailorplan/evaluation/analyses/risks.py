"""The risk of the event by some time, and the share of the cases that have had no event."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tailorplan.data.spells import EVENT, EXIT, STOP
from tailorplan.data.transitions import Transitions
from tailorplan.errors import InputError, as_float
from tailorplan.evaluation.analyses.secondary_outcomes import Change, Outcome, changes
from tailorplan.evaluation.policy_evaluation import PolicyEvaluation
from tailorplan.off_policy.censored_times import CAUSES

_POINTS = 12


def risks(
    evaluation: PolicyEvaluation,
    among: np.ndarray,
    rival: PolicyEvaluation | None,
    times: Any,
    survival: bool,
) -> dict[float, Change]:
    """By default at even steps up to the follow-up. With `survival`, the complement of any event's risk."""
    times = checked_times(evaluation.rows, times)
    found: Iterator[Change] = changes(
        evaluation, among, times, partial(risk_outcome, evaluation, survival), rival
    )
    return dict(zip(times, found, strict=True))


def checked_times(rows: Transitions, times: Any) -> Sequence[float]:
    schema = rows.schema
    if rows.episodes.spell is None:
        raise InputError(
            "This log has no event to give a risk of. Read it with `event` for a time to an event, or with "
            "`ended` for an event at a step."
        )
    if times is None:
        from matplotlib.ticker import MaxNLocator

        end = schema.follow_up or schema.space.horizon
        ticks = np.round(MaxNLocator(_POINTS, integer=not schema.follow_up).tick_values(0, end), 9)
        times = [*ticks[(ticks > 0) & (ticks < end)], end]
    found = [
        as_float(time) for time in (times if np.iterable(times) and not isinstance(times, str) else [times])
    ]
    if not all(0 <= time < np.inf for time in found):
        raise InputError(
            f"A risk is by a time of 0 or more, in the units of the log's times; found {times!r}."
        )
    return [int(time) if time.is_integer() else time for time in found]


def risk_outcome(evaluation: PolicyEvaluation, survival: bool, time: float) -> Outcome:
    rows, spell = evaluation.rows, evaluation.rows.episodes.spell
    assert spell is not None
    first = rows.episodes.step == 0
    if rows.schema.follow_up is None:
        happened = (spell[:, EXIT] == EVENT) & (spell[:, STOP] <= time)
        risk, unseen = happened * 1.0, first * float(time > rows.schema.space.horizon)
        if rows.episodes.completion is not None:
            known = np.where(np.isnan(rows.episodes.raw_reward), np.nan, risk)
            risk = evaluation.cross_fitting.canonical.completion.outcome(known)[0]
    else:
        times = evaluation.cross_fitting.canonical.completion.times
        risk, unseen = times.risk(time, CAUSES if survival else (EVENT,))
    return Outcome(
        (first - risk if survival else risk) / rows.schema.discount**rows.stage, (0.0, 1.0), unseen
    )
