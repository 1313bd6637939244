"""A Dirichlet posterior for each pair: its own counts, plus pseudo-counts from the back-off priors."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.sparse import csr_array

from tailorplan.learners.tabular.counts.back_off import N_PRIORS, BackOffPriors
from tailorplan.learners.tabular.oracle import Rows
from tailorplan.planning.mdps import Support

_HELD_OUT = 0.2
_MOST_TESTED = 6000  # rows
_FADINGS = (0.0, 1.0)
_ROUNDS = 80
_PENALTY = 0.025  # a prior's penalty in nats, times the root of its pseudo-counts
_APART = 0.5  # the prior deviation of an action's log strength from that of all actions
_NEGLIGIBLE = 0.01  # of all the pseudo-counts
_GUESSES_A_ROW = 4  # edges that were never seen, so that planning costs in step with the log
_GUESSES = (20_000, 300_000)
_MOST_FOR_A_PAIR = 200
_UNTRIED_EDGES = 4


@dataclass(frozen=True, eq=False)
class BackOffWeights:
    """The weights of the back-off priors."""

    strength: np.ndarray  # (A, priors) each one's pseudo-counts
    fading: float  # the decay rate of an unseen edge's weight, in its expected count
    loss: float  # log loss on held-out rows


def fit_back_off(rows: Rows, rng: np.random.Generator) -> BackOffWeights:
    """The weights under which held-out rows are likeliest, given their pairs' other rows."""
    held = rng.random(len(rows.pair)) < min(_HELD_OUT, _MOST_TESTED / len(rows.pair))
    priors = BackOffPriors(rows, rows.weight * ~held)
    held &= np.isin(rows.pair, rows.pair[~held])
    tested = np.bincount(rows.edge, rows.weight * held, len(rows.support))
    edges = np.flatnonzero(tested)
    hits, totals = np.zeros((2, len(_FADINGS), 1 + N_PRIORS, len(edges)))
    for action, states, here, place in _by_action(rows.support, rows.support.pair[edges]):
        arrival, own = rows.support.next_state[edges[here]], priors.own(action, states).toarray()
        missed = _missed(own)
        for k, estimate in enumerate([own.copy, *priors.estimates(action, states)]):
            guess = estimate()
            for f, fading in enumerate(_FADINGS):
                table = _faded(guess, missed, fading)
                hits[f, k, here], totals[f, k, here] = table[place, arrival], table.sum(1)[place]
    actions, n_actions = rows.support.pair[edges] % rows.support.n_actions, rows.support.n_actions
    weight = csr_array((tested[edges], (actions, np.arange(len(edges)))), (n_actions, len(edges)))
    fits = [_likeliest(*each, actions, weight) for each in zip(hits, totals, _FADINGS, strict=True)]
    return min(fits, key=lambda fit: fit.loss)


def _likeliest(
    hits: np.ndarray, totals: np.ndarray, fading: float, action: np.ndarray, weight: csr_array
) -> BackOffWeights:
    """hits, totals (1 + priors, k): the own counts' and each prior's weight on an edge, and on its pair.

    weight (A, k) holds each edge's rows, at its `action` (k,).
    """
    logs, before = np.zeros((2, 1 + weight.shape[0], N_PRIORS))  # for all actions, and each one's departure
    steps = np.full(logs.shape, 0.5)
    for _ in range(_ROUNDS):  # Rprop, since the slopes differ by orders of magnitude
        strength = np.exp(logs[0] + logs[1:])
        by_edge = strength[action]
        likely, total = (a[0] + np.einsum("kw,wk->k", by_edge, a[1:]) + 1e-12 for a in (hits, totals))
        own = strength * (weight @ (totals[1:] / total - hits[1:] / likely).T)
        slope = np.vstack([own.sum(0) + _PENALTY * np.exp(logs[0] / 2), own + logs[1:] / _APART**2])
        steps = (steps * np.where(slope * before < 0, 0.5, 1.2)).clip(max=1)
        logs, before = (logs - steps * np.sign(slope)).clip(-9, 7), slope
    loss = (weight @ np.log(total / likely)).sum() / max(weight.sum(), 1)
    return BackOffWeights(strength, fading, float(loss))


