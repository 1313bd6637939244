"""Can the weights be trusted: do they make the rows that got the policy's action look like all?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tailorplan.data.transitions import Transitions
from tailorplan.off_policy.doubly_robust import Scores
from tailorplan.regression.columns import indicators

_MOST_STATES = 40


@dataclass(frozen=True)
class Balance:
    """A column's mean in the rows that got the policy's action, less that in all, in standard deviations.

    It is taken within each step, and is the largest over a category's levels.
    """

    column: str
    before: float  # weighting
    after: float  # against the cases that the weights bring to the step


def balance(scores: Scores, among: np.ndarray) -> tuple[Balance, ...]:
    """For each recorded column, the worst balanced first."""
    log, weights = scores.scorer.behaviour.rows, scores.weights
    inside = among[log.episodes.case]
    everyone = log.weight * inside
    pairs = [
        (everyone * (scores.scorer.ratio > 0), everyone),
        (weights.final * inside, weights.arriving * inside),
    ]

    def gap(x: np.ndarray, some: np.ndarray, whole: np.ndarray) -> float:
        known = ~np.isnan(x)
        x, stage = x[known].astype(float), log.stage[known]
        if not len(x) or np.ptp(x) == 0:
            return 0.0
        (part, size), (total, mass) = (
            (np.bincount(stage, w[known] * x), np.bincount(stage, w[known])) for w in (some, whole)
        )
        both = (size > 0) & (mass > 0)
        differences = part[both] / size[both] - total[both] / mass[both]
        return float(abs(differences @ mass[both]) / max(mass[both].sum(), 1e-300) / x.std())

    found: dict[str, np.ndarray] = {}
    for name, x in _encoded(log):
        found[name] = np.maximum(found.get(name, 0), [gap(x, *pair) for pair in pairs])
    rows = [Balance(name, *gaps.tolist()) for name, gaps in found.items()]
    return tuple(sorted(rows, key=lambda each: -each.before))


def _encoded(log: Transitions) -> Iterator[tuple[str, np.ndarray]]:
    """Each feature (m,), with the column that it comes from."""
    schema, episodes = log.schema, log.episodes
    for source, x in zip(schema.encoder.sources, episodes.contexts.T, strict=True):
        yield schema.encoder.columns[source], x[episodes.case]
    for x in indicators(episodes.state, _MOST_STATES).T if len(schema.space.states) > 1 else ():
        yield schema.names.state, x * 1.0
    for source, x in zip(schema.measured.sources, episodes.measurements.T, strict=True):
        yield schema.measured.columns[source], x
