"""Probabilities of classes, from one logistic regression for each class against the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.tags import saveable
from tailorplan.regression.regressor import Regression, fit_regression

_FEWEST_TO_MODEL = 6  # rows of a class


@saveable("classifier")
@dataclass(frozen=True, eq=False)
class Classifier:
    """Two classes need one regression: that of the second."""

    fits: tuple[Regression, ...]

    def probabilities(self, x: np.ndarray) -> np.ndarray:
        """(n, K) for rows (n, f)."""
        odds = np.exp(np.array([fit.predict(x) for fit in self.fits]).clip(-30, 30))
        shares = np.vstack([np.ones(len(x)), odds]) if len(odds) == 1 else odds / (1 + odds)
        return (shares / shares.sum(0)).T

    @property
    def inputs(self) -> np.ndarray:
        """The inputs that it reads."""
        return np.unique(np.concatenate([fit.inputs for fit in self.fits]))


def fit_classifier(
    x: np.ndarray,
    label: np.ndarray,
    classes: int,
    weight: np.ndarray | None = None,
    *,
    regress: Callable[..., Any] = fit_regression,
    **options: Any,
) -> Classifier:
    """Fit labels (n,) from 0 to `classes` - 1. See `fit_regression` for the options.

    A lone class gets a second one, which never occurs.
    """
    classes = max(classes, 2)
    counts = np.bincount(label if weight is None else label[weight > 0], minlength=classes)

    def fit(k: int) -> Regression:
        if min(counts[k], counts.sum() - counts[k]) < _FEWEST_TO_MODEL:
            return fit_regression(x[:, :0], label == k, weight, logistic=True)
        return regress(x, label == k, weight, logistic=True, **options)

    return Classifier(tuple(map(fit, range(classes == 2, classes))))
