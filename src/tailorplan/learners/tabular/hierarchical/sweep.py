"""The hierarchical model's pass over the rows: scores, and the loss's gradient or curvature at the slots.

A score is `weights[slot] . (x, z, u)`. x is the scaled context, z = activate(x) a layer on the context
alone, and u = activate(x, z, the pair's shift) a layer that also knows the state and action.
Each layer is one vector. Rows go through in blocks of a vector's length, a stage at a time, so that no row
waits for the one before it. A run is the rows of one case in a block, which share x and z.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from tailorplan._runtime.compiling import inlined, kernel
from tailorplan._runtime.simd import (
    WIDTH,
    aligned_zeros,
    copy_transposed,
    decay,
    load,
    root,
    spread,
    store,
    totals,
    where_above,
)

SOFTMAX, IDENTITY, LOGISTIC = 0, 1, 2
NOISE = 2**14
"""The normal numbers in the table that kernels read. They start in its first half."""

# Where a block's `vectors` start: one for each unit, row or run, and then single ones across the rows.
_ONWARD, _DOTS, _Z_SLOPE, _U_SLOPE, _Z_PULL, _U_PULL, _COUNT = range(0, 7 * WIDTH, WIDTH)
_SCALE, _SEEN, _ODD = _COUNT + 1, _COUNT + 2, _COUNT + 3
_ROW, _FIRST, _LAST, _SHIFT, _HEAD = range(5)  # a block's `places`; a head is the first row of a run


class Data(NamedTuple):
    """m rows of n cases."""

    x: ndarray  # (n, inputs), padded to whole vectors
    starts: ndarray  # (n + 1,) each case's first row
    first_slot: ndarray  # (m,)
    outcomes: ndarray  # (m,) how many a row scores
    shift: ndarray  # (m,) the slot of its pair's shift
    seen: ndarray  # (m,) the target, or under a softmax which of the outcomes happened
    precision: ndarray  # (m,)
    inputs: int
    link: int


class Room(NamedTuple):
    """What a sweep keeps of one block."""

    features: ndarray  # (WIDTH, features) by row
    vectors: ndarray  # see the names above
    places: ndarray  # likewise
    slots: ndarray  # (outcomes, WIDTH) by outcome and row, as are the next two
    pushes: ndarray  # the scores, and then what multiplies the features in the sums
    probes: ndarray  # what goes back through the layers


@kernel
def activate(value: Any, odd: Any) -> Any:
    """A soft step where `odd` is positive and a soft absolute value elsewhere, with its slope."""
    length = root(value * value + 1.0)
    inverse = 1.0 / length
    step = value * inverse
    return where_above(odd, 0.0, step, length - 1.4), where_above(odd, 0.0, inverse * inverse * inverse, step)


@kernel
def logistic(score: Any) -> Any:
    odds = decay(where_above(score, 0.0, 0.0 - score, score))
    return where_above(score, 0.0, 1.0, odds) / (odds + 1.0)


def scratch(width: int, outcomes: int) -> Room:
    """For rows with so many features, and at most so many outcomes."""
    vectors = aligned_zeros((_ODD + 1, WIDTH))
    vectors[_ODD, 1::2] = 1
    places, slots = np.zeros((_HEAD + 1, 2 * WIDTH), np.int64), np.zeros((outcomes, WIDTH), np.int64)
    return Room(aligned_zeros((WIDTH, width)), vectors, places, slots, *aligned_zeros((2, outcomes, WIDTH)))


@kernel
def sweep(
    data: Data, cases: ndarray, weights: ndarray, room: Room, scores: ndarray, sums: ndarray, noise: ndarray
) -> None:
    """Go through the rows of `cases`. `sums` has planes shaped like `weights`.

    With none, write the rows' `scores`. With one, add the loss's gradient to it. With two, add the Fisher
    information's diagonal, by a random probe for the inner layers. Under a softmax that is left as moments:
    p * feature^2 in the first plane, and (1 - |p|^2) * feature^2 in the second.
    """
    x, starts, first_slot, count, shift, seen, precision, inputs, link = data
    features, vectors, places, slots, pushes, probes = room
    z0, squared = x.shape[1], len(sums) == 2
    layered = weights.shape[1] > z0
    if layered:
        copy_transposed(weights, (z0, z0 + WIDTH), vectors, (_ONWARD, 0))
    for r in range(WIDTH):  # a short block keeps earlier rows' slots, which must lie in these weights
        places[_FIRST, r] = places[_LAST, r] = 0
    turn = row = end = case = at = 0
    while row < end or turn < len(cases):
        n = runs = most = 0
        store(vectors, (_SCALE, 0), 0.0)  # for the rows that a last block lacks
        store(vectors, (_COUNT, 0), 1.0)
        while n < WIDTH and (row < end or turn < len(cases)):
            if row == end:
                case, turn = cases[turn], turn + 1
                row, end = starts[case], starts[case + 1]
            places[_HEAD, runs] = n
            runs += row < end
            for _ in range(min(end - row, WIDTH - n)):
                i, j = np.uint64(row), np.uint64(n)  # unsigned, so that numba adds no wraparound
                places[_ROW, j], places[_SHIFT, j] = row, shift[i]
                places[_FIRST, j], places[_LAST, j] = first_slot[i], first_slot[i] + count[i] - 1
                vectors[_COUNT, j], vectors[_SCALE, j], vectors[_SEEN, j] = count[i], precision[i], seen[i]
                for v in range(0, z0, WIDTH):
                    store(features, (j, v), load(x, (case, v)))
                row, n, most = row + 1, n + 1, max(most, count[i])
        places[_HEAD, runs] = n
        if layered:
            _activate_layers(weights, features, vectors, places, inputs, z0, runs, n)
        _score(weights, features, vectors, places, slots, pushes, most)
        if not len(sums):
            for r in range(n):
                for k in range(most):
                    scores[places[_ROW, r], k] = pushes[k, r]
            continue
        at = (at + most * WIDTH) & (NOISE // 2 - 1)
        _differentiate(vectors, pushes, probes, noise, at, most, link, squared)
        if squared:
            for r in range(n):
                for v in range(0, weights.shape[1], WIDTH):
                    square, place = load(features, (r, v)) * load(features, (r, v)), (1, places[_FIRST, r], v)
                    store(features, (r, v), square)
                    store(sums, place, load(sums, place) + square * vectors[_SCALE, r])
        for k in range(most):
            for v in range(0, z0, WIDTH):
                for r in range(WIDTH):
                    place = 0, slots[k, r], v
                    store(sums, place, load(sums, place) + load(features, (r, v)) * pushes[k, r])
        if layered:
            _pull_layers(weights, sums, features, vectors, places, slots, pushes, probes, z0, runs, most)
            _pull_inputs(sums, features, vectors, places, inputs, z0, runs)


@inlined
def _activate_layers(
    weights: ndarray,
    features: ndarray,
    vectors: ndarray,
    places: ndarray,
    inputs: int,
    z0: int,
    runs: int,
    n: int,
) -> None:
    """Fill in z and u among the features, and keep their slopes."""
    u0, odd, zero = z0 + WIDTH, load(vectors, (_ODD, 0)), spread(weights, 0.0)
    for run in range(runs):
        head, direct, base = np.uint64(places[_HEAD, run]), zero, zero
        for j in range(inputs):
            direct += load(weights, (j, z0)) * features[head, j]
            base += load(weights, (j, u0)) * features[head, j]
        unit, slope = activate(direct, odd)
        store(vectors, (_Z_SLOPE + run, 0), slope)
        store(features, (head, z0), unit)
        store(features, (head, u0), base)
    for run in range(runs):
        head, base, other = np.uint64(places[_HEAD, run]), load(features, (places[_HEAD, run], u0)), zero
        for j in range(0, WIDTH, 2):  # two sums hide each other's latency
            base += load(weights, (z0 + j, u0)) * features[head, np.uint64(z0 + j)]
            other += load(weights, (z0 + j + 1, u0)) * features[head, np.uint64(z0 + j + 1)]
        for r in range(places[_HEAD, run], places[_HEAD, run + 1]):
            store(features, (r, z0), load(features, (head, z0)))
            store(features, (r, u0), base + other)
    for r in range(n):
        unit, slope = activate(load(features, (r, u0)) + load(weights, (places[_SHIFT, r], u0)), odd)
        store(features, (r, u0), unit)
        store(vectors, (_U_SLOPE + r, 0), slope)


@inlined
def _score(
    weights: ndarray,
    features: ndarray,
    vectors: ndarray,
    places: ndarray,
    slots: ndarray,
    out: ndarray,
    most: int,
) -> None:
    """Each row's first `most` outcomes. One with fewer repeats its last."""
    rest = weights.shape[1] - 2 * WIDTH * (weights.shape[1] > 2 * WIDTH)  # two vectors join the first
    for k in range(most):
        for r in range(WIDTH):
            slots[k, r] = slot = min(places[_FIRST, r] + k, places[_LAST, r])
            dot = load(weights, (slot, 0)) * load(features, (r, 0))
            if rest < weights.shape[1]:
                dot += load(weights, (slot, rest)) * load(features, (r, rest))
                dot += load(weights, (slot, rest + WIDTH)) * load(features, (r, rest + WIDTH))
            store(vectors, (_DOTS + r, 0), dot)
        for v in range(WIDTH, rest, WIDTH):
            for r in range(WIDTH):
                term = load(weights, (slots[k, r], v)) * load(features, (r, v))
                store(vectors, (_DOTS + r, 0), load(vectors, (_DOTS + r, 0)) + term)
        store(out, (k, 0), totals(vectors, (_DOTS, 0)))


