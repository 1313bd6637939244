"""The record of how a policy that reads history was learned."""

from dataclasses import dataclass

from tailorplan._runtime.display import Displayed, Sheet, Table
from tailorplan.data.tags import saveable
from tailorplan.learners.tabular.fitting import FitReport

_MEANINGS = {
    "simulated": "fits one step from the history, and plans by simulation",
    "backward": "fits the actions' contrasts on what followed them",
    "tabular": "fits moves between states from the context, and plans exactly",
}


@saveable("blend-report")
@dataclass(frozen=True, repr=False)
class BlendReport(Displayed):
    """How a policy that reads history was learned."""

    episodes: int
    weights: dict[str, float]  # of each way that was tried
    held_out: bool  # False if held-out episodes could not weigh the ways
    reason: str  # why the state alone would not do
    tabular: FitReport | None = None

    def sheet(self) -> Sheet:
        rows = [(way, _MEANINGS[way], f"{weight:.0%}") for way, weight in self.weights.items()]
        basis = "their fit to held-out episodes" if self.held_out else "default"
        said = f"It reads each case's rows so far, because {self.reason}. The ways are weighed by {basis}."
        parts: list[str | Table] = [said, Table(("Way", "What it does", "Weight"), rows)]
        return Sheet(
            f"Fitted to {self.episodes:,} episodes.",
            parts + (self.tabular.sheet().parts if self.tabular else []),
        )
