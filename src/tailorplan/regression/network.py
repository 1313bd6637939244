"""A small neural network, to distil a function of which there are as many examples as we like."""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan._runtime.compiling import kernel
from tailorplan.data.tags import saveable

_UNITS = 48
_BATCH = 128
_RATE = 0.012
_RIDGE = 1e-5
_BLOCK = 2048


@saveable("network")
@dataclass(frozen=True, eq=False)
class Network:
    """Two hidden layers and a linear head. Each weight matrix reads a constant 1 as its last input."""

    first: np.ndarray  # (f + 1, units) float32
    second: np.ndarray  # (units, units) float32; each layer's last unit is the constant
    head: np.ndarray  # (units, k)

    @classmethod
    def random(cls, inputs: int, outputs: int, rng: np.random.Generator) -> "Network":
        first, second = (rng.normal(0, size**-0.5, (size, _UNITS)) for size in (inputs + 1, _UNITS))
        first[-1] = rng.normal(0, 0.7, _UNITS)
        return cls(first.astype(np.float32), second.astype(np.float32), np.zeros((_UNITS, outputs)))

    def hidden(self, x: np.ndarray) -> np.ndarray:
        """(n, units) what the head reads, for standardised rows (n, f + 1) that end in the constant."""
        return _activate(_activate(x @ self.first) @ self.second)

    def predict(self, x: np.ndarray) -> np.ndarray:
        """(n, k)."""
        head, level = self.head[:-1].astype(np.float32), self.head[-1]
        blocks = [self.hidden(x[i : i + _BLOCK])[:, :-1] @ head for i in range(0, max(len(x), 1), _BLOCK)]
        return np.vstack(blocks) + level

    def fit(self, x: np.ndarray, y: np.ndarray, steps: int, rng: np.random.Generator) -> "Network":
        """Go on from these weights toward y (n, k): by Adam, and last by least squares."""
        centred = y - y.mean(0)
        target = (centred / (centred.std() or 1)).astype(np.float32)
        head = projector(self.hidden(x), 0.03) @ target if self.head.any() else self.head
        layers = tuple(layer.astype(np.float32) for layer in (self.first, self.second, head))
        _train(x, target, *layers, rng.integers(len(x), size=(steps, _BATCH)))
        trained = Network(*layers)
        return replace(trained, head=projector(trained.hidden(x)) @ y)


def projector(hidden: np.ndarray, ridge: float = _RIDGE) -> np.ndarray:
    """(units, n) the matrix that takes targets to the head of their ridge regression on `hidden`."""
    hidden = hidden.astype(float)
    penalty = np.diag([ridge * len(hidden)] * (hidden.shape[1] - 1) + [0.0])
    return np.linalg.inv(hidden.T @ hidden + penalty) @ hidden.T


@kernel
def _activate(z: np.ndarray) -> np.ndarray:
    """A smooth rectifier, in place."""
    flat, half, width = z.reshape(-1), np.float32(0.5), np.float32(1)
    for i in range(len(flat)):
        flat[i] *= half + half * flat[i] / (width + abs(flat[i]))
    z[:, -1] = 1
    return z


@kernel
def _back(z: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Multiply `error` by the rectifier's slope at z, in place."""
    before, flat, half, one = z.reshape(-1), error.reshape(-1), np.float32(0.5), np.float32(1)
    for i in range(len(flat)):
        inverse = one / (one + abs(before[i]))
        flat[i] *= half + half * before[i] * inverse * (one + inverse)
    error[:, -1] = 0
    return error


@kernel
def _adam(layer: np.ndarray, slope: np.ndarray, moments: np.ndarray, rate: float) -> None:
    weights, slopes = layer.reshape(-1), slope.reshape(-1)
    mean, square, step = moments[0], moments[1], np.float32(rate)
    for i in range(len(weights)):
        mean[i] += np.float32(0.1) * (slopes[i] - mean[i])
        square[i] += np.float32(0.02) * (slopes[i] * slopes[i] - square[i])
        weights[i] -= step * mean[i] / (np.sqrt(square[i]) + np.float32(1e-5))


@kernel
def _train(
    x: np.ndarray,
    y: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    head: np.ndarray,
    batches: np.ndarray,
) -> None:
    moments = np.zeros((3, 2, max(first.size, second.size, head.size)), np.float32)
    inputs = np.empty((batches.shape[1], x.shape[1]), np.float32)
    for step in range(len(batches)):
        rows = batches[step]
        for i in range(len(rows)):
            for j in range(x.shape[1]):
                inputs[i, j] = x[rows[i], j]
        z1 = np.dot(inputs, first)
        a1 = _activate(z1.copy())
        z2 = np.dot(a1, second)
        a2 = _activate(z2.copy())
        error = np.dot(a2, head)
        for i in range(len(rows)):
            for k in range(y.shape[1]):
                error[i, k] = error[i, k] - y[rows[i], k]
        e2 = _back(z2, np.dot(error, head.T))
        e1 = _back(z1, np.dot(e2, second.T))
        rate = _RATE * min(1.0, (step + 1) / 20) * (1 - step / len(batches))
        _adam(head, np.dot(a2.T, error), moments[0], rate)
        _adam(second, np.dot(a1.T, e2), moments[1], rate)
        _adam(first, np.dot(inputs.T, e1), moments[2], rate)
