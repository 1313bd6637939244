"""Contextual Gymnasium environments, made from a batched one or from a function of the context."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tailorplan.environments.batched import Environment
from tailorplan.environments.gym_spaces import time_limit
from tailorplan.errors import InputError

Step = tuple[dict[str, Any], Any, bool, bool, dict[str, Any]]


class SingleCase(gym.Env):
    """A batched environment without masks, one case at a time. It truncates at the horizon."""

    def __init__(self, batched: Environment) -> None:
        self._batched = batched
        self.horizon, n_states, n_actions = batched.space.shape
        self.action_space = spaces.Discrete(n_actions)
        self.observation_space = _observations(batched.width, spaces.Discrete(n_states))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        start = self._batched.reset(1, self.np_random)
        self._context, self._steps = start.contexts[0], 0
        return {"context": self._context.copy(), "obs": start.states[0]}, {}

    def step(self, action: Any) -> Step:
        outcome = self._batched.step(np.zeros(1, np.int64), np.array([action]), self.np_random)
        self._steps += 1
        seen, ended = {"context": self._context.copy(), "obs": outcome.states[0]}, bool(outcome.terminated[0])
        return seen, float(outcome.rewards[0]), ended, not ended and self._steps == self.horizon, {}


def contextual(make: Callable[[Any], gym.Env], contexts: Any) -> gym.Env:
    """A Gymnasium environment that draws a context for each episode, and runs `make(context)`.

    Args:
        make: Builds an environment from one context. Its spaces must be the same for every context.
        contexts: A function from a NumPy generator to one context (a number or a vector), or a list of
            contexts to draw from with equal probability.

    Returns:
        An environment whose observations are {"context": the context, "obs": the inner observation}.

    Examples:
        >>> import gymnasium as gym
        >>> import tailorplan as tp
        >>> lakes = tp.contextual(lambda rate: gym.make("FrozenLake-v1", success_rate=rate), [0.5])
        >>> lakes.reset(seed=0)[0]
        {'context': array([0.5]), 'obs': 0}
    """
    if callable(contexts):
        return _Contextual(make, contexts)
    listed = _numbers(contexts)
    if not listed.ndim or not len(listed):
        raise InputError(f"`contexts` must list at least one context, or be a function; found {contexts!r}.")
    rows = np.asarray(contexts)
    return _Contextual(make, lambda rng: rows[rng.integers(len(rows))])


class _Contextual(gym.Env):
    def __init__(self, make: Callable[[Any], gym.Env], draw: Callable[[np.random.Generator], Any]) -> None:
        self._make, self._draw = make, draw
        self._build(np.random.default_rng(0))
        self.action_space, self._states = self._env.action_space, self._env.observation_space
        self.observation_space = _observations(len(self._context), self._states)
        self.horizon = time_limit(self._env)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._env.close()
        self._build(self.np_random)
        found = self._env.observation_space, self._env.action_space
        if found != (self._states, self.action_space):
            raise InputError(
                f"The context {self._context.tolist()} gave an environment with the spaces {found}, but "
                f"another gave {self._states, self.action_space}. Use the same spaces for every context."
            )
        state, info = self._env.reset(seed=int(self.np_random.integers(2**31)), options=options)
        return {"context": self._context.copy(), "obs": state}, info

    def step(self, action: Any) -> Step:
        state, reward, terminated, truncated, info = self._env.step(action)
        return {"context": self._context.copy(), "obs": state}, reward, terminated, truncated, info

    def close(self) -> None:
        self._env.close()

    def _build(self, rng: np.random.Generator) -> None:
        context = self._draw(rng)
        self._context, self._env = _numbers(context).ravel(), self._make(context)
        if not isinstance(self._env, gym.Env):
            raise InputError(f"`make` must return a Gymnasium environment, found {type(self._env).__name__}.")


def _numbers(context: Any) -> np.ndarray:
    try:
        return np.array(context, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"A context must be a number or a vector of numbers: {error}.") from error


def _observations(width: int, states: gym.Space) -> spaces.Dict:
    return spaces.Dict({"context": spaces.Box(-np.inf, np.inf, (width,), np.float64), "obs": states})
