"""How the log came about: the probabilities of its actions, and of staying under observation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import Schema
from tailorplan.evaluation.chances import Choices, Logit, fit_logit, out_of_fold, standardised

_IMPOSSIBLE_Z = 6.0


@dataclass(frozen=True, eq=False)
class Practice:
    """n episodes with m rows, and what every estimate needs to know about them."""

    schema: Schema
    episodes: Episodes
    features: np.ndarray  # (n, d) standardised contexts
    group: np.ndarray  # (n,) from 0: the cluster, or else the episode
    habit: Logit  # actions by state, step and context
    chances: np.ndarray  # (m, A) each action's estimated probability
    propensity: np.ndarray  # (m,) the logged action's probability, logged or else estimated
    estimated: np.ndarray  # (m,) bool: the propensity is an estimate
    contradicted: bool  # the logged propensities cannot be true, and were replaced
    kept: np.ndarray  # (m,) bool: the next row is the same episode's
    lost: np.ndarray  # (m,) bool: the episode went on, unobserved
    stay: np.ndarray  # (m,) the probability of `kept` for an episode that goes on

    @cached_property
    def by_step(self) -> list[np.ndarray]:
        """The rows of each step."""
        step = self.episodes.step
        ends = np.cumsum(np.bincount(step, minlength=self.schema.space.horizon))
        return np.split(np.argsort(step, kind="stable"), ends[:-1])

    @property
    def sees_next_state(self) -> bool:
        """Whether the log says where each censored episode went."""
        return bool((self.episodes.following[self.lost] >= 0).all())


def least_chance(options: int) -> float:
    """Estimated probabilities are raised to this floor."""
    return min(0.01, 0.05 / options)


def habit_table(habit: Logit, features: np.ndarray, permitted: np.ndarray) -> np.ndarray:
    """(H, S, A, n) logged practice as a policy, for features (n, d) and `permitted` (S, A, n or 1)."""
    table = habit.table.swapaxes(0, 1)[..., None].astype(np.float32)
    tilt = np.where(permitted, (features @ habit.slopes).T, -100).astype(np.float32)
    return softmax(table + tilt, axis=2)


def study(schema: Schema, episodes: Episodes, fold: np.ndarray, seed: int) -> Practice:
    """Use the logged propensities, and estimate the missing ones and the censoring out of `fold` (n,)."""
    (horizon, n_states, n_actions), rows = schema.space.shape, np.arange(len(episodes.step))
    features = standardised(episodes.contexts).astype(np.float32)
    open_ = schema.allowed[episodes.state] & episodes.eligible[episodes.case]
    open_[rows, episodes.action] = True
    kept = np.append(np.diff(episodes.case) == 0, False)

    def actions(*more: np.ndarray) -> Choices:
        inputs = np.column_stack([features[episodes.case], *more])
        shape = (n_states, horizon, n_actions)
        return Choices(shape, episodes.state, episodes.step, inputs, open_, episodes.action)

    habit = fit_logit(plain := actions(), rows)
    contradicted = _contradicted(episodes)
    estimated = np.isnan(episodes.propensity) | contradicted
    if estimated.any():
        # Practice tends to stay with an action, or to react to the last result.
        past = np.column_stack([_indicators(episodes.action), standardised(episodes.reward[:, None])])
        past = np.roll(past * kept[:, None], 1, axis=0).astype(np.float32)
        chances = out_of_fold(actions(past), fold[episodes.case], seed)
    else:
        chances = habit.predict(plain, rows).astype(np.float32)
    guess = np.maximum(chances[rows, episodes.action], least_chance(n_actions))

    over = np.append(schema.space.is_terminal, [False, True])[episodes.following]  # UNKNOWN, then ENDED
    lost = ~kept & ~over & episodes.censored[episodes.case] & (episodes.step < horizon - 1)
    return Practice(
        schema=schema,
        episodes=episodes,
        features=features,
        group=episodes.groups,
        habit=habit,
        chances=chances,
        propensity=np.where(estimated, guess, episodes.propensity),
        estimated=estimated,
        contradicted=contradicted,
        kept=kept,
        lost=lost,
        stay=_stay(schema, episodes, features, kept, lost, fold, seed),
    )


def _contradicted(episodes: Episodes) -> bool:
    """True propensities give 1[action = a] / propensity a mean of at most 1, for every action a."""
    known = ~np.isnan(episodes.propensity)
    action, inverse = episodes.action[known], 1 / episodes.propensity[known]
    excess = np.bincount(action, inverse) - len(known)
    spread = np.sqrt(np.bincount(action, inverse**2))
    return bool(((excess > _IMPOSSIBLE_Z * spread) & (excess > 0.1 * len(known))).any())


def _stay(
    schema: Schema,
    episodes: Episodes,
    features: np.ndarray,
    kept: np.ndarray,
    lost: np.ndarray,
    fold: np.ndarray,
    seed: int,
) -> np.ndarray:
    stay, rows = np.ones(len(kept)), np.flatnonzero(kept | lost)
    if not lost.any():
        return stay
    horizon, n_states, _ = schema.space.shape
    latest = episodes.following if (episodes.following[rows] >= 0).all() else episodes.state
    inputs = [
        features[episodes.case[rows]],
        _indicators(episodes.action[rows]),
        standardised(episodes.reward[rows, None]),
    ]
    choices = Choices(
        (horizon, n_states, 2),
        episodes.step[rows],
        latest[rows],
        np.column_stack(inputs),
        np.ones((len(rows), 2), bool),
        kept[rows].astype(int),
    )
    stay[rows] = out_of_fold(choices, fold[episodes.case[rows]], seed)[:, 1]
    return np.maximum(stay, least_chance(2))


def _indicators(action: np.ndarray, most: int = 12) -> np.ndarray:
    """(m, up to `most`) a column for each of the commonest actions."""
    return action[:, None] == commonest(action, most)


def commonest(codes: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` of the codes that occur, the commonest first."""
    counts = np.bincount(codes)
    return np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))]
