"""Rows that are no case: the totals, means and notes that people put under a table."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.table import Table
from tailorplan.errors import InputError

_BOTTOM = 8  # the last rows, which may be summaries without saying so
_SUMMARY = re.compile(
    r"((grand|sub|overall|column)[- ]?)?(totals?|sum|summary|mean|average|avg|median|all|overall)\b.*"
    r"|.* total",
    re.IGNORECASE,
)


def summary_rows(
    table: Table, action: str, reward: str | None, keys: Sequence[str], context: Sequence[str]
) -> np.ndarray:
    """(m,) booleans. `keys` are the columns of episodes and steps, where the table has them.

    A summary has no action, or one that is no other row's. It also says what it is and lacks what a case
    has, or else stands at the bottom and holds the sum of the rewards above it.
    """
    actions = table.column(action)
    codes, bottom = actions.distinct()[1] + 1, np.arange(len(table)) >= len(table) - _BOTTOM
    idle, named, times = actions.gaps(), says_summary(actions), np.bincount(codes)[codes]
    odd = idle | named | (bottom & (times <= np.bincount(codes, bottom)[codes]))
    if odd.all() or not odd.any():
        return np.zeros(len(table), bool)

    labels = {name: table.column(name) for name in filter(None, [table.names[0], *keys])}
    for column in labels.values():
        says = says_summary(column)
        named |= says & ~says[~odd].any()
    # A first column of text may hold the row's title, whatever else it is for.
    title = next((name for name in table.names[:1] if name and labels[name].codes is not None), None)
    others = [name for name in (*keys, *context[:_BOTTOM]) if name != title]
    bare = np.all([table.column(name).gaps() for name in others], axis=0) if others else idle
    rewards = np.full(len(table), np.nan)
    with suppress(InputError):  # text among the rewards is refused later, unless it is in a summary
        rewards = rewards if reward is None else table.column(reward, numeric=True).numbers()
    is_sum, is_mean = _adds_up(rewards, ~named)
    summary = odd & named & (idle | bare | (bottom & (is_sum | is_mean)))

    if keys:  # an episode's closing row may hold its total too
        ids = labels[keys[0]].distinct()[1]
        bottom &= ~np.isin(ids, ids[~odd])
    untitled, note = is_sum & (idle | bare | (times == 1)), idle & bare & np.isnan(rewards)
    summary |= odd & bottom & (untitled | note)
    trailing = np.logical_and.accumulate(odd[::-1])[::-1]
    return summary | (trailing & np.logical_or.accumulate(summary & bottom))


def says_summary(column: Column) -> np.ndarray:
    if column.codes is None:
        return np.zeros(len(column), bool)
    return np.array([isinstance(v, str) and bool(_SUMMARY.fullmatch(v)) for v in column.values])[column.codes]


def _adds_up(values: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(m,) twice: whether a value is the sum, or the mean, of the `counted` ones above it, as rounded."""
    counted = counted & ~np.isnan(values)
    parts = np.where(counted, values, 0)
    total, count = np.cumsum(parts) - parts, np.cumsum(counted) - counted
    is_sum = np.isclose(values, total, rtol=1e-3) & (count > _BOTTOM) & (total != 0)
    return is_sum, np.isclose(values, total / np.maximum(count, 1), rtol=0.01, atol=0.005)
