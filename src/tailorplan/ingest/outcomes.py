"""Each episode's rows up to the last action, what they paid, and what followed.

After its last action an episode may have rows with none. The first is its closing row, which tells where
the case got to. Any others are padding.
"""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan.data.matched_shares import MATCHED_SHARE, matched_shares
from tailorplan.data.spec import LogSpec
from tailorplan.data.spells import CENSORED, EXIT, STOP, are_timed
from tailorplan.data.table import Table
from tailorplan.ingest import final_outcomes
from tailorplan.ingest.marks import censored_marks, ended_marks, happened
from tailorplan.ingest.missing_rewards import awaited_rows, up_to_first
from tailorplan.ingest.roles import Roles
from tailorplan.ingest.row_order import Order
from tailorplan.ingest.survival import (
    described,
    ended_spells,
    read_spells,
    refuse_undeclared_times,
    with_censor_codes,
)
from tailorplan.ingest.value_labels import refuse_stray_codes
from tailorplan.ingest.views import Rows


@dataclass(frozen=True, eq=False)
class Outcomes:
    """n episodes with m rows in all: those with an action, and the closing rows that give a state."""

    order: Order
    acts: np.ndarray  # (m,) bool: false on a closing row
    reward: np.ndarray  # (m,) in the user's units; NaN where it is missing
    outcomes: dict[str, np.ndarray]  # each (m,)
    spell: np.ndarray | None  # (k, 4) for the k rows that act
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
    if spec.is_survival and not (roles.event or marked):
        column.fail(
            -1, "`follow_up` limits a time to an event. Name the event's column with `event` (--event)."
        )
    if at_end is None and (spec.is_survival or roles.reward in (once or ())):
        at_end = True
    elif at_end is None and not spec.ongoing and once is None:
        at_end = final_outcomes.is_final(column, values, order, acts) or None

    ended, marks = np.zeros(len(order.ids), bool), None
    if roles.ended:  # a final outcome may stand on any row, so it is no sign of life
        marks = happened(rows.column(roles.ended))
        values = values if at_end else _counted_once(values, order, marks)
        ended, acts = ended_marks(rows.column(roles.ended), order, acts, values * (not at_end))
    said, roles, notes = _censoring(rows, roles, order, acts, values, spec)
    said[ended] = 0
    seen = ended if roles.ended else said != 1
    one_step = order.count(acts).max() == 1 and not spec.ongoing and spec.horizon in (None, 1)
    if (at_end or one_step) and marked and not spec.is_survival and spec.missing_reward is None:
        refuse_undeclared_times(rows, roles, order.latest(values), seen)

    if not spec.is_survival and (shares := matched_shares(rows, roles.reward)) is not None:
        values = values * shares
        notes += (
            f"each reward is multiplied by {roles.reward + MATCHED_SHARE!r}, so that periods with no action "
            "count for as long as those with one",
        )

    spell, awaited = None, awaited_rows(rows, roles.step, spec)
    if spec.is_survival:
        spell, limit = read_spells(rows, roles, order, acts, seen, said == 1, spec)
        last = spell[order.keep(acts).last]
        said = (last[:, EXIT] == CENSORED) * 1.0 * are_timed(spell, ~order.keep(acts).is_last)
        paid = final_outcomes.paid_at_end(np.minimum(last[:, STOP], limit), order, acts)
        spec, notes = (
            replace(spec, follow_up=limit),
            (*notes, described(roles.reward, spell, order.keep(acts), limit)),
        )
        spec = with_censor_codes(rows.column(roles.event), spec) if roles.event else spec
        unpaid = np.zeros(len(said), bool)
    elif at_end:
        paid, unpaid = _paid_at_end(rows, roles, order, acts, values, said, awaited, spec)
    else:
        if once is None:
            _check_padding(rows, roles, order, acts, values, ended, spec)
        paid = final_outcomes.paid_by_step(values, order, acts)
        if spec.missing_reward is not None:
            paid = np.where(awaited, np.nan, np.nan_to_num(paid, nan=spec.missing_reward))
        declared = (said == 1) | (spec.short_episodes == "censored")
        unknown = awaited | (np.isnan(paid) & declared[order.case] & (not spec.ongoing))
        if (later := acts & ~up_to_first(order, unknown)).any():
            acts, cut = acts & ~later, order.count(later) > 0
            said[cut], ended = 1, ended & ~cut
            notes += (
                f"left out for following a missing reward: {later.sum():,} rows of {cut.sum():,} episodes",
            )
        unpaid = np.isnan(paid[order.last_of(acts)])
    waiting = order.count(awaited & acts) > 0
    said[waiting], ended, last = 1, ended & ~waiting, order.last_of(acts)
    if (lacking := ended & unpaid).any():
        column.fail(
            last[lacking.argmax()], "the episode has ended, so its last reward is needed. Fill it in."
        )
    if roles.ended and spec.short_episodes != "ended":
        said[np.isnan(said)] = 1
    if roles.ended and spell is None and not spec.ongoing:
        spell = ended_spells(order.keep(acts), ended)

    kept, closing = acts.copy(), _closing_rows(order, acts)
    kept[closing[_states_given(rows, roles, closing) & ~np.isnan(paid[last])]] = True
    lost, outcomes = (said == 1) & (order.count(acts) < (spec.horizon or order.count(acts).max())), {}
    for name in roles.outcomes:
        final = at_end if once is None else name in once
        outcomes[name] = _other_outcome(name, rows, order, acts, final, lost, marks)[kept]
    after = np.where((closing < 0) | np.isnan(paid[last]), -1, order.rows[closing])
    spec = replace(spec, outcome_at_end=at_end)
    return Outcomes(
        order.keep(kept), acts[kept], paid[kept], outcomes, spell, after, said, unpaid, roles, spec, notes
    )


