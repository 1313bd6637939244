"""The paper's methods' default function class: one small regression for each state-action pair.

A curve is `low + width * link(terms(context) @ weights)`. The link is the identity, a sigmoid or a softmax;
the terms are a constant, the context's features, or those and their products. Each candidate minimises the
squared or the absolute error plus a ridge penalty, which MacKay's evidence rule sets, and generalised
cross-validation picks among the candidates.
"""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan._runtime.blas import one_blas_thread
from tailorplan.data.ranges import Tails
from tailorplan.data.tags import saveable
from tailorplan.regression.plain import Link, Products

_MAX_WEIGHTS = 400
_ITERATIONS = {"squared": 20, "absolute": 60}
_PROGRESS = {"squared": 1e-4, "absolute": 1e-5}
_FEWEST_FOR_SLOPES = 5
_TINY = 1e-9


@saveable("paper-curve")
@dataclass(frozen=True, eq=False)
class Curve:
    """Contexts (n, d) -> K outputs (n, K), with Gaussian uncertainty in its weights."""

    centre: np.ndarray  # (d,)
    scale: np.ndarray  # (d,)
    bounds: np.ndarray  # (2, d) beyond which a standardised feature counts no further
    terms: np.ndarray  # (q, 2) the two factors of each term, as columns of [1, features]
    link: str
    low: float
    width: float
    weights: np.ndarray  # (K, q)
    root: np.ndarray  # (K q, K q) a square root of the weights' covariance
    error: float = np.inf  # the loss to expect on a new sample

    def basis(self, contexts: np.ndarray) -> np.ndarray:
        """(n, q)."""
        return Products(self.terms)(np.clip((contexts - self.centre) / self.scale, *self.bounds))

    def predict(self, contexts: np.ndarray) -> np.ndarray:
        return self.low + self.width * Link(self.link)(self.basis(contexts) @ self.weights.T)

    def draw(self, rng: np.random.Generator) -> "Curve":
        shift = self.root @ rng.standard_normal(len(self.root))
        return replace(self, weights=self.weights + shift.reshape(self.weights.shape))


def fit_curve(x: np.ndarray, y: np.ndarray, loss: str, spread: float) -> Curve:
    """ERM on contexts x (m, d). Labels y are (m, 1) rewards or (m, K) indicators of the next state.

    spread: how much labels like these vary, so that a few equal ones do not give a variance of 0.
    """
    best = constant_curve(x, y, loss, spread)
    if len(y) < _FEWEST_FOR_SLOPES or not np.ptp(y, axis=0).any() or not np.ptp(x, axis=0).any():
        return best
    linear = replace(_linear(best, x, y), low=float(y.min()), width=float(np.ptp(y)))
    if y.shape[1] > 1:
        shapes = [replace(linear, link="softmax")]
    else:
        shapes = [linear, replace(linear, link="sigmoid")]
        low, high = np.quantile(y, [0.1, 0.9]).tolist()  # noise stretches the labels past a sigmoid's range
        if 0 < high - low < 0.9 * linear.width:
            shapes.append(replace(linear, link="sigmoid", low=low, width=high - low))
    products = _terms(linear, x, y, 2)
    if len(linear.terms) < len(products) <= len(y) / 4:
        shapes += [replace(shape, terms=products) for shape in shapes[:2]]
    with one_blas_thread():  # on a busy machine its threads would wait for each other
        fits = [_fitted(shape, x, y, loss, spread) for shape in shapes]
    return min([best, *fits], key=lambda curve: curve.error)


def constant_curve(x: np.ndarray, y: np.ndarray, loss: str, spread: float) -> Curve:
    """The labels' mean, or under absolute loss their median."""
    m, level = len(y), y.mean(0) if loss == "squared" else np.median(y, axis=0)
    centre, scale, bounds = np.zeros(x.shape[1]), np.ones(x.shape[1]), np.zeros((2, x.shape[1]))
    root = np.diag(np.sqrt((m * y.var(0) + spread**2) / m**2))
    error = _expected(y - level, loss, 1.0)
    return Curve(centre, scale, bounds, np.zeros((1, 2), int), "identity", 0, 1, level[:, None], root, error)


def uncertainty_curve(x: np.ndarray, y: np.ndarray, spread: float) -> Curve:
    """Zero, with a linear fit's uncertainty. Added to a user's estimator, it gives that one draws."""
    curve = constant_curve(x, y, "squared", spread)
    curve = curve if len(y) < _FEWEST_FOR_SLOPES else _linear(curve, x, y)
    root = np.kron(curve.root, np.eye(len(curve.terms)))
    return replace(curve, weights=np.zeros((y.shape[1], len(curve.terms))), root=root)


def _linear(constant: Curve, x: np.ndarray, y: np.ndarray) -> Curve:
    """With a term for each standardised feature. Bounds are rounded outwards, so they give no row away."""
    x = x.clip(*Tails.of(x, x).fences())
    centre, scale = x.mean(0), np.where(np.ptp(x, axis=0) > 0, x.std(0), 1.0)
    bounds = np.stack([np.floor((x.min(0) - centre) / scale) - 1, np.ceil((x.max(0) - centre) / scale) + 1])
    standardised = replace(constant, centre=centre, scale=scale, bounds=bounds)
    return replace(standardised, terms=_terms(standardised, x, y, 1))


