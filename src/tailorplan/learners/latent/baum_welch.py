"""Fit hidden chains by Baum and Welch's EM, and plan for a policy that sees only its beliefs.

A state that is found from all the measurements, and from what each action brought, has few parameters. So
it pays where cases are of a few kinds that noisy readings blur (Bengio and Frasconi, 1995).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tailorplan._runtime.compiling import in_threads, kernel
from tailorplan.data.history import NOW
from tailorplan.data.sampling import scattered, some_episodes
from tailorplan.data.schema import Schema
from tailorplan.data.transitions import Transitions
from tailorplan.learners.latent.filtering import Chain, Latent, chunks, polynomial
from tailorplan.learners.shared_nuisances import nuisances_of

_MOST_READINGS = 64
_MOST_QUADRATIC = 16  # readings, beyond which their products cost more than the chain does
_KNOTS = 24
_CLASSES = 3


@dataclass(frozen=True)
class LatentState:
    name: str = "latent-state"
    states: int = 32
    starts: int = 4  # a training fold gets half as many
    rounds: int = 25  # of EM on a sample,
    sample: int = 8_000  # of this many rows
    last_rounds: int = 15  # on all the rows
    staying: float = 0.7  # the probability that a state stays, to start with
    pooling: float = 200.0  # rows that draw each action's moves toward those of all actions
    covariance_pooling: float = 100.0  # and each state's covariance toward the common one, in the last rounds

    def refusal(self, schema: Schema) -> str:
        if not 0 < schema.measured.width <= _MOST_READINGS:
            return (
                f"it needs from 1 to {_MOST_READINGS} measurements, with a category counting for each level"
            )
        if schema.space.horizon == 1 or schema.observation is not None:
            return "it follows a case from row to row, and here each row stands alone"
        return ""

    def fit(self, rows: Transitions, seed: int) -> Latent:
        frame = _frame(rows)
        every = _Expectations(self, frame, rows)

        def chain(rng: np.random.Generator) -> Chain:
            cases = some_episodes(rows.episodes, np.arange(len(rows.episodes)), self.sample, rng)
            early = _Expectations(self, frame, rows.take(cases))
            found = early.run(early.random(rng), self.rounds, False)[0]
            return every.run(found, self.last_rounds // (3 if rows.whole else 1), True)[0]

        starts = np.random.default_rng(seed).spawn(self.starts // (2 if rows.whole else 1))
        frame = replace(frame, chains=tuple(in_threads(chain, starts)))
        return replace(frame, values=_plan(frame, rows, seed))

    def continuation(self, fit: Latent, rows: Transitions, seed: int) -> "_IncrementalEM":
        return _IncrementalEM(self, fit, rows, seed)


class _IncrementalEM:
    """All that is kept of a block is its expected sums (Neal and Hinton, 1998)."""

    def __init__(self, config: LatentState, fit: Latent, rows: Transitions, seed: int) -> None:
        self.config, self.fit, self.rows, self.seed = config, fit, rows, seed
        first = _Expectations(config, fit, rows)
        self.runs = in_threads(lambda chain: first.run(chain, 1, True), fit.chains)

    def add(self, rows: Transitions) -> None:
        """The more rows came before, the less a block moves the chain, and the fewer rounds it needs."""
        share = len(rows) / (len(rows) + self.runs[0][1].after.sum())
        rounds = int(np.ceil(self.config.last_rounds * share))
        self.runs = in_threads(
            partial(_Expectations(self.config, self.fit, rows).after, rounds=rounds), self.runs
        )

    def result(self) -> Latent:
        fit = replace(self.fit, chains=tuple(chain for chain, _ in self.runs))
        return replace(fit, values=_plan(fit, self.rows, self.seed))


def _frame(rows: Transitions) -> Latent:
    """How rows are read. Knots lie on a grid, so that none is a case's own value."""
    from scipy.special import ndtri

    columns = rows.history.series[: rows.schema.measured.width, NOW]
    seen = np.sort(rows.x[scattered(len(rows), 20_000)][:, columns].T)
    low, high = np.quantile(seen, (0.002, 0.998), axis=1).round(1)
    knots = np.linspace(low - 0.1, high + 0.1, _KNOTS).T
    width = (knots[:, 1] - knots[:, 0])[:, None, None]
    below = ((knots[..., None] - seen[:, None, scattered(seen.shape[1], 1000)]) / width + 0.5).clip(0, 1)
    reward = rows.episodes.reward
    centres = np.linspace(reward.min(), reward.max(), _CLASSES)
    for _ in range(10):  # k-means
        kind = np.searchsorted((centres[1:] + centres[:-1]) / 2, reward)
        centres = (np.bincount(kind, reward, _CLASSES) + centres) / (np.bincount(kind, None, _CLASSES) + 1)
    return Latent(columns, knots, ndtri(below.mean(2).clip(0.005, 0.995)), (centres[1:] + centres[:-1]) / 2)


