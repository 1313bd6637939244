"""The record of how an ensemble was learned."""

from dataclasses import dataclass

from tailorplan._runtime.display import Displayed, Sheet, Table
from tailorplan.data.tags import saveable
from tailorplan.learners.outcome import Outcome, Tried
from tailorplan.learners.tabular.fitting import FitReport


@saveable("blend-report")
@dataclass(frozen=True, repr=False)
class EnsembleReport(Displayed, Tried):
    """How a policy that is more than a table of states was learned."""

    episodes: int
    weights: dict[str, float]  # of each learner that was tried
    held_out: bool  # False if the log was too short for a trial
    reason: str  # why the state alone would not do
    tabular: FitReport | None = None
    outcome: Outcome | None = None

    def sheet(self) -> Sheet:
        parts: list[str | Table] = [f"It reads more than the state, because {self.reason}."] * bool(
            self.reason
        )
        weights = Table(("Learner", "Weight"), [(name, f"{w:.0%}") for name, w in self.weights.items()])
        parts += self.outcome.parts if self.outcome else [weights]
        return Sheet(
            f"Fitted to {self.episodes:,} episodes.",
            parts + (self.tabular.sheet().parts if self.tabular else []),
        )