def _missed(own: np.ndarray) -> np.ndarray:
    """For each next state that its pair never showed, the pair's visits."""
    return (own == 0) * own.sum(1, keepdims=True)


def _faded(guess: np.ndarray, missed: np.ndarray, fading: float) -> np.ndarray:
    """Many moves are impossible, and a Dirichlet alone would keep a little of each for ever."""
    return guess * np.exp(np.float32(-fading) * missed * guess) if fading else guess


def posterior(
    rows: Rows, back_off: BackOffWeights, terminal: np.ndarray, worth: np.ndarray
) -> tuple[Support, np.ndarray]:
    """The edges and their Dirichlet parameters (E,). `worth` (S,) need only order the states roughly."""
    n_states, n_actions = rows.support.n_states, rows.support.n_actions
    priors = BackOffPriors(rows, rows.weight)
    tried, ends, order = np.unique(rows.pair), np.append(terminal, True), np.append(worth, 0).argsort()
    budget = np.clip(_GUESSES_A_ROW * len(rows.pair), *_GUESSES)
    quanta = np.clip(budget // len(tried), 2, _MOST_FOR_A_PAIR)
    found, typical = [], np.zeros((n_states, n_states + 1), np.float32)
    for action, states, _, _ in _by_action(rows.support, tried):
        table = priors.own(action, states).toarray()
        exact, missed, strength = table > 0, _missed(table), back_off.strength[action]
        used = strength > _NEGLIGIBLE * strength.sum()
        for estimate, count in compress(zip(priors.estimates(action, states), strength, strict=True), used):
            table += np.float32(count) * _faded(estimate(), missed, back_off.fading)
        typical[states] += table
        total = table.sum(1, keepdims=True)
        exact |= table * np.where(ends, 10 * quanta, quanta).astype(np.float32) > total
        place, arrival, counts = _thinned(table, exact, total[:, 0] / quanta, order)
        found.append((states[place] * n_actions + action, arrival, counts))

    # A pair that was never tried is like its state's others, or else like any, and as good as unknown.
    untried = np.setdiff1d(np.flatnonzero(~terminal.repeat(n_actions)), tried)
    typical[~typical.any(1)] = typical.sum(0)
    count = int(np.clip(budget // max(len(untried), 1), 1, _UNTRIED_EDGES))
    quantiles = (np.arange(count) + 0.5) / count * typical.sum(1, keepdims=True)
    arrivals = order[(typical[:, order].cumsum(1)[:, None] >= quantiles[..., None]).argmax(2)]
    found.append(
        (
            untried.repeat(count),
            arrivals[untried // n_actions].ravel(),
            np.full(len(untried) * count, 1 / count),
        )
    )
    pair, arrival, counts = map(np.concatenate, zip(*found, strict=True))
    support = Support.of(n_states, n_actions, pair, arrival)
    return support, np.bincount(support.find(pair, arrival), counts)


def _thinned(
    table: np.ndarray, exact: np.ndarray, quantum: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries of `table` to keep: their rows, columns and weights.

    In each row, those that are not `exact` give way to a few at their quantiles along `order`, each of
    about one `quantum`. That keeps the mean of anything that rises along it.
    """
    rest = np.where(exact, 0, table)[:, order].cumsum(1)
    mass = rest[:, -1].astype(float)
    count = (mass / quantum).round().astype(int)
    row = np.repeat(np.arange(len(table)), count)
    quantile = (np.arange(len(row)) - (count.cumsum() - count)[row] + 0.5) / count[row]
    rising = rest / mass.clip(1e-30)[:, None] + np.arange(len(table))[:, None]
    column = order[np.searchsorted(rising.ravel(), row + quantile) % len(order)]
    kept = np.nonzero(exact)
    return np.append(kept[0], row), np.append(kept[1], column), np.append(table[kept], mass[row] / count[row])


def _by_action(
    support: Support, pairs: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """Each action, its states, its positions in `pairs`, and their positions among those states."""
    state, action = np.divmod(pairs, support.n_actions)
    for each in np.unique(action):
        here = np.flatnonzero(action == each)
        states, place = np.unique(state[here], return_inverse=True)
        yield each, states, here, place
