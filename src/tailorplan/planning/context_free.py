"""The best policy that ignores the context: a ranking of the actions for each step and state."""

import numpy as np

from tailorplan.planning.induction import backups, occupancy, plan
from tailorplan.planning.mdps import MDPs

_FLOOR = 1e-6  # of occupancy, so that a state which the policy never reaches gets a sensible action too


def best_context_free(
    mdps: MDPs,
    start: np.ndarray,
    penalty: np.ndarray | None = None,
    guess: np.ndarray | None = None,
    sweeps: int = 6,
) -> np.ndarray:
    """(H, S, A) the actions' scores for cases that begin in `start` (n,), less any `penalty` (H, S, A).

    Cases sort themselves into states, so this is no MDP. Each sweep goes back from the last step, and ranks
    the actions by their advantage among the cases that reach the state. Changing one step at a time
    never loses value, where changing all at once can cycle. The search begins at the scores `guess`, or else
    weighs all cases alike in every state.
    """
    score = np.zeros(mdps.shape) if guess is None else guess.copy()
    penalty = np.zeros(mdps.shape) if penalty is None else penalty
    values, reach = plan(mdps, bonus=-penalty).values, np.ones((*mdps.shape[:2], len(start)))
    deciding = mdps.permitted.any(1) & ~mdps.terminal[:, None]
    for sweep in range(sweeps):
        if sweep or guess is not None:
            reach = occupancy(mdps, first_open(score, mdps.permitted), start)
        for h in reversed(range(len(score))):
            q = backups(mdps, values, np.array([h])) - penalty[h, ..., None]
            advantage = q - np.where(mdps.permitted, q, q.min()).max(2, keepdims=True)
            weight = (reach[h, :, None] + _FLOOR) * mdps.permitted
            score[h] = (advantage[0] * weight).sum(-1) / np.maximum(weight.sum(-1), 1e-12)
            taken = np.take_along_axis(q, first_open(score[h, None], mdps.permitted)[:, :, None], 2)
            values[h, :-1] = np.where(deciding, taken[0, :, 0], values[h, :-1])
    return score


def first_open(score: np.ndarray, permitted: np.ndarray) -> np.ndarray:
    """(H, S, n or 1) each case's permitted action of highest score."""
    return np.where(permitted, score[..., None], -np.inf).argmax(2)
