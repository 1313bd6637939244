"""Episodes as the rows that an oracle is given."""

from dataclasses import replace

import numpy as np

from tailorplan.data.episodes import UNKNOWN, Episodes
from tailorplan.data.space import Space
from tailorplan.learners.tabular.oracle import FOLDS, Rows
from tailorplan.learners.tabular.ordering import action_ranks
from tailorplan.planning.mdps import Support
from tailorplan.regression.columns import determines
from tailorplan.regression.folds import group_kfold
from tailorplan.regression.outliers import clipped

_MOST_ROWS = 1_000_000  # that an oracle is given; more would gain little, and its memory grows with each


def logged_rows(
    space: Space,
    episodes: Episodes,
    support: Support,
    prior: np.ndarray,
    rank: np.ndarray,
    ongoing: bool,
    seed: int,
) -> Rows:
    """Every row, on a `support` with the `prior` of its edges, and the states in the order `rank`."""
    horizon, n_states, n_actions = space.shape
    pair = episodes.state * n_actions + episodes.action
    weight = np.ones(len(pair)) if episodes.weight is None else episodes.weight[episodes.case]
    return Rows(
        support=support,
        horizon=horizon,
        prior=prior,
        rank=rank,
        action_rank=action_ranks(space, episodes, rank),
        contexts=episodes.contexts,
        fold=group_kfold(episodes.groups, FOLDS, np.random.default_rng(seed)),
        case=episodes.case,
        step=episodes.step,
        pair=pair,
        edge=np.where(episodes.next_state == UNKNOWN, -1, support.find(pair, episodes.arrivals(n_states))),
        reward=episodes.reward,
        weight=weight * (weight.sum() / (weight @ weight or 1)),
        at_horizon=(episodes.step == horizon - 1) & (not ongoing),
        continues=~np.append(space.is_terminal, True)[support.next_state],
    )


def thinned(episodes: Episodes, n_actions: int, seed: int) -> Episodes:
    """All the episodes, or of very many a weighted sample in which those with a rare pair are likeliest."""
    if len(episodes.step) <= _MOST_ROWS:
        return episodes
    pair = episodes.state * n_actions + episodes.action
    rarity = np.minimum.reduceat(np.bincount(pair)[pair], episodes.first) ** -0.5
    weight = np.ones(len(episodes)) if episodes.weight is None else episodes.weight
    probability = (rarity * weight * (_MOST_ROWS / ((rarity * weight) @ episodes.lengths))).clip(max=1)
    kept = np.random.default_rng(seed).spawn(1)[0].random(len(episodes)) < probability
    weight = (weight / probability)[kept]
    return replace(episodes.take(kept), weight=weight / weight.mean())


def with_clipped_rewards(space: Space, episodes: Episodes) -> Episodes:
    """Clip the outlying rewards that no action, state, step, next state or feature explains."""
    action, arrival = episodes.action, episodes.next_state - UNKNOWN
    by_action = [action + len(space.actions) * codes for codes in (0, episodes.state, episodes.step)]
    known, row = episodes.contexts, episodes.case
    if episodes.measurements.size:
        known, row = np.hstack([np.nan_to_num(episodes.measurements), known[row]]), np.arange(len(row))
    reward = clipped(episodes.reward, [*by_action, arrival], known, row)
    if reward is episodes.reward or _paid_by_the_move(space, episodes):
        return episodes
    return replace(episodes, reward=reward)


def _paid_by_the_move(space: Space, episodes: Episodes) -> bool:
    """Whether moves repeat and each always pays the same, so that a reward seen once is no entry error."""
    pair = episodes.state * len(space.actions) + episodes.action
    key = pair * (len(space.states) - UNKNOWN) + episodes.next_state - UNKNOWN
    return 2 * len(np.unique(key)) <= len(key) and determines(key, episodes.reward)


def with_survivors(space: Space, episodes: Episodes, ongoing: bool) -> Episodes:
    """Let a censored row stay in its state where its pair is otherwise only ever seen to end."""
    horizon, n_states, n_actions = space.shape
    pair, known = episodes.state * n_actions + episodes.action, episodes.next_state != UNKNOWN
    ends = np.append(space.is_terminal, True)[episodes.arrivals(n_states)]
    ending, going = (np.bincount(pair, known & kind)[pair] > 0 for kind in (ends, ~ends))
    stays = ~known & (ongoing | (episodes.step < horizon - 1)) & ending & ~going
    return replace(episodes, next_state=np.where(stays, episodes.state, episodes.next_state))


def known_moves(rows: Rows, seed: int) -> Rows:
    """The rows whose next state is known.

    A row censored before the horizon had not ended, so leaving it out would overstate the probability of
    ending. Its weight passes to the rows of its step and pair that are known to continue. Where there are
    none, as at the last step of an export, one of the pair's rows from another step stands in for it.
    """
    known, cell = rows.edge >= 0, rows.pair * rows.horizon + rows.step
    going = np.append(rows.continues, False)[rows.edge]
    waiting, weight = ~known & ~rows.at_horizon, rows.weight.copy()
    receiving, passed = (np.bincount(cell, weight * kind)[cell] for kind in (going, waiting))
    weight[going] *= 1 + passed[going] / receiving[going]

    donors = np.flatnonzero(going)[rows.pair[going].argsort(kind="stable")]
    first, end = (np.searchsorted(rows.pair[donors], rows.pair, side) for side in ("left", "right"))
    left = np.flatnonzero(waiting & (receiving == 0) & (first < end) & (known & ~going).any())
    own = np.append(np.flatnonzero(known), left)
    source = np.append(
        np.flatnonzero(known), donors[np.random.default_rng(seed).integers(first[left], end[left])]
    )
    order = rows.case[source].argsort(kind="stable")
    own, source = own[order], source[order]
    scale = rows.weight[known].sum() / (weight[own].sum() or 1)  # no evidence has been added
    return replace(rows.take(source), step=rows.step[own], weight=weight[own] * scale)
