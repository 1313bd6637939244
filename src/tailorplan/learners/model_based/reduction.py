"""Levy and Mansour's reduction with measurements: fit one step, and plan inside the fit."""

from dataclasses import dataclass

from tailorplan.data.transitions import Transitions
from tailorplan.learners.block_average import BlockAverage
from tailorplan.learners.model_based.dynamics import Dynamics
from tailorplan.learners.model_based.oracles import Oracles
from tailorplan.learners.model_based.step_model import fit_dynamics
from tailorplan.learners.model_based.value_iteration import ROUGH, THOROUGH, Effort, plan
from tailorplan.learners.model_based.value_networks import ValueNetworks
from tailorplan.learners.shared_nuisances import nuisances_of
from tailorplan.learners.trial_folds import folds_of


@dataclass(frozen=True)
class ModelBased:
    oracles: Oracles
    name: str = "model-based"
    prior_weight: float = 0.7
    rough: Effort = ROUGH  # on a training fold
    thorough: Effort = THOROUGH
    family: str = "model"

    def fit(self, rows: Transitions, seed: int) -> ValueNetworks:
        if rows.whole is not None:
            return rows.shared(self._rough_plan, seed)
        practice, guide = nuisances_of(rows, seed).practice, self.rough_plans(rows, seed)[0]
        return plan(self.dynamics(rows, seed), rows, practice, self.thorough, seed, guide)

    def continuation(self, fit: ValueNetworks, rows: Transitions, seed: int) -> BlockAverage:
        return BlockAverage(self, fit, rows, seed)

    def prepare(self, rows: Transitions, seed: int) -> None:
        self.dynamics(rows, seed)

    def dynamics(self, rows: Transitions, seed: int) -> Dynamics:
        return rows.shared(self._dynamics, seed)

    def rough_plans(self, rows: Transitions, seed: int) -> list[ValueNetworks]:
        """Those of the training folds, or of all the rows where there are none."""
        parts = [fold.training for fold in folds_of(rows, seed)] or [rows]
        return [part.shared(self._rough_plan, seed) for part in parts]

    def _dynamics(self, rows: Transitions, seed: int) -> Dynamics:
        known = None if rows.whole is None else self.dynamics(rows.whole, seed).variables
        return fit_dynamics(rows, self.oracles, seed, known)

    def _rough_plan(self, rows: Transitions, seed: int) -> ValueNetworks:
        return plan(self.dynamics(rows, seed), rows, nuisances_of(rows, seed).practice, self.rough, seed)


@dataclass(frozen=True)
class FittedOnce:
    """For a first look: the rough plan of the first training fold also stands for all the rows."""

    oracles: Oracles
    name: str = "model-based"
    prior_weight: float = 0.7

    def fit(self, rows: Transitions, seed: int) -> ValueNetworks:
        folds = folds_of(rows.whole or rows, seed)
        return (folds[0].training if folds and rows.whole is None else rows).shared(self._plan, seed)

    def _plan(self, rows: Transitions, seed: int) -> ValueNetworks:
        return plan(
            fit_dynamics(rows, self.oracles, seed), rows, nuisances_of(rows, seed).practice, ROUGH, seed
        )
