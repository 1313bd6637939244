"""Weigh the ways to get action values by what happened to held-out episodes, and say how it went."""

from dataclasses import dataclass

import numpy as np

from tailorplan._runtime.display import Displayed, Sheet, Table
from tailorplan.data.tags import saveable
from tailorplan.values.backward.contrasts import Returns
from tailorplan.values.tabular.fitting import FitReport

_DOUBT = 0.25  # the standard deviation of a weight, before the evidence
_LEAST_WEIGHT = 0.08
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


def weigh(returns: Returns, advantages: np.ndarray, belief: np.ndarray) -> np.ndarray:
    """Regress the returns on the members' held-out advantages (members, m, A), with weights kept positive.

    The returns add back later regrets, which depend on the weights, so this is repeated.
    """
    from scipy.optimize import nnls

    advantages = advantages - (advantages * returns.probabilities).sum(2, keepdims=True)
    x, weights = advantages[:, *returns.taken].T, belief
    for _ in range(3):
        blended = np.tensordot(weights, advantages, 1)
        returns.fit_level(returns.targets(blended, returns.trace), blended, 2)
        y, precision = returns.unexplained - returns.luck, returns.precisions
        residual = y - x @ weights
        # Heavy rows are often noisy ones too, so the evidence is scaled by its sandwich variance.
        size = (x * x).sum(1) * precision
        scale = np.sqrt(precision * size.sum() / (size @ (precision * residual**2) + 1e-300))
        design = np.vstack([x * scale[:, None], np.eye(len(belief)) / _DOUBT])
        weights = nnls(design, np.append(y * scale, belief / _DOUBT))[0]
        weights = weights / weights.sum() if weights.any() else belief
    weights = np.where(weights < _LEAST_WEIGHT, 0, weights)
    return weights / weights.sum()
