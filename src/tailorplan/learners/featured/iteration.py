"""Fitted Q-iteration for actions that have features, on one surface for all steps.

Targets are Q*(λ) returns (Harutyunyan and others, 2016): later rewards, with what the logged actions gave
up added back. So a few passes reach across a long horizon, and an ongoing log needs nothing else.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from tailorplan.learners.featured.surface import Schedule, Surface, fit_surface
from tailorplan.regression.factored import blocks


@dataclass(frozen=True, eq=False)
class Steps:
    """m rows, sorted by episode and step. The fields mean what they do in `Transitions`."""

    x: np.ndarray  # (m, f) which must tell the stage
    actions: np.ndarray  # (m, g) the features of the actions taken
    reward: np.ndarray  # (m,)
    stage: np.ndarray  # (m,) all 0 in an ongoing log
    followed: np.ndarray  # (m,) bool
    lost: np.ndarray  # (m,) bool
    weight: np.ndarray  # (m,) the sampling weight, over the probability of not being lost
    discount: float = 1.0


@dataclass(frozen=True)
class Iteration:
    traces: tuple[float, ...] = (1.0, 0.6, 0.3)  # each pass's λ
    early: Schedule = field(default=Schedule(3, 3, 3, 0))  # for all passes but the last
    last: Schedule = field(default_factory=Schedule)

    def fit(
        self,
        rows: Steps,
        candidates: np.ndarray,
        permitted: Callable[[np.ndarray], np.ndarray] | None = None,
        relevance: np.ndarray | None = None,
        seed: int = 0,
    ) -> Surface:
        """Fit the return of an action, with the best candidates after it.

        Args:
            rows: The log. A lost row's own return is unknown, so it serves only the row before.
            candidates: (K, g) the features of the actions that later steps choose among.
            permitted: For positions (r,) of rows, which candidates each may take (r, K). A row with none
                keeps its logged action.
            relevance: (f,) as in `fit_surface`.
            seed: As in `fit_surface`.

        Returns:
            The action values.
        """
        seen = rows.weight * ~rows.lost
        if not rows.followed.any():
            weight = seen if seen.any() else rows.weight
            return fit_surface(
                rows.x, rows.actions, rows.reward, weight, relevance=relevance, schedule=self.last, seed=seed
            )
        best = taken = np.zeros(len(seen))
        for number, trace in enumerate(self.traces, 1):
            shift = _mean_sums(rows, lambda_returns(rows, best, taken, 0) - taken, seen)[rows.stage]
            target, final = (
                lambda_returns(rows, best + shift, taken + shift, trace),
                number == len(self.traces),
            )
            precision = _stage_precisions((target - taken - shift) ** 2, rows.stage, seen)
            schedule = self.last if final else self.early
            surface = fit_surface(
                rows.x,
                rows.actions,
                target,
                seen * precision,
                relevance=relevance,
                schedule=schedule,
                seed=seed,
            )
            if final and rows.stage.any():
                return surface
            taken = surface.at(rows.x, rows.actions)
            best = _best_values(surface, rows, candidates, permitted, taken)
        # In an ongoing log an error of level recurs at every step, so it is solved for once more.
        shift = _mean_sums(rows, lambda_returns(rows, best, taken, 0) - taken, seen)
        return replace(surface, mean=surface.mean + float(shift[0]))


def lambda_returns(rows: Steps, best: np.ndarray, taken: np.ndarray, trace: float) -> np.ndarray:
    """(m,) from the values (m,) of each row's best action and of the one that it took."""
    from scipy.linalg import solve_banded

    going = rows.discount * rows.followed
    errors = (rows.reward + going * np.roll(best, -1) - taken) * ~rows.lost
    # Each row's sum of errors is its own, and a share of the next row's: an upper bidiagonal system.
    return taken + solve_banded((0, 1), [np.roll(-trace * going, 1), np.ones(len(errors))], errors)


def _mean_sums(rows: Steps, errors: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """What to add to each stage's values, so that its Bellman errors (m,) have a mean of 0."""
    total = np.bincount(rows.stage, weight).clip(1e-12)
    values, going = (
        np.bincount(rows.stage, weight * each) / total for each in (errors, rows.discount * rows.followed)
    )
    if len(values) == 1:
        return values / (1 - going).clip(1e-6)
    for stage in reversed(range(len(values) - 1)):
        values[stage] += going[stage] * values[stage + 1]
    return values


def _best_values(
    surface: Surface,
    rows: Steps,
    candidates: np.ndarray,
    permitted: Callable[[np.ndarray], np.ndarray] | None,
    taken: np.ndarray,
) -> np.ndarray:
    best, later = taken.copy(), np.flatnonzero(rows.followed) + 1
    for block in blocks(len(later), len(candidates)):
        some = later[block]
        values = surface.q(rows.x[some], candidates).max(
            1, where=permitted(some) if permitted else True, initial=-np.inf
        )
        best[some] = np.where(np.isfinite(values), values, taken[some])
    return best


def _stage_precisions(errors: np.ndarray, stage: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(m,) one over each stage's mean squared error, which is drawn a little towards that of all."""
    overall = np.average(errors, weights=weight) + 1e-300
    own = np.bincount(stage, weight * errors) / np.bincount(stage, weight).clip(1e-12)
    return 1 / (own[stage] / overall + 0.1)
