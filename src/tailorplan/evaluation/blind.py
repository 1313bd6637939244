"""The best policy that ignores the context: a ranking of the actions for each step and state."""

import numpy as np

from tailorplan.episodes import Episodes
from tailorplan.model import Model
from tailorplan.planning.induction import occupancy, plan
from tailorplan.planning.mdps import MDPs

_IMPROVEMENTS = 6


def best_blind(model: Model, episodes: Episodes) -> np.ndarray:
    """(H, S, A) the merits that the model likes best, for a sample of these cases.

    Cases sort themselves into states, so this is no MDP. Policy iteration ranks each action by its
    advantage among the cases that reach the state, and the best of its rounds is kept.
    """
    size = next(model.blocks(len(episodes))).stop
    sample = np.random.default_rng(0).choice(len(episodes), size, replace=False)
    mdps = model.mdps(episodes.contexts[sample], episodes.eligible[sample])
    start, bonus = episodes.state[episodes.first[sample]], None if model.penalty is None else -model.penalty
    solution, reach = plan(mdps, bonus=bonus, keep_q=True), np.ones((*mdps.shape[:2], size))
    rounds = []
    for _ in range(_IMPROVEMENTS):
        advantage = (solution.q - solution.values[:-1, :-1, None]) * mdps.permitted
        merit = _mean_where_open(advantage, reach + 1e-6, mdps)
        follow = first_open(merit, mdps.permitted)
        solution = plan(mdps, follow=follow, bonus=bonus, keep_q=True)
        reach = occupancy(mdps, follow, start)
        rounds.append((solution.values[0, start, np.arange(size)].mean(), merit))
    return max(rounds, key=lambda entry: entry[0])[1]


def _mean_where_open(by_case: np.ndarray, weight: np.ndarray, mdps: MDPs) -> np.ndarray:
    weight = weight[:, :, None] * mdps.permitted
    return (by_case * weight).sum(-1) / np.maximum(weight.sum(-1), 1e-12)


def first_open(merit: np.ndarray, permitted: np.ndarray) -> np.ndarray:
    """(H, S, n or 1) each case's permitted action of highest merit."""
    return np.where(permitted, merit[..., None], -np.inf).argmax(2)
