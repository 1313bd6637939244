"""95% intervals from scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from tailorplan.evaluation.overlap import MOST_UNCOVERED
from tailorplan.evaluation.scoring import Scores

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval, which is infinite where the log cannot tell."""

    value: float
    low: float
    high: float

    @property
    def known(self) -> bool:
        return bool(np.isfinite(self.low))

    def signed(self, sign: int) -> "Interval":
        """In the user's units."""
        return self if sign > 0 else Interval(-self.value, -self.high, -self.low)


def interval(
    group: np.ndarray, scores: Sequence[Scores], baseline: Sequence[Scores] = (), inflation: float = 1.0
) -> Interval:
    """The mean of `scores`, or its paired difference from `baseline`, over repeats of the folds.

    The variance is the mean one within a repeat, times `inflation`, plus the one between repeats.
    Cases that the log does not cover widen the interval by the most that the model was ever seen to miss.
    """
    repeats = list(zip(scores, baseline, strict=True)) if baseline else [(each,) for each in scores]
    means, variances, freedoms = np.array([_moments(group, *sides) for sides in repeats]).T
    uncovered = np.mean([[side.weights.uncovered for side in sides] for sides in repeats], axis=0)
    value = float(means.mean())
    if uncovered.max() > MOST_UNCOVERED:
        return Interval(value, -np.inf, np.inf)
    variance = inflation * variances.mean() + (means.var(ddof=1) if len(means) > 1 else 0)
    half = stdtrit(freedoms.mean(), 0.975) * np.sqrt(variance)
    half += (
        uncovered.sum(1) @ [side.span for side in repeats[0]] + _ROUNDING * np.abs(scores[0].values).mean()
    )
    return Interval(value, float(value - half), float(value + half))


def _moments(group: np.ndarray, scores: Scores, baseline: Scores | None = None) -> tuple[float, float, float]:
    """The mean, its variance over independent groups, and that variance's degrees of freedom."""
    values, jackknifed, weights, luck = scores.values, scores.jackknifed, scores.weights.of_rows, scores.luck
    if baseline is not None:
        values, jackknifed = values - baseline.values, jackknifed - baseline.jackknifed
        weights, luck = weights - baseline.weights.of_rows, np.where(weights > 0, luck, baseline.luck)
    n, sizes = len(values), np.bincount(group)
    squares = np.bincount(group, jackknifed - jackknifed.mean()) ** 2 / (1 - sizes / n)
    # Heavy rows that happened to have small residuals must not make the estimate look precise.
    variance = (squares.sum() + max(0.0, weights**2 @ luck)) / n**2
    if not squares.any():
        return values.mean(), variance, len(sizes) - 1
    unevenness = np.sum((squares / squares.sum()) ** 2)  # Satterthwaite: a few large terms, few freedoms
    return values.mean(), variance, min(len(sizes) - 1, 3 / unevenness)
