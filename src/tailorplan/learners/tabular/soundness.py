"""Check that a model from a file hangs together, since the planner's kernels check no bounds."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from tailorplan.data.schema import Schema
from tailorplan.learners.tabular.known_dynamics import KnownFunction
from tailorplan.learners.tabular.model import Model, Part
from tailorplan.planning.mdps import Support


def check_model(model: Model, schema: Schema) -> None:
    """Raise ValueError unless the model's arrays, and those that its parts predict, fit the schema."""
    shape = (len(model.visits) if model.ongoing else schema.space.horizon, *schema.space.shape[1:])
    horizon, n_states, n_actions = shape
    _check_array(schema.allowed, "allowed actions", shape[1:], "b")
    _check_array(model.allowed, "allowed actions", shape[1:], "b")
    _check_array(model.terminal, "terminal states", (n_states,), "b")
    _check_array(model.visits, "visits", shape, "iuf")
    if model.penalty is not None:
        _check_array(model.penalty, "penalties", shape, "f")
    if model.prices is not None:
        _check_array(model.prices, "prices", (1 if model.ongoing else horizon, n_actions), "f")
    if not (horizon and 0 < model.discount <= 1) or (model.ongoing and model.discount == 1):
        raise ValueError("its discount is out of range")
    for support in _supports(model):
        _check_array(support.offsets, "edge offsets", (n_states * n_actions + 1,), "i", len(support))
        _check_array(support.next_state, "next states", (support.offsets[-1],), "i", n_states)
        ordered = support.offsets[0] == 0 and (np.diff(support.offsets) >= 0).all()
        if not ordered or (support.n_states, support.n_actions) != shape[1:]:
            raise ValueError("its edges do not match its states and actions")
    for part in (model.transitions, model.rewards):
        _check_part(part, len(schema.encoder.sources), horizon, len(model.support))


def _check_part(part: Part, width: int, horizon: int, n_edges: int) -> None:
    if isinstance(part, KnownFunction):  # a made-up context may lie outside the function's domain
        if (part.horizon, len(part.support)) != (horizon, n_edges):
            raise ValueError("its known dynamics do not match its edges")
        return
    steps = part.predict(np.zeros((1, width)))
    _check_array(steps.tables, "predictions", (len(steps.tables), n_edges, 1), "f")
    _check_array(steps.phases, "steps", (horizon,), "i", len(steps.tables) - 1)


def _check_array(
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
