"""A plan as small networks: all that deciding needs of a simulation."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tailorplan._runtime.compiling import kernel
from tailorplan.data.observations import Observations
from tailorplan.data.tags import saveable
from tailorplan.learners.protocol import Duelling, QFunction
from tailorplan.regression.network import Network


@saveable("simulated", epsilon_soft="forgiving")
@dataclass(frozen=True, eq=False)
class ValueNetworks(Duelling):
    """Steps are cut into phases. Each has a network for the value, and one for the actions' gaps."""

    inputs: np.ndarray  # the features that the networks read
    scaling: np.ndarray  # (4, inputs) their bounds, centres and spreads
    phases: np.ndarray  # (H,)
    levels: tuple[Network, ...] = ()
    # (H, units) each step's own head on its phase's `levels`
    heads: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    gaps: tuple[Network, ...] = ()
    epsilon_soft: bool = False  # the gaps are those of an ε-soft policy
    base: QFunction | None = None  # values that the gaps only correct, and that give the level

    def standardised(self, obs: Observations) -> np.ndarray:
        """(m, inputs + 1) what the networks read."""
        if self.inputs.max(initial=-1) >= obs.features.shape[1] or self.inputs.min(initial=0) < 0:
            raise ValueError("a network reads a feature that is not there")
        return _standardised(obs.features, self.inputs, self.scaling.reshape(4, len(self.inputs)))

    def advantages(self, obs: Observations) -> np.ndarray:
        gaps = np.empty(obs.permitted.shape)
        for phase, rows, x in self._by_phase(obs):
            gaps[rows] = self.gaps[phase].predict(x)
        return gaps if self.base is None else gaps + self.base.advantages(obs)

    def level(self, obs: Observations) -> np.ndarray:
        if self.base is not None:
            return self.base.level(obs)
        level, heads = np.empty(len(obs)), self.heads.take(obs.step, 0, mode="clip")
        for phase, rows, x in self._by_phase(obs):
            level[rows] = (self.levels[phase].hidden(x) * heads[rows]).sum(1)
        return level

    def _by_phase(self, obs: Observations) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        x, phases = self.standardised(obs), self.phases.take(obs.step, mode="clip")
        for phase in np.flatnonzero(np.bincount(phases)).tolist():
            rows = np.flatnonzero(phases == phase)
            yield phase, rows, x[rows]


def scaling_of(seen: np.ndarray) -> np.ndarray:
    """`ValueNetworks.scaling` for inputs like these (m, inputs)."""
    return np.array([seen.min(0) - 0.5, seen.max(0) + 0.5, seen.mean(0), seen.std(0) + 0.05], np.float32)


@kernel
def _standardised(features: np.ndarray, inputs: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    x = np.empty((len(features), len(inputs) + 1), np.float32)
    for i in range(len(x)):
        for j in range(len(inputs)):
            bounded = min(max(features[i, inputs[j]], scaling[0, j]), scaling[1, j])
            x[i, j] = (bounded - scaling[2, j]) / scaling[3, j]
        x[i, -1] = 1
    return x
