"""What to try in a simulator with measurements: follow a draw of the action values (Thompson, 1933)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailorplan.data.observations import Observations, Past, joined
from tailorplan.data.schema import Schema
from tailorplan.environments.recording import Turn
from tailorplan.environments.rollout import Choose
from tailorplan.environments.simulator import encoded
from tailorplan.learners.action_values import ActionValues

_NOISE = np.array([0.1, 0.25, 0.5])  # the probability of a uniform action at each step, by episode


@dataclass(frozen=True, eq=False)
class Thompson:
    """A behaviour for `rollout`. Episodes take turns among the draws, and among levels of noise.

    Random actions all along the way let the next fit compare the actions where a good policy goes.
    """

    schema: Schema
    learned: ActionValues
    draws: Sequence[ActionValues]

    def __call__(self, contexts: np.ndarray, ids: np.ndarray) -> Choose:
        drawn, noise = ids % len(self.draws), _NOISE[ids // len(self.draws) % len(_NOISE), None]
        rows = _RowsSoFar(self.learned, len(ids))

        def choose(turn: Turn) -> np.ndarray:
            k, n_actions = turn.mask.shape
            everything, step = np.ones_like(turn.mask), np.full(k, turn.step)
            measured = encoded(self.schema.measured, turn.measurements, step)
            obs = Observations(contexts[turn.cases], everything, turn.states, step, turn.mask, measured)
            obs, best = rows.situated(obs, turn), np.empty(k, np.int64)
            for draw in np.unique(drawn[turn.cases]):
                mine = drawn[turn.cases] == draw
                best[mine] = self.draws[draw].choose(obs.take(mine)).actions
            uniform = turn.mask / turn.mask.sum(1, keepdims=True).clip(1)
            return (1 - noise[turn.cases]) * np.eye(n_actions)[best] + noise[turn.cases] * uniform

        return choose


class _RowsSoFar:
    """A group's rows, kept only for action values that read them."""

    def __init__(self, learned: ActionValues, n: int) -> None:
        self._learned, self._newest = learned, np.full(n, -1)
        self._obs: Observations | None = None
        self._past = Past.unknown(0)

    def situated(self, obs: Observations, turn: Turn) -> Observations:
        """This turn's rows, with their history."""
        k, previous = len(obs), self._newest[turn.cases]
        past = Past.unknown(k)
        if self._obs is not None and self._learned.uses_history:
            old = self._past
            old.action[previous], old.reward[previous] = turn.last_actions, turn.last_rewards
            past = Past(
                np.r_[old.previous, previous], np.r_[old.action, past.action], np.r_[old.reward, past.reward]
            )
            obs = joined([self._obs, obs])
        self._obs, self._past, self._newest[turn.cases] = obs, past, np.arange(len(obs) - k, len(obs))
        return self._learned.situate(obs, past).take(slice(-k, None))
