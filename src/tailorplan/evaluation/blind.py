"""The best policy that ignores the context: a ranking of the actions for each step and state."""

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.planning.induction import backups, occupancy, plan
from tailorplan.planning.mdps import MDPs
from tailorplan.values.tabular.model import Model

_IMPROVEMENTS = 6


def best_blind(model: Model, episodes: Episodes) -> np.ndarray:
    """(H, S, A) the merits that the model likes best, for a sample of these cases.

    Cases sort themselves into states, so this is no MDP. Each sweep goes back from the last step, and ranks
    the actions by their advantage among the cases that reach the state. Changing one step at a time
    never loses value, where changing all at once can cycle.
    """
    size = next(model.blocks(len(episodes))).stop
    sample = np.random.default_rng(0).choice(len(episodes), size, replace=False)
    mdps = model.mdps(episodes.contexts[sample], episodes.eligible[sample])
    start, merit = episodes.state[episodes.first[sample]], np.zeros(mdps.shape)
    penalty = np.zeros(mdps.shape) if model.penalty is None else model.penalty
    values, reach = plan(mdps, bonus=-penalty).values, np.ones((*mdps.shape[:2], size))
    deciding = mdps.permitted.any(1) & ~mdps.terminal[:, None]
    for _ in range(_IMPROVEMENTS):
        for h in reversed(range(len(merit))):
            q = backups(mdps, values, np.array([h])) - penalty[h, ..., None]
            advantage = q - np.where(mdps.permitted, q, q.min()).max(2, keepdims=True)
            merit[h] = _mean_where_open(advantage, reach[h, None] + 1e-6, mdps)[0]
            taken = np.take_along_axis(q, first_open(merit[h, None], mdps.permitted)[:, :, None], 2)
            values[h, :-1] = np.where(deciding, taken[0, :, 0], values[h, :-1])
        reach = occupancy(mdps, first_open(merit, mdps.permitted), start)
    return merit


def _mean_where_open(by_case: np.ndarray, weight: np.ndarray, mdps: MDPs) -> np.ndarray:
    weight = weight[:, :, None] * mdps.permitted
    return (by_case * weight).sum(-1) / np.maximum(weight.sum(-1), 1e-12)


def first_open(merit: np.ndarray, permitted: np.ndarray) -> np.ndarray:
    """(H, S, n or 1) each case's permitted action of highest merit."""
    return np.where(permitted, merit[..., None], -np.inf).argmax(2)
