"""The two policies that any other has to beat: doing what practice does, and one action for all."""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.observations import Observations
from tailorplan.data.tags import saveable
from tailorplan.data.transitions import Transitions
from tailorplan.learners.practice import Practice
from tailorplan.learners.protocol import QFunction
from tailorplan.learners.shared_nuisances import nuisances_of
from tailorplan.regression.columns import departures


@saveable("imitation")
@dataclass(frozen=True, eq=False)
class Imitated(QFunction):
    """It only ranks the actions, by their probabilities on the rewards' scale."""

    practice: Practice

    def q(self, obs: Observations) -> np.ndarray:
        return self.practice.spread * self.practice.probabilities(obs).astype(float)


@dataclass(frozen=True)
class Imitation:
    name: str = "imitation"
    foresight: float = 0.0

    def fit(self, rows: Transitions, seed: int) -> Imitated:
        return Imitated(nuisances_of(rows, seed).practice)


@saveable("fixed-action")
@dataclass(frozen=True, eq=False)
class Ranking(QFunction):
    effects: np.ndarray  # (A,)

    def q(self, obs: Observations) -> np.ndarray:
        return np.tile(self.effects, (len(obs), 1))


@dataclass(frozen=True)
class FixedAction:
    """Ranks the actions by the returns that followed them, weighted by their inverse probabilities."""

    name: str = "fixed-action"
    foresight: float = 0.0

    def fit(self, rows: Transitions, seed: int) -> Ranking:
        nuisances, episodes, size = nuisances_of(rows, seed), rows.episodes, rows.history.n_actions
        zero = np.zeros(len(rows))
        returns = departures(nuisances.returns(rows, zero, zero, 1.0), episodes.step)
        weight = rows.weight / nuisances.propensity
        sums, weights = (np.bincount(episodes.action, each, size) for each in (weight * returns, weight))
        return Ranking(sums / weights.clip(1e-9))
