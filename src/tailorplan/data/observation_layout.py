"""A simulator's observations, which nest arrays in tuples and dicts, as named columns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import getitem
from typing import Any

import numpy as np

from tailorplan.data.table import as_table
from tailorplan.data.tags import saveable
from tailorplan.errors import InputError

MISFITS = (LookupError, TypeError, ValueError)
"""What reading an observation of another form raises."""


@saveable("observation-part")
@dataclass(frozen=True)
class Part:
    """One array in an observation."""

    path: tuple[str | int, ...]  # the keys and positions that lead to it
    shape: tuple[int, ...]
    columns: tuple[str, ...]  # a name for each of its numbers

    def read(self, observations: Sequence[Any]) -> np.ndarray:
        """(k, columns) from observations that each hold one case, or a batch along their first axis."""
        cells = np.array([reduce(getitem, self.path, one) for one in observations])
        found = cells.shape[1:]
        if cells.dtype.kind not in "biuf" or not (
            prod(found) == len(self.columns) or found[1:] == self.shape
        ):
            raise ValueError(f"expected numbers of shape {self.shape}, found {cells.dtype} of shape {found}")
        return cells.reshape(-1, len(self.columns))


@saveable("observation")
@dataclass(frozen=True)
class ObservationLayout:
    """Where an environment's observations hold the context, and what changes."""

    context: tuple[Part, ...]
    changing: tuple[Part, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of what changes."""
        return tuple(name for part in self.changing for name in part.columns)

    @property
    def is_a_state(self) -> bool:
        """Whether what changes is one state's label."""
        return self.columns == ("state",)

    def contexts(self, observations: Sequence[Any]) -> np.ndarray:
        """(k, d)."""
        arrays = [part.read(observations) for part in self.context]
        return np.concatenate(arrays or [np.empty((len(observations), 0))], axis=1, dtype=float)

    def changes(self, observations: Sequence[Any]) -> dict[str, np.ndarray]:
        """{name: (k,)} for what changes."""
        return _columns(self.changing, observations)

    def is_in(self, state: Any) -> bool:
        """Whether the argument `state` holds observations, and not states' labels or named columns."""
        while isinstance(state, list) and state:
            state = state[0]
        if isinstance(state, Mapping):
            return "context" in state or not state.keys() >= set(self.columns)
        return not isinstance(state, str | None) and not self.is_a_state and not hasattr(state, "columns")

    def as_rows(self, contexts: Any, given: Any) -> dict[str, Any]:
        """The columns of one observation, a list of them, or a vector environment's batch.

        Beside `contexts`, an observation may leave out its "context", and then the key "obs" too.
        """
        try:
            return self._with(contexts, self._batch(given))
        except InputError:
            raise
        except MISFITS as error:
            raise InputError(
                f"`state` must be an observation as the environment gives it, or a list of them; found "
                f"{given!r:.80} ({type(error).__name__}: {error})."
            ) from None

    def _batch(self, given: Any) -> list[Any]:
        if isinstance(given, list | np.ndarray):
            with suppress(*MISFITS):
                observations = [self._whole(one) for one in given]
                if {len(cells) for cells in self.changes(observations).values()} == {len(given)}:
                    return observations
        return [self._whole(given)]

    def _whole(self, given: Any) -> Any:
        under_obs = self.context and all(part.path[0] == "obs" for part in self.changing)
        return {"obs": given} if under_obs and not (isinstance(given, Mapping) and "obs" in given) else given

    def _with(self, contexts: Any, observations: list[Any]) -> dict[str, Any]:
        if contexts is None:
            columns: dict[str, Any] = _columns(self.context, observations)
        else:
            table = as_table(contexts, tuple(name for part in self.context for name in part.columns))
            columns = {name: table.column(name) for name in table.names}
        columns |= self.changes(observations)
        return {name: cells[0] if len(cells) == 1 else cells for name, cells in columns.items()}


def _columns(parts: Sequence[Part], observations: Sequence[Any]) -> dict[str, np.ndarray]:
    return {
        name: cells
        for part in parts
        for name, cells in zip(part.columns, part.read(observations).T, strict=True)
    }
