"""Checks on a tabular model's arrays from a file, since the planner's kernels check no bounds."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from tailorplan.planning.mdps import Support


def check_supports(model: Any, n_states: int, n_actions: int) -> None:
    """Raise ValueError unless every `Support` in the model and in its parts has this shape."""
    for support in _supports(model):
        check_array(support.offsets, "edge offsets", (n_states * n_actions + 1,), "i", len(support))
        check_array(support.next_state, "next states", (support.offsets[-1],), "i", n_states)
        ordered = support.offsets[0] == 0 and (np.diff(support.offsets) >= 0).all()
        if not ordered or (support.n_states, support.n_actions) != (n_states, n_actions):
            raise ValueError("its edges do not match its states and actions")


def check_part(part: Any, width: int, horizon: int, n_edges: int) -> None:
    """Raise ValueError unless a `Part` predicts each of these steps and edges."""
    if getattr(part, "external", False):  # a made-up context may lie outside the function's domain
        if (part.horizon, len(part.support)) != (horizon, n_edges):
            raise ValueError("its known dynamics do not match its edges")
        return
    steps = part.predict(np.zeros((1, width)))
    check_array(steps.tables, "predictions", (len(steps.tables), n_edges, 1), "f")
    check_array(steps.phases, "steps", (horizon,), "i", len(steps.tables) - 1)


def check_array(
    array: np.ndarray, what: str, shape: tuple[int, ...], kinds: str, top: int | None = None
) -> None:
    if array.shape != shape or array.dtype.kind not in kinds:
        raise ValueError(
            f"its {what} are {array.dtype} of shape {array.shape}, and should have shape {shape}"
        )
    if not np.isfinite(array).all() or (top is not None and ((array < 0) | (array > top)).any()):
        raise ValueError(f"its {what} are out of range")


def _supports(value: Any) -> Iterator[Support]:
    if isinstance(value, Support):
        yield value
    elif dataclasses.is_dataclass(value):
        yield from _supports(tuple(getattr(value, field.name) for field in dataclasses.fields(value)))
    elif isinstance(value, tuple):
        for item in value:
            yield from _supports(item)
