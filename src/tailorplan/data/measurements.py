"""Columns that change from row to row, as numbers. Unlike a context's gaps, theirs stay gaps."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.data.column import LARGEST, Column
from tailorplan.data.encoding import Encoded, Feature, matrix_of
from tailorplan.data.table import Table
from tailorplan.data.tags import saveable

ELAPSED = "time since the last row"
"""The name of the one measurement that is worked out from the steps, where their intervals are unequal."""


@saveable("measured")
@dataclass(frozen=True)
class Measured:
    """k encoded features: a number is itself, unscaled, and a category has an indicator for each level."""

    features: tuple[Feature, ...] = ()
    # A column, and the steps at which no case has it
    unmeasured: tuple[tuple[str, tuple[int, ...]], ...] = ()

    @classmethod
    def numeric(cls, names: list[str]) -> "Measured":
        """Plain numbers of which nothing has been seen yet."""
        return cls(tuple(Feature(name, typical=(0.0,)) for name in names))

    @cached_property
    def places(self) -> dict[str, slice]:
        """Where each column is among the encoded features."""
        stops = np.cumsum([feature.width for feature in self.features], dtype=int).tolist()
        return {f.name: slice(stop - f.width, stop) for f, stop in zip(self.features, stops, strict=True)}

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.places)

    @property
    def width(self) -> int:
        return len(self.sources)

    @cached_property
    def sources(self) -> np.ndarray:
        """(k,) the position in `columns` that each encoded feature comes from."""
        return np.repeat(np.arange(len(self.features)), np.array([f.width for f in self.features], int))

    @property
    def names(self) -> list[str]:
        """(k,) such as 'bp' and 'ward=north'."""
        return [
            f.name if f.levels is None else f"{f.name}={level}"
            for f in self.features
            for level in ([None] if f.levels is None else f.levels)
        ]

    @property
    def kinds(self) -> np.ndarray:
        """(k,) 'number', 'binary' (0 or 1) or 'category' (one of a column's indicators)."""
        kinds = ["category" if f.levels else "binary" if f.binary else "number" for f in self.features]
        return np.array(kinds, "U8")[self.sources]

    def plain(self, table: Table) -> np.ndarray | None:
        """(m, k) without the work of `encode`, if the table has them all at hand as numbers with no gap."""
        x = None if any(f.levels for f in self.features) else matrix_of(table, self.columns, self.features)
        return x if x is not None and (np.abs(x) <= LARGEST).all() else None

    def encode(self, columns: Mapping[str, Column], step: np.ndarray) -> Encoded:
        """Rows at these steps (m,). A gap, an unseen category and an absent column give NaN.

        `filled` marks the rows with a gap, unless no case has that measurement at that step.
        """
        x, (novel, blank) = np.full((len(step), self.width), np.nan), np.zeros((2, len(step)), bool)
        unmeasured = dict(self.unmeasured)
        for feature, place in zip(self.features, self.places.values(), strict=True):
            if (column := columns.get(feature.name)) is None:
                continue
            gaps, unseen = feature.write(column, x[:, place])
            x[gaps | unseen, place] = np.nan
            novel |= unseen
            blank |= gaps & ~np.isin(step, unmeasured[feature.name]) if feature.name in unmeasured else gaps
        return Encoded(x, novel, blank)

    def decode(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """The columns that gave the features (m, k), with NaN or None for gaps."""
        return {feature.name: feature.read(x[:, self.places[feature.name]]) for feature in self.features}
