"""An MDP with no context, given by its tables, with exact values."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np


@dataclass(frozen=True, eq=False)
class Tables:
    """An MDP as a list of outcomes, sorted by pair. Next state S is the end of the episode."""

    pair: np.ndarray  # (E,) state * A + action
    probability: np.ndarray  # (E,)
    next_state: np.ndarray  # (E,)
    reward: np.ndarray  # (E,)
    start: np.ndarray  # (S,) probabilities
    horizon: int
    noise: float = 0.0  # the reward's standard deviation about an outcome's
    behaviour: np.ndarray | None = None  # (S, A) past practice, if the problem comes with one

    @property
    def shape(self):
        return self.horizon, len(self.start), (self.pair[-1] + 1) // len(self.start)

    def backup(self, values):
        """(S, A) from the next step's values (S,)."""
        ahead = self.reward + np.append(values, 0)[self.next_state]
        return np.bincount(self.pair, self.probability * ahead).reshape(self.shape[1:])

    def value(self, policy):
        """The mean return of the probabilities (H, S, A)."""
        values = np.zeros(len(self.start))
        for probabilities in policy[::-1]:
            values = (probabilities * self.backup(values)).sum(1)
        return self.start @ values

    @cached_property
    def optimal(self):
        """(H, S, A) the best policy, as probabilities."""
        policy, values = np.zeros(self.shape), np.zeros(len(self.start))
        for step in reversed(range(self.horizon)):
            q = self.backup(values)
            policy[step], values = np.eye(q.shape[1])[q.argmax(1)], q.max(1)
        return policy

    @cached_property
    def _cumulative(self):
        total = self.probability.cumsum() - self.pair
        return self.pair + total.clip(0, 1)

    def move(self, states, actions, rng):
        """Draw the next states and the rewards."""
        dice = states * self.shape[2] + actions + rng.uniform(1e-7, 1 - 1e-7, len(states))
        drawn = np.searchsorted(self._cumulative, dice)
        return self.next_state[drawn], self.reward[drawn] + self.noise * rng.standard_normal(len(states))


def tabulated(states, n_actions, outcomes, start, horizon, noise=0.0):
    """`outcomes(state, action)` yields (probability, next state or None, reward). `start` maps to weights."""
    place, rows = {state: i for i, state in enumerate(states)}, []
    for pair, (state, action) in enumerate(product(place, range(n_actions))):
        rows += [(pair, p, place.get(to, len(place)), r) for p, to, r in outcomes(state, action) if p > 0]
    weights = np.array([start.get(state, 0.0) for state in place])
    return Tables(*map(np.array, zip(*rows, strict=True)), weights / weights.sum(), horizon, noise)
