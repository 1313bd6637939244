"""The distribution of one thing that a step brings about: a measurement, the state or the reward."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.history import MOST_GRADES
from tailorplan.regression.classifier import Classifier, fit_classifier
from tailorplan.regression.regressor import Regression, fit_regression

_ATOM = 0.02  # the share of rows that makes the lowest or highest value a class of its own
_LEAST_SPREAD = 0.3  # of the mean one, so that no row's weight dominates
_JUMP = 2.5, 8.0  # a jump lies this many deviations out, and this many median absolute ones
_FEWEST_JUMPS = 10
_FEW_VALUES = 4
_CLEARLY = 2.5  # standard errors
_JUMPS_SHARE = 0.4  # of the noise's variance


@dataclass(frozen=True, eq=False)
class Forecast:
    """For m rows."""

    shares: np.ndarray  # (m, classes)
    means: np.ndarray  # (m, classes)
    spreads: np.ndarray  # (m, classes)

    @property
    def expected(self) -> np.ndarray:
        """(m,) the mean, where there is no gap."""
        shares = np.where(np.isnan(self.means), 0, self.shares)
        return (shares * np.nan_to_num(self.means)).sum(1) / (shares.sum(1) + 1e-12)


@dataclass(frozen=True, eq=False)
class Free:
    """A class in which the value is `mean + spread * residual`."""

    mean: Any  # a regression
    spread: Regression
    least: float  # the smallest spread
    bounds: tuple[float, float]

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        rough: np.ndarray,
        regress: Callable[..., Any],
        **options: Any,
    ) -> "Free":
        """rough (m,): a first fit's means, which show where y is noisy."""
        noise = np.abs(y - rough)
        spread = fit_regression(
            x, noise, weight, rounds=2, relevance=options["relevance"], seed=options["seed"]
        )
        least = _LEAST_SPREAD * np.average(noise, weights=weight) + 1e-12
        scale = np.maximum(spread.predict(x), least)
        precision, noisy = weight * (least / scale) ** 2, weight * (scale > least)
        # Rows that are all but exact must not make the others' noise look smaller than it is.
        squares = [np.average((noise * least / scale) ** 2, weights=w + 1e-12) for w in (noisy, weight)]
        leeway = max(squares[0] - squares[1], 0) * weight.sum() / precision.sum()
        seen = y[weight > 0]
        return cls(
            regress(x, y, precision, leeway=leeway, **options), spread, least, (seen.min(), seen.max())
        )