class _Sums(NamedTuple):
    """The sufficient statistics of some rows, which add up over blocks. L counts the last actions."""

    start: np.ndarray  # (K,)
    moved: np.ndarray  # (A, K, K)
    cells: np.ndarray  # (A * C * 3, K) by action, class of reward and ending
    after: np.ndarray  # (L, K)
    readings: np.ndarray  # (K, d)
    totals: np.ndarray  # (L, d) of the readings
    squares: np.ndarray  # (d, d) likewise
    terms: np.ndarray  # (K, any) of their `polynomial`, if that is needed


class _Expectations:
    """EM on some rows. Each table is shrunk toward the one that ignores the state or the action."""

    def __init__(self, config: LatentState, frame: Latent, rows: Transitions) -> None:
        from scipy.sparse import csr_array

        def sums(codes: np.ndarray, size: int) -> csr_array:
            return csr_array((self.weight, (codes, np.arange(len(rows)))), (size, len(rows)))

        episodes, self.actions = rows.episodes, rows.history.n_actions
        self.config, self.rows, self.weight = config, rows, rows.weight.astype(np.float32)
        self.readings, self.last = (
            frame.readings(rows.obs),
            np.append(episodes.action, -1)[rows.past.previous],
        )
        ending = np.where(rows.final, 2, rows.ended)  # went on, ended, or is not known
        self.cell = (episodes.action * _CLASSES + frame.classes(episodes.reward)) * 3 + ending
        self.by_cell = sums(self.cell, self.actions * _CLASSES * 3)
        self.by_last = sums(self.last % (self.actions + 1), self.actions + 1)
        self.totals = self.by_last @ self.readings
        self.squares = (self.readings.T * self.weight) @ self.readings

    def random(self, rng: np.random.Generator) -> Chain:
        size, staying = self.config.states, self.config.staying
        shifts = self.totals / (self.by_last.sum(1)[:, None] + 1)
        shifted = self.readings - shifts[self.last]
        means = 0.4 * shifted[rng.integers(len(shifted), size=size)]
        moves = np.tile(staying * np.eye(size) + (1 - staying) / size, (self.actions, 1, 1))
        even = np.full((self.actions, _CLASSES, size), 0.5)
        covariance = shifted.T @ shifted / len(shifted)
        return _chain(np.full(size, 1 / size), moves, even, even[0], shifts, means, covariance)

    def run(self, chain: Chain, rounds: int, own: bool) -> tuple[Chain, _Sums]:
        """At least one round. With `own`, each state gets a covariance of its own."""
        for _ in range(rounds):
            chain = self._maximised(sums := self._sums(chain, own), chain.shifts)
        return chain, sums

    def after(self, earlier: tuple[Chain, _Sums], rounds: int) -> tuple[Chain, _Sums]:
        """The same, going on from other rows."""
        chain = earlier[0]
        for _ in range(rounds):
            sums = _Sums(*map(np.add, earlier[1], self._sums(chain, True)))
            chain = self._maximised(sums, chain.shifts)
        return chain, sums

    def _sums(self, chain: Chain, own: bool) -> _Sums:
        episodes, size = self.rows.episodes, len(chain.start)
        endings = np.stack([chain.going, 1 - chain.going, np.ones_like(chain.going)], 1)
        outcomes = (chain.classes[:, :, None] * endings).reshape(-1, size)
        states = chain.likelihoods(self.readings, self.last)
        states *= outcomes[self.cell]
        moved = _smooth(states, episodes.lengths, episodes.action, self.weight, chain.start, chain.moves)
        cells, after, terms = self.by_cell @ states, self.by_last @ states, np.zeros(())
        states *= self.weight[:, None]
        for some in chunks(len(states) * (own and self.readings.shape[1] <= _MOST_QUADRATIC)):
            terms = terms + states[some].T @ polynomial(
                self.readings[some], chain.shifts, self.last[some], True
            )
        start, readings = states[episodes.first].sum(0), states.T @ self.readings
        found = start, moved * chain.moves, cells, after, readings, self.totals, self.squares, terms
        return _Sums(*(np.asarray(each, float) for each in found))

    def _maximised(self, sums: _Sums, shifts: np.ndarray) -> Chain:
        size, after = len(sums.start), sums.after
        sizes, counts = after.sum(0)[:, None], after.sum(1)[:, None]
        means = (sums.readings - after.T @ shifts) / (sizes + 5)
        shifts = (sums.totals - after @ means) / (counts + 1)
        cross = sums.readings.T @ means + sums.totals.T @ shifts - shifts.T @ after @ means
        spread = sums.squares - cross - cross.T + means.T @ (sizes * means) + shifts.T @ (counts * shifts)
        covariance = spread / sizes.sum()
        if sums.terms.ndim:
            covariance = _covariances(sums.terms, covariance, self.config.covariance_pooling)
        common = _shares(sums.moved.sum(0) + 5 * np.eye(size) + 2 / size, 1)
        cells = sums.cells.reshape(self.actions, _CLASSES, 3, size)
        paid, endings = cells.sum(2), cells.sum(0)[:, :2]
        classes = _shares(paid + _shares(paid.sum(2, keepdims=True) + 0.1, 1), 1)
        going = _shares(endings + _shares(endings.sum(2, keepdims=True) + 0.01, 1), 1)[:, 0]
        moves = _shares(sums.moved + self.config.pooling * common, 2)
        return _chain(_shares(sums.start + 1, 0), moves, classes, going, shifts, means, covariance)


