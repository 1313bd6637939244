"""The planner's compiled loops. They trust their input; the last axis holds whole vectors of cases."""

from typing import Any

import numpy as np
from numpy import ndarray

from tailorplan._runtime.compiling import kernel
from tailorplan._runtime.simd import copy_transposed, load, spread, store, total, where_above

TOLERANCE = 1e-6
"""How far from 1 a row of probabilities may sum before it must be rescaled."""

_TIES = 1e-6, 1e-13  # relative, in single and in double precision
_CASES = 8  # in a vector of doubles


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
    n_pairs, cells = rewards.shape[2], horizon * n_states
    n_actions, rows = n_pairs // n_states, n_pairs + -n_pairs % 8
    p, r = _aligned(transitions.shape[1], rows * n_states), _aligned(rewards.shape[1], rows)
    q, closed, ahead = _aligned(1, rows), _aligned(1, n_pairs), _aligned(1, n_states)
    found = _aligned(1, cells + n_states + _CASES)  # the choices, and then the first step's values
    by_case = np.empty((_CASES, found.shape[1]))
    chosen_cells, zero = chosen.reshape(n, cells), spread(q, 0.0)
    for first in range(0, n, _CASES):
        _into_vectors(transitions, first, p)
        _into_vectors(rewards, first, r)
        if first == 0 or len(allowed) > 1:
            for case in range(_CASES):
                for pair in range(n_pairs):
                    closed[0, pair, case] = not allowed[min(first + case, len(allowed) - 1), pair]
        faults = zero
        for t in range(len(r)):
            for pair in range(n_pairs):
                paid = load(r, (t, pair, 0))
                faults = where_above(1.0, paid * 0.0, faults, 1.0)
                store(r, (t, pair, 0), where_above(load(closed, (0, pair, 0)), 0.0, -np.inf, paid))
        for t in range(len(p)):
            for pair in range(n_pairs):
                mass, lowest = spread(p, -1.0), zero
                for e in range(pair * n_states, (pair + 1) * n_states):
                    probability = load(p, (t, e, 0))
                    mass += probability
                    lowest = where_above(lowest, probability, probability, lowest)
                wrong = where_above(TOLERANCE**2, mass * mass, 0.0 - lowest, 1.0)
                faults += where_above(load(closed, (0, pair, 0)), 0.0, mass * 0.0, wrong)
        if total(faults) != 0.0:
            return False
        for h in range(horizon - 1, -1, -1):
            last = h == horizon - 1
            _dense_backups(p, min(h, len(p) - 1), r, min(h, len(r) - 1), ahead, n_states * (not last), h, q)
            for s in range(n_states):
                best, choice = load(q, (0, s * n_actions, 0)), zero
                for a in range(1, n_actions):
                    value, bar = load(q, (0, s * n_actions + a, 0)), _raised(best, _TIES[1])
                    best, choice = where_above(value, bar, value, best), where_above(value, bar, a, choice)
                store(ahead, (0, s, 0), best * discount)
                store(found, (0, h * n_states + s, 0), choice)
                store(found, (0, cells + s, 0), best)
        for cell in range(0, cells + n_states, _CASES):
            copy_transposed(found[0], (cell, 0), by_case, (0, cell))
        for case in range(min(_CASES, n - first)):
            for cell in range(cells):
                chosen_cells[np.uint64(first + case), cell] = by_case[case, cell]
            for s in range(n_states):
                worth[np.uint64(first + case), s] = by_case[case, np.uint64(cells + s)]
    return True


@kernel
def _dense_backups(
    p: ndarray, t: int, r: ndarray, u: int, ahead: ndarray, terms: int, h: int, q: ndarray
) -> None:
    """q = r[u] + p[t] V, over the first `terms` next states. Eight pairs at a time share the loads of V."""
    rows, k = q.shape[1], ahead.shape[1]
    for turn in range(0, rows, 8):
        i = turn if h % 2 else rows - 8 - turn  # go back the way we came, while it is in cache
        a, b, c, d = (
            load(r, (u, i, 0)),
            load(r, (u, i + 1, 0)),
            load(r, (u, i + 2, 0)),
            load(r, (u, i + 3, 0)),
        )
        e, f, g, j = (
            load(r, (u, i + 4, 0)),
            load(r, (u, i + 5, 0)),
            load(r, (u, i + 6, 0)),
            load(r, (u, i + 7, 0)),
        )
        for s in range(terms):
            value, at = load(ahead, (0, s, 0)), i * k + s
            a += load(p, (t, at, 0)) * value
            b += load(p, (t, at + k, 0)) * value
            c += load(p, (t, at + 2 * k, 0)) * value
            d += load(p, (t, at + 3 * k, 0)) * value
            e += load(p, (t, at + 4 * k, 0)) * value
            f += load(p, (t, at + 5 * k, 0)) * value
            g += load(p, (t, at + 6 * k, 0)) * value
            j += load(p, (t, at + 7 * k, 0)) * value
        sums = a, b, c, d, e, f, g, j
        for row in range(8):
            store(q, (0, i + row, 0), sums[row])


@kernel
def _raised(value: Any, tie: float) -> Any:
    """What another action must exceed, to be better than `value` by more than rounding error."""
    return value * where_above(value, 0.0, 1 + tie, 1 - tie)


@kernel
def _aligned(tables: int, rows: int) -> ndarray:
    """Zeros (tables, rows, one vector) that start on a cache line."""
    room = np.zeros((tables * rows + 1) * _CASES)
    skip = -np.int64(room.ctypes.data) % 64 // 8
    return room[skip : skip + tables * rows * _CASES].reshape((tables, rows, _CASES))


@kernel
def _into_vectors(cases: ndarray, first: int, out: ndarray) -> None:
    """Transpose cases from `first` on into `out`, repeating the last case where they run out."""
    n, tables, rows = cases.shape
    for t in range(tables):
        if first + _CASES <= n and rows >= _CASES:
            for row in range(0, rows, _CASES):
                at = min(row, rows - _CASES)
                copy_transposed(cases, (first, t, at), out, (t, at, 0))
            continue
        for row in range(rows):
            for case in range(_CASES):
                out[t, row, case] = cases[min(first + case, n - 1), t, row]
