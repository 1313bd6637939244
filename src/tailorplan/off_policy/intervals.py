"""Confidence intervals from scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from tailorplan.data.tags import saveable
from tailorplan.data.transitions import Transitions
from tailorplan.off_policy.doubly_robust import Noise, Scores
from tailorplan.off_policy.overlap import MOST_VIOLATED
from tailorplan.off_policy.variance import variance_of_mean

ALPHA = 0.05
_ROUNDING = 1e-9


@saveable("interval")
@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval, which is infinite where the log cannot tell.

    Attributes:
        value: The best estimate.
        low: The interval's lower end.
        high: Its upper end.
    """

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.4g} ({self.low:.4g} to {self.high:.4g})" if self.known else "cannot tell"

    @property
    def known(self) -> bool:
        """Whether the log can tell."""
        return bool(np.isfinite(self.low))

    def signed(self, sign: int) -> "Interval":
        """With a sign of -1, the interval of the opposite quantity."""
        return self if sign > 0 else Interval(-self.value, -self.high, -self.low)

    def times(self, factor: float) -> "Interval":
        """In other units, for a positive factor."""
        return Interval(factor * self.value, factor * self.low, factor * self.high)

    def moved(self, value: float) -> "Interval":
        """As wide, around another estimate."""
        return Interval(value, self.low + (value - self.value), self.high + (value - self.value))

    def within(self, low: float, high: float) -> "Interval":
        """For a quantity that cannot lie outside these bounds."""
        moved = self.moved(min(max(self.value, low), high))
        return Interval(moved.value, max(moved.low, low), min(moved.high, high)) if self.known else moved


def paired(
    first: Interval, second: Interval, difference: Interval, possible: tuple[float, float]
) -> Interval:
    """The interval of a difference between two values that were each held within what is `possible`."""
    low, high = possible[0] - second.high, possible[1] - second.low
    return difference.moved(first.value - second.value).within(low, high)


def ratio(first: Interval, second: Interval, contrast: Callable[[float], Interval]) -> Interval:
    """The first over the second, by the delta method on the log scale. Both must have one sign.

    contrast: gives the interval of the first less a multiple of the second.
    """
    if not (
        first.known and second.known and second.low * second.high > 0 and first.value * second.value >= 0
    ):
        return Interval(first.value / second.value if second.value else np.nan, -np.inf, np.inf)
    value = first.value / second.value
    if not (found := contrast(value)).known:
        return Interval(value, -np.inf, np.inf)
    reach = (np.array([found.low, found.high]) - found.value) / abs(second.value)
    ends = value * np.exp(reach / value) if first.low * first.high > 0 else (value + reach).clip(0)
    return Interval(value, *ends.tolist())


