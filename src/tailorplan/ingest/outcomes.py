"""Each episode's rows up to the last action, what they paid, and what followed.

After its last action an episode may have rows with none. The first is its closing row, which tells where
the case got to. Any others are padding.
"""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan.data.spec import LogSpec
from tailorplan.data.table import Table
from tailorplan.ingest import final_outcomes
from tailorplan.ingest.marks import censored_marks, ended_marks
from tailorplan.ingest.roles import Roles
from tailorplan.ingest.row_order import Order
from tailorplan.ingest.survival import refuse_undeclared_times, restricted_outcomes
from tailorplan.ingest.value_labels import refuse_stray_codes
from tailorplan.ingest.views import Rows


@dataclass(frozen=True, eq=False)
class Outcomes:
    """n episodes with m rows in all: those with an action, and the closing rows that give a state."""

    order: Order
    acts: np.ndarray  # (m,) bool: false on a closing row
    reward: np.ndarray  # (m,) in the user's units; NaN where it is missing
    outcomes: dict[str, np.ndarray]  # each (m,)
    after: np.ndarray  # (n,) the table's row that follows the last action, or -1
    censored: np.ndarray  # (n,) 1, 0, or NaN where the log does not say
    unpaid: np.ndarray  # (n,) bool: the last reward, or the final outcome, is not in
    roles: Roles  # with the marks in the parts that they turned out to play
    spec: LogSpec  # with what was left open settled
    notes: tuple[str, ...]


def acting_rows(table: Table, roles: Roles, order: Order) -> np.ndarray:
    """(m,) the sorted rows up to each episode's last action. An episode with only empty rows has none."""
    actions = table.column(roles.action).take(order.rows)
    if not (idle := actions.gaps()).any():
        return ~idle
    paid = ~table.column(roles.reward, numeric=True).take(order.rows).gaps()

    def last_action(idle: np.ndarray) -> np.ndarray:
        return np.nan_to_num(order.latest(np.where(idle, np.nan, order.step)), nan=-1)[order.case]

    through, worded = last_action(idle), idle & paid & (actions.distinct()[1] >= 0)
    if (worded & (order.step < through)).any():  # a word such as 'NA' is one of this log's actions
        through = last_action(idle & ~worded)
    return (order.step <= through) | ((order.step == 0) & (order.count(paid) > 0)[order.case])


def read_outcomes(
    table: Table, roles: Roles, order: Order, acts: np.ndarray, spec: LogSpec, once: set[str] | None
) -> Outcomes:
    """`order` has all the rows. For a wide table, `once` has the columns that it holds once for a case."""
    rows = Rows(table, order.rows)
    column = rows.column(roles.reward, numeric=True)
    values, at_end = column.numbers(), spec.outcome_at_end
    refuse_stray_codes(roles.reward, column, values)
    marked = bool(roles.ended or roles.censored or roles.observed)
    if (survival := spec.is_survival) and not (roles.event or marked):
        column.fail(
            -1, "`follow_up` limits a time to an event. Name the event's column with `event` (--event)."
        )
    if at_end is None and (survival or roles.reward in (once or ())):
        at_end = True
    elif at_end is None and not spec.ongoing and once is None:
        at_end = final_outcomes.is_final(column, values, order, acts) or None

    ended = np.zeros(len(order.ids), bool)
    if roles.ended:  # a final outcome may stand on any row, so it is no sign of life
        ended, acts = ended_marks(rows.column(roles.ended), order, acts, values * (not at_end))
    lengths = order.count(acts)
    one_step = lengths.max() == 1 and not spec.ongoing and spec.horizon in (None, 1)
    sure = spec.short_episodes == "ended" or survival
    said, roles, notes = _censoring(rows, roles, order, acts, values, sure)
    said[ended] = 0
    seen = ended if roles.ended else said != 1
    if (at_end or one_step) and marked and not survival:
        refuse_undeclared_times(rows, roles, order.latest(values), seen)

    last = order.last_of(acts)
    closing = np.where(lengths < order.lengths, last + 1, -1)
    stated = _states_given(rows, roles, closing) & (closing >= 0)
    if at_end or survival:
        outcome = final_outcomes.final_outcomes(column, values, order, acts)
        if survival:
            outcome, limit = restricted_outcomes(rows, roles, order, outcome, seen, spec.follow_up)
            spec = replace(spec, follow_up=limit)
            said[:], notes = 0, (*notes, f"{roles.reward!r} is a time to an event, counted up to {limit:g}")
        unpaid = np.isnan(outcome)
        said[~unpaid & np.isnan(said)] = 0
        # The last step of a case that went on paid nothing, and its outcome is unknown.
        went_on = (lengths < (spec.horizon or lengths.max())) & np.where(unpaid, stated, said == 1)
        paid = final_outcomes.paid_at_end(np.where(went_on, 0, outcome), order, acts)
    else:
        if once is None and not (spec.short_episodes and not np.nan_to_num(values[~acts]).any()):
            _refuse_stray_rewards(rows, roles, order, acts, values, ended)
        paid = final_outcomes.paid_by_step(values, order, acts)
        unpaid = np.isnan(paid[last])
    if (lacking := ended & unpaid).any():
        column.fail(
            last[lacking.argmax()], "the episode has ended, so its last reward is needed. Fill it in."
        )
    if roles.ended and spec.short_episodes != "ended":
        said[np.isnan(said)] = 1

    kept = acts.copy()
    kept[closing[stated & ~np.isnan(paid[last])]] = True
    outcomes = {}
    for name in roles.outcomes:
        final = at_end if once is None else name in once
        outcomes[name] = _other_outcome(name, rows, order, acts, final)[kept]
    after, spec = np.where(closing < 0, -1, order.rows[closing]), replace(spec, outcome_at_end=at_end)
    return Outcomes(
        order.keep(kept), acts[kept], paid[kept], outcomes, after, said, unpaid, roles, spec, notes
    )


