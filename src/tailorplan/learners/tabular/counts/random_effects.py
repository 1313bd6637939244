"""Rewards on edges as a sum of random effects, from the action down to the edge itself."""

import numpy as np

from tailorplan.learners.tabular.oracle import Rows
from tailorplan.planning.mdps import Support

_ROUNDS = 30
_LEAST_NOISE = 1e-6  # of the rewards' variance
_PSEUDO_ROWS = 10
_STRIKING = 3.0  # standard errors, beyond which one of the `_FINE` effects gets a variance of its own
_FINE = 6  # the last groupings: those of single states, moves, pairs and edges
_IDLE = 0.05  # effects' worth that the data determines, below which a grouping is dropped


def edge_rewards(rows: Rows, support: Support, terminal: np.ndarray) -> np.ndarray:
    """(2, E) the posterior mean and variance of the reward on each edge of `support`.

    Moves that end an episode and moves that go on are fitted apart, since they seldom pay alike.
    """
    n_states, known = support.n_states, rows.edge >= 0
    ends = np.append(terminal, [True, False])  # the last stands for a next state that is not recorded
    arrival = np.where(known, rows.support.next_state[rows.edge], n_states + 1)
    # At the horizon, such a row may have been either kind of move.
    clear = known | ~rows.at_horizon | ~np.isin(rows.pair, rows.pair[ends[arrival]])
    found = np.empty((2, len(support)))
    for ending in (False, True):
        own, wanted = clear & (ends[arrival] == ending), ends[support.next_state] == ending
        own = own if own.any() else clear
        reward, weight = rows.reward[own], rows.weight[own]
        keys, cell = np.unique(rows.pair[own] * len(ends) + arrival[own], return_inverse=True)
        centre = np.average(reward, weights=weight)
        if not (scale := np.abs(reward - centre).max() * (np.ptp(reward) > 0)):
            found[:, wanted] = [[reward[0]], [0]]
            continue
        target, count = (reward - centre) / scale, np.bincount(cell, weight)
        means = np.bincount(cell, weight * target) / count
        cells = np.hstack([np.divmod(keys, len(ends)), [support.pair[wanted], support.next_state[wanted]]])
        within, spare = np.bincount(cell, weight * (target - means[cell]) ** 2), np.bincount(cell) - 1
        noisiness = _noisiness(within, spare, (keys % len(ends), keys // len(ends) // support.n_actions))
        effects = _random_effects(
            _groupings(rows, cells[0], cells[1]),
            means,
            count / noisiness,
            (within / noisiness).sum(),
            len(cell),
        )
        found[:, wanted] = (
            (centre + scale * effects[0]).clip(reward.min(), reward.max()),
            scale**2 * effects[1],
        )
        # Where a pair never made this kind of move, all that sets its reward apart may be wrong.
        found[1, wanted] += (found[0, wanted] - centre) ** 2 * ~np.isin(support.pair[wanted], rows.pair[own])
    return found


def _noisiness(within: np.ndarray, spare: np.ndarray, factors: tuple[np.ndarray, ...]) -> np.ndarray:
    """Cells' relative noise, a product over `factors`, from their sums of squares and degrees of freedom."""
    noisiness = np.ones(len(within))
    for factor in factors if within.sum() > _LEAST_NOISE else ():
        relative = within / noisiness * (spare.sum() / (within / noisiness).sum())
        noisiness *= (
            (np.bincount(factor, relative) + _PSEUDO_ROWS) / (np.bincount(factor, spare) + _PSEUDO_ROWS)
        )[factor]
    return noisiness


def _groupings(
    rows: Rows, pair: np.ndarray, arrival: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray | float]]:
    """For each kind of effect, the group that each edge is in and the number that multiplies the effect."""
    n_actions, width = rows.support.n_actions, len(rows.rank) + 2
    state, action = np.divmod(pair, n_actions)
    named = arrival < len(rows.rank)
    move = named * (rows.rank[arrival * named] - rows.rank[state])
    level, dose = rows.rank[state] / width - 0.5, rows.action_rank[action] / n_actions - 0.5
    trends = [(0 * pair, level), (0 * pair, move / width), (0 * pair, dose), (action, level)]
    groups = [state, arrival, named * (move + width), state * width + arrival, pair, pair * width + arrival]
    return [(action, 1.0), *trends, *((group, 1.0) for group in groups)]


def _random_effects(
    groupings: list[tuple[np.ndarray, np.ndarray | float]],
    means: np.ndarray,
    count: np.ndarray,
    within: float,
    rows: int,
) -> np.ndarray:
    """Backfit effects to the first cells' `means`, by turns with MacKay's update of their variances.

    Returns the mean and variance (2, k) of the other cells. `within` is the sum of squares inside cells.
    The last two groupings, pairs and edges, always keep a variance at the limit of detection.
    """
    seen, residual = len(means), means.copy()
    codes = [np.unique(group, return_inverse=True)[1] for group, _ in groupings]
    factors = [np.broadcast_to(factor, len(code)) for code, (_, factor) in zip(codes, groupings, strict=True)]
    information = [
        np.bincount(c[:seen], count * x[:seen] ** 2, c.max() + 1) for c, x in zip(codes, factors, strict=True)
    ]
    effects = [np.zeros(len(each)) for each in information]
    noise = total = (within + count @ means**2) / rows
    variance = np.array(
        [
            0.3 * total * np.count_nonzero(each) ** -0.5 * count.sum() / each.sum() if each.any() else 0
            for each in information
        ]
    )
    variance[-2] = total / 2
    for turn in range(_ROUNDS):
        spent = 0.0
        for k in np.flatnonzero(variance):
            code, x, known = codes[k][:seen], factors[k][:seen], information[k]
            totals = np.bincount(code, count * x * residual, len(known)) + known * effects[k]
            striking = (
                (totals**2 - _STRIKING**2 * noise * known) / (known**2 + 1e-12) * (k >= len(codes) - _FINE)
            )
            precision = known + noise / np.maximum(variance[k], striking)
            new, determined = totals / precision, (information[k] / precision).sum()
            if turn > 1 and determined < _IDLE and k < len(codes) - 2:
                new[:] = 0
            residual -= (new - effects[k])[code] * x
            effects[k], variance[k], spent = new, new @ new / determined, spent + determined
        variance[-2:] = variance[-2:].clip([noise / np.linalg.norm(each) for each in information[-2:]])
        noise = max(
            (within + count @ residual**2 + total / rows) / max(rows - spent, rows / 5), _LEAST_NOISE * total
        )
    found = np.zeros((2, len(codes[0]) - seen))
    for k in np.flatnonzero(variance):
        code, x = codes[k][seen:], factors[k][seen:]
        found += effects[k][code] * x, x**2 / (information[k] / noise + 1 / variance[k])[code]
    return found
