"""The posterior regret of any action values."""

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.ranges import envelope
from tailorplan.data.schema import Schema
from tailorplan.learners.action_values import ActionValues
from tailorplan.learners.tabular.bound import DRAWS, FEWEST_TRIES, PosteriorRegret, posterior_regret

_EPISODES = 200
_UNSUPPORTED = 0.05  # the share of episodes in which the log may fail to show an action


def regret_of(learned: ActionValues, schema: Schema, episodes: Episodes) -> PosteriorRegret:
    """What the chosen actions lose in each draw, summed over an episode like the logged ones.

    A tabular model plans in each draw instead, and so also counts the states that the log seldom reaches.
    Other draws know only the logged histories. Those stand for the best policy's only if the log is long
    enough to show every sequence of actions, and practice rules none out. Otherwise there is no bound.
    """
    if (model := learned.table_model) is not None:
        return posterior_regret(model, episodes, model.draws(DRAWS, 0))
    steps = 1 / (1 - schema.discount) if schema.ongoing else schema.space.horizon
    returns = steps * episodes.reward if schema.ongoing else episodes.discounted(schema.discount)
    widest = float(np.ptp(envelope(returns, episodes.case if schema.ongoing else np.arange(len(returns)))))
    some = episodes.take(np.random.default_rng(0).permutation(len(episodes))[:_EPISODES])
    obs = learned.situate(*schema.situations(some))
    offered = learned.offered(obs)
    log_sequences = steps * np.log(offered.sum(1).clip(1)).mean()
    unsupported = np.bincount(some.case, (offered & np.isneginf(learned.values(obs))).any(1)) > 0
    if log_sequences > np.log(len(episodes) / FEWEST_TRIES) or unsupported.mean() > _UNSUPPORTED:
        return PosteriorRegret(np.empty(0), widest or np.inf)
    drawn = np.where(offered, learned.drawn_penalised(obs), -np.inf)
    lost = drawn.max(2) - drawn[:, np.arange(len(obs)), learned.choose(obs).actions]
    regrets = lost.mean(1) * steps if schema.ongoing else lost @ schema.discount**obs.step / len(some)
    return PosteriorRegret(regrets, widest or np.inf)
