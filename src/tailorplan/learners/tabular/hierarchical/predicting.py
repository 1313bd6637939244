"""The hierarchical model's prediction for each edge. A vector holds cases here, and features in fitting."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from tailorplan._runtime.compiling import inlined, kernel
from tailorplan._runtime.simd import WIDTH, aligned_zeros, decay, load, padded, spread, store, where_above
from tailorplan.learners.tabular.hierarchical.sweep import LOGISTIC, SOFTMAX, activate, logistic


class Network(NamedTuple):
    """Its features are the inputs, the first layer's units z, and the second layer's units u."""

    inner: ndarray  # (z + u, inputs + z) the weights into the units
    odd: ndarray  # (z + u,) which of the two activations each has
    shifts: ndarray  # (pairs, u)
    weights: ndarray  # (E, inputs + z + u) in the first phase
    varying: ndarray  # (k,) the features whose weights differ between phases
    changes: ndarray  # (T, E, k) by how much
    offsets: ndarray  # (pairs + 1,) each pair's first edge


def predict(
    x: ndarray, network: Network, link: int, low: float, span: float, limits: tuple[float, float]
) -> ndarray:
    """(T, E, n) probabilities over each pair's edges, or `low + span * link(score)` on each edge.

    `x` is (inputs, n). Except under a softmax, scores are held within `limits`.
    """
    cases, x = x.shape[1], padded(x)
    out = np.empty((*network.changes.shape[:2], x.shape[1]), np.float32)
    longest = max(network.weights.shape[1], np.diff(network.offsets).max() + 2)  # `_dots` writes by threes
    _predict(x, network, link, low, span, limits, aligned_zeros((5, longest, WIDTH)), out)
    return out[..., :cases]


@kernel
def _predict(
    x: ndarray,
    network: Network,
    link: int,
    low: float,
    span: float,
    limits: tuple[float, float],
    room: ndarray,
    out: ndarray,
) -> None:
    inner, odd, shifts, weights, varying, changes, offsets = network
    z0, u0, width = len(x), inner.shape[1], weights.shape[1]
    features, base, changing, steady, scores = room[0], room[1], room[2], room[3], room[4]
    for i in range(0, x.shape[1], WIDTH):
        for j in range(z0):
            store(features, (j, 0), load(x, (j, i)))
        for k in range(z0, width):
            dot = spread(x, 0.0)
            for j in range(z0 if k < u0 else u0):
                dot += load(features, (j, 0)) * inner[k - z0, j]
            store(base, (k, 0), dot)
            store(features, (k, 0), activate(dot, spread(x, odd[k - z0]))[0])
        for pair in range(len(offsets) - 1):
            first, count = offsets[pair], offsets[pair + 1] - offsets[pair]
            if count <= (link == SOFTMAX):  # no edge, or one that is certain
                for t in range(len(out) * count):
                    store(out, (t, first, i), 1.0)
                continue
            for k in range(u0, width):
                shifted = load(base, (k, 0)) + shifts[pair, k - u0]
                store(features, (k, 0), activate(shifted, spread(x, odd[k - z0]))[0])
            for j in range(len(varying)):
                store(changing, (j, 0), load(features, (varying[j], 0)))
            _dots(features, weights, first, count, steady)
            for t in range(len(out)):
                _dots(changing, changes[t], first, count, scores)
                if link == SOFTMAX:
                    highest, mass = spread(x, -np.inf), spread(x, 0.0)
                    for e in range(count):
                        score = load(scores, (e, 0)) + load(steady, (e, 0))
                        store(scores, (e, 0), score)
                        highest = where_above(score, highest, score, highest)
                    for e in range(count):
                        store(scores, (e, 0), decay(load(scores, (e, 0)) - highest))
                        mass += load(scores, (e, 0))
                    mass = 1.0 / mass
                    for e in range(count):
                        store(out, (t, first + e, i), load(scores, (e, 0)) * mass)
                    continue
                for e in range(count):
                    score = load(scores, (e, 0)) + load(steady, (e, 0))
                    score = where_above(
                        score, limits[1], limits[1], where_above(limits[0], score, limits[0], score)
                    )
                    store(
                        out, (t, first + e, i), (logistic(score) if link == LOGISTIC else score) * span + low
                    )


@inlined
def _dots(features: ndarray, weights: ndarray, first: int, count: int, out: ndarray) -> None:
    """The features' sums under the weights of some edges. Three at a time share the loads."""
    for k in range(0, count, 3):
        e, f, g = first + k, first + min(k + 1, count - 1), first + min(k + 2, count - 1)
        one = two = three = spread(out, 0.0)
        for j in range(weights.shape[1]):
            feature = load(features, (j, 0))
            one += feature * weights[np.uint64(e), j]
            two += feature * weights[np.uint64(f), j]
            three += feature * weights[np.uint64(g), j]
        store(out, (k, 0), one)
        store(out, (k + 1, 0), two)
        store(out, (k + 2, 0), three)
