"""Gymnasium environments and vector environments, behind the batched protocol."""

import pickle
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from tailorplan.environments.batched import Outcome, Start
from tailorplan.environments.copying import Snapshot, Trial, pickled
from tailorplan.environments.gym_spaces import Reader, time_limit
from tailorplan.errors import InputError

_SEEDS = 2**31 - 1
_RESULTS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}


class Adapter:
    """Reads observations and masks."""

    def __init__(self, env: gym.Env | VectorEnv, horizon: int | None) -> None:
        observations, actions = (
            (env.single_observation_space, env.single_action_space)
            if isinstance(env, VectorEnv)
            else (env.observation_space, env.action_space)
        )
        if (horizon := horizon or time_limit(env)) is None:
            raise InputError(
                "The environment has no time limit, so give `horizon`: the most steps in an episode."
            )
        self.reader = Reader(observations, actions, horizon)
        self.space, self.width = self.reader.space, self.reader.width
        self._first_action = int(self.space.actions[0])
        self._contexts = np.empty((0, self.width))
        self._rng: np.random.Generator | None = None

    def _start(self, seen: Sequence[Any], masks: Sequence[Any]) -> Start:
        self._contexts, states, measurements = self.reader.read(seen)
        return Start(self._contexts, states, self._masks(masks), measurements)

    def _outcome(self, cases: np.ndarray, results: Sequence[tuple]) -> Outcome:
        seen, rewards, terminated, truncated, masks = zip(*results, strict=True)
        contexts, states, measurements = self.reader.read(seen)
        ended = np.array(terminated, bool)
        # Environments often blank their last observation, so only running cases are held to their context.
        if (changed := (contexts != self._contexts[cases]) & ~ended[:, None]).any():
            raise InputError(
                f"Feature {changed.any(0).argmax()} of the context changed during an episode. A context is "
                "fixed at `reset`; put what changes under another key, such as `obs`."
            )
        return Outcome(
            states, np.array(rewards), ended, np.array(truncated), self._masks(masks), measurements
        )

    def _masks(self, masks: Sequence[Any]) -> Any:
        if all(mask is None for mask in masks):
            return None
        return [np.ones(len(self.space.actions)) if mask is None else mask for mask in masks]


