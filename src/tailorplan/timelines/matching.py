"""Prescription time-distribution matching (Zhou et al. 2005), for the periods in which nothing was done.

A period with an action earns only from that action on, so one with none would earn more for no reason.
Its events are weighted by the share of that step's actions that had come by then. That is the mean over
the pseudo-times that the method would draw.
"""

import numpy as np

from tailorplan.timelines import as_of
from tailorplan.timelines.decision_times import NOTHING, Moments


class Matching:
    """Running weighted sums for m decisions on a grid.

    lost (m,): by how much each period's window is shorter for starting at its action; -1 if it is not whole.
    closes (m,): when each window closes. idle (m,): the periods with no action that are to be matched.
    """

    def __init__(self, decisions: Moments, lost: np.ndarray, closes: np.ndarray, idle: np.ndarray) -> None:
        self._decisions, self._closes, self._idle = decisions, closes, idle
        self._longest = int((decisions.next - decisions.time).max()) + 1
        acted = (decisions.action >= 0) & (lost >= 0)
        self._keys = np.sort(decisions.step[acted] * self._longest + lost[acted])
        self._bounds = np.searchsorted(self._keys, np.arange(decisions.step.max() + 2) * self._longest)
        self._unmatched = np.zeros(len(decisions))

    @classmethod
    def of(
        cls, decisions: Moments, lost: np.ndarray, closes: np.ndarray, whole: np.ndarray
    ) -> "Matching | None":
        """None where nothing needs matching. whole (m,): the periods that were followed to their end."""
        idle = whole & (decisions.action == NOTHING)
        lost = np.where(whole, lost, -1)
        return cls(decisions, lost, closes, idle) if idle.any() and (lost > 0).any() else None

    def add(self, case: np.ndarray, time: np.ndarray, values: np.ndarray, starts: np.ndarray) -> None:
        """Take in a block of events. `starts` has each case's first decision."""
        row = as_of.latest(case, time, starts, self._decisions.time)
        used = (row >= 0) & self._idle[row] & (time < self._closes[row])
        row, time, step = row[used], time[used], self._decisions.step[row[used]]
        come = np.searchsorted(self._keys, step * self._longest + time - self._decisions.time[row], "right")
        low, high = self._bounds[step], self._bounds[step + 1]
        np.add.at(self._unmatched, row, values[used] * (high - come) / np.maximum(high - low, 1))

    def shares(self, sums: np.ndarray) -> np.ndarray:
        """(m,) the part of each period's sum that counts."""
        return 1 - np.divide(self._unmatched, sums, out=np.zeros(len(sums)), where=np.abs(sums) > 0)
