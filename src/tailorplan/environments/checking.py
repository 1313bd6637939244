"""Call a batched environment, and refuse an answer that breaks the protocol."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from tailorplan.data.column import LARGEST
from tailorplan.data.space import Space
from tailorplan.environments.batched import Columns, Environment, Outcome, Start
from tailorplan.errors import InputError


def checked_start(env: Environment, n: int, rng: np.random.Generator) -> Start:
    start = env.reset(n, rng)
    _check_kind(start, Start, "reset")
    k = np.size(start.states) if start.states is not None else len(np.atleast_1d(start.contexts))
    if not 1 <= k <= n:
        raise InputError(f"The environment's `reset` must start from 1 to {n} cases, found {k}.")
    return Start(
        _finite(start.contexts, (k, env.width), "context"),
        _states(start.states, k, env.space),
        _mask(start.mask, k, env.space),
        _measurements(start.measurements, k),
    )


def checked_outcome(
    env: Environment, cases: np.ndarray, actions: np.ndarray, rng: np.random.Generator
) -> Outcome:
    outcome, k = env.step(cases, actions, rng), len(cases)
    _check_kind(outcome, Outcome, "step")
    states = _states(outcome.states, k, env.space)
    return Outcome(
        states,
        _finite(outcome.rewards, (k,), "reward"),
        _shaped(outcome.terminated, (k,), bool, "`terminated`") | env.space.is_terminal[states],
        None if outcome.truncated is None else _shaped(outcome.truncated, (k,), bool, "`truncated`"),
        _mask(outcome.mask, k, env.space),
        _measurements(outcome.measurements, k),
    )


def check_same_columns(first: Iterable[str], found: Iterable[str]) -> None:
    """Refuse measurements that come and go."""
    if odd := set(first) ^ set(found):
        raise InputError(
            f"The environment gives the measurement {min(odd)!r} only at times. Give the same ones at every "
            "step, with NaN or None for a gap."
        )


def _check_kind(answer: Any, kind: type, method: str) -> None:
    if not isinstance(answer, kind):
        raise InputError(
            f"A batched environment's `{method}` must return a tailorplan.{kind.__name__}, "
            f"found {type(answer).__name__}."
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
    if given is None and len(space.states) == 1:
        return np.zeros(k, np.int64)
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


def _measurements(given: Any, k: int) -> Columns:
    """Numbers as floats, and labels as objects."""
    if not isinstance(given, Mapping):
        raise InputError(
            f"The environment's `measurements` must be {{name: values}}, found {type(given).__name__}."
        )
    columns = {}
    for name, values in given.items():
        cells = _shaped(values, (k,), None, f"measurement {name!r}")
        numeric = cells.dtype.kind in "biuf" or _numbers_with_gaps(values)
        columns[str(name)] = cells = cells.astype(float if numeric else object)
        if numeric and (huge := np.abs(cells) > LARGEST).any():
            raise InputError(
                f"The environment gave {cells[huge][0]} as the measurement {name!r}. Give a finite number, "
                "or NaN for a gap."
            )
    return columns


def _numbers_with_gaps(values: Any) -> bool:
    """Whether these are numbers and Nones. An array of objects that are whole numbers holds labels."""
    known = [cell for cell in values if cell is not None]
    if not all(isinstance(cell, Real | np.bool_) for cell in known):
        return False
    whole = [isinstance(cell, Integral | np.bool_) for cell in known if cell == cell]
    return isinstance(values, list | tuple) or not (whole and all(whole))
