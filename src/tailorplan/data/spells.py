"""The stretch of time that each row covers, in a log whose episodes may end in an event."""

import numpy as np

START, ENTRY, STOP, EXIT = range(4)
"""The columns of `Episodes.spell`: when the row's action began, when observation did, when and how it ended.

Where the log does not say when the later decisions were made, each row has its whole episode's spell.
"""
CENSORED, EVENT, COMPETING, NEXT_DECISION = range(4)
"""The ways in which a spell ends."""


def spells(
    start: np.ndarray, entry: np.ndarray, stop: np.ndarray, exit_: np.ndarray, is_last: np.ndarray
) -> np.ndarray:
    """(m, 4) from columns (m,). Only an episode's last row needs its `stop` and `exit_`."""
    stop, exit_ = np.where(is_last, stop, np.roll(start, -1)), np.where(is_last, exit_, NEXT_DECISION)
    return np.column_stack([start, np.maximum(start, entry), stop, exit_]).astype(float)


def are_timed(spell: np.ndarray, followed: np.ndarray) -> bool:
    """Whether each row has a spell of its own."""
    return bool((spell[followed, EXIT] == NEXT_DECISION).all())
