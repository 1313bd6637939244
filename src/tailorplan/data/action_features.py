"""Actions that are more than labels: amounts on a grid, and the items of a catalogue."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.cells import number
from tailorplan.data.encoding import Encoder
from tailorplan.data.labels import Finder, Label
from tailorplan.data.tags import saveable

MAX_ITEMS = 100_000


@saveable("action-features")
@dataclass(frozen=True, eq=False)
class ActionFeatures:
    values: np.ndarray  # (A, g) for each of a space's actions; an amount is its own one feature
    encoder: Encoder | None = None  # of a catalogue's columns
    max_change: float | None = None  # of an amount, from one step to the next
    offered: str | None = None  # the column that lists each row's items
    withdrawn: int = 0  # so many of the last items are listed only for cases' pasts

    @property
    def are_amounts(self) -> bool:
        return self.encoder is None

    def within_change(self, last: np.ndarray) -> np.ndarray:
        """(m, A) the amounts that may follow each row's `last` (m,), or NaN. The nearest always may."""
        change = np.abs(self.values[:, 0] - last[:, None])
        return ~(change > change.min(1, keepdims=True).clip((self.max_change or np.inf) * (1 + 1e-9)))


class Nearest(Finder):
    """Finds the amount on a rising grid that is nearest to any number."""

    def __call__(self, labels: Iterable[Any]) -> np.ndarray:
        found = [number(cell, ".") if isinstance(cell, Label) else None for cell in map(_plain, labels)]
        return self.positions(np.array(found, float))

    def positions(self, amounts: np.ndarray) -> np.ndarray:
        """-1 for NaN."""
        grid = np.array(self.known, float)
        return np.where(np.isfinite(amounts), np.searchsorted((grid[1:] + grid[:-1]) / 2, amounts), -1)

    def unknown(self, label: Any, what: str) -> str:
        return f"expected an amount, found {label!r}. Write a plain number."


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label


def rows_of(array: np.ndarray, rows: Any) -> np.ndarray:
    """`array[rows]`. One row that is broadcast to all stays so, as a large catalogue's masks must."""
    if array.ndim != 2 or array.strides[0] or not len(array):
        return array[rows]
    return np.broadcast_to(array[0], (len(np.empty(len(array), bool)[rows]), array.shape[1]))


def distinct_rows(array: np.ndarray) -> np.ndarray:
    """Only the first row of an array that repeats it by broadcasting."""
    return array if array.strides[0] else array[:1]
