"""Find the rows at which a rule's action was not on offer, and one other was, as for a trial's responders."""

import numpy as np

from tailorplan.data.transitions import Transitions
from tailorplan.deciding.allocation import crossed

_BY_CHANCE = 1e-4


def only_actions(rows: Transitions, wanted: np.ndarray) -> np.ndarray:
    """(m,) the one possible action, where it stands in for a rule's `wanted` (m,); elsewhere -1.

    Declared rules may leave one action. So may a trial's separate menus: a kind of row always gets an action
    that no other row of its step gets, while the wanted one is a choice for those. Where the others get both,
    the log only shows a practice that never tried the rule.
    """
    episodes, permitted = rows.episodes, rows.bare.permitted
    alike = _always_alike(rows)
    offered = np.zeros((len(rows.stages), permitted.shape[1]), bool)
    offered[rows.stage[~alike], episodes.action[~alike]] = True
    by_design = offered[rows.stage, wanted] & ~offered[rows.stage, episodes.action]
    seen = np.where(alike & (by_design | (wanted < 0)), episodes.action, -1)
    return np.where(permitted.sum(1) == 1, permitted.argmax(1), seen)


def _always_alike(rows: Transitions) -> np.ndarray:
    """(m,) bool: more rows than chance explains are of this row's kind, and all got the same action.

    A kind is a step and a state, alone or with the last action or with a measured category.
    """
    episodes, m = rows.episodes, len(rows)
    taken = crossed([rows.stage, episodes.action], m)
    share = np.bincount(taken)[taken] / np.bincount(rows.stage)[rows.stage]
    last = np.where(episodes.step > 0, np.roll(episodes.action, 1) + 1, 0)
    categories = episodes.measurements[:, rows.schema.measured.kinds != "number"] == 1
    alike = np.zeros(m, bool)
    for more in ([], [last], *([column, *also] for column in categories.T for also in ([], [last]))):
        kind = crossed([rows.stage, episodes.state, *more], m)
        size, same = np.bincount(kind)[kind], crossed([kind, episodes.action], m)
        alike |= (np.bincount(same)[same] == size) & ((share**size < _BY_CHANCE) | (share == 1))
    return alike
