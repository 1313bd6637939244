"""Randomise within limits: probabilities that keep to them on average, and a draw that always does."""

from collections.abc import Sequence

import numpy as np

from tailorplan.deciding.allocation import Limit, crossed

_ROUNDS = 100
_ROUNDING = 1e-7  # cases
_BITS = 40


def sample_within(
    weights: np.ndarray, best: np.ndarray, limits: Sequence[Limit], uniforms: np.ndarray, cap: float
) -> tuple[np.ndarray, np.ndarray]:
    """Random actions (m,) within `limits`, and each row's true probabilities (m, A).

    weights (m, A): what the probabilities would be in proportion to, were there no limits.
    best (m,): actions within the limits, with positive weights. No limited action is used less than here.
    uniforms (m,): the only source of randomness.
    cap: the highest probability, for any row, of departing from `best`.
    """
    pool, chosen = crossed([limit.group for limit in limits], len(best)), np.eye(weights.shape[1])[best]
    least = _totals(pool, chosen)
    most = least + _spare(limits, pool, best, weights.shape[1])
    probabilities = _raked(weights, pool, np.where(most < np.inf, least, 0), most)
    departing = np.full(len(least), max(cap, 1e-300))
    np.maximum.at(departing, pool, 1 - probabilities[np.arange(len(best)), best])
    fits = (_totals(pool, probabilities) <= most + _ROUNDING).all(1)
    probabilities = chosen + (fits * cap / departing)[pool, None] * (probabilities - chosen)

    order, actions = uniforms.argsort(kind="stable"), np.empty_like(best)
    rng = np.random.default_rng(uniforms.view(np.uint64).sum())
    actions[order] = _rounded(probabilities[order], pool[order], best[order], rng)
    # Rounding error can carry a total past its limit, about once in a million draws.
    return actions if all(limit.holds(actions) for limit in limits) else best, probabilities


def _totals(pool: np.ndarray, table: np.ndarray) -> np.ndarray:
    """(P, A) the sums of (m, A) in each pool: a set of rows that are in the same group of every limit."""
    return np.column_stack([np.bincount(pool, column) for column in table.T])


def _spare(limits: Sequence[Limit], pool: np.ndarray, best: np.ndarray, n_actions: int) -> np.ndarray:
    """(P, A) how many more of each action each pool may get, if what `best` leaves is shared evenly."""
    member = np.unique(pool, return_index=True)[1]
    spare = np.full((len(member), n_actions), np.inf)
    for limit in (limit for limit in limits if limit.use.any()):
        group, uses = limit.group[member], limit.use > 0
        each = (limit.most - limit.used(best)).clip(0)[group] / np.bincount(group)[group] / limit.use.sum()
        spare[:, uses] = np.minimum(spare[:, uses], np.floor(each)[:, None])
    return spare


def _raked(weights: np.ndarray, pool: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """(m, A) raking: the probabilities nearest to `weights`, in relative entropy, with totals in range."""
    weights, tilt = weights * (most > 0)[pool], np.zeros(most.shape)
    for _ in range(_ROUNDS):
        probabilities = weights * np.exp(tilt)[pool]
        probabilities /= probabilities.sum(1, keepdims=True)
        total, slope = _totals(pool, probabilities), _totals(pool, probabilities * (1 - probabilities))
        # Half of Newton's step, since all actions move at once.
        low, high = (((bound - total) / (slope + 1e-12)).clip(-4, 4) / 2 for bound in (least, most))
        step = np.clip(-tilt, low, high)
        if np.abs(step * slope).max(initial=0) < _ROUNDING / 100:
            break
        tilt += step
    return probabilities


def _rounded(
    probabilities: np.ndarray, pool: np.ndarray, best: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(m,) actions with these probabilities, whose totals in each pool are the expected ones, rounded.

    This is dependent rounding, one binary digit at a time from the last. The entries that have the digit
    are paired within each row, and within each action of a pool. Along each chain of pairs they go up and
    down in turn, in a random direction, which clears the digit and changes no expectation.
    """
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    units = (probabilities * 2.0**_BITS).astype(np.int64)
    units[np.arange(len(best)), best] += 2**_BITS - units.sum(1)
    row, action = np.nonzero(units % 2**_BITS)
    entries, column = units[row, action], pool[row] * units.shape[1] + action
    by_column = column.argsort(kind="stable")
    for digit in 2 ** np.arange(_BITS):
        odd = entries & digit > 0
        at, listed = np.flatnonzero(odd), by_column[odd[by_column]]  # a row's own are even in number
        one, other = listed[: len(listed) - 1], listed[1:]
        starts = np.searchsorted(column[listed], column[one])
        paired = (column[one] == column[other]) & ((np.arange(len(one)) - starts) % 2 == 0)
        place = np.cumsum(odd) - 1
        one, other = place[one[paired]], place[other[paired]]
        alike = np.ones(2 * len(one)), (np.r_[one, other], np.r_[other, one] ^ 1)
        count, chain = connected_components(sparse.coo_array(alike, (len(at), len(at))), directed=False)
        rank = rng.permutation(count)[chain]
        entries[at] += np.where(rank > rank[np.arange(len(at)) ^ 1], digit, -digit)
    units[row, action] = entries
    return units.argmax(1)
