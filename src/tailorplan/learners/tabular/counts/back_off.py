"""Back-off priors: estimates of a pair's next states from the counts of other pairs."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from tailorplan.learners.tabular.oracle import Rows

N_PRIORS = 13
_NEAR = 2.0  # places along the order, over which a neighbour's weight falls by a factor of e
_SMOOTHING = 1.0  # added to a prior's total count


class BackOffPriors:
    """Each prior is a row of weights over the next states, with the end last, that sums to about 1.

    One from few counts sums to less. Some carry the next state itself over from other pairs, and
    some the move along the states' order.
    """

    def __init__(self, rows: Rows, weight: np.ndarray) -> None:
        support, self.rank = rows.support, rows.rank
        self.n_states, self.n_actions = size, n_actions = support.n_states, support.n_actions
        self.action_rank = rows.action_rank
        counts = np.bincount(rows.edge, weight, len(support)).astype(np.float32)
        seen = np.flatnonzero(counts)
        (state, action), arrival = np.divmod(support.pair[seen], n_actions), support.next_state[seen]
        move = np.where(arrival < size, np.append(self.rank, 0)[arrival] - self.rank[state] + size, 0)
        place, counts = action * size + state, counts[seen]
        self.by_name = csr_array((counts, (place, arrival)), (n_actions * size, size + 1))
        self.by_move = csr_array((counts, (place, move)), (n_actions * size, 2 * size))
        self.flows = csr_array((counts, (state, arrival)), (size, size + 1))
        self._kinds = csr_array((counts, (state, action * 2 * size + move)), (size, n_actions * 2 * size))
        self.known = np.append(self.flows.sum(1) > 0, True)
        self.known[arrival] = True

    def own(self, action: int, states: np.ndarray) -> csr_array:
        """(n, S + 1) the counts of these pairs."""
        return self.by_name[action * self.n_states + states]

    def estimates(self, action: int, states: np.ndarray) -> list[Callable[[], np.ndarray]]:
        """For each prior, a call that gives its weights (n, S + 1)."""
        block = slice(action * self.n_states, (action + 1) * self.n_states)
        names, moves, own = self.by_name[block], self.by_move[block], self.own(action, states)
        counts, everywhere = own.toarray(), np.ones((1, self.n_states), np.float32)
        beside = np.flatnonzero(abs(self.action_rank - self.action_rank[action]) == 1).tolist()
        used = np.unique(moves.indices)
        moves, cells = moves[:, used], self._landings(used, states)

        def moved(weights: np.ndarray, power: int = 1) -> np.ndarray:
            by_move = np.broadcast_to((weights @ moves) ** power, cells.shape)
            found = np.bincount(cells.ravel("F"), by_move.ravel("F"), counts.size)
            return found.astype(np.float32).reshape(counts.shape)

        estimates = [
            lambda: self._arrivals,  # any pair
            lambda: np.sign(counts),  # the pair's own next states, evenly
            lambda: (everywhere @ names - counts).clip(0),  # the action in other states
            lambda: (moved(everywhere) - counts).clip(0),
            lambda: moved(everywhere, 2),  # its commonest moves, without those that the edges force
            lambda: (self.flows[states].toarray() - counts).clip(0),  # the state's other actions
            lambda: sum((self.own(other, states).toarray() for other in beside), 0 * counts),
            lambda: moved(self._near[states]),  # the action in similar states
            lambda: moved(self._moving_alike[states]),
            lambda: self._alike[states] @ names,
            lambda: self._from_alike[states],  # any action in similar states
            lambda: own @ self._companions,  # pairs that share next states with this one
            lambda: self._state_companions[states],
        ]

        def shares(estimate: Callable[[], np.ndarray]) -> np.ndarray:
            return _shares(np.broadcast_to(estimate(), counts.shape) * self.known)

        return [partial(shares, estimate) for estimate in estimates]

    def _landings(self, moves: np.ndarray, states: np.ndarray) -> np.ndarray:
        """(n, k) where `moves` lead, as cells of a flat (n, S + 1). A move past either end stops there."""
        size = self.n_states
        landing = self.rank.argsort().take(self.rank[states, None] + moves - size, mode="clip")
        cells = np.where(moves > 0, landing, size) + (size + 1) * np.arange(len(states))[:, None]
        return np.asfortranarray(cells)  # as a product with a sparse matrix is

    @cached_property
    def _alike(self) -> np.ndarray:
        """(S, S) how alike two states are in where they lead and where they are reached from."""
        return (_cosines(self.flows) + _cosines(self.flows[:, :-1].T.tocsr())) ** 2 / 4

    @cached_property
    def _arrivals(self) -> np.ndarray:
        return self.flows.sum(0) + 1

    @cached_property
    def _near(self) -> np.ndarray:
        distance = abs(self.rank - self.rank[:, None]).astype(np.float32)
        return np.exp(-distance.clip(max=50) / _NEAR) * (distance > 0)

    @cached_property
    def _moving_alike(self) -> np.ndarray:
        cosines = _cosines(self._kinds)
        return np.square(np.square(np.square(cosines / cosines.max(1, keepdims=True).clip(1e-9) + 1e-3)))

    @cached_property
    def _from_alike(self) -> np.ndarray:
        return self._alike @ self.flows

    @cached_property
    def _companions(self) -> np.ndarray:
        """(S + 1, S + 1) where else the pairs that lead to each state lead."""
        totals = self.by_name.sum(1)
        together = (self.by_name.T @ (self.by_name / (totals[:, None] + 1))).toarray()
        np.fill_diagonal(together, (together.diagonal() - (1 / (totals + 1)) @ self.by_name).clip(0))
        return _shares(together)

    @cached_property
    def _state_companions(self) -> np.ndarray:
        return self.flows @ self._companions


def _shares(weights: np.ndarray) -> np.ndarray:
    return weights / (weights.sum(1, keepdims=True) + _SMOOTHING)


def _cosines(counts: csr_array) -> np.ndarray:
    """Between the rows' square roots, where a common column counts for less; 0 on the diagonal."""
    roots = counts.sqrt()
    roots = roots / np.sqrt(roots.sum(0) + 1)
    products = (roots @ roots.T).toarray()
    lengths = np.sqrt(products.diagonal() + 1e-9)
    np.fill_diagonal(products, 0)
    return products / lengths / lengths[:, None]
