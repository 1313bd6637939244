"""A model's MDPs as dense arrays, for users who want to look inside."""

import numpy as np

from tailorplan.errors import InputError
from tailorplan.learners.tabular.model import Model, over_blocks
from tailorplan.planning.mdps import MDPs

_MAX_NUMBERS = 500_000_000


def dense_arrays(model: Model, contexts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Transitions (n, H, S, A, S) and rewards (n, H, S, A). A terminal state leads to itself, unpaid."""
    support, (horizon, n_states, n_actions) = model.support, model.visits.shape
    if (size := len(contexts) * horizon * n_states**2 * n_actions) > _MAX_NUMBERS:
        raise InputError(
            f"The dense model of {len(contexts):,} cases has {size:,} numbers; the limit is "
            f"{_MAX_NUMBERS:,}. Ask for fewer cases at a time."
        )
    p = np.zeros((len(contexts), horizon, n_states * n_actions, n_states))
    r, named = np.zeros(p.shape[:-1]), support.next_state < n_states

    def work(mdps: MDPs, block: slice) -> None:
        n = block.stop - block.start
        for h in range(horizon):
            p[block, h, support.pair[named], support.next_state[named]] = mdps.probabilities[h][named, :n].T
            r[block, h] = mdps.rewards[h][:, :n].T

    over_blocks(model, contexts, None, work)
    sums = p.sum(-1, keepdims=True)
    np.divide(p, sums, out=p, where=np.abs(sums - 1) < 1e-4)  # undo float32's rounding
    p, r = p.reshape(-1, horizon, n_states, n_actions, n_states), r.reshape(-1, horizon, n_states, n_actions)
    p[:, :, model.terminal], r[:, :, model.terminal] = np.eye(n_states)[model.terminal, None], 0
    return p, r
