"""The columns by which a timeline makes periods with no action comparable to those with one."""

import numpy as np

from tailorplan.data.table import Table

MATCHED_SHARE = "_matched_share"
"""After the reward's name, it names the column with the part of each reward that counts."""
BEFORE_ACTION = "_before_action"
"""Likewise, the column with what came before the period's action, which the decision before it earned."""
ACTION_DELAY, ACTION_CENSORED = "_delay", "_censored"
"""After the action's name: the share of its period that a case waited, and whether it ended first."""


def matched_shares(table: Table, reward: str) -> np.ndarray | None:
    """(m,) with 1 for a gap, or None if the table has no such column."""
    if (name := table.find(reward + MATCHED_SHARE)) is None:
        return None
    return np.nan_to_num(table.column(name, numeric=True).numbers(), nan=1)
