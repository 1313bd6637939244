"""Rows that are no case: the totals, means and notes that people put under a table."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.table import Table
from tailorplan.errors import InputError

_BOTTOM = 8  # the last rows, which may be summaries without saying so
_WORD = r"((grand|sub|overall|column)[- ]?)?(totals?|sum|summary|mean|average|avg|median|overall)"
_TITLE = re.compile(rf"{_WORD}\W*(\(.*\))?", re.IGNORECASE)
_LIKE_A_TITLE = re.compile(rf"({_WORD}|all)\b.*|.* total", re.IGNORECASE)  # as 'total hip replacement' is


def summary_rows(
    table: Table, action: str, reward: str | None, keys: Sequence[str], context: Sequence[str]
) -> np.ndarray:
    """(m,) booleans. `keys` are the columns of episodes and steps, where the table has them.

    A summary has no action that a case has. It also shows two of these signs: it has a title such as 'Total',
    it lacks what a case has or holds the sum of the rewards above it, and it stands at the table's end.
    """
    actions, row = table.column(action), np.arange(len(table))
    codes, idle, bottom = actions.distinct()[1] + 1, actions.gaps(), row >= len(table) - _BOTTOM
    times, titled = np.bincount(codes)[codes], says_summary(actions)
    odd = idle | titled | (bottom & (times == np.bincount(codes, bottom)[codes]))
    if odd.all() or not odd.any():
        return np.zeros(len(table), bool)

    labels = {name: table.column(name) for name in filter(None, [table.names[0], *keys])}
    plainly = says_summary(actions, _TITLE)
    for column in labels.values():
        if not (says := says_summary(column))[~odd].any():
            titled, plainly = titled | says, plainly | says_summary(column, _TITLE)
    # A first column of text may hold the row's title, whatever else it is for.
    title = next((name for name in table.names[:1] if name and labels[name].codes is not None), None)
    others = [name for name in (*keys, *context[:_BOTTOM]) if name != title]
    bare = np.all([table.column(name).gaps() for name in others], axis=0) if others else idle
    rewards = np.full(len(table), np.nan)
    with suppress(InputError):  # text among the rewards is refused later, unless it is in a summary
        rewards = rewards if reward is None else table.column(reward, numeric=True).numbers()
    is_sum = _adds_up(rewards, titled)
    odd &= idle | (times == 1) | (np.bincount(codes, ~(bare | is_sum))[codes] == 0)

    if keys:  # an episode's closing row may hold its total too
        ids = labels[keys[0]].distinct()[1]
        bottom &= ~np.isin(ids, ids[~odd])
    at_an_end = (bottom | (row == 0)) & (len(table) > _BOTTOM)
    summary = odd & ((titled & (idle | bare | is_sum)) | (plainly & at_an_end))
    summary |= odd & bottom & (is_sum | (idle & bare & np.isnan(rewards)))
    trailing = np.logical_and.accumulate(odd[::-1])[::-1]
    return summary | (trailing & np.logical_or.accumulate(summary & bottom))


def says_summary(column: Column, pattern: re.Pattern = _LIKE_A_TITLE) -> np.ndarray:
    """(m,) the cells that could be a summary's title."""
    if column.codes is None:
        return np.zeros(len(column), bool)
    return np.array([isinstance(v, str) and bool(pattern.fullmatch(v)) for v in column.values])[column.codes]


def _adds_up(values: np.ndarray, titled: np.ndarray) -> np.ndarray:
    """(m,) whether a value is the sum of the untitled ones above it, or of those since the last title."""
    parts = np.where(titled, 0, np.nan_to_num(values))
    total, count = np.cumsum(parts) - parts, np.cumsum(parts != 0) - (parts != 0)
    last = np.maximum.accumulate(np.append(0, (np.arange(len(values)) * titled)[:-1]))
    grand = np.isclose(values, total, rtol=1e-3) & (count > _BOTTOM)
    partial = np.isclose(values, total - total[last], rtol=1e-3) & (count - count[last] > 1) & titled
    return (grand | partial) & (values != 0)
