"""Gymnasium environments and vector environments, behind the batched protocol."""

import warnings
from collections.abc import Sequence
from itertools import islice
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from tailorplan.data.space import Space
from tailorplan.environments.copying import Trial, copies_of
from tailorplan.environments.protocol import Outcome, Start
from tailorplan.errors import InputError

_SEEDS = 2**31 - 1


class _Adapter:
    """Reads `Discrete` and `Dict(context=Box, obs=Discrete)` observations."""

    def __init__(
        self, env: gym.Env | VectorEnv, observations: gym.Space, actions: gym.Space, horizon: int | None
    ) -> None:
        if not isinstance(actions, spaces.Discrete):
            raise InputError(
                f"The action space must be Discrete, found {actions}. Wrap the environment to offer a short "
                "list of actions, with gymnasium.wrappers.DiscretizeAction or TransformAction."
            )
        states, self._context_space = observations, None
        if isinstance(observations, spaces.Dict) and set(observations) == {"context", "obs"}:
            states, self._context_space = observations["obs"], observations["context"]
        if not isinstance(states, spaces.Discrete) or not _numeric(self._context_space):
            raise InputError(
                "The observation space must be Discrete, or Dict(context=Box, obs=Discrete), found "
                f"{observations}. Wrap the environment in gymnasium.wrappers.TransformObservation: put "
                "what is fixed for an episode in `context`, and number (or bin) the rest as `obs`."
            )
        horizon = (
            horizon or getattr(env.spec, "max_episode_steps", None) or getattr(env.unwrapped, "horizon", None)
        )
        if horizon is None:
            raise InputError(
                "The environment has no time limit, so give `horizon`: the most steps in an episode."
            )
        self._first_state, self._first_action = int(states.start), int(actions.start)
        self.space = Space(_labels(states), _labels(actions), horizon)
        self.width = 0 if self._context_space is None else spaces.flatdim(self._context_space)
        self._contexts = np.empty((0, self.width))
        self._rng: np.random.Generator | None = None

    def _start(self, seen: Sequence[Any], masks: Sequence[Any]) -> Start:
        self._contexts, states = self._read(seen)
        return Start(self._contexts, states, self._masks(masks))

    def _outcome(self, cases: np.ndarray, results: Sequence[tuple]) -> Outcome:
        seen, rewards, terminated, truncated, masks = zip(*results, strict=True)
        contexts, states = self._read(seen)
        ended = np.array(terminated, bool)
        # Environments often blank their last observation, so only running cases are held to their context.
        if (changed := (contexts != self._contexts[cases]) & ~ended[:, None]).any():
            raise InputError(
                f"Feature {changed.any(0).argmax()} of the context changed during an episode. A context is "
                "fixed at `reset`; put what changes into the state, `obs`."
            )
        return Outcome(states, np.array(rewards), ended, np.array(truncated), self._masks(masks))

    def _read(self, seen: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Contexts (k, d) and states (k,)."""
        space = self._context_space
        try:
            if space is None:
                return np.empty((len(seen), 0)), np.array(seen).reshape(len(seen)) - self._first_state
            contexts = [one["context"] for one in seen]
            if isinstance(space, spaces.Dict):
                contexts = [spaces.flatten(space, context) for context in contexts]
            states = np.array([one["obs"] for one in seen]).reshape(len(seen)) - self._first_state
            return np.array(contexts, float).reshape(len(seen), self.width), states
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"The observation {seen[0]!r} does not fit the environment's observation space. "
                "gymnasium.utils.env_checker.check_env says more."
            ) from error

    def _masks(self, masks: Sequence[Any]) -> Any:
        if all(mask is None for mask in masks):
            return None
        return [np.ones(len(self.space.actions)) if mask is None else mask for mask in masks]


class Pool(_Adapter):
    """Separate Gymnasium environments, with one case in each. A pool of one runs case after case.

    With `copies`, the one environment is joined by copies of itself once it has passed its `Trial`.
    They are made as groups need them.
    """

    def __init__(self, envs: Sequence[gym.Env], horizon: int | None, copies: int = 1) -> None:
        super().__init__(envs[0], envs[0].observation_space, envs[0].action_space, horizon)
        self.trial = Trial(envs[0], copies) if copies > 1 else None
        self._envs: list[gym.Env] = list(envs) if self.trial is None else [self.trial]
        self._size, self._alike, self.ignores_seed = len(envs), len(envs) == 1, False
        self._running: list[int] = []
        self._seeds: dict[int, int] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A worker makes the copies that it needs."""
        return vars(self) | {"_envs": self._envs[:1] if self._alike else self._envs}

    def reset(self, n: int, rng: np.random.Generator) -> Start:
        if self.trial is not None and self.trial.verdict is not None:
            self._envs, self._size = [self.trial.env], self.trial.verdict
            self.ignores_seed = self.trial.ignores_seed
            self.trial = self._rng = None
        size, n = self._size, min(n, self._size)
        if n > len(self._envs):
            self._envs += islice(copies_of(self._envs[0]), n - len(self._envs))
        if rng is not self._rng:  # a new block: each environment is seeded at its next reset
            self._rng, self._seeds = rng, dict(enumerate(rng.integers(_SEEDS, size=size).tolist()))
        # Where the environments may differ from each other, a small group takes a random few.
        self._running = list(range(n)) if self._alike or n == size else rng.permutation(size)[:n].tolist()
        results = [self._envs[i].reset(seed=self._seeds.pop(i, None)) for i in self._running]
        return self._start([seen for seen, _ in results], [info.get("action_mask") for _, info in results])

    def step(self, cases: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        results = []
        for case, action in zip(cases.tolist(), actions.tolist(), strict=True):
            *result, info = self._envs[self._running[case]].step(action + self._first_action)
            results.append((*result, info.get("action_mask")))
        return self._outcome(cases, results)


class Vector(_Adapter):
    """A vector environment that can only step all of its lanes at once.

    Every group begins with a full reset. A lane with no running case takes filler steps, which are dropped.
    """

    def __init__(self, env: VectorEnv, horizon: int | None) -> None:
        super().__init__(env, env.single_observation_space, env.single_action_space, horizon)
        self._env = env
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._lanes = np.arange(env.num_envs)
        self._filler = np.zeros(env.num_envs, np.int64)
        warnings.warn(
            f"{type(env).__name__} steps all of its environments at once, so those that finish early take "
            "extra steps, which are neither used nor counted. To keep strictly to the budget, give a plain "
            "SyncVectorEnv, or one environment and `n_jobs`.",
            stacklevel=2,
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a vector environment may own processes, and spreads its own work")

    def reset(self, n: int, rng: np.random.Generator) -> Start:
        seed = None if rng is self._rng else int(rng.integers(_SEEDS - self._env.num_envs))
        self._rng, self._lanes = rng, rng.permutation(self._env.num_envs)[:n]
        seen, masks = self._by_lane(*self._env.reset(seed=seed))
        return self._start([seen[i] for i in self._lanes], [masks[i] for i in self._lanes])

    def step(self, cases: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        lanes, chosen = self._lanes[cases], self._filler.copy()
        chosen[lanes] = actions
        observations, rewards, terminated, truncated, info = self._env.step(chosen + self._first_action)
        seen, masks = self._by_lane(observations, info)
        over = terminated | truncated
        if self._mode == AutoresetMode.SAME_STEP:
            seen = [info["final_obs"][i] if over[i] else one for i, one in enumerate(seen)]
        outcome = self._outcome(
            cases, [(seen[i], rewards[i], terminated[i], truncated[i], masks[i]) for i in lanes]
        )
        if self._mode == AutoresetMode.DISABLED and over.any():
            self._by_lane(*self._env.reset(options={"reset_mask": over}))
        return outcome

    def _by_lane(self, observations: Any, info: dict[str, Any]) -> tuple[list[Any], list[Any]]:
        """Each lane's observation and mask. Its filler becomes an action that the mask opens."""
        masks: list[Any] = [None] * self._env.num_envs
        if "action_mask" in info:
            for lane in np.flatnonzero(info.get("_action_mask", np.ones(len(masks)))):
                masks[lane] = info["action_mask"][lane]
                self._filler[lane] = np.argmax(masks[lane])
        return list(iterate(self._env.observation_space, observations)), masks


def _labels(space: spaces.Discrete) -> int | range:
    return range(int(space.start), int(space.start + space.n)) if space.start else int(space.n)


def _numeric(context: gym.Space | None) -> bool:
    parts = context.values() if isinstance(context, spaces.Dict) else [context]
    return context is None or all(isinstance(part, spaces.Box | spaces.MultiBinary) for part in parts)
