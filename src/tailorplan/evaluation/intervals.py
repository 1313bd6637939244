"""95% intervals from scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from tailorplan.evaluation.overlap import MOST_UNCOVERED
from tailorplan.evaluation.scoring import Scores

_ROUNDING = 1e-9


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

    The variance is that of each episode's mean score, times `inflation`, plus that from the spread of
    the repeats.
    Cases that the log does not cover widen the interval by the most that the model was ever seen to miss.
    """
    repeats = list(zip(scores, baseline, strict=True)) if baseline else [(each,) for each in scores]
    means, adjusted, luck = map(np.array, zip(*(_difference(*sides) for sides in repeats), strict=True))
    uncovered = np.mean([[side.weights.uncovered for side in sides] for sides in repeats], axis=0)
    value = float(means.mean())
    if uncovered.max() > MOST_UNCOVERED:
        return Interval(value, -np.inf, np.inf)
    within, freedoms = _variance(group, adjusted.mean(0), luck.mean())
    between = means.var(ddof=1) / len(means) if len(means) > 1 else 0
    half = stdtrit(freedoms, 0.975) * np.sqrt(inflation * within + between)
    half += (
        uncovered.sum(1) @ [side.span for side in repeats[0]] + _ROUNDING * np.abs(scores[0].values).mean()
    )
    return Interval(value, float(value - half), float(value + half))


def _difference(scores: Scores, baseline: Scores | None = None) -> tuple[float, np.ndarray, float]:
    """The mean, the adjusted scores (n,), and the variance that heavy rows with small residuals hide."""
    weights = scores.weights.of_rows
    if baseline is None:
        return scores.values.mean(), scores.adjusted, weights**2 @ scores.luck
    luck = (weights - baseline.weights.of_rows) ** 2 @ np.where(weights > 0, scores.luck, baseline.luck)
    return np.mean(scores.values - baseline.values), scores.adjusted - baseline.adjusted, luck


def _variance(group: np.ndarray, scores: np.ndarray, luck: float) -> tuple[float, float]:
    """The variance of the mean over independent groups, and its degrees of freedom."""
    n, sizes = len(scores), np.bincount(group)
    squares = np.bincount(group, scores - scores.mean()) ** 2 / (1 - sizes / n)
    variance = (squares.sum() + max(0.0, luck)) / n**2
    if not squares.any():
        return variance, len(sizes) - 1
    unevenness = np.sum((squares / squares.sum()) ** 2)  # Satterthwaite: a few large terms, few freedoms
    return variance, min(len(sizes) - 1, 3 / unevenness)
