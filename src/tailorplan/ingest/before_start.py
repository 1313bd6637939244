"""Measurements from before a case's first action. The latest of each joins its context."""

from functools import cached_property

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.schema import Schema
from tailorplan.data.table import Table
from tailorplan.ingest.row_order import Order
from tailorplan.ingest.views import View

SUFFIX = " before the first action"


def measured_earlier(schema: Schema) -> list[str]:
    """The measurements whose earlier values are part of a schema's context."""
    return [name for name in schema.names.measurements if name + SUFFIX in schema.encoder.columns]


def leading_rows(order: Order, acted: np.ndarray) -> np.ndarray:
    """(m,) the sorted rows before each case's first that has `acted` (m,), other than its last row."""
    so_far = np.cumsum(acted)
    return (so_far == (so_far - acted)[order.first][order.case]) & ~order.is_last


class WithEarlier(View):
    """A table with one more column for each of the `measured`: its case's last value on a `leading` row.

    The columns that are `fixed` in a case may be given on those rows alone.
    """

    def __init__(
        self, table: Table, order: Order, leading: np.ndarray, measured: list[str], fixed: tuple[str, ...]
    ) -> None:
        self._derived = {name + SUFFIX: name for name in measured if not table.find(name + SUFFIX)}
        super().__init__(table, more=list(self._derived))
        self._order, self._leading, self._fixed = order, leading, set(map(table.find, fixed))

    @cached_property
    def _case(self) -> np.ndarray:
        return self._order.case[self._order.rows.argsort()]

    def _column(self, name: str, numeric: bool) -> Column:
        column, rows = self._table.column(self._derived.get(name, name), numeric=numeric), self._order.rows
        if name not in self._derived and name not in self._fixed:
            return column
        gaps = column.gaps()
        source = self._order.latest(np.where(self._leading & ~gaps[rows], rows, np.nan))[self._case]
        if name in self._fixed:
            source = np.where(gaps & ~np.isnan(source), source, np.arange(len(self)))
        return column.take(np.nan_to_num(source).astype(np.int64)).blanked(np.isnan(source))