@dataclass(frozen=True, eq=False)
class Mixture:
    """Some classes are one value each: a category, a bound or a gap. In the others it is free.

    Rare jumps, such as the cost of a failure, are a free class apart from the ordinary values.
    """

    fixed: np.ndarray  # the first classes' values; NaN for a gap
    free: tuple[Free, ...]
    classes: Classifier | None  # None where there is one class

    @property
    def inputs(self) -> np.ndarray:
        fits = [self.classes, *(fit for each in self.free for fit in (each.mean, each.spread))]
        return np.unique(np.concatenate([np.empty(0, np.int64), *(fit.inputs for fit in fits if fit)]))

    def forecast(self, x: np.ndarray) -> Forecast:
        shares = np.ones((len(x), 1)) if self.classes is None else self.classes.probabilities(x)
        means, spreads = np.zeros((2, *shares.shape))
        means[:, : len(self.fixed)] = self.fixed
        for k, each in enumerate(self.free, len(self.fixed)):
            means[:, k] = each.mean.predict(x).clip(*each.bounds)
            spreads[:, k] = np.maximum(each.spread.predict(x), each.least)
        return Forecast(shares, means, spreads)

    def residuals(self, forecast: Forecast, y: np.ndarray) -> np.ndarray:
        """(m,) from the nearest free class, in units of its spread; NaN where y is not free."""
        if not self.free:
            return np.full(len(y), np.nan)
        gaps = y[:, None] - forecast.means[:, len(self.fixed) :]
        nearest = np.arange(len(y)), np.abs(np.nan_to_num(gaps)).argmin(1)
        scaled = gaps / forecast.spreads[:, len(self.fixed) :]
        return np.where(np.isin(y, self.fixed), np.nan, scaled[nearest])

    def sample(self, forecast: Forecast, uniforms: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """(m,) values, from `uniforms` (m,) and standardised residuals (m,)."""
        label, below = np.zeros(len(uniforms), np.int64), 0.0
        for shares in forecast.shares.T[:-1]:
            label += (below := below + shares) < uniforms
        drawn = np.arange(len(uniforms)), label
        values = forecast.means[drawn] + forecast.spreads[drawn] * residuals
        bounds = np.array([*((-np.inf, np.inf) for _ in self.fixed), *(each.bounds for each in self.free)])
        return values.clip(*bounds[label].T)


def fit_mixture(
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    rough: np.ndarray | None,
    regress: Callable[..., Any],
    atoms: bool = True,
    **options: Any,
) -> Mixture:
    """Fit y (m,), which is NaN for a gap. `options` are for `regress`.

    Args:
        rough: (m,) a first fit's means; None if y holds categories.
        atoms: Whether a crowded bound is a class of its own. If not, only a y with very few values has any.
    """
    known = y[(weight > 0) & ~np.isnan(y)]
    gaps = [np.nan] if len(known) < np.count_nonzero(weight) or not len(known) else []

    def mixture(fixed: np.ndarray, jumps: np.ndarray) -> Mixture:
        fixed, label, free = np.append(fixed, gaps), jumps + len(fixed) + len(gaps), []
        for k, value in enumerate(fixed):
            label[np.isnan(y) if np.isnan(value) else y == value] = k
        filled = np.nan_to_num(y)
        for own in (weight * (label == len(fixed) + k) for k in range(2)):
            if rough is not None and own.any():
                guess = regress(x, filled, own, rounds=3, **options).predict(x) if jumps.any() else rough
                free.append(Free.fit(x, filled, own, guess, regress, **options))
        if (count := len(fixed) + len(free)) == 1:
            return Mixture(fixed, tuple(free), None)
        classes = fit_classifier(x, label.clip(max=count - 1), count, weight, regress=regress, **options)
        return Mixture(fixed, tuple(free), classes)

    values, none = np.unique(known), np.zeros(len(y), bool)
    if rough is None or not len(known):
        return mixture(values, none)
    plain = mixture(_atoms(known) if atoms else known[:0], none)
    free = (weight > 0) & ~np.isnan(y) & ~np.isin(y, plain.fixed)
    if not atoms and 1 < len(values) <= _FEW_VALUES:
        mixed = mixture(values, none)
    elif free.any() and (jumps := _jumps(y - rough, free)).any():
        mixed = mixture(plain.fixed[~np.isnan(plain.fixed)], jumps)
    else:
        return plain
    # A mixture has the right shape, but its mean is a product of fits, any of which can miss.
    errors = [np.nan_to_num(y - each.forecast(x).expected) ** 2 for each in (plain, mixed)]
    lost = weight * (errors[1] - errors[0])
    return plain if lost.sum() > _CLEARLY * np.sqrt(lost @ lost) else mixed


def free_rows(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The weights of the rows that are neither gaps nor at a bound; if those are few, of all but the gaps."""
    known = weight * ~np.isnan(y)
    free = known * ~np.isin(y, _atoms(y[known > 0]))
    return free if free.sum() > known.sum() / 3 else known


def _atoms(values: np.ndarray) -> np.ndarray:
    """The bounds at which many values pile up, or all the values of a grade."""
    if 2 < len(distinct := np.unique(values)) <= min(MOST_GRADES, len(values) / 10):
        return distinct
    ends = np.unique([values.min(), values.max()]) if len(values) else values
    return np.array([end for end in ends if np.sum(values == end) >= max(_ATOM * len(values), 2)])


def _jumps(residual: np.ndarray, among: np.ndarray) -> np.ndarray:
    """(m,) bool: a few residuals far out on one side, if they make up much of the variance."""
    own = residual[among]
    far = max(_JUMP[0] * own.std(), _JUMP[1] * np.median(np.abs(own - np.median(own))))
    jumps = max(
        (among & (side * residual > far) for side in (1, -1)),
        key=lambda rows: residual[rows] @ residual[rows],
    )
    few = _FEWEST_JUMPS <= jumps.sum() < among.sum() / 2
    return jumps & (few and residual[jumps] @ residual[jumps] > _JUMPS_SHARE * (own @ own))
