"""The course of each episode: its rows up to the last action, what they paid, and what followed.

After its last action an episode may have rows with none. The first is its closing row, which tells where
the case got to. Any others are padding.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.table import Table, folded
from tailorplan.tables import rewards
from tailorplan.tables.marks import censored_marks, ended_marks
from tailorplan.tables.ordering import Order
from tailorplan.tables.roles import Roles
from tailorplan.tables.survival import restricted_times

_TIME_TO_EVENT = re.compile(
    r"(.*_)?(surv\w*|follow_?up|futime|os|pfs|tte|tenure|(time|days|weeks|months|years)_(to|until))(_.*)?"
    r"|time(_(days|weeks|months|years))?|days|weeks|months|years"
)


@dataclass(frozen=True)
class CourseOptions:
    """The keywords of `read_log` that say how episodes end and are paid."""

    short_episodes: str | None
    outcome_at_end: bool | None
    follow_up: float | None
    ongoing: bool
    horizon: int | None  # where a space declares it


@dataclass(frozen=True, eq=False)
class Courses:
    """n episodes with m rows in all: those with an action, and the closing rows that give a state."""

    order: Order
    acts: np.ndarray  # (m,) bool: false on a closing row
    reward: np.ndarray  # (m,) in the user's units; NaN where it is missing
    outcomes: dict[str, np.ndarray]  # each (m,)
    after: np.ndarray  # (n,) the table's row that follows the last action, or -1
    censored: np.ndarray  # (n,) 1, 0, or NaN where the log does not say
    unpaid: np.ndarray  # (n,) bool: the last reward, or the final outcome, is not in
    roles: Roles  # with the marks in the parts that they turned out to play
    options: CourseOptions  # with what was left open settled
    notes: tuple[str, ...]


def acting_rows(table: Table, roles: Roles, order: Order) -> np.ndarray:
    """(m,) the sorted rows up to each episode's last action. An episode with only empty rows has none."""
    actions = table.column(roles.action).take(order.rows)
    if not (idle := actions.gaps()).any():
        return ~idle
    paid = ~table.column(roles.reward, numeric=True).take(order.rows).gaps()
    through = np.nan_to_num(order.latest(np.where(idle, np.nan, order.step)), nan=-1)
    worded = idle & (actions.distinct()[1] >= 0)
    if (worded & (order.step <= np.maximum(through, 0)[order.case]) & paid).any():  # 'NA' is an action here
        through = np.nan_to_num(order.latest(np.where(idle & ~(worded & paid), np.nan, order.step)), nan=-1)
    return order.step <= np.where(order.count(paid) > 0, np.maximum(through, 0), through)[order.case]


