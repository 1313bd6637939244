"""A plan as small networks: all that deciding needs of a simulation."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tailorplan.data.situations import Situations
from tailorplan.data.tags import saveable
from tailorplan.regression.network import Network


@saveable("simulated")
@dataclass(frozen=True, eq=False)
class Simulated:
    """Steps are cut into phases. Each has a network for the value, and one for the actions' gaps."""

    inputs: np.ndarray  # the features that the networks read
    scaling: np.ndarray  # (4, inputs) their bounds, centres and spreads
    phases: np.ndarray  # (H,)
    levels: tuple[Network, ...] = ()
    heads: np.ndarray = field(
        default_factory=lambda: np.empty((0, 0))
    )  # (H, units) each step's own head on its phase's `levels`
    gaps: tuple[Network, ...] = ()
    forgiving: bool = False  # the gaps are those of a policy that often slips

    def standardised(self, at: Situations) -> np.ndarray:
        low, high, centre, spread = self.scaling
        x = np.ones((len(at), len(self.inputs) + 1), np.float32)
        x[:, :-1] = (at.features[:, self.inputs].clip(low, high) - centre) / spread
        return x

    def advantages(self, at: Situations) -> np.ndarray:
        gaps = np.empty(at.permitted.shape)
        for phase, rows, x in self._by_phase(at):
            gaps[rows] = self.gaps[phase].predict(x)
        return gaps

    def level(self, at: Situations) -> np.ndarray:
        level, heads = np.empty(len(at)), self.heads.take(at.step, 0, mode="clip")
        for phase, rows, x in self._by_phase(at):
            level[rows] = (self.levels[phase].hidden(x) * heads[rows]).sum(1)
        return level

    def _by_phase(self, at: Situations) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        x, phases = self.standardised(at), self.phases.take(at.step, mode="clip")
        for phase in np.flatnonzero(np.bincount(phases)).tolist():
            rows = np.flatnonzero(phases == phase)
            yield phase, rows, x[rows]
