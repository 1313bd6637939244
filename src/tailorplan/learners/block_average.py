"""Divide and conquer: fit each block of a long log alone, and average (Zhang, Duchi and Wainwright, 2013).

The average is distilled into a correction to the first block's fit, so the policy does not grow with the log.
"""

from dataclasses import replace

import numpy as np

from tailorplan.data.sampling import scattered
from tailorplan.data.transitions import Transitions
from tailorplan.learners.model_based.value_networks import ValueNetworks, scaling_of
from tailorplan.learners.protocol import Learner, QFunction
from tailorplan.learners.shared_nuisances import nuisances_of
from tailorplan.regression.network import Network

_ROWS, _ROWS_A_STEP = 60_000, 8  # for distilling


class BlockAverage:
    """A `Continuation` for any learner whose values need only the features."""

    def __init__(self, learner: Learner, fit: QFunction, rows: Transitions, seed: int) -> None:
        some = scattered(len(rows), _ROWS)
        self.learner, self.first, self.seed, self.seen = learner, fit, seed, len(rows)
        self.obs, self.open = rows.obs.take(some), np.isfinite(nuisances_of(rows, seed).open[some])
        self.inputs, self.advantages = np.flatnonzero(rows.history.relevance), fit.advantages(self.obs)
        self.difference = np.zeros(self.open.shape)  # of the average from the first

    def add(self, rows: Transitions) -> None:
        self.seen += len(rows)
        found = self.learner.fit(rows, self.seed).advantages(self.obs) - self.advantages
        self.difference += (found - self.difference) * len(rows) / self.seen

    def result(self) -> ValueNetworks:
        """Actions that the log does not support are only extrapolated, and get no correction."""
        rng, centre = np.random.default_rng(self.seed), self.difference.mean(1, where=self.open)
        frame = ValueNetworks(self.inputs, scaling_of(self.obs.features[:, self.inputs]), np.zeros(1, int))
        x, y = frame.standardised(self.obs), (self.difference - centre[:, None]) * self.open
        gaps = Network.random(len(self.inputs), y.shape[1], rng).fit(x, y, len(x) // _ROWS_A_STEP, rng)
        return replace(frame, gaps=(gaps,), base=self.first)
