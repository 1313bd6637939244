"""The planner's compiled loops. They trust their input; the last axis holds whole vectors of cases."""

import numpy as np
from numpy import ndarray

from tailorplan._runtime.compiling import kernel
from tailorplan._runtime.simd import copy_transposed, load, spread, store, total, where_above

TOLERANCE = 1e-6
"""How far from 1 a row of probabilities may sum before it must be rescaled."""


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
    tie = 1e-6 if values.itemsize == 4 else 1e-13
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
                    bar = where_above(value, bar, value * where_above(value, 0.0, 1 + tie, 1 - tie), bar)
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
    n_pairs, width, kind = rewards.shape[2], 64 // worth.itemsize, worth.dtype
    offsets, next_state = np.arange(n_pairs + 1) * n_states, np.arange(n_pairs * n_states) % n_states
    p, r = (
        _aligned(transitions.shape[1], n_pairs * n_states, worth),
        _aligned(rewards.shape[1], n_pairs, worth),
    )
    p_phases, r_phases = np.arange(horizon) % len(p), np.arange(horizon) % len(r)
    values, actions = _aligned(horizon + 1, n_states + 1, worth), _aligned(horizon, n_states, worth)
    permitted, active = np.ones((n_pairs, width), kind), np.ones((horizon, n_states), np.bool_)
    no_bonus, nothing, sink = np.empty((0, 0), kind), np.empty((0, 0, 0), kind), np.zeros(horizon)
    chosen_cells, choices = chosen.reshape(n, -1), actions.reshape(-1, width)
    for first in range(0, n, width):
        _into_vectors(transitions, first, p)
        _into_vectors(rewards, first, r)
        if first == 0 or len(allowed) > 1:
            for case in range(width):
                for pair in range(n_pairs):
                    permitted[pair, case] = allowed[min(first + case, len(allowed) - 1), pair]
        faults = spread(p, 0.0)
        for pair in range(n_pairs):
            for t in range(len(r)):
                faults += load(r, (t, pair, 0)) * 0.0
            for t in range(len(p)):
                mass, lowest = spread(p, -1.0), spread(p, 0.0)
                for e in range(offsets[pair], offsets[pair + 1]):
                    probability = load(p, (t, e, 0))
                    mass += probability
                    if discount < 1:
                        store(p, (t, e, 0), probability * discount)
                    lowest = where_above(lowest, probability, probability, lowest)
                wrong = where_above(TOLERANCE**2, mass * mass, 0.0 - lowest, 1.0)
                faults += wrong * load(permitted, (pair, 0)) + mass * 0.0
        if total(faults) != 0.0:
            return False
        backward(
            offsets, next_state, p, p_phases, r, r_phases, no_bonus, permitted, active, nothing, sink,
            nothing, values, actions, nothing,
        )  # fmt: skip
        for case in range(min(width, n - first)):
            for s in range(n_states):
                worth[first + case, s] = values[0, s, case]
            for cell in range(horizon * n_states):
                chosen_cells[np.uint64(first + case), cell] = choices[cell, case]
    return True


@kernel
def _aligned(tables: int, rows: int, like: ndarray) -> ndarray:
    """Zeros (tables, rows, one vector) that start on a cache line."""
    width = 64 // like.itemsize
    room = np.zeros((tables * rows + 1) * width, like.dtype)
    skip = -np.int64(room.ctypes.data) % 64 // like.itemsize
    return room[skip : skip + tables * rows * width].reshape((tables, rows, width))


@kernel
def _into_vectors(cases: ndarray, first: int, out: ndarray) -> None:
    """Transpose cases from `first` on into `out`, repeating the last case where they run out."""
    last, (tables, rows, _), width = len(cases) - 1, out.shape, 64 // out.itemsize
    for t in range(tables):
        if first + width <= len(cases) and rows >= width:
            for row in range(0, rows, width):
                copy_transposed(
                    cases, (first, t, min(row, rows - width)), out, (t, min(row, rows - width), 0)
                )
            continue
        for row in range(rows):
            for case in range(width):
                out[t, row, case] = cases[min(first + case, last), t, row]