def _covariances(terms: np.ndarray, common: np.ndarray, pooling: float) -> np.ndarray:
    """(K, d, d) each state's, shrunk toward the common one (Friedman's regularised discriminants, 1989)."""
    d = len(common)
    (i, j), sizes, sums = np.tril_indices(d), terms[:, :1, None], terms[:, 1 : 1 + d]
    squares = np.empty((len(terms), d, d))
    squares[:, i, j] = squares[:, j, i] = terms[:, 1 + d :]
    scatter = squares - sums[:, :, None] * sums[:, None] / (sizes + 1e-9)
    return (scatter + pooling * common) / (sizes + pooling)


def _chain(
    start: np.ndarray,
    moves: np.ndarray,
    classes: np.ndarray,
    going: np.ndarray,
    shifts: np.ndarray,
    means: np.ndarray,
    covariance: np.ndarray,
) -> Chain:
    """covariance: (d, d), or (K, d, d) with one for each state."""
    precision = np.linalg.inv(covariance + 0.02 * np.eye(means.shape[1]))
    slopes = (precision @ means[..., None])[..., 0].T
    arrays = [start, moves, classes, going, shifts, slopes, -(means * slopes.T).sum(1) / 2]
    if precision.ndim == 3:
        i, j = np.tril_indices(means.shape[1])
        arrays[-1] += np.linalg.slogdet(precision)[1] / 2
        arrays.append((precision[:, i, j] * np.where(i == j, -0.5, -1)).T)
    return Chain(*(np.ascontiguousarray(each, np.float32) for each in arrays))


