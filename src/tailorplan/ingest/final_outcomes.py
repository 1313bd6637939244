"""A log's rewards, however they are written: one for each step, or one outcome for the whole episode."""

import numpy as np

from tailorplan.data.column import Column
from tailorplan.ingest.row_order import Order


def is_final(column: Column, values: np.ndarray, order: Order, acts: np.ndarray) -> bool:
    """Whether a column is empty until each episode's last action. One that repeats itself is refused.

    `column`, its `values` and `acts` have the sorted rows; `acts` marks those up to the last action.
    """
    before_last = order.step < order.count(acts)[order.case] - 1
    if before_last.any() and np.isnan(values[before_last]).all() and not np.isnan(values).all():
        return True
    if repeats(values, order):
        column.fail(
            -1,
            "the value is the same on all of an episode's rows, and differs between episodes. If it is one "
            "outcome for the whole episode, pass outcome_at_end=True (--outcome-at-end). If every step "
            "pays it again, pass outcome_at_end=False (--no-outcome-at-end).",
        )
    return False


def repeats(values: np.ndarray, order: Order) -> bool:
    """Whether sorted `values` are constant within every episode and differ between episodes."""
    latest, known = order.latest(values), ~np.isnan(values)
    if (known & (values != latest[order.case])).any():
        return False
    return bool((order.count(known & (values != 0)) > 1).sum() > 1 and np.nanmin(latest) < np.nanmax(latest))


def final_outcomes(column: Column, values: np.ndarray, order: Order, acts: np.ndarray) -> np.ndarray:
    """(n,) each episode's one outcome, or NaN. Its other rows may repeat it, be empty or hold 0."""
    outcome = order.latest(np.where(values == 0, np.nan, values))
    if (other := (values != outcome[order.case]) & (np.nan_to_num(values) != 0)).any():
        case = order.case[row := int(other.argmax())]
        column.fail(
            row,
            f"episode {order.ids[case]} has the outcomes {values[row]:g} and {outcome[case]:g}, where one "
            "final outcome was expected. Correct one; or if every step has its own reward, write 0 for "
            "those that paid nothing and pass outcome_at_end=False (--no-outcome-at-end).",
        )
    # Where zeros stand in for an outcome to come, only one from the last action on is an outcome itself.
    zero = values == 0
    if (zero & ~np.isnan(outcome)[order.case]).any():
        zero &= order.step >= order.count(acts)[order.case] - 1
    return np.where(np.isnan(outcome) & (order.count(zero) > 0), 0, outcome)


def paid_at_end(outcomes: np.ndarray, order: Order, acts: np.ndarray) -> np.ndarray:
    """(m,) each episode's outcome on the row of its last action, and 0 on the others."""
    paid = np.zeros(len(acts))
    paid[order.last_of(acts)] = outcomes
    return paid


def paid_by_step(values: np.ndarray, order: Order, acts: np.ndarray) -> np.ndarray:
    """(m,) the values, with what is paid after an episode's last action added to that action's."""
    late = ~acts & ~np.isnan(values)
    cases = np.flatnonzero(order.count(late))
    last, paid = order.last_of(acts)[cases], values.copy()
    paid[last] = np.nan_to_num(paid[last]) + np.bincount(order.case[late], values[late])[cases]
    return paid
