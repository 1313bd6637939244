"""Unseen edges whose prior mass a plan would exploit."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from tailorplan.learners.tabular.oracle import Rows
from tailorplan.planning.mdps import Support

_LONGEST_PLAN = 100  # steps


def shortcuts(
    rows: Rows, support: Support, counts: np.ndarray, means: np.ndarray, discount: float
) -> np.ndarray:
    """The unseen edges whose backup exceeds that of every move that their state has been seen to make.

    In a recurrent state a plan can retry an action until such an edge is taken, and so would wait for a move
    that may be impossible. Only those states count. The values come from value iteration in which no unseen
    edge pays more than that best move.
    """
    n_states, n_actions = support.n_states, support.n_actions
    edges = np.flatnonzero(np.isin(support.pair, rows.support.pair))
    pair, arrival, paid = support.pair[edges], support.next_state[edges], means[edges]
    probability = counts[edges] / np.bincount(pair, counts[edges])[pair]
    seen = np.searchsorted(edges, support.find(rows.support.pair, rows.support.next_state))
    states, state = np.unique(pair // n_actions, return_inverse=True)
    pairs, first_edge = np.unique(pair, return_index=True)
    first_seen = np.searchsorted(state[seen], np.arange(len(states)))
    first_pair = np.searchsorted(pairs, states * n_actions)
    unknown = np.setdiff1d(support.pair // n_actions, states)
    values, capped = np.zeros(n_states + 1), _recurring(rows.support)[pair // n_actions]
    for _ in range(min(rows.horizon, _LONGEST_PLAN)):
        outcome = paid + discount * values[arrival]
        best = np.where(capped, np.maximum.reduceat(outcome[seen], first_seen)[state], np.inf)
        q = np.add.reduceat(probability * np.minimum(outcome, best), first_edge)
        values[states] = np.maximum.reduceat(q, first_pair)
        values[unknown] = values[states].min()
    return edges[outcome > best]


def _recurring(seen: Support) -> np.ndarray:
    """(S + 1,) bool: the states that lie on a cycle of these edges."""
    state, size = seen.pair // seen.n_actions, seen.n_states + 1
    graph = csr_array((np.ones(len(seen)), (state, seen.next_state)), (size, size))
    _, component = connected_components(graph, connection="strong")
    return np.bincount(state, component[state] == component[seen.next_state], size) > 0
