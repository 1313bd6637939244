"""The compiled loops over the effects: into the slots' weights, back from their sums, and their updates.

Python calls the large loops one after another, since numba compiles a kernel again inside each caller.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from tailorplan._runtime.compiling import kernel
from tailorplan._runtime.simd import WIDTH, load, root, spread, store, where_above

POINT, MEANS, DEVIATIONS, CURVATURES, SLOPES, SPEEDS, SWINGS = range(7)
"""The tables of a fit's `state`, each (effects, features)."""

_WIDEST = 0.1  # the most variance of the noise in training
_DRAG = 0.4
_SWING_DAMPING = 0.05
_LONGEST_MOVE = 0.15


class Layout(NamedTuple):
    """How the effects add up to weights. Effect b adds `values[i]` times itself to each of its `slots[i]`."""

    bounds: ndarray  # (groups + 1,) each group's first effect
    live: ndarray  # from `live_vectors`
    offsets: ndarray  # (effects + 1,) into slots and values
    slots: ndarray
    values: ndarray
    parent: ndarray  # for each of the last slots, an earlier one whose weights it adds to its own
    prior: ndarray  # for each of the first slots, a constant in its score


def live_vectors(live: ndarray) -> ndarray:
    """(k, 2) the group and the first feature of each vector that holds one of `live` (groups, features)."""
    found = np.flatnonzero(live.reshape(-1, WIDTH).any(1)) * WIDTH
    return np.column_stack(np.divmod(found, live.shape[1]))


