"""Minimise a convex loss from its gradient, with most of the steps on a cheap stand-in for it."""

from collections.abc import Callable

import numpy as np

Gradient = Callable[[np.ndarray], np.ndarray]

_STEPS = 16
_CONVERGED = 0.3  # about twice the nats left to gain
_SHORTEST, _LONGEST = 0.5, 1.25  # times the stand-in's move


def descended(
    point: np.ndarray, exact: Gradient, rough: Gradient | None, width: np.ndarray, curved: bool
) -> np.ndarray:
    """A point nearer to the minimum. `width` is the inverse of the curvature's diagonal.

    `rough` is the gradient of a loss with about the same curvature. It is shifted to agree with `exact` at
    the start, and `exact` then sets the length of its move. A move that is far too long shows that it lacks
    some curvature, as a sample does that misses a rare category. `exact` then takes all the steps.
    """
    slope = exact(point)
    if rough is not None:
        shift = slope - rough(point)
        move = _conjugate_gradients(point, slope, lambda at: rough(at) + shift, width, curved) - point
        if not move.any():
            return point
        if (before := np.vdot(slope, move)) < 0:
            stretch = before / min(before - np.vdot(exact(point + move), move), before / _LONGEST)
            if stretch >= _SHORTEST:
                return point + move * stretch
    return _conjugate_gradients(point, slope, exact, width, curved)


def _conjugate_gradients(
    point: np.ndarray, slope: np.ndarray, gradient: Gradient, width: np.ndarray, curved: bool
) -> np.ndarray:
    direction, step = -width * slope, 0.3
    size = -np.vdot(slope, direction)
    for _ in range(_STEPS):
        if size < _CONVERGED or (before := np.vdot(slope, direction)) >= 0:
            break
        step = min(step, 1 / np.abs(direction).max()) if curved else step
        trial = gradient(point + step * direction)
        stretch = before / min(before - np.vdot(trial, direction), (1 / 3 if curved else 1e-3) * before)
        step *= stretch
        point = point + step * direction
        # Along a line the gradient of a quadratic is linear, and near the trial so is any other.
        new = gradient(point) if curved and not 0.5 < stretch < 1.5 else slope + stretch * (trial - slope)
        scaled = width * new
        direction = max(0, np.vdot(new - slope, scaled) / size) * direction - scaled
        slope, size = new, np.vdot(new, scaled)
    return point