def _censoring(
    rows: Table, roles: Roles, order: Order, acts: np.ndarray, values: np.ndarray, sure: bool
) -> tuple[np.ndarray, Roles, tuple[str, ...]]:
    """(n,) 1, 0 or NaN; and the roles, with a note, if `censored` turns out to mean the reverse."""
    if (name := roles.observed or roles.censored) is None:
        return np.full(len(order.ids), np.nan), roles, ()
    column = rows.column(name, numeric=True)
    said, observed = censored_marks(column, order, acts, values, bool(roles.observed), sure)
    if observed and not roles.observed:
        note = f"{name!r} has 1 on the rows that others follow, so 0 was read as censored"
        return said, replace(roles, observed=name, censored=None), (note,)
    return said, roles, ()


def _states_given(rows: Table, roles: Roles, at: np.ndarray) -> np.ndarray:
    """Whether the rows `obs` have a value in some column of the state."""
    given = np.zeros(len(at), bool)
    for name in roles.state if (at >= 0).any() else ():
        given |= ~rows.column(name).gaps()[at]
    return given


def _refuse_stray_rewards(
    rows: Table, roles: Roles, order: Order, acts: np.ndarray, values: np.ndarray, ended: np.ndarray
) -> None:
    """A reward without an action is a forgotten action, unless something shows that the episode was over."""
    late = ~acts & ~np.isnan(values)
    if not late.any() or (order.count(late) > 0).mean() > 0.5:
        return
    over = (ended | (order.count(~acts) > 1))[order.case]
    if len(roles.state) == 1:
        states = rows.column(roles.state[0]).distinct()[1]
        over |= ~np.isin(states, states[acts])
    if roles.measurements:
        over |= np.all([rows.column(name).gaps() for name in roles.measurements], axis=0)
    advice = (
        "Doing nothing needs a label too, such as 'none'. If the episode was over, put what this row paid "
        "on the row of its last action."
    )
    rows.column(roles.action).require(~late | over, "an action", advice)


def _other_outcome(name: str, rows: Table, order: Order, acts: np.ndarray, at_end: bool | None) -> np.ndarray:
    """(m,) with 0 for a gap. One that is repeated on an episode's rows is read as the reward would be."""
    column = rows.column(name, numeric=True)
    refuse_stray_codes(name, column, values := column.numbers())
    if at_end is None:
        at_end = final_outcomes.is_final(column, values, order, acts)
    if at_end and not (np.nan_to_num(values - order.latest(values)[order.case]) != 0).any():
        return final_outcomes.paid_at_end(np.nan_to_num(order.latest(values)), order, acts)
    return np.nan_to_num(final_outcomes.paid_by_step(values, order, acts))
