"""Fitted estimators as plain arrays, which predict with no help from the library that fitted them.

A stage maps rows (m, f) to rows (m, k), and a `Chain` applies its stages in turn.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan._runtime.compiling import kernel
from tailorplan.data.tags import saveable

Stage = Callable[[np.ndarray], np.ndarray]


@saveable("chain")
@dataclass(frozen=True, eq=False)
class Chain:
    stages: tuple[Stage, ...]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = np.asarray(x, np.float64)
        for stage in self.stages:
            x = stage(x)
        return x


@saveable("chain-branches")
@dataclass(frozen=True, eq=False)
class Branches:
    """The outputs of several chains, side by side."""

    chains: tuple[Chain, ...]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([chain(x) for chain in self.chains])


@saveable("chain-scale")
@dataclass(frozen=True, eq=False)
class Scale:
    """(x - centre) / scale * gain + shift for each feature, clipped to `bounds`."""

    centre: np.ndarray | float = 0.0
    scale: np.ndarray | float = 1.0
    gain: np.ndarray | float = 1.0
    shift: np.ndarray | float = 0.0
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.clip((x - self.centre) / self.scale * self.gain + self.shift, *self.bounds)


@saveable("chain-products")
@dataclass(frozen=True, eq=False)
class Products:
    factors: np.ndarray  # (k, degree) each output's factors, as positions in [1, features]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        terms = np.hstack([np.ones((len(x), 1)), x])
        product = terms[:, self.factors[:, 0]]
        for factor in self.factors.T[1:]:
            product *= terms[:, factor]
        return product


@saveable("chain-linear")
@dataclass(frozen=True, eq=False)
class Linear:
    weights: np.ndarray  # (f, k)
    bias: np.ndarray | float = 0.0  # (k,)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x @ self.weights + self.bias


@saveable("chain-link")
@dataclass(frozen=True, eq=False)
class Link:
    name: str

    def __call__(self, x: np.ndarray) -> np.ndarray:
        match self.name:
            case "identity":
                return x
            case "relu":
                return np.maximum(x, 0)
            case "tanh":
                return np.tanh(x)
            case "exp":
                return np.exp(x)
            case "logistic" | "sigmoid":
                return (1 + np.tanh(x / 2)) / 2
            case "log-logistic":
                return -np.logaddexp(0, -x)
            case "softmax":
                odds = np.exp(x - x.max(1, keepdims=True))
                return odds / odds.sum(1, keepdims=True)
            case "argmax":
                return np.eye(x.shape[1])[x.argmax(1)]
        raise ValueError(f"it has the unknown link {self.name!r}")


@saveable("chain-median")
@dataclass(frozen=True, eq=False)
class Median:
    """The weighted median of each row."""

    weights: np.ndarray  # (f,)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        order = x.argsort(1)
        below = self.weights[order].cumsum(1)
        middle = (below >= below[:, -1:] / 2).argmax(1, keepdims=True)
        return np.take_along_axis(x, np.take_along_axis(order, middle, 1), 1)


@saveable("chain-trees")
@dataclass(frozen=True, eq=False)
class Trees:
    """The sum of the leaves that a row reaches in T trees, which have N nodes in all."""

    roots: np.ndarray  # (T,)
    children: np.ndarray  # (N, 2) where a feature at most the threshold goes, and any other; 0 at a leaf
    feature: np.ndarray  # (N,)
    threshold: np.ndarray  # (N,)
    values: np.ndarray  # (N, k)
    single: bool  # features are first rounded to single precision

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.feature.max() >= x.shape[1]:
            raise ValueError("a tree points outside its features")
        x = np.ascontiguousarray(x.astype(np.float32) if self.single else x, np.float64)
        return _sum_leaves(x, self.roots, self.children, self.feature, self.threshold, self.values)

    def check_saved(self, schema: Any) -> None:
        """The kernel checks no bounds, and ends only if every child comes after its parent."""
        count = len(self.values)
        shapes = (self.children.shape, self.feature.shape, self.threshold.shape, self.values.ndim)
        if shapes != ((count, 2), (count,), (count,), 2) or self.roots.ndim != 1:
            raise ValueError("a tree miscounts its nodes")
        splits = np.flatnonzero(self.children[:, 0])
        indices = np.concatenate([self.roots, self.children.ravel()])
        forward = (self.children[splits] > splits[:, None]).all()
        if not forward or indices.min() < 0 or indices.max() >= count or self.feature.min() < 0:
            raise ValueError("a tree points outside its nodes or features")


@kernel
def _sum_leaves(
    x: np.ndarray,
    roots: np.ndarray,
    children: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    total = np.zeros((len(x), values.shape[1]))
    for first in range(0, len(x), 256):  # so many rows stay in the cache while the trees go by
        for root in roots:
            for row in range(first, min(first + 256, len(x))):
                node = root
                while children[node, 0]:
                    node = children[node, int(x[row, feature[node]] > threshold[node])]
                for k in range(values.shape[1]):
                    total[row, k] += values[node, k]
    return total
