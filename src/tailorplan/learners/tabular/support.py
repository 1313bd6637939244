"""Which moves are possible: those seen, and those that the data has had too little chance to show."""

import numpy as np

from tailorplan.data.episodes import UNKNOWN, Episodes
from tailorplan.data.space import Space
from tailorplan.planning.mdps import Support

_LEAST_PLAUSIBLE = 0.02
_GUESSES = 12  # for a pair, from each back-off prior
_MOST_GUESSED = 1500  # in all, so that a large, sparse problem stays sparse
_MOST_UNTRIED = 20_000  # pairs; more get no edges, so that the cost follows the log


def seen_support(space: Space, episodes: Episodes) -> Support:
    """The edges that the episodes took."""
    _, n_states, n_actions = space.shape
    pair, known = episodes.state * n_actions + episodes.action, episodes.next_state != UNKNOWN
    return Support.of(n_states, n_actions, pair[known], episodes.arrivals(n_states)[known])


def find_support(space: Space, episodes: Episodes, rank: np.ndarray) -> tuple[Support, np.ndarray]:
    """The edges, and for each the log-probability that it is possible (0 for one that was seen).

    Three back-off priors let a pair lead where its state's other actions lead, where its action leads
    from other states, or as far along the order `rank` as its action goes elsewhere. Each combination of
    them is weighted by how well it predicts the seen edges. An unseen edge gets less likely with each visit.
    """
    _, n_states, n_actions = space.shape
    width, known = n_states + 1, episodes.next_state != UNKNOWN
    next_state = episodes.arrivals(n_states)
    taken = (episodes.state * n_actions + episodes.action) * width + next_state
    seen, counts = np.unique(taken[known], return_counts=True)
    visits = np.bincount(seen // width, counts, n_states * n_actions)
    pairs = np.flatnonzero(np.repeat(~space.is_terminal, n_actions))
    if len(pairs) - len(tried := np.unique(episodes.state * n_actions + episodes.action)) > _MOST_UNTRIED:
        pairs = tried
    place = np.append(rank, 2 * n_states)  # the end of the episode is no move along the order

    def priors(edges: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        (state, action), arrival = np.divmod(edges // width, n_actions), edges % width
        return [(state, arrival), (action, arrival), (action, place[arrival] - place[state] + n_states)]

    share = counts / (visits[seen // width] + 5)
    tables = [np.zeros(shape) for shape in ((n_states, width), (n_actions, width), (n_actions, 3 * width))]
    for table, index in zip(tables, priors(seen), strict=True):
        np.add.at(table, index, share)
    by_state, by_action, by_move = (np.argsort(-table, kind="stable")[:, :_GUESSES] for table in tables)
    state, action = np.divmod(pairs, n_actions)
    landings = rank.argsort().take(place[state, None] + by_move[action] - n_states, mode="clip")
    guesses = pairs[:, None] * width + np.hstack([by_state[state], by_action[action], landings])
    edges = np.unique(np.append(seen, guesses), return_counts=True)[0]  # it then sorts, which beats hashing

    own = np.zeros(len(edges))
    own[np.searchsorted(edges, seen)] = share
    own_total = np.bincount(edges // width, own)[edges // width]
    rates = np.array(
        [
            (table[group, outcome] - own) / (table.sum(1)[group] - own_total).clip(1e-6)
            for table, (group, outcome) in zip(tables, priors(edges), strict=True)
        ]
    )
    backing = rates > 1e-6
    rate = (rates * backing).sum(0) / backing.sum(0).clip(1)
    probability = _plausibility([1, 2, 4] @ backing, visits[edges // width] * rate, own > 0)

    kept = probability >= _LEAST_PLAUSIBLE
    guessed = np.flatnonzero(kept & (own == 0))
    kept[guessed[np.argsort(-(probability * rate)[guessed], kind="stable")[_MOST_GUESSED:]]] = False
    stranded = np.setdiff1d(pairs, edges[kept] // width)
    support = Support.of(
        n_states, n_actions, *np.divmod(np.append(edges[kept], stranded * width + n_states), width)
    )
    prior = np.zeros(len(support))
    prior[support.find(*np.divmod(edges[kept], width))] = np.log(probability[kept])
    return support, prior


def _plausibility(kind: np.ndarray, due: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The probability that each edge is possible, where it would have been `due` so many times.

    The share of each kind that is possible comes from expectation-maximisation. Kind 0 has no backing.
    """
    missed, possible = (1 + due / 2) ** -2, np.full(8, 0.3)
    for _ in range(30):
        odds = possible[kind] * missed * (kind > 0)
        probability = np.where(seen, 1, odds / (odds + 1 - possible[kind]))
        possible = (np.bincount(kind, probability, 8) + 0.3) / (np.bincount(kind, minlength=8) + 1)
    return probability
