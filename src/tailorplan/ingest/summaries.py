"""Rows that are no case: the totals, means and notes that people put under a table."""

from contextlib import suppress

import numpy as np

from tailorplan.data.table import Table
from tailorplan.errors import InputError

_FEW = 8  # the last rows, where notes stand; the context columns to read; the values of a telling statistic


def summary_rows(
    table: Table, action: str, reward: str | None, keys: list[str], context: list[str]
) -> np.ndarray:
    """(m,) booleans. `keys` are the columns of episodes and steps, where the table has them.

    A summary has no action that a case has. It holds the sum, mean or median of the cases' rewards, and lacks
    a case's other cells or has such statistics there too. A note under the table has none of those cells.
    """
    codes, m = table.column(action).distinct()[1] + 1, len(table)
    idle, bottom = codes == 0, np.arange(m) >= m - _FEW
    first = table.names[0]  # as text it may hold the row's title, whatever else it is for
    others = [n for n in (*keys, *context[:_FEW]) if n != first or table.column(n).codes is None]
    rewards = _numbers(table, reward)
    subtotal = _is_sum(rewards, codes)

    def only_among(rows: np.ndarray) -> np.ndarray:
        return idle | (np.bincount(codes, ~rows)[codes] == 0)

    if not (odd := only_among(bottom | subtotal | (np.arange(m) == 0))).any() or odd.all():
        return np.zeros(m, bool)
    bare = np.all([table.column(name).gaps() for name in others], axis=0) if others else idle & bottom
    if keys:  # an episode's closing row may hold its total too
        ids = table.column(keys[0]).distinct()[1]
        odd &= ~np.isin(ids, ids[~odd])
    unlike_a_case = bare | (subtotal & ~idle & ~np.isin(rewards, rewards[~odd]))
    for name in context[:_FEW]:
        unlike_a_case |= _is_statistic(_numbers(table, name), odd, np.zeros(m, bool))
    summary = odd & (_is_statistic(rewards, odd, unlike_a_case) | (subtotal & unlike_a_case))
    summary |= odd & idle & bare & bottom & np.isnan(rewards)
    trailing = np.logical_and.accumulate(odd[::-1])[::-1]
    return summary | (trailing & np.logical_or.accumulate(summary & bottom))


def _numbers(table: Table, name: str | None) -> np.ndarray:
    """NaN for a column with text, which among rewards is refused later."""
    with suppress(InputError):
        if name is not None:
            return table.column(name, numeric=True).numbers()
    return np.full(len(table), np.nan)


def _is_statistic(values: np.ndarray, odd: np.ndarray, unlike_a_case: np.ndarray) -> np.ndarray:
    """(m,) whether a value is the sum, mean or median of those that are not `odd`, exactly or rounded.

    In a row that is otherwise like a case, it must also be of many values and equal to none of them.
    """
    if len(known := values[~odd & ~np.isnan(values)]) < 2:
        return np.zeros(len(values), bool)
    statistics, found = np.array([known.sum(), known.mean(), np.median(known)]), odd.copy()
    forms = np.r_[statistics, *(statistics.round(digits) for digits in (1, 2, 3)), statistics[0].round()]
    found[odd] = np.isclose(values[odd, None], forms, rtol=1e-4).any(1)
    return found & (unlike_a_case | (~np.isin(values, known) & (len(known) > _FEW)))


def _is_sum(values: np.ndarray, label: np.ndarray) -> np.ndarray:
    """(m,) whether a value is the sum of several above it: all since the last row of its `label`, or all."""
    parts, order = np.nan_to_num(values), np.argsort(label, kind="stable")
    start = np.zeros(len(values), np.int64)
    start[order[1:]] = (order[:-1] + 1) * (np.diff(label[order]) == 0)
    total, count = (np.cumsum(each) - each for each in (parts, (parts != 0) * 1))
    return np.isclose(values, total - total[start], rtol=1e-4) & (count - count[start] > 1)
