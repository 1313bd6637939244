"""The posterior regret of any action values."""

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import Schema
from tailorplan.learners.action_values import ActionValues
from tailorplan.learners.tabular.bound import DRAWS, PosteriorRegret, posterior_regret

_EPISODES = 200


def regret_of(learned: ActionValues, schema: Schema, episodes: Episodes) -> PosteriorRegret:
    """What the chosen actions lose in each draw, summed over an episode like the logged ones.

    A tabular model plans in each draw instead, and so also counts the states that the log seldom reaches.
    """
    if (model := learned.table_model) is not None:
        return posterior_regret(model, episodes, model.draws(DRAWS, 0))
    steps = 1 / (1 - schema.discount) if schema.ongoing else schema.space.horizon
    # The widest gap between two returns, rounded up so that it reveals no one case.
    widest = float(2 ** np.ceil(np.log2(steps * np.ptp(np.append(episodes.reward, 0)) + 1e-300)))
    episodes = episodes.take(np.random.default_rng(0).permutation(len(episodes))[:_EPISODES])
    obs = learned.situate(*schema.situations(episodes))
    drawn = np.where(learned.offered(obs), learned.drawn_penalised(obs), -np.inf)
    lost = drawn.max(2) - drawn[:, np.arange(len(obs)), learned.choose(obs).actions]
    regrets = lost.mean(1) * steps if schema.ongoing else lost @ schema.discount**obs.step / len(episodes)
    return PosteriorRegret(regrets, widest)
