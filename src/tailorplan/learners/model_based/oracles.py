"""The regressors behind the one-step model: ours, or the user's own estimators."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tailorplan.learners.tabular.fitting import split_oracle
from tailorplan.regression.estimator import FittedEstimator, check_regressor, is_classifier
from tailorplan.regression.regressor import fit_regression

_FEWEST_ROWS = 20


@dataclass(frozen=True, eq=False)
class Oracles:
    """Each is called as `fit_regression` is, and its result has `predict` and `inputs`."""

    transitions: Callable[..., Any]
    rewards: Callable[..., Any]

    @classmethod
    def of(cls, oracle: Any) -> "Oracles":
        """From `fit`'s argument. An `Oracle` for states fits only the tabular model."""
        given = split_oracle(oracle)
        check_regressor(given[1])
        return cls(*(partial(_fit, each) if hasattr(each, "fit") else fit_regression for each in given))

    @property
    def ours(self) -> bool:
        return self.transitions is self.rewards is fit_regression


@dataclass(frozen=True, eq=False)
class _Fitted:
    estimator: FittedEstimator
    inputs: np.ndarray
    logistic: bool
    classifies: bool
    centre: float
    spread: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        x = x[:, self.inputs].astype(float)
        mean = (
            self.estimator.probabilities(x, 2)[:, 1]
            if self.classifies
            else self.centre + self.spread * self.estimator.predict(x)
        )
        share = mean.clip(1e-4, 1 - 1e-4)
        return np.log(share / (1 - share)) if self.logistic else mean


def _fit(
    template: Any,
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    *,
    relevance: np.ndarray,
    seed: int,
    logistic: bool = False,
    **options: Any,
) -> Any:
    rows, inputs, classifies = np.flatnonzero(weight), np.flatnonzero(relevance), is_classifier(template)
    if len(rows) < _FEWEST_ROWS or np.ptp(y[rows] * 1.0) == 0 or (classifies and not logistic):
        return fit_regression(x, y, weight, relevance=relevance, seed=seed, logistic=logistic, **options)
    # Standardised targets let one set of an estimator's settings suit any unit.
    centre, spread = float(y[rows].mean()), float(y[rows].std())
    target = y[rows].astype(int) if classifies else (y[rows] - centre) / spread
    fitted = FittedEstimator.fit(
        template, x[np.ix_(rows, inputs)].astype(float), target, seed, weight[rows] / weight[rows].mean()
    )
    return _Fitted(fitted, inputs, logistic, classifies, centre, spread)
