"""The distribution of one thing that a step brings about: a measurement, the state or the reward."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.regression.classifier import Classifier, fit_classifier
from tailorplan.regression.regressor import Regression, fit_regression

_ATOM = 0.02  # the share of rows that makes the lowest or highest value a class of its own
_LEAST_SPREAD = 0.3  # of the mean one, so that no row's weight dominates


@dataclass(frozen=True, eq=False)
class Forecast:
    """For m rows."""

    shares: np.ndarray  # (m, K) of the classes
    mean: np.ndarray  # (m,) in the free class
    spread: np.ndarray  # (m,) likewise


@dataclass(frozen=True, eq=False)
class Outcome:
    """Each class is one value (a category, a bound or a gap), but for the last, in which a number is free.

    The free value is `mean + spread * residual`, with residuals taken from the log.
    """

    fixed: np.ndarray  # the classes' values; NaN for a gap
    classes: Classifier | None = None  # None where there is one class
    mean: Any = None  # a regression, or None where no value is free
    spread: Regression | None = None
    bounds: tuple[float, float] = (0.0, 0.0)
    least: float = 0.0  # the smallest spread

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        rough: np.ndarray | None,
        regress: Callable[..., Any],
        atoms: bool = True,
        **options: Any,
    ) -> "Outcome":
        """rough (m,): a first fit's means, which show where y is noisy; None if y holds categories."""
        known = y[(weight > 0) & ~np.isnan(y)]
        fixed = np.unique(known) if rough is None else _atoms(known) if atoms else known[:0]
        fixed = np.append(fixed, np.nan) if len(known) < np.count_nonzero(weight) or not len(known) else fixed
        label = np.full(len(y), len(fixed))
        for k, value in enumerate(fixed):
            label[np.isnan(y) if np.isnan(value) else y == value] = k
        free = weight * (label == len(fixed))
        count, classes = len(fixed) + bool(free.any()), None
        if count > 1:
            classes = fit_classifier(x, label.clip(max=count - 1), count, weight, regress=regress, **options)
        if rough is None or not free.any():
            return cls(fixed, classes)
        y = np.nan_to_num(y)
        noise = np.abs(y - rough)
        spread = fit_regression(x, noise, free, rounds=2, **options)
        least = _LEAST_SPREAD * np.average(noise, weights=free) + 1e-12
        scale = np.maximum(spread.predict(x), least)
        precision, noisy = free * (least / scale) ** 2, free * (scale > least)
        # Rows that are all but exact must not make the others' noise look smaller than it is.
        squares = [np.average((noise * least / scale) ** 2, weights=w + 1e-12) for w in (noisy, free)]
        leeway = max(squares[0] - squares[1], 0) * free.sum() / precision.sum()
        mean = regress(x, y, precision, leeway=leeway, **options)
        return cls(fixed, classes, mean, spread, (float(y[free > 0].min()), float(y[free > 0].max())), least)

    @property
    def inputs(self) -> np.ndarray:
        fits = [fit for fit in (self.classes, self.mean, self.spread) if fit is not None]
        return np.unique(np.concatenate([np.empty(0, np.int64), *(fit.inputs for fit in fits)]))

    def forecast(self, x: np.ndarray) -> Forecast:
        shares = np.ones((len(x), 1)) if self.classes is None else self.classes.probabilities(x)
        if self.spread is None:
            return Forecast(shares, *np.zeros((2, len(x))))
        return Forecast(
            shares, self.mean.predict(x).clip(*self.bounds), np.maximum(self.spread.predict(x), self.least)
        )

    def expected(self, forecast: Forecast) -> np.ndarray:
        """(m,) the mean, where there is no gap."""
        gap = np.isnan(self.fixed)
        shares, free = forecast.shares[:, : len(gap)], forecast.shares[:, len(gap) :].sum(1)
        total = shares @ np.where(gap, 0, self.fixed) + free * forecast.mean
        return total / (shares @ ~gap + free + 1e-12)

    def residuals(self, forecast: Forecast, y: np.ndarray) -> np.ndarray:
        """(m,) in units of the spread; NaN where y is not free."""
        if self.spread is None:
            return np.full(len(y), np.nan)
        return np.where(np.isin(y, self.fixed), np.nan, (y - forecast.mean) / forecast.spread)

    def sample(self, forecast: Forecast, dice: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """(m,) values, from uniform dice (m,) and standardised residuals (m,)."""
        free = (forecast.mean + forecast.spread * residuals).clip(*self.bounds)
        if not len(self.fixed):
            return free
        label = (forecast.shares.cumsum(1)[:, :-1] < dice[:, None]).sum(1)
        return np.where(label < len(self.fixed), self.fixed.take(label, mode="clip"), free)


def free_rows(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The weights of the rows that are neither gaps nor at a bound; if those are few, of all but the gaps."""
    known = weight * ~np.isnan(y)
    free = known * ~np.isin(y, _atoms(y[known > 0]))
    return free if free.sum() > known.sum() / 3 else known


def _atoms(values: np.ndarray) -> np.ndarray:
    """The bounds at which many values pile up."""
    ends = np.unique([values.min(), values.max()]) if len(values) else values
    return (
        ends[[np.mean(values == end) >= _ATOM and np.sum(values == end) > 1 for end in ends]]
        if len(ends)
        else ends
    )
