"""Action values from a belief about the hidden state, which each row updates by Bayes' rule."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan._runtime.compiling import inlined, kernel
from tailorplan._runtime.simd import WIDTH, decay, load, padded, spread, store, where_above
from tailorplan.data.observations import Observations, Past
from tailorplan.data.tags import saveable
from tailorplan.learners.protocol import QFunction

_CHUNK = 1024  # rows whose terms stay in the cache


@saveable("hidden-chain")
@dataclass(frozen=True, eq=False)
class Chain:
    """K hidden states. A row's d readings are normal about its state's mean, shifted by the last action.

    An action brings one of C classes of reward, then perhaps the end, and else a move.
    """

    start: np.ndarray  # (K,)
    moves: np.ndarray  # (A, K, K)
    classes: np.ndarray  # (A, C, K) each one's probability
    going: np.ndarray  # (C, K) the probability of going on
    shifts: np.ndarray  # (A + 1, d) the last is for a row with no known action before it
    slopes: np.ndarray  # (d, K) of the log-likelihood in the shifted readings,
    offsets: np.ndarray  # (K,) and its intercepts
    curvatures: np.ndarray | None = None  # (pairs, K) in their products, where each state has a covariance

    def likelihoods(self, readings: np.ndarray, last: np.ndarray) -> np.ndarray:
        """(m, K) of the readings (m, d) after the actions `last` (m,), but for a factor for each row."""
        found = np.empty((len(readings), self._coefficients.shape[1]), np.float32)
        for some in chunks(len(readings)):
            terms = polynomial(readings[some], self.shifts, last[some], self.curvatures is not None)
            np.matmul(terms, self._coefficients, out=found[some])
            _over_the_best(found[some])
        return np.ascontiguousarray(found[:, : len(self.start)])

    @cached_property
    def _coefficients(self) -> np.ndarray:
        parts = [self.offsets, self.slopes] + ([] if self.curvatures is None else [self.curvatures])
        return padded(np.vstack(parts), np.float32)

    def beliefs(self, readings: np.ndarray, step: np.ndarray, past: Past, paid: np.ndarray) -> np.ndarray:
        """(m, K) given each row and those before it. paid (m,): each reward's class, or -1."""
        last = np.append(past.action, -1)[past.previous]
        survived = self.classes * self.going
        survived = np.concatenate([survived, survived.sum(1, keepdims=True)], 1)
        found, order = self.likelihoods(readings, last), np.arange(len(step))
        if (past.previous >= order).any():
            order = np.argsort(step, kind="stable")
        _filter(found, order, past.previous, last, paid, self.start, survived, padded(self.moves))
        return found


@saveable("latent")
@dataclass(frozen=True, eq=False)
class Latent(QFunction):
    """The mean over several chains, which EM reached from different starts."""

    columns: np.ndarray  # (d,) the history's features that are read
    knots: np.ndarray  # (d, q) their quantiles,
    scores: np.ndarray  # (d, q) and the normal scores there
    edges: np.ndarray  # (C - 1,) between the rewards' classes
    chains: tuple[Chain, ...] = ()
    values: np.ndarray | None = None  # (T, chains * K, A) by step; the last holds from then on

    def readings(self, obs: Observations) -> np.ndarray:
        """(m, d)."""
        parts = zip(obs.features.T[self.columns], self.knots, self.scores, strict=True)
        return np.array([np.interp(*part) for part in parts], np.float32).T

    def classes(self, reward: np.ndarray) -> np.ndarray:
        """(m,) -1 for a reward that is not known."""
        return np.where(np.isnan(reward), -1, np.searchsorted(self.edges, reward))

    def beliefs(self, obs: Observations, past: Past) -> Iterator[np.ndarray]:
        """(m, K) for each chain."""
        readings, paid = self.readings(obs), self.classes(past.reward)
        return (chain.beliefs(readings, obs.step, past, paid) for chain in self.chains)

    def situate(self, obs: Observations, past: Past) -> Observations:
        """Of the beliefs, only the action values that they expect are kept, which take far less memory."""
        assert self.values is not None
        q, first = np.zeros(obs.permitted.shape), 0
        steps = obs.step.clip(max=len(self.values) - 1)
        by_step = [(step, np.flatnonzero(steps == step)) for step in np.flatnonzero(np.bincount(steps))]
        for beliefs in self.beliefs(obs, past):
            values, first = self.values[:, first : first + beliefs.shape[1]], first + beliefs.shape[1]
            for step, rows in by_step:
                q[rows] += beliefs.take(rows, 0) @ values[step]
        return replace(obs, beliefs=q / len(self.chains))

    def q(self, obs: Observations) -> np.ndarray:
        """A simulated row has no beliefs, and is read alone."""
        return np.array(
            self.situate(obs, Past.unknown(len(obs))).beliefs if obs.beliefs is None else obs.beliefs
        )

    def check_saved(self, schema: Any) -> None:
        """The kernel checks no bounds."""
        actions, kinds = len(schema.space.actions), len(self.edges) + 1
        for chain in self.chains:
            (size,) = chain.start.shape
            found = chain.moves.shape, chain.classes.shape, chain.going.shape, chain.slopes.shape[1:]
            wanted = (actions, size, size), (actions, kinds, size), (kinds, size), (size,)
            if found != wanted or chain.shifts.shape != (actions + 1, len(self.columns)):
                raise ValueError("a hidden chain's arrays do not fit together")


