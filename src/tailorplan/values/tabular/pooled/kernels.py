"""The pooled model's compiled loops: fitting fills its vectors with features, and predicting with cases.

A score is `weights[slot] . (x, z, u)`. x is the scaled context, z = activate(x) a layer on the context
alone, and u = activate(x, z, the cell's shift) a layer that also knows the step, state and action.

Python calls the large loops one after another, since numba compiles a kernel again inside each caller.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from tailorplan._runtime.compiling import kernel
from tailorplan._runtime.simd import (
    WIDTH,
    aligned_zeros,
    decay,
    load,
    root,
    spread,
    store,
    total,
    where_above,
)

SOFTMAX, IDENTITY, LOGISTIC = 0, 1, 2
POINT, MEANS, DEVIATIONS, CURVATURES, SLOPES, SPEEDS, SWINGS = range(7)
"""The tables of a fit's `state`, each (effects, features)."""

_JITTER = 0.58  # posterior deviations of noise in training: all of it prunes too much, and none overfits
_WIDEST = 0.1  # the most variance of that noise
_DRAG = 0.4
_SWING_DAMPING = 0.05
_LONGEST_MOVE = 0.15


def live_vectors(live: ndarray) -> ndarray:
    """(k, 2) the group and the first feature of each vector that holds one of `live` (groups, features)."""
    found = np.flatnonzero(live.reshape(-1, WIDTH).any(1)) * WIDTH
    return np.column_stack(np.divmod(found, live.shape[1]))


@kernel
def activate(value: Any, odd: Any) -> Any:
    """A soft step where `odd` is positive and a soft absolute value elsewhere, with its slope."""
    length = root(value * value + 1.0)
    inverse = 1.0 / length
    step = value * inverse
    return where_above(odd, 0.0, step, length - 1.4), where_above(odd, 0.0, inverse * inverse * inverse, step)


@kernel
def sweep(
    data: Any, cases: ndarray, weights: ndarray, sums: ndarray | None, noise: ndarray | None, out: ndarray
) -> None:
    """Go through the rows of `cases`. numba compiles only the branches that a None leaves.

    With no `sums`, write their scores to `out`. With no `noise`, add the loss's gradient to `sums[0]`. Else
    add the Fisher information's diagonal, by a random probe for the inner layers. Under a softmax that is
    left as moments for `curvatures`: p * feature^2 in `sums[0]`, (1 - |p|^2) * feature^2 in `sums[1]`.
    """
    x, starts, first_slot, n_slots, taken, cell, target, precision, n_inputs, link, odd = data
    z0, width, at, squared = x.shape[1], len(odd), 0, noise is not None
    u0 = (z0 + width) // 2
    features, back = np.zeros(width, np.float32), np.zeros(width, np.float32)
    base, tilt, summed = np.zeros(width, np.float32), np.zeros(width, np.float32), np.zeros(width, np.float32)
    scores, probe = np.zeros(out.shape[1] + WIDTH, np.float32), np.zeros(out.shape[1], np.float32)
    for case in cases:
        for v in range(0, z0, WIDTH):
            store(features, (v,), load(x, (case, v)))
        for v in range(z0, width, WIDTH):
            direct, onward = spread(x, 0.0), spread(x, 0.0)
            for j in range(n_inputs):
                direct += load(weights, (j, v)) * x[case, j]
            if v < u0:
                unit, slope = activate(direct, load(odd, (v,)))
                store(features, (v,), unit)
                store(tilt, (v,), slope)
            else:
                for j in range(z0, u0):
                    onward += load(weights, (j, v)) * features[j]
                store(base, (v,), direct + onward)
            store(back, (v,), 0.0)
            store(summed, (v,), 0.0)
        for row in range(starts[case], starts[case + 1]):
            slot, count, scale = first_slot[row], n_slots[row], precision[row]
            for v in range(u0, width, WIDTH):
                unit, slope = activate(load(base, (v,)) + load(weights, (cell[row], v)), load(odd, (v,)))
                store(features, (v,), unit)
                store(tilt, (v,), slope)
            highest = np.float32(-np.inf)
            for k in range(count):
                dot = spread(x, 0.0)
                for v in range(0, width, WIDTH):
                    dot += load(weights, (slot + k, v)) * load(features, (v,))
                scores[k] = total(dot)
                highest = max(highest, scores[k])
            if sums is None:
                for k in range(count):
                    out[row, k] = scores[k]
                continue
            impurity = np.float32(1)
            if link == SOFTMAX:
                for v in range(0, count, WIDTH):
                    store(scores, (v,), decay(load(scores, (v,)) - highest))
                mass = np.float32(0)
                for k in range(count):
                    mass += scores[k]
                if noise is not None:
                    mean = np.float32(0)
                    for k in range(count):
                        scores[k] /= mass
                        probe[k] = np.sqrt(scores[k]) * noise[(at + k) & (len(noise) - 1)]
                        mean += probe[k]
                        impurity -= scores[k] * scores[k]
                    for k in range(count):
                        probe[k] -= scores[k] * mean
                else:
                    scores[taken[row]] -= mass
                    scale /= mass
            else:
                mean = scores[0] if link == IDENTITY else np.float32(1) / (np.float32(1) + np.exp(-scores[0]))
                scores[0] = (1 if link == IDENTITY else mean * (1 - mean)) if squared else mean - target[row]
                if noise is not None:
                    probe[0] = np.sqrt(scores[0]) * noise[at & (len(noise) - 1)]
            at += count
            for v in range(0, width, WIDTH):
                feature, pull = load(features, (v,)), spread(x, 0.0)
                feature = (feature * feature if squared else feature) * scale
                for k in range(count):
                    store(sums, (0, slot + k, v), load(sums, (0, slot + k, v)) + feature * scores[k])
                if noise is not None:
                    store(sums, (1, slot, v), load(sums, (1, slot, v)) + feature * impurity)
                if v < z0:
                    continue
                for k in range(count):
                    pull += load(weights, (slot + k, v)) * (probe[k] if squared else scores[k])
                pull *= np.sqrt(scale) if squared else scale
                if v < u0:
                    store(back, (v,), load(back, (v,)) + pull)
                    continue
                pull *= load(tilt, (v,))
                store(summed, (v,), load(summed, (v,)) + pull)
                store(
                    sums,
                    (0, cell[row], v),
                    load(sums, (0, cell[row], v)) + (pull * pull if squared else pull),
                )
        if sums is None:
            continue
        for j in range(z0, u0):
            dot = spread(x, 0.0)
            for v in range(u0, width, WIDTH):
                dot += load(weights, (j, v)) * load(summed, (v,))
            summed[j] = (back[j] + total(dot)) * tilt[j]
        if noise is not None:
            for j in range(width):
                summed[j] *= summed[j]
                features[j] *= features[j]
        for v in range(z0, width, WIDTH):
            pull = load(summed, (v,))
            for j in range(n_inputs):
                store(sums, (0, j, v), load(sums, (0, j, v)) + pull * features[j])
            for j in range(z0, z0 if v < u0 else u0):
                store(sums, (0, j, v), load(sums, (0, j, v)) + pull * features[j])