@kernel
def expand(
    layout: Layout, mean: ndarray, deviation: ndarray, noise: ndarray, at: int, scale: float, weights: ndarray
) -> None:
    """Sum the effects, each moved by `scale` deviations of noise, into the weights of the slots."""
    bounds, live, offsets, slots, values, parent, prior = layout
    first = len(weights) - len(parent)
    for slot in range(len(weights)):
        for v in range(0, weights.shape[1], WIDTH):
            store(weights, (slot, v), 0.0)
    for slot in range(len(prior)):
        weights[slot, 0] = prior[slot]
    for n in range(len(live)):
        group, v = live[n, 0], live[n, 1]
        for b in range(bounds[group], bounds[group + 1]):
            at = (at + WIDTH) & (len(noise) // 2 - 1)
            effect = load(mean, (b, v)) + load(deviation, (b, v)) * load(noise, (at,)) * scale
            for i in range(offsets[b], offsets[b + 1]):
                store(weights, (slots[i], v), load(weights, (slots[i], v)) + effect * values[i])
    for i in range(len(parent)):
        for v in range(0, weights.shape[1], WIDTH):
            store(weights, (first + i, v), load(weights, (first + i, v)) + load(weights, (parent[i], v)))


@kernel
def add_to_parents(sums: ndarray, parent: ndarray) -> None:
    """Add the sums of each phase's slots to those that all phases share."""
    first = sums.shape[1] - len(parent)
    for k in range(len(sums)):
        for i in range(len(parent)):
            for v in range(0, sums.shape[2], WIDTH):
                store(sums, (k, parent[i], v), load(sums, (k, parent[i], v)) + load(sums, (k, first + i, v)))


@kernel
def slopes(layout: Layout, sums: ndarray, out: ndarray) -> None:
    """The loss's gradient along each live effect, from the `sums` of a sweep."""
    bounds, live, offsets, slots, values, _, _ = layout
    for n in range(len(live)):
        group, v = live[n, 0], live[n, 1]
        for b in range(bounds[group], bounds[group + 1]):
            slope = spread(sums, 0.0)
            for i in range(offsets[b], offsets[b + 1]):
                slope += load(sums, (0, slots[i], v)) * values[i]
            store(out, (b, v), slope)


@kernel
def curvatures(layout: Layout, leader: ndarray, sums: ndarray, out: ndarray) -> None:
    """The Fisher information of each live effect, from the `sums` of a sweep.

    Slots that share a softmax have the first of them as their `leader`; others have -1. An effect's
    information there is the variance of its values under the cell's mean probabilities, scaled down as
    far as the context makes the cell's outcomes surer than those.
    """
    bounds, live, offsets, slots, values, _, _ = layout
    for first in range(len(leader)):
        if leader[first] != first:
            continue
        end = first
        while end < len(leader) and leader[end] == first:
            end += 1
        for v in range(0, sums.shape[2], WIDTH):
            mass, squares = spread(sums, 1e-12), spread(sums, 0.0)
            for slot in range(first, end):
                mass += load(sums, (0, slot, v))
                squares += load(sums, (0, slot, v)) * load(sums, (0, slot, v))
            surer = (load(sums, (1, first, v)) + mass * 1e-4) / (mass * (1 + 1e-4) - squares / mass)
            store(sums, (1, first, v), 1.0 / (mass * surer))
            for slot in range(first, end):
                store(sums, (0, slot, v), load(sums, (0, slot, v)) * surer)
    for n in range(len(live)):
        group, v = live[n, 0], live[n, 1]
        for b in range(bounds[group], bounds[group + 1]):
            curvature = run = spread(sums, 0.0)
            for i in range(offsets[b], offsets[b + 1]):
                moment, first = load(sums, (0, slots[i], v)) * values[i], leader[slots[i]]
                curvature += moment * values[i]
                if first >= 0:
                    run += moment
                    if i + 1 == offsets[b + 1] or leader[slots[i + 1]] != first:
                        curvature -= run * load(sums, (1, first, v)) * run
                        run = spread(sums, 0.0)
            store(out, (b, v), where_above(curvature, 0.0, curvature, 0.0))


@kernel
def newton_step(
    bounds: ndarray,
    live: ndarray,
    state: ndarray,
    variance: ndarray,
    damping: ndarray,
    scale: float,  # of the batch's slopes
    rate: float,
    blend: float,  # the new point's share in MEANS
) -> None:
    """A diagonal Newton step with momentum.

    An effect whose slope swings by many deviations, as happens where many overlap, takes shorter steps.
    """
    for n in range(len(live)):
        group, v = live[n, 0], live[n, 1]
        prior = load(variance, (group, v))
        shrink = 1.0 / (prior + 1e-15)
        for b in range(bounds[group], bounds[group + 1]):
            point, mean = load(state, (POINT, b, v)), load(state, (MEANS, b, v))
            speed, swing = load(state, (SPEEDS, b, v)), load(state, (SWINGS, b, v))
            push = where_above(prior, 0.0, load(state, (SLOPES, b, v)) * scale + point * shrink, 0.0)
            speed += (push - speed) * _DRAG
            swing += (push * push - swing) * 0.15
            precision = load(state, (CURVATURES, b, v)) + shrink + damping[group]
            move = speed * rate / (root(precision) * root(precision + swing * _SWING_DAMPING))
            move = where_above(
                move,
                _LONGEST_MOVE,
                _LONGEST_MOVE,
                where_above(-_LONGEST_MOVE, move, -_LONGEST_MOVE, move),
            )
            point = where_above(prior, 0.0, point - move, 0.0)
            store(state, (SPEEDS, b, v), speed)
            store(state, (SWINGS, b, v), swing)
            store(state, (POINT, b, v), point)
            store(state, (MEANS, b, v), mean + (point - mean) * blend)


@kernel
def evidence(bounds: ndarray, live: ndarray, state: ndarray, variance: ndarray) -> ndarray:
    """(3, groups, features) sums over each group's effects.

    They are of the squared mean, of the share of the effect that the data determines, and of its square.
    """
    sums = np.zeros((3, len(variance), variance.shape[1]), np.float32)
    for n in range(len(live)):
        group, v = live[n, 0], live[n, 1]
        squares = shares = squared_shares = spread(sums, 0.0)
        for b in range(bounds[group], bounds[group + 1]):
            mean, ratio = (
                load(state, (MEANS, b, v)),
                load(variance, (group, v)) * load(state, (CURVATURES, b, v)),
            )
            share = ratio / (ratio + 1.0)
            squares += mean * mean
            shares += share
            squared_shares += share * share
        store(sums, (0, group, v), squares)
        store(sums, (1, group, v), shares)
        store(sums, (2, group, v), squared_shares)
    return sums


@kernel
def set_prior(bounds: ndarray, live: ndarray, state: ndarray, variance: ndarray, wanted: ndarray) -> None:
    """Change the prior variances, and shrink each effect as far as its posterior then would."""
    for n in range(len(live)):
        group, v = live[n, 0], live[n, 1]
        old, new = load(variance, (group, v)), load(wanted, (group, v))
        for b in range(bounds[group], bounds[group + 1]):
            curvature = load(state, (CURVATURES, b, v))
            width = new / (new * curvature + 1.0)
            change = where_above(old, new, width * (old * curvature + 1.0) / old, 1.0)
            for k in (POINT, MEANS, SPEEDS):
                store(state, (k, b, v), load(state, (k, b, v)) * change)
            store(state, (DEVIATIONS, b, v), root(where_above(width, _WIDEST, _WIDEST, width)))
        store(variance, (group, v), new)
