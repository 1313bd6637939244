"""What a Gymnasium environment says of itself: its states, measurements, actions and horizon."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice
from math import prod
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from tailorplan.data.column import as_column
from tailorplan.data.labels import listed
from tailorplan.data.observation_layout import MISFITS, ObservationLayout, Part
from tailorplan.data.schema import ColumnNames
from tailorplan.data.space import MAX_STATES, Space
from tailorplan.data.state_rule import StateRule
from tailorplan.environments.batched import Columns
from tailorplan.errors import InputError

MAX_MEASUREMENTS = 500
_MOST_LEVELS = 12  # a discrete measurement with more is read as a number
_NAMES = ColumnNames()
Path = tuple[str | int, ...]


class Reader:
    """Turns observations into contexts, states and measurements.

    The key "context" of a `Dict` is the context. If the rest is discrete and has few combinations, they are
    the states. Otherwise there is one state. Unless it is one `Discrete`, the rest is measurements too.
    """

    def __init__(self, observations: gym.Space, actions: gym.Space, horizon: int) -> None:
        if not isinstance(actions, spaces.Discrete):
            raise InputError(
                f"The action space must be Discrete, found {actions}. Wrap the environment to offer a short "
                "list of actions, with gymnasium.wrappers.DiscretizeAction or TransformAction."
            )
        arrays = {path: space for path, space in _arrays(observations, ()) if path != ("action_mask",)}
        fixed = {path: arrays.pop(path) for path in list(arrays) if path[:1] == ("context",)}
        numbers = (f"x{j}" for j in count())
        context = [
            Part(path, _shape(s), tuple(islice(numbers, prod(_shape(s))))) for path, s in fixed.items()
        ]
        self.width = sum(len(part.columns) for part in context)
        if (size := sum(prod(_shape(space)) for space in arrays.values())) > MAX_MEASUREMENTS:
            raise InputError(
                f"An observation has {size:,} numbers; the limit is {MAX_MEASUREMENTS:,}. Keep the few that "
                "matter, with gymnasium.wrappers.TransformObservation."
            )
        self._lone = [type(space) for space in arrays.values()] == [spaces.Discrete]
        parts = [
            Part(path, _shape(space), (_NAMES.state,) if self._lone else _names(path, _shape(space)))
            for path, space in arrays.items()
        ]
        self.observation = ObservationLayout(tuple(context), tuple(parts))
        values = [levels for space in arrays.values() for levels in _values(space)]
        self._values = dict(zip(self.observation.columns, values, strict=True))
        self._tabular = all(values) and prod(map(len, values)) <= MAX_STATES
        self.state_rule = None
        states: Any = values[0] if self._lone else 1
        if not self._lone:
            _check_distinct([name for part in context + parts for name in part.columns])
        if self._tabular and len(values) > self._lone:
            self.state_rule = StateRule(self.observation.columns, (None,) * len(values))
            grid = [as_column(cells.ravel(), "") for cells in np.meshgrid(*values, indexing="ij")]
            combined = self.state_rule.apply(grid)
            states = [combined[row] for row in range(len(combined))]
        self.space = Space(states, _values(actions)[0], horizon)

    def read(self, seen: Sequence[Any]) -> tuple[np.ndarray, np.ndarray | None, Columns]:
        """Contexts (k, d), states (k,) and measurements."""
        try:
            contexts, columns = self.observation.contexts(seen), self.observation.changes(seen)
            if self._lone:
                return contexts, columns[_NAMES.state] - self._values[_NAMES.state].start, {}
            if self.state_rule is not None:
                places = tuple(columns[name] - levels.start for name, levels in self._values.items())
                return contexts, np.ravel_multi_index(places, [*map(len, self._values.values())]), columns
        except MISFITS as error:
            raise InputError(
                f"The observation {seen[0]!r} does not fit the environment's observation space. "
                "gymnasium.utils.env_checker.check_env says more."
            ) from error
        labels = [name for name, levels in self._values.items() if 2 < len(levels) <= _MOST_LEVELS]
        return contexts, None, columns | {name: columns[name].astype(object) for name in labels}


def time_limit(env: gym.Env | VectorEnv) -> int | None:
    """The most steps in an episode: the shortest time limit around `env`, or else its attribute `horizon`."""
    if isinstance(env.unwrapped, SyncVectorEnv):
        return _longest([time_limit(one) for one in env.unwrapped.envs])
    if isinstance(env.unwrapped, AsyncVectorEnv):  # asking for an attribute that is absent would close it
        for name in ("_max_episode_steps", "horizon"):
            if all(env.unwrapped.call("has_wrapper_attr", name)):
                return _longest(env.unwrapped.get_attr(name))
    layers: list[Any] = [env]
    while layers[-1] is not env.unwrapped:
        layers.append(layers[-1].env)
    spec = env.unwrapped.spec
    limits = [layer._max_episode_steps for layer in layers if isinstance(layer, TimeLimit)]
    fallbacks = [
        getattr(spec, "kwargs", {}).get("max_episode_steps"),
        getattr(env.spec, "max_episode_steps", None),
    ]
    fallbacks += [getattr(layer, "horizon", None) for layer in layers]
    return min(limits) if limits else next((n for n in fallbacks if n is not None and n > 0), None)


def _longest(limits: Sequence[int | None]) -> int | None:
    return None if None in limits else max(filter(None, limits))


def _arrays(space: gym.Space, path: Path) -> Iterator[tuple[Path, gym.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _arrays(inner, (*path, key))
    elif isinstance(space, spaces.Discrete | spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    else:
        raise InputError(
            "An observation must be made of Discrete, Box, MultiDiscrete and MultiBinary, alone or in a "
            f"Tuple or Dict; found {space}. Make numbers of it with gymnasium.wrappers.TransformObservation."
        )


def _shape(space: gym.Space) -> tuple[int, ...]:
    return tuple(map(int, space.shape or ()))


def _names(path: Path, shape: tuple[int, ...]) -> tuple[str, ...]:
    """Such as 'obs_2' in a Box or Tuple, and 'speed' or 'position_0' in a Dict."""
    named = path and isinstance(path[0], str) and path[0] not in {"cost", *_NAMES.next_state, *vars(_NAMES)}
    stem = "_".join(map(str, path if named else ("obs", *path)))
    return (stem,) if prod(shape) == 1 else tuple(f"{stem}_{j}" for j in range(prod(shape)))


def _values(space: gym.Space) -> list[range]:
    """What each of an array's numbers can be; empty for a real number."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return [range(start, start + n) for start, n in np.broadcast(space.start, sizes)]
    return [range(2 if isinstance(space, spaces.MultiBinary) else 0)] * prod(_shape(space))


def _check_distinct(names: list[str]) -> None:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(
            f"Two parts of the observation would both be called {listed(repeated)}. Rename one of the keys."
        )
