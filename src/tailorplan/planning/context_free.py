"""The best policy that ignores the context: a ranking of the actions for each step and state."""

import numpy as np

from tailorplan.planning.induction import backups, occupancy, plan
from tailorplan.planning.mdps import MDPs

_SWEEPS = 6


def best_context_free(mdps: MDPs, start: np.ndarray, penalty: np.ndarray | None = None) -> np.ndarray:
    """(H, S, A) the actions' merits at a local optimum, for cases that begin in the states `start` (n,).

    Cases sort themselves into states, so this is no MDP. Each sweep goes back from the last step, and ranks
    the actions by their advantage among the cases that reach the state. Changing one step at a time
    never loses value, where changing all at once can cycle. `penalty` (H, S, A) lowers the rewards.
    """
    merits = np.zeros(mdps.shape)
    penalty = np.zeros(mdps.shape) if penalty is None else penalty
    values, reach = plan(mdps, bonus=-penalty).values, np.ones((*mdps.shape[:2], len(mdps)))
    deciding = mdps.permitted.any(1) & ~mdps.terminal[:, None]
    for _ in range(_SWEEPS):
        for h in reversed(range(len(merits))):
            q = backups(mdps, values, np.array([h])) - penalty[h, ..., None]
            advantage = q - np.where(mdps.permitted, q, q.min()).max(2, keepdims=True)
            merits[h] = _mean_where_open(advantage, reach[h, None] + 1e-6, mdps)[0]
            taken = np.take_along_axis(q, first_open(merits[h, None], mdps.permitted)[:, :, None], 2)
            values[h, :-1] = np.where(deciding, taken[0, :, 0], values[h, :-1])
        reach = occupancy(mdps, first_open(merits, mdps.permitted), start)
    return merits


def first_open(merits: np.ndarray, permitted: np.ndarray) -> np.ndarray:
    """(H, S, n or 1) each case's permitted action of highest merit."""
    return np.where(permitted, merits[..., None], -np.inf).argmax(2)


def _mean_where_open(by_case: np.ndarray, weight: np.ndarray, mdps: MDPs) -> np.ndarray:
    weight = weight[:, :, None] * mdps.permitted
    return (by_case * weight).sum(-1) / np.maximum(weight.sum(-1), 1e-12)
