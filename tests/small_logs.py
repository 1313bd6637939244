"""A two-state problem whose answer is known, as logs of any size."""

import numpy as np

import tailorplan as tp
from tailorplan.data.episodes import UNKNOWN, Episodes
from tailorplan.data.schema import Schema


def chance_of_high(x, action):
    """Action 1 suits a positive first feature, and action 0 a negative one."""
    return 0.5 + 0.4 * x[..., 0] * (2 * action - 1)


def switch_log(n, horizon=3, width=2, seed=0):
    """State 1 pays 1, and state 0 nothing. Actions are random, and matter only through the next state."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (n, max(width, 1)))
    action = rng.integers(2, size=(n, horizon))
    next_state = (rng.random((n, horizon)) < chance_of_high(x[:, None], action)).astype(np.int64)
    state = np.column_stack([np.zeros(n, np.int64), next_state[:, :-1]])
    next_state[:, -1] = UNKNOWN
    episodes = Episodes(
        contexts=x[:, :width],
        eligible=np.ones((n, 2), bool),
        lengths=np.full(n, horizon),
        censored=np.zeros(n, bool),
        ids=np.arange(n),
        cluster=None,
        step=np.tile(np.arange(horizon), n),
        state=state.ravel(),
        action=action.ravel(),
        reward=state.ravel() + rng.normal(0, 0.1, n * horizon),
        next_state=next_state.ravel(),
        propensity=np.full(n * horizon, 0.5),
    )
    return tp.Log(Schema.numeric(tp.Space(2, 2, horizon, start=0), width), episodes)
