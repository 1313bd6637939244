"""Orders for the states and the actions, so that neighbours can share what is learned about them."""

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.labels import Label
from tailorplan.data.space import Space
from tailorplan.regression.columns import commonest, departures, standardised

_MOST_TO_SEARCH = 24
_MOST_TO_ORDER = 300
_MOST_CHAINS = 4
_MOST_ROWS = 20_000
_DISTANCE_COST = 0.2
_CLEARLY_BETTER = 0.9


def state_ranks(space: Space, episodes: Episodes) -> np.ndarray:
    """(S,) each state's place: as declared, or in the order that makes the observed moves most alike.

    Numbers keep their own order unless another is clearly better.
    """
    _, n_states, n_actions = space.shape
    known = episodes.next_state >= 0
    if space.ordered or not 2 < n_states <= _MOST_TO_ORDER or not known.any():
        return np.arange(n_states)
    shape = (n_states, n_actions, n_states)
    moves = np.ravel_multi_index(
        [a[known] for a in (episodes.state, episodes.action, episodes.next_state)], shape
    )
    moves, counts = np.unique(moves, return_counts=True)
    state, action, next_state = np.unravel_index(moves, shape)
    share = np.sqrt(counts) / np.sqrt(counts).sum()  # the root gives rare moves more weight

    def cost(ranks: np.ndarray) -> np.ndarray:
        """For orders (k, S): the entropy of the move given the action, and a little for its length."""
        move, kinds = ranks[:, next_state] - ranks[:, state], 2 * n_states * n_actions
        kind = (move + n_states) * n_actions + action + kinds * np.arange(len(ranks))[:, None]
        mass = np.bincount(kind.ravel(), np.tile(share, len(ranks)), kinds * len(ranks))
        given_action = mass[kind] / np.bincount(action, share)[action]
        return (_DISTANCE_COST * np.log1p(np.abs(move)) - np.log(given_action)) @ share

    flows = np.zeros((n_states, n_states))
    np.add.at(flows, (state, next_state), share)
    orders = [_ranked(_fiedler(flows)), _ranked(_fiedler(flows * ~space.is_terminal))]
    for common in commonest(action, _MOST_CHAINS):
        own = action == common
        chained = _chained(state[own], next_state[own], counts[own], orders[0])
        orders += [chained, _chained(state[own], next_state[own], counts[own], -orders[0])]
    # A state that is never met would come between two neighbours.
    unmet = flows.sum(0) + flows.sum(1) == 0
    orders = sorted(
        (_ranked(ranks + n_states * unmet) for ranks in orders), key=lambda ranks: cost(ranks[None])[0]
    )
    orders = orders[:3]
    if n_states <= _MOST_TO_SEARCH:
        for i, ranks in enumerate(orders):
            while (costs := cost(near := _neighbours(ranks))).min() < cost(ranks[None])[0] - 1e-9:
                orders[i] = ranks = near[costs.argmin()]
    costs = cost(np.array(orders))
    # A start with a name, as a wide table's has, comes before states with numbers.
    labels = [-np.inf if s == space.start and isinstance(s, str) else s for s in space.states]
    if not _named(tuple(labels)):
        natural = _ranked(np.array(labels))
        if costs.min() >= _CLEARLY_BETTER * cost(natural[None])[0]:
            return natural
    return orders[costs.argmin()]


def action_ranks(space: Space, episodes: Episodes, state_rank: np.ndarray) -> np.ndarray:
    """(A,) each action's place: as listed, unless they have names and the log shows another scale.

    Along a scale, such as a dose, the way that outcomes depend on the case changes steadily. So each
    action is described by its moves and rewards, and how they vary with each feature, and the actions are
    ordered along the direction in which those descriptions differ most.
    """
    n_actions, rows = len(space.actions), slice(_MOST_ROWS)
    listed, action = np.arange(n_actions), episodes.action[rows]
    counts = np.bincount(action, minlength=n_actions)
    if space.ordered or not _named(space.actions) or n_actions < 3 or counts.min() < 2:
        return listed
    state, next_state = episodes.state[rows], episodes.next_state[rows]
    move = np.where(next_state >= 0, state_rank[next_state.clip(0)] - state_rank[state], 0)
    contexts = episodes.contexts[: episodes.case[rows][-1] + 1]
    features = _centred(np.column_stack([contexts[episodes.case[rows]], state_rank[state]]), action)
    outcomes = np.column_stack([move, episodes.reward[rows]])
    slopes, levels = _centred(outcomes, action), _centred(outcomes, state)
    sums = np.array(
        [np.append(features[own].T @ slopes[own], levels[own].sum(0)) for own in action == listed[:, None]]
    )
    profile = (sums - np.outer(counts / counts.sum(), sums.sum(0))) / np.sqrt(counts)[:, None]  # z-scores
    axes, strengths, _ = np.linalg.svd(profile, full_matrices=False)
    learned = _ranked(axes[:, 0] / np.sqrt(counts))

    def captured(ranks: np.ndarray) -> float:
        trend = (ranks - np.average(ranks, weights=counts)) * np.sqrt(counts)
        return ((trend @ profile) ** 2).sum() / (trend @ trend)

    beyond_noise = strengths[0] > np.sqrt(profile.shape[1]) + np.sqrt(n_actions)
    return learned if beyond_noise and captured(listed) < _CLEARLY_BETTER * captured(learned) else listed


def _centred(columns: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Less each group's mean, with unit variance and outliers clipped."""
    columns = columns / np.abs(columns).max(0).clip(1e-300)
    return standardised(np.column_stack([departures(column, group) for column in columns.T]).round(12), 4)


def _named(labels: tuple[Label, ...]) -> bool:
    return any(isinstance(label, str) for label in labels)


def _ranked(scores: np.ndarray) -> np.ndarray:
    return scores.argsort(kind="stable").argsort()


def _fiedler(flows: np.ndarray) -> np.ndarray:
    """Scores that put states near those that they exchange cases with."""
    links = flows + flows.T + 1e-4 * flows.mean() + 1e-12
    scale = links.sum(1) ** -0.5
    return np.linalg.eigh(links * scale * scale[:, None])[1][:, -2] * scale


def _chained(state: np.ndarray, next_state: np.ndarray, counts: np.ndarray, rough: np.ndarray) -> np.ndarray:
    """An order in which one action's likeliest moves go one place up, with its chains in `rough` order.

    That finds an age that can fall back to 0, and the rows of a grid, both of which blur a spectral order.
    """
    leaving = np.bincount(state, counts * (state != next_state))[state]
    chain, members = np.arange(len(rough)), {s: [s] for s in range(len(rough))}
    for k in np.argsort(-counts / (leaving + 2), kind="stable"):
        ours, theirs = chain[state[k]], chain[next_state[k]]
        if ours != theirs and (members[ours][-1], members[theirs][0]) == (state[k], next_state[k]):
            chain[members[theirs]] = ours
            members[ours] += members.pop(theirs)
    return np.concatenate(sorted(members.values(), key=lambda states: rough[states].mean())).argsort()


def _neighbours(ranks: np.ndarray) -> np.ndarray:
    """Every order that moves one state elsewhere, or reverses one stretch."""
    n = len(ranks)
    i, j = (index.reshape(-1, 1) for index in np.indices((n, n)))
    moved = np.where(ranks == i, j + np.sign(j - i) / 2, ranks)
    return _ranked(np.vstack([moved, np.where((i <= ranks) & (ranks <= j), i + j - ranks, ranks)]))