def _plan(frame: Latent, rows: Transitions, seed: int) -> np.ndarray:
    """(T, chains * K, A) each hidden state's action values, under the policy that is greedy in its beliefs.

    Planning as if the next state would be seen overrates waiting. So what the policy does in a state is
    averaged over the beliefs that the log's cases had there.
    """
    some, episodes, schema = scattered(len(rows), 4_000), rows.episodes, rows.schema
    beliefs = np.hstack([each[some] for each in frame.beliefs(rows.obs, rows.past)])
    bias, actions = nuisances_of(rows, seed).open[some], rows.history.n_actions
    kind = frame.classes(episodes.reward)
    usual = np.bincount(kind, episodes.reward, _CLASSES) / np.bincount(kind, None, _CLASSES).clip(1)
    cell, size = episodes.action * _CLASSES + kind, actions * _CLASSES
    paid = np.bincount(cell, episodes.reward, size).reshape(actions, -1) + usual
    paid /= np.bincount(cell, None, size).reshape(actions, -1) + 1
    reward = np.vstack([np.einsum("ac,ack->ka", paid, chain.classes) for chain in frame.chains])
    onward = np.array([(c.classes * c.going).sum(1)[..., None] * c.moves for c in frame.chains])
    values, found = np.zeros(len(reward)), []
    for _ in range(int(min(3 / (1 - schema.discount), 300)) if schema.ongoing else schema.space.horizon):
        ahead = np.einsum("cajk,ck->cja", onward, values.reshape(len(onward), -1)).reshape(reward.shape)
        found.append(q := reward + schema.discount * ahead)
        taken = np.eye(actions, dtype=np.float32)[(beliefs @ q.astype(np.float32) + bias).argmax(1)]
        values = (_shares(beliefs.T @ taken + 1e-3 * taken.mean(0), 1) * q).sum(1)
    return np.array(found[::-1][: 1 if schema.ongoing else None], np.float32)


def _shares(counts: np.ndarray, axis: int) -> np.ndarray:
    return counts / counts.sum(axis, keepdims=True)


@kernel
def _smooth(
    states: np.ndarray,
    lengths: np.ndarray,
    action: np.ndarray,
    weight: np.ndarray,
    start: np.ndarray,
    moves: np.ndarray,
) -> np.ndarray:
    """The forward-backward pass: the likelihoods `states` (m, K) become probabilities, in place.

    Returns the expected counts of moves (A, K, K), each over its probability.
    """
    size, first = len(start), 0
    moved, reverse = np.zeros(moves.shape, np.float32), moves.transpose(0, 2, 1).copy()
    forward, backward = np.empty((lengths.max(), size), np.float32), np.empty((2, size), np.float32)
    later, here = backward[0], backward[1]
    for length in lengths:
        for t in range(length):
            row, now = first + t, forward[t]
            for k in range(size):
                now[k] = 0 if t else start[k]
            for j in range(size * (t > 0)):
                share, onward = forward[t - 1, j], moves[action[row - 1], j]
                for k in range(size):
                    now[k] += share * onward[k]
            total = np.float32(1e-30)
            for k in range(size):
                total += now[k] * states[row, k]
            for k in range(size):
                states[row, k] /= total
                now[k] *= states[row, k]
        later[:] = 1
        for t in range(length - 1, -1, -1):
            row = first + t
            for k in range(size):
                here[k] = later[k] * states[row, k]
                states[row, k], later[k] = later[k] * forward[t, k], 0
            for j in range(size * (t > 0)):
                share, counts = weight[row] * forward[t - 1, j], moved[action[row - 1], j]
                arriving, back = here[j], reverse[action[row - 1], j]
                for k in range(size):
                    counts[k] += share * here[k]
                for k in range(size):
                    later[k] += arriving * back[k]
        first += length
    return moved
