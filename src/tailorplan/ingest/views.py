"""Tables made of another table's cells. Their messages name the cells of the user's own."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.labels import meaning
from tailorplan.data.table import Table


class View(Table):
    """Another table's rows, or those `chosen`, with its columns and some `more`."""

    def __init__(self, table: Table, chosen: np.ndarray | None = None, more: Sequence[str] = ()) -> None:
        super().__init__(table.title, [*table.names, *more], len(table if chosen is None else chosen))
        self._table, self._chosen = table, chosen

    def _column(self, name: str, numeric: bool) -> Column:
        column = self._table.column(name, numeric=numeric)
        return column if self._chosen is None else cells_at(column, self._chosen)

    def resolve(self, name: str, role: str = "") -> str:
        return self.find(name) or self._table.resolve(name, role)

    def place(self, name: str | None, row: int) -> str:
        return self._table.place(name, row if row < 0 or self._chosen is None else int(self._chosen[row]))


class Rows(View):
    """Some rows of a table."""


class Filled(View):
    """A table whose gaps are filled from other rows. `sources` gives each row's, and is seldom needed."""

    def __init__(self, table: Table, sources: Callable[[], np.ndarray]) -> None:
        super().__init__(table)
        self._sources = sources

    def _column(self, name: str, numeric: bool) -> Column:
        column = self._table.column(name, numeric=numeric)
        if not (gaps := column.gaps()).any():
            return column
        return column.take(np.where(gaps, self._sources(), np.arange(len(self))))

    def matrix(self, names: tuple[str, ...]) -> np.ndarray | None:
        return self._table.matrix(names)


def cells_at(column: Column, rows: np.ndarray) -> Column:
    """As `Column.take`. Integers that were text only because of a word in another row are integers again."""
    taken = column.take(rows)
    if column.codes is None or column.categorical or _words(taken) == _words(column):
        return taken
    meant = [meaning(value) for value in taken.values]
    if all(value is None or type(value) is int for value in meant):
        return replace(taken, values=np.array(meant, object))
    return taken


def _words(column: Column) -> int:
    return sum(isinstance(value, str) for value in column.values)
