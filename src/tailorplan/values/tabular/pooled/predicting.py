"""The pooled model's predictions for every edge. A vector holds cases here, and features in fitting."""

import numpy as np
from numpy import ndarray

from tailorplan._runtime.compiling import kernel
from tailorplan._runtime.simd import WIDTH, decay, load, spread, store, where_above
from tailorplan.values.tabular.pooled.sweep import LOGISTIC, SOFTMAX, activate, logistic


@kernel
def predict(
    x: ndarray,  # (inputs, n)
    inner: ndarray,  # (z + u, inputs + z)
    odd: ndarray,  # (z + u,)
    shifts: ndarray,  # (T, pairs, u)
    weights: ndarray,  # (T, E, inputs + z + u)
    offsets: ndarray,  # (pairs + 1,)
    link: int,
    low: float,
    span: float,
    limits: tuple[float, float],
    out: ndarray,  # (T, E, n)
) -> None:
    """Probabilities over each pair's edges, or `low + span * link(score)` on each edge."""
    z0, u0, width = len(x), inner.shape[1], weights.shape[2]
    features, base = np.empty((width, WIDTH), np.float32), np.empty((width, WIDTH), np.float32)
    for i in range(0, x.shape[1], WIDTH):
        for j in range(z0):
            store(features, (j, 0), load(x, (j, i)))
        for k in range(z0, width):
            dot = spread(x, 0.0)
            for j in range(z0 if k < u0 else u0):
                dot += load(features, (j, 0)) * inner[k - z0, j]
            store(base, (k, 0), dot)
            store(features, (k, 0), activate(dot, spread(x, odd[k - z0]))[0])
        for t in range(len(weights)):
            for pair in range(len(offsets) - 1):
                first, end = offsets[pair], offsets[pair + 1]
                if end - first <= (link == SOFTMAX):
                    for e in range(first, end):
                        store(out, (t, e, i), 1.0)
                    continue
                for k in range(u0, width):
                    shifted = load(base, (k, 0)) + shifts[t, pair, k - u0]
                    store(features, (k, 0), activate(shifted, spread(x, odd[k - z0]))[0])
                for e in range(first, end, 3):  # three edges at a time share the loads
                    f, g = min(e + 1, end - 1), min(e + 2, end - 1)
                    one = two = three = spread(x, 0.0)
                    for j in range(width):
                        feature = load(features, (j, 0))
                        one += feature * weights[t, e, j]
                        two += feature * weights[t, f, j]
                        three += feature * weights[t, g, j]
                    store(out, (t, e, i), one)
                    store(out, (t, f, i), two)
                    store(out, (t, g, i), three)
                if link == SOFTMAX:
                    highest, mass = spread(x, -np.inf), spread(x, 0.0)
                    for e in range(first, end):
                        score = load(out, (t, e, i))
                        highest = where_above(score, highest, score, highest)
                    for e in range(first, end):
                        probability = decay(load(out, (t, e, i)) - highest)
                        store(out, (t, e, i), probability)
                        mass += probability
                    mass = 1.0 / mass
                    for e in range(first, end):
                        store(out, (t, e, i), load(out, (t, e, i)) * mass)
                    continue
                for e in range(first, end):
                    score = load(out, (t, e, i))
                    score = where_above(
                        score, limits[1], limits[1], where_above(limits[0], score, limits[0], score)
                    )
                    if link == LOGISTIC:
                        score = logistic(score)
                    store(out, (t, e, i), score * span + low)
