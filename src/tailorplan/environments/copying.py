"""Find out whether copies of a Gymnasium environment may stand in for it.

Planning for many cases at once is far cheaper than for one at a time, so copies that step in lockstep
are worth having. They are right only if the environment shares no state with them (an outside simulator,
a global) and carries none from one episode to the next (a counter, a list of cases, its own generator).
"""

import io
import pickle
from collections.abc import Iterator
from copy import deepcopy
from itertools import islice
from numbers import Number
from random import Random
from types import FunctionType
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

_SETTLING_EPISODES = 2  # gymnasium.make's checker changes its own state at first
_STEPS_TO_MATCH = 12
_MOST_EPISODES = 40
_POOL_BYTES = 4_000_000
_PLAIN = frozenset({bool, int, float, str, tuple, list, dict, np.ndarray})


class Trial(gym.Wrapper):
    """Watches the first episodes. `verdict` becomes the number of environments that may run at once.

    Shared state: copies taken in mid-episode must repeat the rest of it, before and after the next reset.
    Memory: two resets with one seed, some episodes apart, must leave the environment byte for byte the same.
    """

    def __init__(self, env: gym.Env, most: int) -> None:
        super().__init__(env)
        self.verdict: int | None = None if env.render_mode is None else 1
        self._most, self._episodes, self._matched, self._seed = most, 0, 0, 0
        self._fresh, self._opening = b"", b""
        self.ignores_seed = False  # whether those two resets left different randomness
        self._twins: list[gym.Env] = []
        self._moves: list[tuple[Any, str]] = []

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        if seed is not None and not self._fresh:
            self._seed = seed + 1
        marking = not self._fresh and self._episodes >= _SETTLING_EPISODES
        repeated = self._matched >= _STEPS_TO_MATCH  # never, where episodes have one step
        judging = bool(self._fresh) and (repeated or self._episodes >= _MOST_EPISODES)
        if not self._replays() or self._episodes > _MOST_EPISODES:
            self.verdict = 1
        result = self.env.reset(seed=self._seed if marking or judging else seed, options=options)
        if self.verdict is None and not self._replays():
            self.verdict = 1
            return self.env.reset(options=options)  # the copy's steps may have disturbed this episode
        self._matched += len(self._moves)
        self._twins, self._moves = [], []
        if self.verdict is None and marking:
            (self._fresh, self._opening), self._matched = self._fingerprints(result[0]), 0
        elif self.verdict is None and judging:
            state, randomness = self._fingerprints(result[0])
            self.ignores_seed, safe = randomness != self._opening, repeated and state == self._fresh
            self.verdict = max(1, min(self._most, _POOL_BYTES // len(self._fresh))) if safe else 1
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if self._twins:
            self._moves.append((action, repr(result[:4])))
        elif self.verdict is None:
            self._episodes += 1
            self._twins = _twins(self.env)
            self.verdict = None if self._twins else 1
        return result

    def _fingerprints(self, observation: Any) -> tuple[bytes, bytes]:
        """All that a deep copy would duplicate, and what a reset's seed should settle: the observation and
        the state of every generator. Both are empty if the environment holds a resource.
        """
        try:
            snapshot = Snapshot(self.env)
            return snapshot.state, pickle.dumps((repr(observation), snapshot.generators))
        except Exception:
            return b"", b""

    def _replays(self) -> bool:
        """Whether one more copy, if any, repeats the last episode."""
        twin = self._twins.pop() if self._twins else None
        try:
            return twin is None or all(repr(twin.step(action)[:4]) == seen for action, seen in self._moves)
        except Exception:
            return False


def pickled(value: Any) -> bytes:
    """Environments as they are now, for another process."""
    _Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return _as_it_is_now(value) or super().reducer_override(value)


def _as_it_is_now(value: Any) -> tuple | None:
    """How to pickle an `EzPickle`, which by itself would keep only its constructor's arguments.

    It is built afresh, for what cannot be pickled, and then gets every attribute that can.
    """
    if getattr(type(value), "__getstate__", None) is not EzPickle.__getstate__:
        return None
    attributes = {name: held for name, held in vars(value).items() if _can_be_pickled(held)}
    return _built, (type(value), value.__getstate__()), attributes, None, None, _updated


def _can_be_pickled(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


def _built(kind: Any, arguments: dict[str, Any]) -> EzPickle:
    (built := kind.__new__(kind)).__setstate__(arguments)
    return built


def _updated(value: EzPickle, attributes: dict[str, Any]) -> None:
    vars(value).update(attributes)


def _twins(env: gym.Env) -> list[gym.Env]:
    """Two copies, or none where the environment is too large or cannot be copied."""
    try:
        snapshot = Snapshot(env)
        return list(islice(snapshot.copies(), 2)) if len(snapshot.state) <= _POOL_BYTES // 2 else []
    except Exception:
        return []


class Snapshot(pickle.Pickler):
    """Unpickling each copy from one snapshot is faster than `deepcopy`."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(stream := io.BytesIO())
        self._shared: dict[int, Any] = {}
        self.generators: list[Any] = []
        self.dump(env)
        self.state = stream.getvalue()

    def copies(self) -> Iterator[gym.Env]:
        while True:
            yield _Restorer(self.state, self._shared).load()

    def reducer_override(self, value: Any) -> Any:
        return _as_it_is_now(value) or NotImplemented

    def persistent_id(self, value: Any) -> int | None:
        """Name, and leave out, what copies share with the original."""
        if type(value) in _PLAIN or isinstance(value, Number | np.generic):
            return None
        if isinstance(value, np.random.BitGenerator | Random):
            self.generators.append(value)
        if isinstance(value, type | FunctionType) or (
            hasattr(type(value), "__deepcopy__") and deepcopy(value) is value
        ):
            self._shared[id(value)] = value
            return id(value)
        if hasattr(type(value), "__del__"):
            raise pickle.PicklingError("dropping a copy would release the original's resource")
        return None


class _Restorer(pickle.Unpickler):
    def __init__(self, state: bytes, shared: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(state))
        self._shared = shared

    def persistent_load(self, name: int) -> Any:
        return self._shared[name]
