"""Call a batched environment, and refuse an answer that breaks the protocol."""

from typing import Any

import numpy as np

from tailorplan.data.space import Space
from tailorplan.environments.protocol import Environment, Outcome, Start
from tailorplan.errors import InputError


def checked_start(env: Environment, n: int, rng: np.random.Generator) -> Start:
    start = env.reset(n, rng)
    if not 1 <= (k := np.size(start.states)) <= n:
        raise InputError(f"The environment's `reset` must start from 1 to {n} cases, found {k}.")
    contexts = _finite(start.contexts, (k, env.width), "context")
    return Start(contexts, _states(start.states, k, env.space), _mask(start.mask, k, env.space))


def checked_outcome(
    env: Environment, cases: np.ndarray, actions: np.ndarray, rng: np.random.Generator
) -> Outcome:
    outcome, k = env.step(cases, actions, rng), len(cases)
    states = _states(outcome.states, k, env.space)
    return Outcome(
        states,
        _finite(outcome.rewards, (k,), "reward"),
        _shaped(outcome.terminated, (k,), bool, "`terminated`") | env.space.is_terminal[states],
        None if outcome.truncated is None else _shaped(outcome.truncated, (k,), bool, "`truncated`"),
        _mask(outcome.mask, k, env.space),
    )


def _shaped(given: Any, shape: tuple[int, ...], kind: type | None, name: str) -> np.ndarray:
    """A copy, since an environment may reuse its arrays."""
    try:
        array: np.ndarray = np.array(given, kind)
    except (TypeError, ValueError) as error:
        raise InputError(f"The environment's {name} must be numbers: {error}.") from error
    if array.shape != shape:
        raise InputError(
            f"The environment's {name} must have shape {shape[1:]} for each of {shape[0]} cases, "
            f"found {array.shape} in all."
        )
    return array


def _finite(given: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    array = _shaped(given, shape, float, name)
    if not np.isfinite(array).all():
        found = array[~np.isfinite(array)][0]
        raise InputError(f"The environment gave the {name} {found}. Each {name} must be finite.")
    return array


def _states(given: Any, k: int, space: Space) -> np.ndarray:
    states = _shaped(given, (k,), None, "state")
    if states.dtype.kind not in "iu" or states.min() < 0 or states.max() >= len(space.states):
        found = states[np.isin(states, np.arange(len(space.states))).argmin()]
        raise InputError(
            f"The environment gave the state at position {found}, but its space has the whole positions "
            f"0 to {len(space.states) - 1}. Make the space cover every state."
        )
    return states.astype(np.int64, copy=False)


def _mask(given: Any, k: int, space: Space) -> np.ndarray | None:
    return None if given is None else _shaped(given, (k, len(space.actions)), bool, "action mask")