@kernel
def expand(
    layout: Any, mean: ndarray, deviation: ndarray, noise: ndarray, at: int, scale: float, weights: ndarray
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


def _gather(
    data: Any, cases: ndarray, weights: ndarray, parent: ndarray, noise: ndarray | None, out: ndarray
) -> ndarray:
    """The sums of a sweep, with each phase's slots added to those that all phases share."""
    sums = aligned_zeros((1 if noise is None else 2, *weights.shape))
    sweep(data, cases, weights, sums, noise, out)
    if len(parent):
        _add_to_parents(sums, parent)
    return sums


@kernel
def _add_to_parents(sums: ndarray, parent: ndarray) -> None:
    first = sums.shape[1] - len(parent)
    for k in range(len(sums)):
        for i in range(len(parent)):
            for v in range(0, sums.shape[2], WIDTH):
                store(sums, (k, parent[i], v), load(sums, (k, parent[i], v)) + load(sums, (k, first + i, v)))


def slopes(data: Any, cases: ndarray, weights: ndarray, layout: Any, scores: ndarray, out: ndarray) -> None:
    """The loss's gradient along each live effect, at these weights."""
    _slopes(layout, _gather(data, cases, weights, layout[5], None, scores), out)


@kernel
def _slopes(layout: Any, sums: ndarray, out: ndarray) -> None:
    bounds, live, offsets, slots, values, _, _ = layout
    for n in range(len(live)):
        group, v = live[n, 0], live[n, 1]
        for b in range(bounds[group], bounds[group + 1]):
            slope = spread(sums, 0.0)
            for i in range(offsets[b], offsets[b + 1]):
                slope += load(sums, (0, slots[i], v)) * values[i]
            store(out, (b, v), slope)


def curvatures(
    data: Any,
    cases: ndarray,
    weights: ndarray,
    layout: Any,
    leader: ndarray,
    noise: ndarray,
    scores: ndarray,
    out: ndarray,
) -> None:
    """The Fisher information of each live effect, at these weights.

    Slots that share a softmax have the first of them as their `leader`; others have -1. An effect's
    information there is the variance of its values under the cell's mean probabilities, scaled down as
    far as the context makes the cell's outcomes surer than those.
    """
    _curvatures(layout, leader, _gather(data, cases, weights, layout[5], noise, scores), out)


@kernel
def _curvatures(layout: Any, leader: ndarray, sums: ndarray, out: ndarray) -> None:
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


def train(
    data: Any,
    cases: ndarray,
    weights: ndarray,
    layout: Any,
    state: ndarray,
    variance: ndarray,
    damping: ndarray,
    batches: int,
    noise: ndarray,
    places: ndarray,  # one for each step: where its noise starts
    rate: float,
    scores: ndarray,
) -> None:
    """Diagonal Newton steps with momentum, each at a draw near the point. MEANS gets their late average.

    Steps come in pairs with opposite noise, whose first-order effects cancel. An effect whose slope
    swings by many deviations, as happens where many effects overlap, takes shorter steps.
    """
    point, deviations, gradient, starts = state[POINT], state[DEVIATIONS], state[SLOPES], places.tolist()
    for step in range(len(places)):
        part = step % batches
        batch = cases[part * len(cases) // batches : (part + 1) * len(cases) // batches]
        jitter = _JITTER * (1.0 - step % 2 * 2)
        expand(layout, point, deviations, noise, starts[step - step % 2], jitter, weights)
        slopes(data, batch, weights, layout, scores, gradient)
        scale, blend = len(cases) / len(batch), 1 / max(step + 1 - len(places) // 3, 1)
        _newton_step(layout[0], layout[1], state, variance, damping, scale, rate, blend)


@kernel
def _newton_step(
    bounds: ndarray,
    live: ndarray,
    state: ndarray,
    variance: ndarray,
    damping: ndarray,
    scale: float,  # of the batch's slopes
    rate: float,
    blend: float,  # the new point's share in MEANS
) -> None:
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
                        odds = decay(where_above(score, 0.0, 0.0 - score, score))
                        score = where_above(score, 0.0, 1.0, odds) / (odds + 1.0)
                    store(out, (t, e, i), score * span + low)