@dataclass(frozen=True, eq=False)
class Contrast:
    """A policy's scores, or their paired differences from another's, over R repeats of the folds."""

    rows: Transitions
    sides: tuple[Scores, ...]  # of the first repeat
    values: np.ndarray  # (R, n)
    adjusted: np.ndarray  # (n,)
    by_row: np.ndarray  # (m,)
    influence: np.ndarray  # (m,)
    shortfall: np.ndarray  # (m,) the variance that is missed where rows of large weight have small residuals
    inflation: float  # of the variance

    @classmethod
    def of(
        cls, scores: Sequence[Scores], baseline: Sequence[Scores] = (), inflation: float = 1.0
    ) -> "Contrast":
        """From one `Scores` for each repeat."""
        ours, rows = scores[0], scores[0].scorer.behaviour.rows
        values = np.array([each.values for each in scores])
        adjusted = np.array([each.adjusted for each in scores])
        by_row, influence, shortfall = ours.by_row, ours.influence, ours.shortfall
        if baseline:
            values = values - [each.values for each in baseline]
            adjusted = adjusted - [each.adjusted for each in baseline]
            shortfall = np.where(influence != 0, shortfall, baseline[0].shortfall)
            by_row, influence = by_row - baseline[0].by_row, influence - baseline[0].influence
        sides = (ours, *baseline[:1])
        return cls(
            rows, sides, values, adjusted.mean(0), by_row, influence, influence**2 * shortfall, inflation
        )

    def interval(
        self, among: np.ndarray | None = None, alpha: float = ALPHA, loading: np.ndarray | None = None
    ) -> Interval:
        """For the mean over the episodes `among` (n,), or over all.

        The variance is that of the units' scores, plus that from the spread of the repeats. Each end then
        allows for rare events, as Wilson's interval does. Cases that the log does not cover widen the
        interval by the most that the model was ever seen to miss, and weight that was withheld by a
        residual's usual size. So does any confounding that may be left.

        loading (n,): multiplies the scores, for a regression's coefficient.
        """
        among = np.ones(len(self.adjusted), bool) if among is None else among
        value, variance, freedoms = self.moments(among, loading)
        inside = among[self.rows.episodes.case] / (self.rows.case_weight @ among)
        unseen = np.array([0 if side.unseen is None else side.unseen @ inside for side in self.sides])
        violated = [side.overlap(among).violated.max() for side in self.sides]
        if np.max(violated + unseen) > MOST_VIOLATED or not freedoms > 0:
            return Interval(value, -np.inf, np.inf)
        share = among * (1.0 if loading is None else loading) / (self.rows.case_weight @ among)
        slack, clipped = np.abs(share) @ self.rows.case_weight * self._slack(among)
        slack += np.abs(share) @ self.rows.case_weight * unseen @ [side.span for side in self.sides]
        half = np.hypot(stdtrit(freedoms, 1 - alpha / 2) * np.sqrt(variance), clipped)
        by_row = share[self.rows.episodes.case]
        down, up = slack + margins(half, self.sides[0], self.influence * by_row, alpha)
        hidden = np.array(
            [sign * side.hidden @ by_row for sign, side in zip((1, -1), self.sides, strict=False)]
        )
        return Interval(
            value, float(value - down + hidden.min(1).sum()), float(value + up + hidden.max(1).sum())
        )

    def moments(self, among: np.ndarray, loading: np.ndarray | None = None) -> tuple[float, float, float]:
        """The mean, its variance, and the variance's degrees of freedom."""
        weight, loading = self.rows.case_weight * among, np.ones(len(among)) if loading is None else loading
        means = self.values @ (weight * loading) / weight.sum()
        within, freedoms = variance_of_mean(
            self.rows.unit[among], weight[among], (self.adjusted * loading)[among]
        )
        if self.rows.shared_by:
            within, freedoms = self._with_shared_actions(
                within, freedoms, (weight * loading)[self.rows.episodes.case] / weight.sum()
            )
        shortfall = self.shortfall @ (among * loading**2)[self.rows.episodes.case] / weight.sum() ** 2
        between = means.var(ddof=1) / len(means) if len(means) > 1 else 0
        return float(means.mean()), self.inflation * (within + max(shortfall, 0)) + between, freedoms

    def _with_shared_actions(
        self, variance: float, freedoms: float, share: np.ndarray
    ) -> tuple[float, float]:
        """Add the covariances among rows that got their action at once: two-way clustering.

        share (m,): each row's part in the mean.
        """
        assert self.rows.shared_by
        rows, terms = np.flatnonzero(share), share * self.by_row
        group = self.rows.shared_by[1][rows]
        together, few = variance_of_mean(group, np.ones(len(rows)), terms[rows] * len(rows))
        both = np.unique(
            group * len(self.adjusted) + self.rows.unit[self.rows.episodes.case[rows]], return_inverse=True
        )[1]
        if (added := together - np.sum(np.bincount(both, terms[rows]) ** 2)) <= 0:
            return variance, freedoms
        return variance + added, min(
            freedoms, few * max((variance + added) / together, 1) ** 2
        ) if few else 0.0

    def _slack(self, among: np.ndarray) -> np.ndarray:
        """What cases with too little weight could hide; and what clipping could, adding in squares."""
        schema, slack, squares = self.rows.schema, self.rounding, 0.0
        steps = schema.discount ** np.arange(len(self.rows.stages)) / (1 - schema.discount * schema.ongoing)
        for side in self.sides:
            overlap, noise = side.overlap(among), side.noise
            slack += steps @ (overlap.violated * noise.span + overlap.floored * np.sqrt(noise.variance))
            squares += (steps * overlap.clipped) ** 2 @ noise.variance
        return np.array([slack, np.sqrt(squares)])

    @property
    def rounding(self) -> float:
        """A difference this small may be no more than rounding error."""
        return _ROUNDING * float(np.abs(self.sides[0].values).mean())


def margins(half: float, scores: Scores, influence: np.ndarray, alpha: float = ALPHA) -> np.ndarray:
    """How far an interval reaches down and up, once its `half` width allows for rare events.

    Each end d solves d² = half² + z² d size, since the events needed to reach it would add to the variance.
    """
    shift = (
        ndtri(alpha / 2) ** 2 / 2 * _event_sizes(scores.noise, scores.scorer.behaviour.rows.stage, influence)
    )
    return shift + np.hypot(half, shift)


def _event_sizes(noise: Noise, stage: np.ndarray, influence: np.ndarray) -> np.ndarray:
    """How far one rare event would move the estimate down, and up, in the rows that make its variance.

    An arm that has shown no event yet has no variance of its own, so the events are those of all arms.
    """
    stages = len(noise.variance)
    total = np.bincount(stage, influence * influence, stages) @ noise.variance
    along, against = (
        np.bincount(stage, (p * p * p).clip(0), stages) * noise.variance for p in (influence, -influence)
    )
    sizes = np.array([along @ noise.down + against @ noise.up, along @ noise.up + against @ noise.down])
    return sizes / total if total else 0 * sizes
