"""The planner's compiled loops. They trust their input; the last axis holds whole vectors of cases."""

from typing import Any

import numpy as np
from numpy import ndarray

from tailorplan._runtime.compiling import kernel
from tailorplan._runtime.simd import copy_transposed, load, prefetch, spread, store, total, where_above

TOLERANCE = 1e-6
"""How far from 1 a row of probabilities may sum before it must be rescaled."""

_TIES = 1e-6, 1e-13  # relative, in single and in double precision
_CASES = 8  # in a vector of doubles
_PANEL = 4  # pairs that are backed up together


@kernel
def backward(
    offsets: ndarray,  # (S * A + 1,)
    next_state: ndarray,  # (E,)
    probabilities: ndarray,  # (T, E, n)
    transition_phases: ndarray,  # (H,)
    rewards: ndarray,  # (T, S * A, n)
    reward_phases: ndarray,  # (H,)
    bonus: ndarray,  # (H, S * A), or empty
    permitted: ndarray,  # (S * A, n) or (S * A, 1), zeros and ones
    active: ndarray,  # (H, S) bool: the states to back up; the others keep their value
    cut: ndarray,  # (H, S, n) zeros and ones, or empty
    sink: ndarray,  # (H,) the value of a state that is cut, or has no action
    follow: ndarray,  # (H, S * A, n) a policy's probabilities, or empty to take the best action
    values: ndarray,  # (H + 1, S + 1, n) out; the caller sets step H
    actions: ndarray,  # (H, S, n) out; -1 where none is permitted
    q: ndarray,  # (H, S * A, n) out, or empty
) -> None:
    """Q(h, s, a) = r + bonus + sum of P(t) V(h + 1, t), and V(h, s) = max of Q.

    A later action wins only by more than rounding error, so ties go to the first.
    """
    horizon, n_states = active.shape
    n_actions = (len(offsets) - 1) // n_states
    tie = _TIES[values.itemsize // 8]
    shared, zero = permitted.shape[1] == 1, spread(values, 0.0)
    for i in range(0, values.shape[2], 64 // values.itemsize):
        for h in range(horizon - 1, -1, -1):
            p, r = transition_phases[h], reward_phases[h]
            for turn in range(n_states):
                s = turn if h % 2 else n_states - 1 - turn  # go back the way we came, while it is in cache
                if not active[h, s]:
                    continue
                lost = spread(values, sink[h])
                best, bar, choice = lost, spread(values, -np.inf), spread(values, -1.0)
                mean = zero
                for a in range(n_actions):
                    pair = np.uint64(s * n_actions + a)  # unsigned, so that numba adds no wraparound
                    value = load(rewards, (r, pair, i)) + (bonus[h, pair] if len(bonus) else 0.0)
                    e, end = offsets[pair], offsets[pair + np.uint64(1)]
                    if end - e >= 4 and next_state[end - 1] - next_state[e] == end - 1 - e:
                        # Consecutive next states need no look-up, and four sums hide each other's latency.
                        t, two, three, four = next_state[e], zero, zero, zero
                        while e + 4 <= end:
                            value += load(probabilities, (p, e, i)) * load(values, (h + 1, t, i))
                            two += load(probabilities, (p, e + 1, i)) * load(values, (h + 1, t + 1, i))
                            three += load(probabilities, (p, e + 2, i)) * load(values, (h + 1, t + 2, i))
                            four += load(probabilities, (p, e + 3, i)) * load(values, (h + 1, t + 3, i))
                            e, t = e + 4, t + 4
                        value = (value + two) + (three + four)
                    while e < end:
                        value += load(probabilities, (p, e, i)) * load(
                            values, (h + 1, next_state[np.uint64(e)], i)
                        )
                        e += 1
                    if len(q):
                        store(q, (h, pair, i), value)
                    if len(follow):
                        mean += load(follow, (h, pair, i)) * value
                    may = spread(values, permitted[pair, 0]) if shared else load(permitted, (pair, i))
                    value = where_above(may, 0.0, value, -np.inf)
                    best = where_above(value, bar, value, best)
                    choice = where_above(value, bar, a, choice)
                    bar = where_above(value, bar, _raised(value, tie), bar)
                if len(follow):
                    best = where_above(choice, -1.0, mean, lost)
                if len(cut):
                    best = where_above(load(cut, (h, s, i)), 0.0, lost, best)
                store(values, (h, s, i), best)
                store(actions, (h, s, i), choice)


@kernel
def forward(
    offsets: ndarray,
    next_state: ndarray,
    probabilities: ndarray,
    phases: ndarray,
    follow: ndarray,
    mass: ndarray,
) -> None:
    """Push `mass` (H + 1, S + 1, n) on from step 0, under the probabilities `follow` (H, S * A, n)."""
    n_actions = (len(offsets) - 1) // (mass.shape[1] - 1)
    for i in range(0, mass.shape[2], 64 // mass.itemsize):
        for h in range(len(phases)):
            for pair in range(len(offsets) - 1):
                flow = load(mass, (h, pair // n_actions, i)) * load(follow, (h, pair, i))
                for e in range(offsets[pair], offsets[pair + 1]):
                    at = (h + 1, next_state[e], i)
                    store(mass, at, load(mass, at) + flow * load(probabilities, (phases[h], e, i)))


@kernel
def average(
    offsets: ndarray, probabilities: ndarray, payments: ndarray, tables: ndarray, rewards: ndarray
) -> None:
    """Fill `rewards` (T, S * A, n) with each pair's mean payment; `tables` (T, 2) picks the inputs."""
    for t in range(len(tables)):
        for pair in range(len(offsets) - 1):
            for i in range(0, rewards.shape[2], 64 // rewards.itemsize):
                mean = spread(rewards, 0.0)
                for e in range(offsets[pair], offsets[pair + 1]):
                    mean += load(probabilities, (tables[t, 0], e, i)) * load(payments, (tables[t, 1], e, i))
                store(rewards, (t, pair, i), mean)


@kernel
def solve_dense(
    transitions: ndarray,  # (n, T, S * A * S)
    rewards: ndarray,  # (n, T, S * A)
    allowed: ndarray,  # (n, S * A) or (1, S * A) bool
    discount: float,
    chosen: ndarray,  # (n, H, S) out
    worth: ndarray,  # (n, S) out
) -> bool:
    """Turn a few cases at a time into vectors, check them and plan while they are in cache.

    Returns whether every number was valid.
    """
    n, horizon, n_states = chosen.shape
    n_pairs, cells, tables = rewards.shape[2], horizon * n_states, transitions.shape[1]
    n_actions, rows = n_pairs // n_states, n_pairs + -n_pairs % _PANEL
    # Flat arrays of vectors, since constant strides save most of the address arithmetic.
    p, r = _aligned(tables * rows * n_states), _aligned(rewards.shape[1] * rows)
    q, closed, ahead, given = _aligned(rows), _aligned(rows), _aligned(n_states), _aligned(rows * n_states)
    found = _aligned(cells + n_states + _CASES)  # the choices, and then the first step's values
    by_row, by_cell = given.reshape(-1, _CASES), found.reshape(-1, _CASES)
    by_case, chosen_cells, zero = np.empty((_CASES, len(by_cell))), chosen.reshape(n, cells), spread(q, 0.0)
    lines = tables * n_pairs * n_states // (horizon * rows // _PANEL) + 1  # to fetch beside each panel
    for first in range(0, n, _CASES):
        if first == 0 or len(allowed) > 1:
            for case in range(_CASES):
                for pair in range(n_pairs):
                    closed[pair * _CASES + case] = not allowed[min(first + case, len(allowed) - 1), pair]
        faults = zero
        for t in range(rewards.shape[1]):
            _into_vectors(rewards, first, t, by_row)
            for pair in range(n_pairs):
                paid = _get(given, pair)
                faults += paid * 0.0
                _put(r, t * rows + pair, where_above(_get(closed, pair), 0.0, -np.inf, paid))
        for t in range(tables):
            _into_vectors(transitions, first, t, by_row)
            for pair in range(n_pairs):
                mass, lowest, place = spread(p, -1.0), zero, pair % _PANEL
                for s in range(n_states):
                    probability = _get(given, pair * n_states + s)
                    _put(p, (t * rows + pair - place) * n_states + s * _PANEL + place, probability)
                    mass += probability
                    lowest = where_above(lowest, probability, probability, lowest)
                wrong = where_above(TOLERANCE**2, mass * mass, 0.0 - lowest, 1.0)
                faults += where_above(_get(closed, pair), 0.0, mass * 0.0, wrong)
        if total(faults) != 0.0:
            return False
        fetched = 0
        for h in range(horizon - 1, -1, -1):
            p_first, r_first = min(h, tables - 1) * rows, min(h, rewards.shape[1] - 1) * rows
            for turn in range(0, rows, _PANEL):
                i = turn if h % 2 else rows - _PANEL - turn  # go back the way we came, while it is in cache
                for _ in range(lines):  # the next cases arrive while these are planned
                    prefetch(transitions, (first + _CASES, 0, fetched))
                    fetched += _CASES
                terms = n_states if h < horizon - 1 else 0
                _back_up_panel(p, (p_first + i) * n_states, r, r_first + i, ahead, terms, q, i)
            for s in range(n_states):
                best, choice, action = _get(q, s * n_actions), zero, zero
                for pair in range(s * n_actions + 1, (s + 1) * n_actions):
                    value, bar, action = _get(q, pair), _raised(best, _TIES[1]), action + 1.0
                    choice = where_above(value, bar, action, choice)
                    best = where_above(value, bar, value, best)
                _put(ahead, s, best * discount)
                _put(found, h * n_states + s, choice)
                _put(found, cells + s, best)
        for cell in range(0, cells + n_states, _CASES):
            copy_transposed(by_cell, (cell, 0), by_case, (0, cell))
        for case in range(min(_CASES, n - first)):
            for cell in range(cells):
                chosen_cells[np.uint64(first + case), cell] = by_case[case, cell]
            for s in range(n_states):
                worth[np.uint64(first + case), s] = by_case[case, np.uint64(cells + s)]
    return True


@kernel
def _back_up_panel(
    p: ndarray, edge: int, r: ndarray, pair: int, ahead: ndarray, terms: int, q: ndarray, out: int
) -> None:
    """q = r + P V for a panel of pairs, which share the loads of V. Their edges take turns in `p`."""
    a, b, c, d = _get(r, pair), _get(r, pair + 1), _get(r, pair + 2), _get(r, pair + 3)
    for s in range(terms):
        value, at = _get(ahead, s), edge + s * _PANEL
        a += _get(p, at) * value
        b += _get(p, at + 1) * value
        c += _get(p, at + 2) * value
        d += _get(p, at + 3) * value
    _put(q, out, a)
    _put(q, out + 1, b)
    _put(q, out + 2, c)
    _put(q, out + 3, d)


@kernel
def _get(vectors: ndarray, i: int) -> Any:
    return load(vectors, (i * _CASES,))


@kernel
def _put(vectors: ndarray, i: int, value: Any) -> None:
    store(vectors, (i * _CASES,), value)


@kernel
def _raised(value: Any, tie: float) -> Any:
    """What another action must exceed, to be better than `value` by more than rounding error."""
    return value * where_above(value, 0.0, 1 + tie, 1 - tie)


@kernel
def _aligned(count: int) -> ndarray:
    """So many vectors of zeros, which start on a cache line."""
    room = np.zeros((count + 1) * _CASES)
    skip = -np.int64(room.ctypes.data) % 64 // 8
    return room[skip : skip + count * _CASES]


@kernel
def _into_vectors(cases: ndarray, first: int, t: int, out: ndarray) -> None:
    """Transpose table t of the cases from `first` on into `out`. The last case repeats where they run out."""
    n, _, rows = cases.shape
    if first + _CASES <= n and rows >= _CASES:
        for row in range(0, rows, _CASES):
            at = min(row, rows - _CASES)
            copy_transposed(cases, (first, t, at), out, (at, 0))
    else:
        for row in range(rows):
            for case in range(_CASES):
                out[row, case] = cases[min(first + case, n - 1), t, row]
