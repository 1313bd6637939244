"""Which moves a model may give a positive probability."""

import numpy as np

from tailorplan.episodes import ENDED, UNKNOWN, Episodes
from tailorplan.planning.mdps import Support
from tailorplan.space import Space

_UNSEEN = -3.0


def find_support(space: Space, episodes: Episodes) -> tuple[Support, np.ndarray]:
    """The moves seen from each state under any action, and (E,) the log-probability that each is possible."""
    _, n_states, n_actions = space.shape
    known = episodes.following != UNKNOWN
    state, action, following = episodes.state[known], episodes.action[known], episodes.following[known]
    following = np.where(following == ENDED, n_states, following)
    leads = np.zeros((n_states, n_states + 1), bool)
    leads[state, following] = True
    leads[~leads.any(1) & ~space.is_terminal, n_states] = True
    source, target = np.nonzero(leads)
    pairs = source[:, None] * n_actions + np.arange(n_actions)
    support = Support.of(n_states, n_actions, pairs.ravel(), np.repeat(target, n_actions))
    prior = np.full(len(support), _UNSEEN)
    prior[support.find(state * n_actions + action, following)] = 0
    return support, prior
