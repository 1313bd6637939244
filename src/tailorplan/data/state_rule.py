"""A state made from several columns, or from measurements cut into bins."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from tailorplan.data.cells import plain
from tailorplan.data.column import Column
from tailorplan.data.encoding import FEWEST_CASES
from tailorplan.data.labels import meaning, whole
from tailorplan.data.space import MAX_STATES, Space
from tailorplan.data.table import Table
from tailorplan.data.tags import saveable
from tailorplan.errors import InputError

MAX_QUANTILES = 50
CUT_IT = "If it is a measurement, cut it with `bins` (--bins); otherwise group similar values."


@saveable("state-rule")
@dataclass(frozen=True)
class StateRule:
    """Names a state for each row, such as '120<=bp<140 & smoker=yes'. A bin holds its lower edge."""

    columns: tuple[str, ...]
    edges: tuple[tuple[float, ...] | None, ...]  # None where a column's values are used as they are
    as_printed: bool = field(default=True, compare=False)  # as for a `Feature`

    @classmethod
    def from_saved(cls, fields: dict[str, Any], **options: Any) -> "StateRule":
        return cls(as_printed=fields.pop("as_printed", False), **fields)

    def read(self, table: Table, names: Sequence[str] | None = None) -> list[Column]:
        """The rule's columns in a table, or others that stand for them."""
        return [
            table.column(name, "The state is made from it.", numeric=edges is not None)
            for name, edges in zip(names or self.columns, self.edges, strict=True)
        ]

    def apply(self, measured: Sequence[Column]) -> Column:
        """Each row's state. The column's distinct values are in the order of the bins."""
        names, codes = [""], np.zeros(len(measured[0]), np.int64)
        for name, edges, column in zip(self.columns, self.edges, measured, strict=True):
            parts, part = _as_written(name, column) if edges is None else self._binned(name, column, edges)
            parts, part = [*parts, f"{name} missing"], np.where(column.gaps(), len(parts), part)
            used, codes = np.unique(codes * len(parts) + part, return_inverse=True)
            if len(used) > MAX_STATES:
                column.fail(
                    -1,
                    f"with this column there are {len(used):,} states; the limit is {MAX_STATES:,}. "
                    "Use fewer columns or fewer `bins`.",
                )
            names = [f"{names[i // len(parts)]} & {parts[i % len(parts)]}" for i in used.tolist()]
        return Column(
            np.array([name.removeprefix(" & ") for name in names], object), codes, measured[0].place
        )

    def locate(self, states: Column, space: Space) -> tuple[np.ndarray, np.ndarray]:
        """(n,) the positions of states that `apply` named, and (n,) flags for those that `space` lacks.

        For these the nearest state stands in: by Euclidean distance in bins, among those with the most
        categories in common.
        """
        found, codes = states.distinct()
        positions, known = space.state_finder(found), np.flatnonzero(~space.is_terminal)
        unseen = positions < 0
        if unseen.any():
            bins, rest = zip(*(self._parts(str(space.states[state])) for state in known), strict=True)
            for i in np.flatnonzero(unseen):
                own_bins, own_rest = self._parts(str(found[i]))
                apart = np.nansum((np.array(bins) - own_bins) ** 2, axis=1)
                positions[i] = known[np.lexsort((apart, [len(own_rest ^ other) for other in rest]))[0]]
        return positions[codes], unseen[codes]

    def _binned(self, name: str, column: Column, edges: tuple[float, ...]) -> tuple[list[str], np.ndarray]:
        numbers = column.numbers() if self.as_printed else column.bit_for_bit(column.numbers())
        return _bin_names(name, edges), np.searchsorted(edges, numbers, side="right")

    def _parts(self, state: str) -> tuple[np.ndarray, set[str]]:
        """A state's bin in each column that is cut (NaN for none), and the other parts of its name."""
        rest, bins = set(state.split(" & ")), []
        for name, edges in zip(self.columns, self.edges, strict=True):
            if edges is not None:
                names = _bin_names(name, edges)
                bins.append(next((i for i, part in enumerate(names) if part in rest), np.nan))
                rest.difference_update(names)
        return np.array(bins, float), rest


def edges_of(name: str, column: Column, cuts: Any, rows: np.ndarray, case: np.ndarray) -> tuple[float, ...]:
    """The user's edges, or those that cut a column into `cuts` bins of about equal size.

    rows, case: (m,) the log's rows and each one's case. Numbers that too few cases have are not cut.
    """
    if isinstance(cuts, Integral):
        if not 2 <= int(cuts) <= MAX_QUANTILES:
            raise InputError(
                f"`bins` for {name!r}: the number of bins must be from 2 to {MAX_QUANTILES}, found {cuts}. "
                f"For one edge, give [{cuts}] (--bins {name}={cuts}.0)."
            )
        if len(np.unique(case[~column.gaps()[rows]])) < min(FEWEST_CASES, case.max() + 1):
            return ()
        values = np.sort(column.numbers()[~column.gaps()])
        if not len(above := values[values > values[:1].max(initial=-np.inf)]):
            return ()
        # A value shared by many rows may be the lowest; an edge there would leave the first bin empty.
        quantiles = np.maximum(values[np.arange(1, int(cuts)) * len(values) // int(cuts)], above[0])
        return tuple(_impersonal(edge, values) for edge in np.unique(quantiles).tolist())
    try:
        edges = np.array([plain(cut) for cut in np.atleast_1d(cuts)], float)
        valid = edges.ndim == 1 and bool((np.diff(edges) > 0).all()) and not np.isnan(edges).any()
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise InputError(f"`bins` for {name!r} must be a number of bins or rising edges, found {cuts!r}.")
    return tuple(edges[np.isfinite(edges)].tolist())


def _impersonal(edge: float, values: np.ndarray) -> float:
    """An edge that cuts the sorted `values` alike, and is no case's own value unless many share it."""
    first, stop = np.searchsorted(values, edge), np.searchsorted(values, edge, side="right")
    if stop - first >= FEWEST_CASES:
        return edge
    below = float(values[first - 1])
    rounded = (float(f"{(below + edge) / 2:.{digits}g}") for digits in range(1, 18))
    return next((middle for middle in rounded if below < middle < edge), edge)


def _as_written(name: str, column: Column) -> tuple[list[str], np.ndarray]:
    labels, codes = column.labels("values", MAX_STATES, CUT_IT, as_written=True)
    parts: dict[str, int] = {}
    merged = [parts.setdefault(f"{name}={whole(meaning(label))}", len(parts)) for label in labels]
    return list(parts), np.array([*merged, -1])[codes]


def _bin_names(name: str, edges: tuple[float, ...]) -> list[str]:
    shown = [repr(edge).removesuffix(".0") for edge in edges]
    between = [f"{low}<={name}<{high}" for low, high in pairwise(shown)]
    return [f"{name}<{shown[0]}", *between, f"{name}>={shown[-1]}"] if edges else [f"any {name}"]
