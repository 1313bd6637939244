"""The best policy that ignores the context, by a fitted model."""

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.planning.context_free import best_context_free
from tailorplan.values.tabular.model import Model


def best_blind(model: Model, episodes: Episodes) -> np.ndarray:
    """(H, S, A) the merits that the model likes best, for a sample of these cases."""
    size = next(model.blocks(len(episodes))).stop
    sample = np.random.default_rng(0).choice(len(episodes), size, replace=False)
    mdps = model.mdps(episodes.contexts[sample], episodes.eligible[sample])
    return best_context_free(mdps, episodes.state[episodes.first[sample]], model.penalty)
