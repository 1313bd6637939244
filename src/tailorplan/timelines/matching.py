"""Prescription time-distribution matching (Zhou et al. 2005), for the periods in which nothing was done.

A period with an action earns only from that action on, so one with none would earn more for no reason.
Its events are weighted by the share of that step's actions that had come by then. That is the mean over
the pseudo-times that the method would draw. Late actions are seen only in the cases that last, so each
counts inversely to the Kaplan-Meier probability of lasting so long.
"""

import numpy as np

from tailorplan.timelines import as_of
from tailorplan.timelines.decision_times import NOTHING, Moments


class Matching:
    """Running weighted sums for m decisions on a grid.

    lost (m,): by how much each period's window is shorter for starting at its action.
    closes (m,): when each window closes. seen (m,): the periods whose outcome is known.
    end (n,): when each case ended.
    """

    def __init__(
        self, decisions: Moments, lost: np.ndarray, closes: np.ndarray, seen: np.ndarray, end: np.ndarray
    ) -> None:
        self._decisions, self._closes, self._idle = decisions, closes, seen & (decisions.action == NOTHING)
        self._longest = int((decisions.next - decisions.time).max()) + 1
        self.before = np.zeros(len(decisions))
        """(m,) the sum of what came before each period's action, or before its pseudo-time."""
        origin, acted = decisions.step * self._longest, np.flatnonzero(seen & (decisions.action >= 0))
        acted = acted[np.argsort(origin[acted] + lost[acted])]
        self._keys = origin[acted] + lost[acted]
        self._bounds = np.searchsorted(self._keys, np.arange(decisions.step.max() + 2) * self._longest)
        delay, ended = decisions.delays(end)
        waits = origin + delay
        at_key, at_action = _hazards(waits[seen], ended[seen], self._longest, self._keys, waits[acted])
        self._come, whole = (np.append(0, np.exp(each).cumsum()) for each in (at_key, at_action))
        self._whole = np.diff(whole[self._bounds])

    def add(self, case: np.ndarray, time: np.ndarray, values: np.ndarray, starts: np.ndarray) -> None:
        """Take in a block of events. `starts` has each case's first decision."""
        row = as_of.latest(case, time, starts, self._decisions.time)
        early = (row >= 0) & (time < self._decisions.acted[row])
        np.add.at(self.before, row[early], values[early])
        used = (row >= 0) & self._idle[row] & (time < self._closes[row])
        row, time, step = row[used], time[used], self._decisions.step[row[used]]
        come = np.searchsorted(self._keys, step * self._longest + time - self._decisions.time[row], "right")
        come, whole = self._come[come] - self._come[self._bounds[step]], self._whole[step]
        share = np.divide(come, whole, out=np.ones(len(row)), where=whole > 0)
        np.add.at(self.before, row, values[used] * (1 - share))

    def shares(self, sums: np.ndarray) -> np.ndarray:
        """(m,) the part of each period's sum that counts."""
        return 1 - np.divide(
            self.before, sums, out=np.zeros(len(sums)), where=self._idle & (np.abs(sums) > 0)
        )


def _hazards(waits: np.ndarray, ended: np.ndarray, longest: int, *asked: np.ndarray) -> list[np.ndarray]:
    """Minus the log probability of lasting until each of `asked`. Times are step x `longest` + delay."""
    if not ended.any():
        return [np.zeros(len(each)) for each in asked]
    (ends, count), waits = np.unique(waits[ended], return_counts=True), np.sort(waits)
    later = np.searchsorted(waits, (ends // longest + 1) * longest) - np.searchsorted(waits, ends, "right")
    total = np.append(0, np.log1p(count / later.clip(1)).cumsum())
    return [
        total[np.searchsorted(ends, each)] - total[np.searchsorted(ends, each - each % longest)]
        for each in asked
    ]
