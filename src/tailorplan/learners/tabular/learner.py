"""Levy and Mansour's reduction by states, as a learner."""

from dataclasses import dataclass
from typing import Any

from tailorplan.data.measurements import ELAPSED
from tailorplan.data.schema import Schema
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
    prior_weight: float = 0.7

    def refusal(self, schema: Schema) -> str:
        if has_own_measurements(schema) and len(schema.space.states) == 1:
            return "it plans between states, and this log has measurements and no state"
        return ""

    def fit(self, rows: Transitions, seed: int) -> Wrapped:
        if rows.whole is None and self.whole is not None:
            return Wrapped(self.whole)
        return Wrapped(fit_model(rows.schema, rows.episodes, self.oracle, seed, dynamics=self.dynamics)[0])


def has_own_measurements(schema: Schema) -> bool:
    """Whether the user named any, beyond those behind the state, the rules and the steps."""
    ruling = {schema.measured.names[position] for _, position in schema.row_eligibility}
    binned = schema.state_rule.columns if schema.state_rule else ()
    return bool(set(schema.measured.columns) - {ELAPSED, *ruling, *binned})