def _closing_rows(order: Order, acts: np.ndarray) -> np.ndarray:
    """(n,) the sorted row after each episode's last action, or -1."""
    return np.where(order.count(acts) < order.lengths, order.last_of(acts) + 1, -1)


def _paid_at_end(
    rows: Table,
    roles: Roles,
    order: Order,
    acts: np.ndarray,
    values: np.ndarray,
    said: np.ndarray,
    awaited: np.ndarray,
    spec: LogSpec,
) -> tuple[np.ndarray, np.ndarray]:
    """(m,) the rewards, and (n,) the episodes with no outcome. The others have ended: `said` is set."""
    outcome = final_outcomes.final_outcomes(rows.column(roles.reward, numeric=True), values, order, acts)
    if spec.missing_reward is not None:
        outcome = np.where(order.count(awaited) > 0, np.nan, np.nan_to_num(outcome, nan=spec.missing_reward))
    unpaid, lengths = np.isnan(outcome), order.count(acts)
    said[~unpaid & np.isnan(said)] = 0
    # The last step of a case that went on paid nothing, and its outcome is unknown.
    stated = _states_given(rows, roles, _closing_rows(order, acts))
    went_on = (lengths < (spec.horizon or lengths.max())) & np.where(unpaid, stated, said == 1)
    return final_outcomes.paid_at_end(np.where(went_on, 0, outcome), order, acts), unpaid


def _counted_once(values: np.ndarray, order: Order, marks: np.ndarray | None) -> np.ndarray:
    """A column that is the mark of the end, which may stay on, pays only where it is first set."""
    if marks is None or not np.array_equal(np.nan_to_num(values), np.nan_to_num(marks)):
        return values
    return np.where(up_to_first(order, marks == 1), values, 0)


def _stays_on(values: np.ndarray, order: Order, acts: np.ndarray) -> bool:
    """Whether a column of 0 and 1 turns to 1 only as its episode stops, and stays so on rows of padding."""
    set_, before_last = values == 1, order.step < order.count(acts)[order.case] - 1
    if not (set_ | (values == 0) | np.isnan(values)).all() or set_[before_last].any():
        return False
    return bool((order.count(set_) > 1).any()) and not (values == 0)[~up_to_first(order, set_)].any()


def _censoring(
    rows: Table, roles: Roles, order: Order, acts: np.ndarray, values: np.ndarray, spec: LogSpec
) -> tuple[np.ndarray, Roles, tuple[str, ...]]:
    """(n,) 1, 0 or NaN; and the roles, with a note, if `censored` turns out to mean the reverse."""
    if (name := roles.observed or roles.censored) is None:
        return np.full(len(order.ids), np.nan), roles, ()
    column, sure = rows.column(name, numeric=True), spec.short_episodes == "ended" or spec.is_survival
    said, observed = censored_marks(
        column, order, acts, values, bool(roles.observed), sure, spec.is_survival, bool(roles.start)
    )
    if observed and not roles.observed:
        note = f"{name!r} has 1 on the rows that others follow, so 0 was read as censored"
        return said, replace(roles, observed=name, censored=None), (note,)
    return said, roles, ()


def _states_given(rows: Table, roles: Roles, at: np.ndarray) -> np.ndarray:
    """Whether the rows `at`, other than -1, have a value in some column of the state."""
    given = np.zeros(len(at), bool)
    for name in roles.state if (at >= 0).any() else ():
        given |= ~rows.column(name).gaps()[at]
    return given & (at >= 0)


def _check_padding(
    rows: Table,
    roles: Roles,
    order: Order,
    acts: np.ndarray,
    values: np.ndarray,
    ended: np.ndarray,
    spec: LogSpec,
) -> None:
    """A reward without an action is a forgotten action, unless something shows that the episode was over."""
    late = ~acts & ~np.isnan(values)
    if spec.outcome_at_end is None and _stays_on(values, order, acts):
        rows.column(roles.reward).fail(
            -1,
            "this is 1 from an episode's last action on, as the mark of a death is. If it counts once, pass "
            f"ended={roles.reward!r} (--ended {roles.reward!r}). If each later row pays it again, pass "
            "outcome_at_end=False (--no-outcome-at-end).",
        )
    if spec.short_episodes and not values[late].any():
        return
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


def _other_outcome(
    name: str,
    rows: Table,
    order: Order,
    acts: np.ndarray,
    at_end: bool | None,
    lost: np.ndarray,
    marks: np.ndarray | None,
) -> np.ndarray:
    """(m,) with NaN for a gap, and 0 at a step where no case has it. It is read as the reward would be.

    lost (n,): the episodes that were censored before the horizon, whose final outcome was still to come.
    """
    column = rows.column(name, numeric=True)
    refuse_stray_codes(name, column, values := column.numbers())
    if (shares := matched_shares(rows, name)) is not None:
        values = values * shares
    if at_end is None:
        at_end = final_outcomes.is_final(column, values, order, acts)
    if at_end and not (np.nan_to_num(values - (latest := order.latest(values))[order.case]) != 0).any():
        return final_outcomes.paid_at_end(np.where(lost, np.nan_to_num(latest), latest), order, acts)
    values = _counted_once(values, order, values if _stays_on(values, order, acts) else marks)
    paid = final_outcomes.paid_by_step(values, order, acts)
    return np.where(np.bincount(order.step, acts & ~np.isnan(paid))[order.step] > 0, paid, 0)
