"""The behaviour policy behind a log: the probabilities of its actions, and of staying under observation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from tailorplan.data.episodes import Episodes
from tailorplan.data.transitions import Transitions, standardised
from tailorplan.off_policy.probabilities import Choices, least_probability, out_of_fold
from tailorplan.regression.columns import indicators

_IMPOSSIBLE_Z = 6.0
_MOST_LABELS = 12
_MARKOV_ROWS = 4000  # or one for each episode


@dataclass(frozen=True, eq=False)
class MarkovBehaviour:
    """The behaviour policy as far as step, state and context tell it: a cell's odds times a case's."""

    by_cell: np.ndarray  # (H, S, A) logarithms, float32
    by_case: np.ndarray  # (n, A) likewise

    def table(self, cases: np.ndarray, permitted: np.ndarray) -> np.ndarray:
        """(H, S, A, k) probabilities for k cases, with `permitted` (S, A, k or 1)."""
        tilt = np.where(permitted, self.by_case[cases].T, np.float32(-100))
        return softmax(self.by_cell[..., None] + tilt, axis=2)


@dataclass(frozen=True, eq=False)
class Behaviour:
    """Logged propensities are used. Missing ones, and the censoring, are estimated out of `fold`."""

    rows: Transitions
    fold: np.ndarray  # (n,)
    seed: int
    classifier: Any = None  # the user's, for the propensities

    @cached_property
    def contradicted(self) -> bool:
        """Whether the logged propensities cannot be true, and are replaced."""
        return _contradicted(self.rows.episodes)

    @cached_property
    def estimated(self) -> np.ndarray:
        """(m,) bool: the propensity is an estimate."""
        return np.isnan(self.rows.episodes.propensity) | self.contradicted

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(m, A) each action's estimated probability."""
        rows, actions = self.rows, self._actions
        if self.estimated.any() or not rows.has_only_states:
            return out_of_fold(actions, rows.known.values, rows.known.relevance, self.seed, self.classifier)
        scores = (
            self.markov.by_cell[rows.stage, rows.episodes.state] + self.markov.by_case[rows.episodes.case]
        )
        return actions.among_open(softmax(scores, axis=1))

    @cached_property
    def propensity(self) -> np.ndarray:
        """(m,) the logged action's probability, logged or else estimated."""
        episodes = self.rows.episodes
        guess = np.maximum(self.probability_of(episodes.action), self.floor)
        return np.where(self.estimated, guess, episodes.propensity)

    @property
    def floor(self) -> float:
        return least_probability(len(self.rows.schema.space.actions))

    def probability_of(self, action: np.ndarray) -> np.ndarray:
        """(m,) the estimated probability of each row's `action`; 0 for -1."""
        return self.probabilities[np.arange(len(action)), action] * (action >= 0)

    @cached_property
    def markov(self) -> MarkovBehaviour:
        contexts, actions = self.rows.contexts, self._actions
        by_case = np.zeros((len(contexts.values), actions.shape[2]), np.float32)
        if width := len(contexts.relevance):
            x, relevance = actions.inputs(contexts.values[self.rows.episodes.case], contexts.relevance)
            in_a_typical_cell = np.tile(x[:, width:].mean(0), (len(by_case), 1))
            sample = np.random.default_rng(0).permutation(len(x))[: max(len(by_case), _MARKOV_ROWS)]
            fit = actions.fit(x, relevance, sample, self.seed)
            tilted = fit.probabilities(np.column_stack([contexts.values, in_a_typical_cell])) + 1e-9
            by_case[:] = np.log(tilted / tilted.mean(0))
        return MarkovBehaviour(np.log(actions.shares()).swapaxes(0, 1).astype(np.float32), by_case)

    @cached_property
    def stay(self) -> np.ndarray:
        """(m,) the probability that an episode which goes on is still observed at its next step."""
        rows, episodes = self.rows, self.rows.episodes
        stay, going = np.ones(len(rows)), np.flatnonzero((rows.followed | rows.lost) & rows.followed_up)
        if not rows.lost[going].any():
            return stay
        latest = episodes.next_state if (episodes.next_state[going] >= 0).all() else episodes.state
        choices = Choices(
            (len(rows.stages), len(rows.schema.space.states), 2),
            rows.stage[going],
            latest[going],
            np.ones((len(going), 2), bool),
            rows.followed[going].astype(int),
            self.fold[episodes.case[going]],
        )
        known = rows.present if rows.schema.ongoing else rows.known  # a history would betray the calendar
        taken, paid = indicators(episodes.action[going], _MOST_LABELS), episodes.reward[going, None]
        x = np.column_stack([known.values[going], taken, standardised(paid)]).astype(np.float32)
        relevance = np.append(known.relevance, np.full(taken.shape[1] + 1, 2.0))
        stay[going] = out_of_fold(choices, x, relevance, self.seed)[:, 1]
        return np.maximum(stay, least_probability(2))

    @cached_property
    def observed(self) -> np.ndarray:
        """(m,) weights that make the rows whose sequel is known stand for all."""
        return ~self.rows.lost * self.rows.followed_up / np.where(self.rows.followed, self.stay, 1)

    @cached_property
    def _actions(self) -> Choices:
        rows, episodes = self.rows, self.rows.episodes
        _, n_states, n_actions = rows.schema.space.shape
        open_ = rows.bare.permitted | (episodes.action[:, None] == np.arange(n_actions))
        shape = n_states, len(rows.stages), n_actions
        return Choices(shape, episodes.state, rows.stage, open_, episodes.action, self.fold[episodes.case])


def _contradicted(episodes: Episodes) -> bool:
    """True propensities give 1[action = a] / propensity a mean of at most 1, for every action a."""
    known = ~np.isnan(episodes.propensity)
    action, inverse = episodes.action[known], 1 / episodes.propensity[known]
    excess = np.bincount(action, inverse) - len(known)
    spread = np.sqrt(np.bincount(action, inverse**2))
    return bool(((excess > _IMPOSSIBLE_Z * spread) & (excess > 0.1 * len(known))).any())
