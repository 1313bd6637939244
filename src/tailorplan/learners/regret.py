"""The posterior regret of any action values, from their draws alone."""

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import Schema
from tailorplan.learners.action_values import ActionValues

_EPISODES = 200


def drawn_regrets(learned: ActionValues, schema: Schema, episodes: Episodes) -> tuple[np.ndarray, float]:
    """(draws,) what the chosen actions lose in each draw, summed over an episode like the logged ones.

    The second result is the widest gap between two returns, rounded up so that it tells of no one case.
    """
    steps = 1 / (1 - schema.discount) if schema.ongoing else schema.space.horizon
    widest = float(2 ** np.ceil(np.log2(steps * np.ptp(np.append(episodes.reward, 0)) + 1e-300)))
    episodes = episodes.take(np.random.default_rng(0).permutation(len(episodes))[:_EPISODES])
    obs = learned.situate(*schema.situations(episodes))
    drawn = np.where(learned.offered(obs), learned.drawn_penalised(obs), -np.inf)
    lost = drawn.max(2) - drawn[:, np.arange(len(obs)), learned.choose(obs).actions]
    if schema.ongoing:
        return lost.mean(1) * steps, widest
    return lost @ schema.discount**obs.step / len(episodes), widest