def read_courses(
    table: Table, roles: Roles, order: Order, acts: np.ndarray, options: CourseOptions, final: set[str] | None
) -> Courses:
    """`order` has all the rows, and `final` the columns that a wide table holds only once for a case."""

    def read(name: str) -> Column:
        return table.column(name, numeric=True).take(order.rows)

    column, notes = read(roles.reward), []
    values, at_end = column.numbers(), options.outcome_at_end
    if at_end is None and (roles.event or roles.reward in (final or ())):
        at_end = True
    elif at_end is None and not options.ongoing and final is None:
        at_end = rewards.is_final(column, values, order, acts) or None
    paying = values * 0 if at_end else values  # a final outcome may stand on any row

    said, ended = np.full(len(order.ids), np.nan), np.zeros(len(order.ids), bool)
    if roles.ended:
        ended, acts = ended_marks(read(roles.ended), order, acts, paying)
    timed = (at_end or order.count(acts).max() == 1) and _is_time_to_event(roles, values)
    if name := roles.observed or roles.censored:
        sure = options.short_episodes == "ended" or bool(timed)
        said, observed = censored_marks(read(name), order, acts, values, bool(roles.observed), sure)
        if observed and not roles.observed:
            roles = replace(roles, observed=name, censored=None)
            notes.append(f"{name!r} has 1 on the rows that others follow, so 0 was read as censored")
    said[ended] = 0

    lengths = order.count(acts)
    last, short = order.first + lengths - 1, lengths < (options.horizon or lengths.max())
    closing = np.where(lengths < order.lengths, last + 1, -1)
    stated = _states_given(table, roles, order.rows[closing]) & (closing >= 0)
    if at_end or timed:
        outcome = rewards.final_outcomes(column, values, order, acts)
        if timed:
            event = order.count(read(roles.event).truths() == 1) > 0 if roles.event else said == 0
            arm = table.column(roles.action).take(order.rows[order.first]).distinct()[1]
            column.take(last).require(
                outcome >= 0, "a time of 0 or more", "Give the time until follow-up ended."
            )
            outcome, limit = restricted_times(outcome, event, arm, options.follow_up)
            notes.append(f"{roles.reward!r} is a time to an event, counted up to {limit:g}")
            said[:] = 0
        unpaid = np.isnan(outcome)
        said[~unpaid & np.isnan(said)] = 0
        outcome[short & np.where(unpaid, stated, said == 1)] = (
            0  # the case went on, and its outcome is unknown
        )
        paid = rewards.paid_at_end(outcome, order, acts)
    else:
        _refuse_stray_rewards(table, roles, order, acts, values, ended)
        paid = rewards.paid_by_step(values, order, acts)
        unpaid = np.isnan(paid[last])
    if roles.ended and options.short_episodes != "ended":
        said[np.isnan(said)] = 1

    kept = acts.copy()
    kept[closing[stated & ~np.isnan(paid[last])]] = True
    outcomes = {
        name: _other_outcome(read(name), order, acts, at_end if final is None else name in final)[kept]
        for name in roles.outcomes
    }
    after = np.where(closing < 0, -1, order.rows[closing])
    options = replace(options, outcome_at_end=at_end)
    return Courses(
        order.keep(kept), acts[kept], paid[kept], outcomes, after, said, unpaid, roles, options, tuple(notes)
    )


def _is_time_to_event(roles: Roles, values: np.ndarray) -> bool:
    """An outcome named like 'survival_days' is one, if a column marks the episodes that ended or did not."""
    marked = roles.ended or roles.censored or roles.observed
    return bool(
        roles.event or (marked and _TIME_TO_EVENT.fullmatch(folded(roles.reward)) and np.nanmax(values) > 1)
    )


def _states_given(table: Table, roles: Roles, rows: np.ndarray) -> np.ndarray:
    blank = np.ones(len(rows), bool)
    for name in roles.state:
        blank &= table.column(name).take(rows).gaps()
    return ~blank


def _refuse_stray_rewards(
    table: Table, roles: Roles, order: Order, acts: np.ndarray, values: np.ndarray, ended: np.ndarray
) -> None:
    """A reward without an action is a forgotten action, unless something shows that the episode was over."""
    late = ~acts & ~np.isnan(values)
    if not late.any() or (order.count(late) > 0).mean() > 0.5:
        return
    over = (ended | (order.count(~acts) > 1))[order.case]
    if len(roles.state) == 1:
        states = table.column(roles.state[0]).take(order.rows).distinct()[1]
        over |= ~np.isin(states, states[acts])
    if roles.measurements:
        over |= np.all([table.column(name).take(order.rows).gaps() for name in roles.measurements], axis=0)
    advice = (
        "Doing nothing needs a label too, such as 'none'. If the episode was over, leave the reward empty."
    )
    table.column(roles.action).take(order.rows).require(~late | over, "an action", advice)


def _other_outcome(column: Column, order: Order, acts: np.ndarray, at_end: bool | None) -> np.ndarray:
    """(m,) with 0 for a gap. One that is repeated on an episode's rows is read as the reward would be."""
    values = column.numbers()
    if at_end is None:
        at_end = rewards.is_final(column, values, order, acts)
    if at_end and not (np.nan_to_num(values - order.latest(values)[order.case]) != 0).any():
        return rewards.paid_at_end(np.nan_to_num(order.latest(values)), order, acts)
    return np.nan_to_num(rewards.paid_by_step(values, order, acts))
