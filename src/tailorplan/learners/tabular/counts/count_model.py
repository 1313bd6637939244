"""When counts suit a log, and the parts that they give."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from tailorplan.learners.tabular.adapter.parts import Rewards, Transitions
from tailorplan.learners.tabular.counts.dirichlet import fit_back_off, posterior
from tailorplan.learners.tabular.counts.random_effects import edge_rewards
from tailorplan.learners.tabular.counts.shortcuts import shortcuts
from tailorplan.learners.tabular.oracle import Rows
from tailorplan.learners.tabular.rows import known_moves
from tailorplan.regression.columns import departures

_FAR = 100
_FEWEST_MOVES = 50
_LOOKAHEAD = 20  # steps
_RULED_OUT = 1e-6
_PERIODS = 8
_CLEAR = 5.0  # standard deviations


def fit_counts(
    rows: Rows, terminal: np.ndarray, discount: float, seed: int
) -> tuple[Transitions, Rewards, float]:
    """Parts with one step and a support of their own, and the transitions' log loss on held-out rows."""
    moves = known_moves(replace(rows, horizon=1, step=np.zeros_like(rows.step)), seed)
    back_off = fit_back_off(moves, np.random.default_rng(seed).spawn(1)[0])
    support, counts = posterior(moves, back_off, terminal, _worth(rows))
    means, variance = edge_rewards(rows, support, terminal)
    counts[shortcuts(rows, support, counts, means, discount)] *= _RULED_OUT
    transitions = Transitions(support, counts[None].astype(np.float32), np.zeros(len(support), np.int64))
    error = np.bincount(support.pair, transitions.context_free[0] * variance**0.5, len(support.offsets) - 1)
    if np.abs(means).max() <= _FAR * np.ptp(means):  # single precision halves what planning holds
        means = means.astype(np.float32)
    return transitions, Rewards(support, means[None], error), back_off.loss


def is_stationary(rows: Rows) -> bool:
    """Whether enough moves are known, and each pair pays, ends and leads alike at all steps.

    The rows' departures from their pairs' means are summed by period, and by period and action, state or
    pair. Each set of sums gets a chi-squared test.
    """
    support, known = rows.support, rows.edge >= 0
    if known.sum() < _FEWEST_MOVES:
        return False
    starts = np.quantile(rows.step, np.arange(_PERIODS) / _PERIODS)
    period = np.where(rows.at_horizon, 0, 1 + np.searchsorted(starts, rows.step))
    arrival, pair = support.next_state[rows.edge[known]], rows.pair[known]
    outcomes = (
        rows.continues[rows.edge[known]],
        *(np.append(a, 0)[arrival] for a in (_worth(rows), rows.rank)),
    )
    return not (
        _varies(rows.reward, rows.pair, period, support.n_actions)
        or any(_varies(outcome, pair, period[known], support.n_actions) for outcome in outcomes)
    )


def _varies(outcome: np.ndarray, pair: np.ndarray, period: np.ndarray, n_actions: int) -> bool:
    error = departures(outcome, pair)
    error *= np.abs(error) > 1e-9 * np.abs(outcome).max()
    usual = error**2 - departures(error**2, pair)
    for cell in (0, *np.divmod(pair, n_actions), pair):
        group = cell * (_PERIODS + 2) + period
        # A rare outcome makes one or the other of these variances far too small.
        variance = np.maximum(np.bincount(group, error**2), np.bincount(group, usual))
        squares = np.bincount(group, error)[variance > 0] ** 2 / variance[variance > 0]
        if squares.sum() > len(squares) + _CLEAR * np.sqrt(2 * len(squares)) + _CLEAR:
            return True
    return False


def _worth(rows: Rows) -> np.ndarray:
    """(S,) the states' values under the logged behaviour, over a few steps."""
    state, size, known = rows.pair // rows.support.n_actions, rows.support.n_states, rows.edge >= 0
    paid = np.bincount(state, rows.reward, size) / np.bincount(state, None, size).clip(1)
    state, arrival, values = state[known], rows.support.next_state[rows.edge[known]], np.zeros(size)
    moves = csr_array((1 / np.bincount(state)[state], (state, arrival)), (size, size + 1))[:, :-1]
    for _ in range(min(rows.horizon, _LOOKAHEAD)):
        values = paid + moves @ values
    return values