def chunks(size: int) -> list[slice]:
    return [slice(first, first + _CHUNK) for first in range(0, size, _CHUNK)]


@kernel
def polynomial(readings: np.ndarray, shifts: np.ndarray, last: np.ndarray, quadratic: bool) -> np.ndarray:
    """(m, any) 1, the d shifted readings, and if `quadratic` their products in `np.tril_indices` order."""
    m, d = readings.shape
    terms = np.empty((1 + d + quadratic * d * (d + 1) // 2, m), np.float32)
    terms[0] = 1
    for j in range(d):
        for row in range(m):
            terms[1 + j, row] = readings[row, j] - shifts[last[row], j]
    pair = 1 + d
    for i in range(d * quadratic):
        for j in range(i + 1):
            product, first, second = terms[pair], terms[1 + i], terms[1 + j]
            for row in range(m):
                product[row] = first[row] * second[row]
            pair += 1
    return terms.T


@kernel
def _over_the_best(scores: np.ndarray) -> None:
    """Turn padded log-likelihoods into ratios to each row's greatest, in place. None is ruled out."""
    tops = np.empty((1, WIDTH), np.float32)
    for row in range(len(scores)):
        highest = load(scores, (row, 0))
        for k in range(WIDTH, scores.shape[1], WIDTH):
            highest = where_above(load(scores, (row, k)), highest, load(scores, (row, k)), highest)
        store(tops, (0, 0), highest)
        best = tops[0, 0]
        for k in range(1, WIDTH):
            best = tops[0, k] if tops[0, k] > best else best
        for k in range(0, scores.shape[1], WIDTH):
            below = load(scores, (row, k)) - best
            store(scores, (row, k), decay(where_above(below, -25.0, below, -25.0)))


@inlined
def _weighted_rows(shares: np.ndarray, tables: np.ndarray, which: int, out: np.ndarray) -> None:
    """`out[0] = shares @ tables[which]`, for a padded last axis. Two vectors at a time share the loads."""
    for k in range(0, tables.shape[2], 2 * WIDTH):
        beside = min(k + WIDTH, tables.shape[2] - WIDTH)
        one = two = spread(out, 0.0)
        for j in range(len(shares)):
            one += load(tables, (which, j, k)) * shares[j]
            two += load(tables, (which, j, beside)) * shares[j]
        store(out, (0, k), one)
        store(out, (0, beside), two)


@kernel
def _filter(
    beliefs: np.ndarray,
    order: np.ndarray,
    previous: np.ndarray,
    last: np.ndarray,
    paid: np.ndarray,
    start: np.ndarray,
    survived: np.ndarray,
    moves: np.ndarray,
) -> None:
    """Turn the likelihoods `beliefs` into beliefs, in place. The last axis of `moves` is padded."""
    room, shares = np.empty((1, moves.shape[2]), np.float32), np.empty(len(start), np.float32)
    prior = room[0, : len(start)]
    for row in order:
        before, action = previous[row], last[row]
        if action < 0:
            for k in range(len(prior)):
                prior[k] = start[k]
        else:
            belief, chances = beliefs[before], survived[action, paid[before]]
            for j in range(len(shares)):
                shares[j] = belief[j] * chances[j]
            _weighted_rows(shares, moves, action, room)
        total = np.float32(1e-37)
        for k in range(len(prior)):
            prior[k] *= beliefs[row, k]
            total += prior[k]
        for k in range(len(prior)):
            beliefs[row, k] = prior[k] / total