def _terms(curve: Curve, x: np.ndarray, y: np.ndarray, degree: int) -> np.ndarray:
    """(q, 2), the constant first. Where features are too many, those most correlated with the labels."""
    room = max(_MAX_WEIGHTS // y.shape[1], 2)
    most = room - 1 if degree == 1 else int(np.sqrt(2 * room)) - 2
    varying = np.flatnonzero(np.ptp(x, axis=0) > 0)
    strength = np.linalg.norm((y - y.mean(0)).T @ x[:, varying], axis=0) / curve.scale[varying]
    chosen = np.sort(varying[np.argsort(-strength, kind="stable")[:most]]) + 1
    if degree == 1:
        return np.column_stack([np.zeros(len(chosen) + 1, int), np.append(0, chosen)])
    return np.vstack([_terms(curve, x, y, 1), chosen[np.column_stack(np.triu_indices(len(chosen)))]])


def _fitted(shape: Curve, x: np.ndarray, y: np.ndarray, loss: str, spread: float) -> Curve:
    basis, target = shape.basis(x), (y - shape.low) / shape.width
    weights = np.zeros((y.shape[1], basis.shape[1]))
    if shape.link == "softmax":
        weights[:, 0] = np.log(target.mean(0))
    weights, penalty, free = _descend(basis, target, shape.link, weights, "squared")
    if loss == "absolute":
        weights, _, also = _descend(basis, target, shape.link, weights, loss)
        free = max(free, also)
    fitted = Link(shape.link)(basis @ weights.T)
    residual, outputs = target - fitted, max(y.shape[1] - 1, 1)
    noise = (np.sum(residual**2) + (spread / shape.width) ** 2) / max(len(y) * outputs - free, 1)
    curvature = _normal_equations(basis, shape.link, fitted, residual, np.ones_like(residual))[0]
    values, vectors = np.linalg.eigh(curvature + np.diag(penalty))
    root = (vectors * np.sqrt(noise / values.clip(_TINY))).astype(np.float32)
    error = _expected(residual * shape.width, loss, free / outputs)
    return replace(shape, weights=weights, root=root, error=error)


def _descend(
    basis: np.ndarray, target: np.ndarray, link: str, weights: np.ndarray, loss: str
) -> tuple[np.ndarray, np.ndarray, float]:
    """Gauss-Newton steps, reweighted by 1 / |residual| for absolute loss.

    Returns the weights, the penalty on each, and the effective number of parameters.
    """
    power, outputs = 2 if loss == "squared" else 1, max(target.shape[1] - 1, 1)
    slopes = np.tile(np.arange(basis.shape[1]) > 0, len(weights))
    strength = 0.1 if loss == "squared" else 1e-3

    def objective(trial: np.ndarray, penalty: np.ndarray) -> float:
        misfit = np.abs(target - Link(link)(basis @ trial.T)) ** power
        return misfit.sum() / power + penalty @ trial.ravel() ** 2 / 2

    for _ in range(_ITERATIONS[loss]):
        fitted = Link(link)(basis @ weights.T)
        size = np.abs(residual := target - fitted)
        row_weights = np.ones_like(size) if loss == "squared" else 1 / size.clip(1e-3 * size.mean() + _TINY)
        curvature, gradient = _normal_equations(basis, link, fitted, residual, row_weights)
        penalty = np.where(slopes, strength, 1e-3 * min(strength, 1)) + _TINY * (1 + curvature.diagonal())
        inverse = np.linalg.inv(curvature + np.diag(penalty))
        step = (inverse @ (gradient - penalty * weights.ravel())).reshape(weights.shape)
        before = objective(weights, penalty)
        for _ in range(12):
            if (after := objective(weights + step, penalty)) <= before:
                weights = weights + step
                break
            step /= 2
        determined = 1 - penalty * inverse.diagonal()
        noise = np.sum(size**power) / max(len(target) * outputs - determined.sum(), 1)
        wanted = noise * determined[slopes].sum() / (np.sum(weights[:, 1:] ** 2) + _TINY)
        strength, previous = float(np.clip(wanted, max(strength / 10, 1e-6), strength * 10)), strength
        settled = 0.8 < strength / previous < 1.25 or determined[slopes].sum() < 0.1
        if settled and before - after < _PROGRESS[loss] * before:
            break
    return weights, penalty, float(determined.sum())


def _normal_equations(
    basis: np.ndarray, link: str, fitted: np.ndarray, residual: np.ndarray, row_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """J' W J and J' W r, where J is the outputs' derivative by the flattened weights."""
    if link != "softmax":
        slope = 1.0 if link == "identity" else fitted * (1 - fitted)
        return basis.T @ (basis * (row_weights * slope**2)), basis.T @ (row_weights * slope * residual)[:, 0]
    # A softmax's derivative is D = diag(p) - p p', so row k of D W D is built from p and W p^2 alone.
    weighted, squares = row_weights * residual * fitted, row_weights * fitted**2
    gradient = (weighted - fitted * weighted.sum(1, keepdims=True)).T @ basis
    rest, blocks = fitted * squares.sum(1, keepdims=True) - squares, []
    for k in range(fitted.shape[1]):
        row = fitted[:, k, None] * rest - squares[:, k, None] * fitted
        row[:, k] += squares[:, k]
        blocks.append(basis.T @ (row[:, :, None] * basis[:, None]).reshape(len(basis), -1))
    return np.vstack(blocks), gradient.ravel()


def _expected(residual: np.ndarray, loss: str, free: float) -> float:
    """Generalised cross-validation. Parameters count 1.4 times, since it tends to overfit."""
    left = 1 - 1.4 * free / len(residual)
    mean = np.sum(residual**2 if loss == "squared" else np.abs(residual)) / len(residual)
    return float(mean / left**2) if left > 0 else np.inf
