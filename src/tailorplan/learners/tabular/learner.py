"""Levy and Mansour's reduction by states, as a learner."""

from dataclasses import dataclass
from typing import Any

from tailorplan.data.transitions import Transitions
from tailorplan.learners.ensemble import Wrapped
from tailorplan.learners.tabular.fitting import fit_model
from tailorplan.learners.tabular.model import Model


@dataclass(frozen=True, eq=False)
class Tabular:
    oracle: Any
    dynamics: Any
    whole: Model | None = None  # fitted to all of the log, of which the rows may be a sample
    name: str = "tabular"

    def fit(self, rows: Transitions, seed: int) -> Wrapped:
        if rows.whole is None and self.whole is not None:
            return Wrapped(self.whole)
        return Wrapped(fit_model(rows.schema, rows.episodes, self.oracle, seed, dynamics=self.dynamics)[0])