@inlined
def _differentiate(
    vectors: ndarray,
    pushes: ndarray,
    probes: ndarray,
    noise: ndarray,
    at: int,
    most: int,
    link: int,
    squared: bool,
) -> None:
    """Turn the scores in `pushes` into what multiplies the features in the sums.

    `probes` go back through the layers: the same, or if `squared` noise with the information as its variance.
    """
    scale, seen, zero = load(vectors, (_SCALE, 0)), load(vectors, (_SEEN, 0)), spread(vectors, 0.0)
    if link != SOFTMAX:
        mean = logistic(load(pushes, (0, 0))) if link == LOGISTIC else load(pushes, (0, 0))
        information = scale * mean * (1.0 - mean) if link == LOGISTIC else scale
        store(pushes, (0, 0), information if squared else (mean - seen) * scale)
        store(probes, (0, 0), root(information) * load(noise, (at,)) if squared else (mean - seen) * scale)
        return
    highest, mass, drawn, impurity = load(pushes, (0, 0)), zero, zero, zero + 1.0
    for k in range(1, most):
        highest = where_above(load(pushes, (k, 0)), highest, load(pushes, (k, 0)), highest)
    for k in range(most):
        odds = where_above(load(vectors, (_COUNT, 0)), k, decay(load(pushes, (k, 0)) - highest), 0.0)
        store(pushes, (k, 0), odds)
        mass += odds
    share = 1.0 / mass
    if not squared:
        for k in range(most):
            p = load(pushes, (k, 0)) * share
            store(pushes, (k, 0), where_above((seen - k) * (seen - k), 0.0, p, p - 1.0) * scale)
            store(probes, (k, 0), load(pushes, (k, 0)))
        return
    for k in range(most):
        p = load(pushes, (k, 0)) * share
        store(probes, (k, 0), root(p) * load(noise, ((at + k * WIDTH) & (NOISE // 2 - 1),)))
        drawn, impurity = drawn + load(probes, (k, 0)), impurity - p * p
    for k in range(most):
        p = load(pushes, (k, 0)) * share
        store(probes, (k, 0), (load(probes, (k, 0)) - p * drawn) * root(scale))
        store(pushes, (k, 0), p * scale)
    store(vectors, (_SCALE, 0), impurity * scale)


@inlined
def _pull_layers(
    weights: ndarray,
    sums: ndarray,
    features: ndarray,
    vectors: ndarray,
    places: ndarray,
    slots: ndarray,
    pushes: ndarray,
    probes: ndarray,
    z0: int,
    runs: int,
    most: int,
) -> None:
    """Add to the sums of the weights on z and u, and of the shifts. Keep each run's pull on the layers."""
    u0, zero = z0 + WIDTH, spread(weights, 0.0)
    for run in range(runs):
        on_z = on_u = zero
        for r in range(places[_HEAD, run], places[_HEAD, run + 1]):
            i, z, u, pull, own = np.uint64(r), load(features, (r, z0)), load(features, (r, u0)), zero, zero
            for k in range(most):
                slot = slots[k, i]
                own += load(weights, (slot, z0)) * probes[k, i]
                pull += load(weights, (slot, u0)) * probes[k, i]
                store(sums, (0, slot, z0), load(sums, (0, slot, z0)) + z * pushes[k, i])
                store(sums, (0, slot, u0), load(sums, (0, slot, u0)) + u * pushes[k, i])
            pull, shift = pull * load(vectors, (_U_SLOPE + r, 0)), (0, places[_SHIFT, i], u0)
            store(sums, shift, load(sums, shift) + (pull * pull if len(sums) == 2 else pull))
            on_z, on_u = on_z + own, on_u + pull
        store(vectors, (_Z_PULL + run, 0), on_z)
        store(vectors, (_U_PULL + run, 0), on_u)


@inlined
def _pull_inputs(
    sums: ndarray, features: ndarray, vectors: ndarray, places: ndarray, inputs: int, z0: int, runs: int
) -> None:
    """Add to the sums of the weights into the layers."""
    u0 = z0 + WIDTH
    for run in range(runs):
        on_z, on_u = load(vectors, (_Z_PULL + run, 0)), load(vectors, (_U_PULL + run, 0))
        head, other = np.uint64(places[_HEAD, run]), spread(sums, 0.0)
        for j in range(0, WIDTH, 2):
            on_z += load(vectors, (_ONWARD + j, 0)) * vectors[_U_PULL + run, j]
            other += load(vectors, (_ONWARD + j + 1, 0)) * vectors[_U_PULL + run, j + 1]
        on_z = (on_z + other) * load(vectors, (_Z_SLOPE + run, 0))
        if len(sums) == 2:
            on_z, on_u = on_z * on_z, on_u * on_u
        for j in range(z0, u0):
            store(sums, (0, j, u0), load(sums, (0, j, u0)) + on_u * features[head, np.uint64(j)])
        for j in range(inputs):
            store(sums, (0, j, z0), load(sums, (0, j, z0)) + on_z * features[head, j])
            store(sums, (0, j, u0), load(sums, (0, j, u0)) + on_u * features[head, j])
