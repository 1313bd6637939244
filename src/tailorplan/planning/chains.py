"""The linear algebra of a policy that goes on for ever: one discounted Markov chain for each case."""

import numpy as np

from tailorplan.planning.mdps import Support

_MOST_DENSE = 80  # states


def accumulated(
    support: Support, moves: np.ndarray, policy: np.ndarray, given: np.ndarray, forward: bool = False
) -> np.ndarray:
    """(S, n) the solution v of v = given + M v, where M is the chain that `policy` (S, A, n) makes.

    moves (E, n): the edges' probabilities, times the discount.
    given (S, n): each state's reward, whose values are wanted. With `forward`, it is the distribution at
    the start, and the result is the discounted time spent in each state.
    """
    (n_states, n), named = given.shape, support.next_state < support.n_states
    pair, target = support.pair[named], support.next_state[named]
    source, flow = pair // support.n_actions, moves[named] * policy.reshape(-1, n)[pair]
    row, column = (target, source) if forward else (source, target)
    if n_states <= _MOST_DENSE:
        cell = (row * n_states + column)[:, None] + np.arange(n) * n_states**2
        chain = np.bincount(cell.ravel(), flow.ravel(), n * n_states**2).reshape(n, n_states, n_states)
        return np.linalg.solve(np.eye(n_states) - chain, given.T[..., None])[..., 0].T

    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    edge, case = np.nonzero(flow)
    place = case * n_states + row[edge], case * n_states + column[edge]
    blocks = sparse.csc_array((flow[edge, case], place), (given.size, given.size))
    return spsolve(sparse.eye_array(given.size, format="csc") - blocks, given.T.ravel()).reshape(n, -1).T
