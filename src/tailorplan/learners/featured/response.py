"""One model of the response to an action: sparse terms, and a curve that each case shifts and scales.

    value(x, a) = terms(x, a) + exp(height(x)) * curve(a[feature] - centre(x))

The second part is a shape-invariant model (Lawton, Sylvestre and Maggio, 1972). All cases share what is
learned of the curve, so a best amount needs few terms, however sharp or lopsided the peak is.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailorplan.data.tags import saveable
from tailorplan.regression.factored import predict_each
from tailorplan.regression.regressor import Regression

SHAPES = 11
_KINK, _BELLS, _STEPS = 0.08, (0.35, 0.7, 1.4), (0.4, 1.0)  # widths, in the feature's standard deviations
TALLEST = 3.0  # the log of a factor
_TABLE = 1025


def shapes(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What a curve is a sum of, and the derivatives, both (m, SHAPES) at distances (m,) from the centre."""
    one, rounded = np.ones_like(u), np.hypot(u, _KINK)
    pairs = [(one, 0 * u), (u, one), (u * u, 2 * u), (rounded - _KINK, u / rounded)]
    pairs += [(u * np.abs(u), 2 * np.abs(u)), (u * u * u / 3, u * u)]
    for width in _BELLS:
        bell = np.exp(-((u / width) ** 2) / 2)
        pairs.append((bell - 1, -u / width**2 * bell))
    for width in _STEPS:
        step = np.tanh(u / width)
        pairs.append((step, (1 - step * step) / width))
    values, slopes = zip(*pairs, strict=True)
    return np.array(values).T, np.array(slopes).T


def _of_row(fit: Regression, x: np.ndarray) -> np.ndarray:
    """A constant term names the first input too, which a log with no context lacks."""
    return fit.predict(x if x.shape[1] else np.zeros((len(x), 1)))


@saveable("response-curve")
@dataclass(frozen=True, eq=False)
class Curve:
    feature: int  # of the action
    centre: Regression  # of the row
    height: Regression  # of the row
    weights: np.ndarray  # (SHAPES,)
    reach: tuple[float, float] = (-np.inf, np.inf)  # the distances that the log shows; it is level beyond

    def factor(self, x: np.ndarray) -> np.ndarray:
        return np.exp(_of_row(self.height, x).clip(-TALLEST, TALLEST))

    def distance(self, x: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(m,) of each row's own action from its centre."""
        return actions[:, self.feature] - _of_row(self.centre, x)

    def predict(self, x: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.factor(x) * (shapes(self.distance(x, actions).clip(*self.reach))[0] @ self.weights)

    def predict_each(self, x: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(m, K), by interpolation in a table of the curve."""
        grid = np.linspace(*self.reach, _TABLE)
        distances = actions[:, self.feature] - _of_row(self.centre, x)[:, None]
        return self.factor(x)[:, None] * np.interp(distances, grid, shapes(grid)[0] @ self.weights)


@saveable("response")
@dataclass(frozen=True, eq=False)
class Response:
    terms: Regression  # of the row and then the action
    curve: Curve | None = None
    root: np.ndarray | None = None  # (p, any) times its transpose, the posterior covariance of `parameters`

    def predict(self, x: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(m,) for rows (m, f), each with its own action (m, g)."""
        values = self.terms.predict(np.hstack([x, actions]))
        return values + self.curve.predict(x, actions) if self.curve else values

    def predict_each(self, x: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(m, K) for rows (m, f), each with each of K actions (K, g)."""
        values = predict_each(self.terms, x, actions)
        return values + self.curve.predict_each(x, actions) if self.curve else values

    @property
    def parameters(self) -> np.ndarray:
        """(p,) the coefficients of the terms, and of the curve's centre, height and shapes."""
        if (curve := self.curve) is None:
            return self.terms.coefficients
        return np.r_[
            self.terms.coefficients, curve.centre.coefficients, curve.height.coefficients, curve.weights
        ]

    def with_parameters(self, values: np.ndarray) -> "Response":
        if (curve := self.curve) is None:
            return replace(self, terms=replace(self.terms, coefficients=values))
        fits = self.terms, curve.centre, curve.height
        *parts, weights = np.split(values, np.cumsum([len(fit.coefficients) for fit in fits]))
        terms, centre, height = (
            replace(fit, coefficients=part) for fit, part in zip(fits, parts, strict=True)
        )
        return replace(self, terms=terms, curve=replace(curve, centre=centre, height=height, weights=weights))

    def drawn(self, rng: np.random.Generator) -> "Response":
        """With parameters from Laplace's approximation to their posterior."""
        if self.root is None:
            return self
        return self.with_parameters(self.parameters + self.root @ rng.normal(size=self.root.shape[1]))

    def check_saved(self, schema: Any) -> None:
        size, curve = len(self.parameters), self.curve
        if (self.root is not None and len(self.root) != size) or (curve and len(curve.weights) != SHAPES):
            raise ValueError("a response's arrays do not fit together")