class Pool(Adapter):
    """Separate Gymnasium environments, with one case in each. A pool of one runs case after case.

    With `copies`, the one environment is joined by copies of itself once it has passed its `Trial`.
    They are made as groups need them.
    """

    def __init__(self, env: gym.Env | SyncVectorEnv, horizon: int | None, copies: int) -> None:
        super().__init__(env, horizon)
        envs = list(env.envs) if isinstance(env, VectorEnv) else [env]
        self.trial = Trial(envs[0], copies) if copies > 1 else None
        self._envs: list[gym.Env] = envs if self.trial is None else [self.trial]
        self._size, self._alike, self.ignores_seed = len(envs), len(envs) == 1, False
        self._running: list[int] = []
        self._seeds: dict[int, int] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A worker makes the copies that it needs."""
        return vars(self) | {"_envs": pickled(self._envs[:1] if self._alike else self._envs)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _envs=pickle.loads(state["_envs"]))

    def reset(self, n: int, rng: np.random.Generator) -> Start:
        if self.trial is not None and self.trial.verdict is not None:
            self._envs, self._size = [self.trial.env], self.trial.verdict
            self.ignores_seed = self.trial.ignores_seed
            self.trial = self._rng = None
        size, n = self._size, min(n, self._size)
        if n > len(self._envs):
            self._envs += islice(Snapshot(self._envs[0]).copies(), n - len(self._envs))
        if rng is not self._rng:  # a new block: each environment is seeded at its next reset
            self._rng, self._seeds = rng, dict(enumerate(rng.integers(_SEEDS, size=size).tolist()))
        # Where the environments may differ from each other, a small group takes a random few.
        self._running = list(range(n)) if self._alike or n == size else rng.permutation(size)[:n].tolist()
        results = [
            _checked(self._envs[i].reset(seed=self._seeds.pop(i, None)), "reset") for i in self._running
        ]
        return self._start([seen for seen, _ in results], [_mask(*result) for result in results])

    def step(self, cases: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        results = []
        for case, action in zip(cases.tolist(), actions.tolist(), strict=True):
            env = self._envs[self._running[case]]
            *result, info = _checked(env.step(action + self._first_action), "step")
            results.append((*result, _mask(result[0], info)))
        return self._outcome(cases, results)


class Vector(Adapter):
    """A vector environment that can only step all of its sub-environments at once.

    Every group begins with a full reset. A sub-environment with no case takes filler steps, which are
    dropped.
    """

    def __init__(self, env: VectorEnv, horizon: int | None) -> None:
        super().__init__(env, horizon)
        self._env = env
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._running = np.arange(env.num_envs)
        self._filler = np.zeros(env.num_envs, np.int64)
        # Without shared memory, a worker of Gymnasium's keeps its pending autoreset through a `reset`.
        unshared = isinstance(env.unwrapped, AsyncVectorEnv) and not env.unwrapped.shared_memory
        self._keeps_autoresets = unshared and self._mode == AutoresetMode.NEXT_STEP
        self._over: np.ndarray | None = None  # the sub-environments whose last step ended an episode

    def __reduce__(self) -> NoReturn:
        raise TypeError("a vector environment may own processes, and spreads its own work")

    def reset(self, n: int, rng: np.random.Generator) -> Start:
        seed = None if rng is self._rng else int(rng.integers(_SEEDS - self._env.num_envs))
        order = rng.permutation(self._env.num_envs)
        self._rng, self._running = (
            rng,
            (order[self._ready(seed)[order]] if self._keeps_autoresets else order)[:n],
        )
        seen, masks = self._split(*self._env.reset(seed=seed))
        return self._start([seen[i] for i in self._running], [masks[i] for i in self._running])

    def step(self, cases: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        running, chosen = self._running[cases], self._filler.copy()
        chosen[running] = actions
        observations, rewards, terminated, truncated, info = self._env.step(chosen + self._first_action)
        seen, masks = self._split(observations, info)
        over = self._over = terminated | truncated
        if self._mode == AutoresetMode.SAME_STEP:
            infos = _listed(info, self._env)
            seen = [infos[i]["final_obs"] if over[i] else one for i, one in enumerate(seen)]
        outcome = self._outcome(
            cases, [(seen[i], rewards[i], terminated[i], truncated[i], masks[i]) for i in running]
        )
        if self._mode == AutoresetMode.DISABLED and over.any():
            self._split(*self._env.reset(options={"reset_mask": over}))
        return outcome

    def _ready(self, seed: int | None) -> np.ndarray:
        """(k,) the sub-environments with no autoreset pending, once a filler step has spent those due."""

        def ended_by_filler() -> np.ndarray:
            observations, _, terminated, truncated, info = self._env.step(self._filler + self._first_action)
            self._split(observations, info)
            return terminated | truncated

        if self._over is None:  # only a step tells what an earlier use has left pending
            self._split(*self._env.reset(seed=seed))
            self._over = ended_by_filler()
        if self._over.any():
            self._over = ended_by_filler()
        return ~self._over

    def _split(self, observations: Any, info: Any) -> tuple[list[Any], list[Any]]:
        """Each sub-environment's observation and mask. Its filler becomes an action that the mask opens."""
        seen, infos = list(iterate(self._env.observation_space, observations)), _listed(info, self._env)
        masks = list(map(_mask, seen, infos))
        self._filler[:] = [
            old if m is None else np.argmax(m) for old, m in zip(self._filler, masks, strict=True)
        ]
        return seen, masks


def _checked(result: Any, method: str) -> Any:
    """Refuse another form than Gymnasium's, such as the older Gym's."""
    parts = _RESULTS[method]
    if not (isinstance(result, tuple | list) and len(result) == len(parts) and hasattr(result[-1], "get")):
        raise InputError(
            f"The environment's `{method}` must return ({', '.join(parts)}), where info is a dict; "
            f"found {result!r:.80}."
        )
    return result


def _listed(info: Any, env: VectorEnv) -> Sequence[Mapping[str, Any]]:
    """What we read of each sub-environment's info, from a list of dicts or a dict of arrays."""
    if not isinstance(info, Mapping):
        return info
    infos: list[dict[str, Any]] = [{} for _ in range(env.num_envs)]
    for key in info.keys() & {"action_mask", "final_obs"}:
        for i in np.flatnonzero(info.get(f"_{key}", np.ones(env.num_envs))):
            infos[i][key] = info[key][i]
    return infos


def _mask(observation: Any, info: Mapping[str, Any]) -> Any:
    """The action mask, from either of the places where environments keep it."""
    return info.get("action_mask", observation.get("action_mask") if isinstance(observation, dict) else None)
