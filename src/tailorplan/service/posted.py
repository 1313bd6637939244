"""A request's records as a table whose messages name the case."""

from collections.abc import Container, Sequence, Set
from functools import partial
from typing import Any

import numpy as np

from tailorplan.data.cells import EXACT
from tailorplan.data.column import Column
from tailorplan.data.labels import suggestion
from tailorplan.data.schema import Schema
from tailorplan.data.table import Table, folded
from tailorplan.errors import InputError
from tailorplan.service.messages import record_place

_MOST_CELLS = 4_000_000


class Posted(Table):
    """The records under `key`. Columns that `wanted` lacks, in any letter case, are not read."""

    def __init__(self, records: list[dict[str, Any]], key: str, schema: Schema, wanted: Set[str]) -> None:
        self._records, self._key, self._episode = records, key, schema.names.episode
        self._given = given = dict.fromkeys(name for record in records for name in record)
        names = [name for name in given if name in wanted or folded(name) in wanted]
        if len(names) * len(records) > _MOST_CELLS:
            raise InputError(f"The request spans over {_MOST_CELLS:,} cells. Send fewer {key} at a time.")
        super().__init__("The request", names, len(records))
        self._cells = {name: [record.get(name) for record in records] for name in names}
        self._numeric = {name for name, cells in self._cells.items() if all(map(_is_plain_number, cells))}
        for name in names:
            if name not in self._numeric:
                self._check(name, self._cells[name])

    @property
    def sent(self) -> set[str]:
        """The columns that the request has, read or not, as `folded` gives them."""
        return set(map(folded, self._given))

    def require(self, names: Sequence[str], exempt: Container[int | None] = ()) -> None:
        """Refuse a case with no such column on any of its rows. Only null says that a value is unknown."""
        ids = self._cells.get(self.find(self._episode) or "", [None] * len(self))
        for name in (name for name in names if name not in self._numeric):
            found = self.find(name)
            having = {id_ for id_, record in zip(ids, self._records, strict=True) if found in record} - {None}
            for row, record in enumerate(self._records):
                if found not in record and ids[row] not in having and row not in exempt:
                    raise InputError(
                        f"{self.place(None, row)} has no column {name!r}.{suggestion(name, list(record))} "
                        "Give it, with null if it is unknown."
                    )

    def matrix(self, names: tuple[str, ...]) -> np.ndarray | None:
        if not names or not self._numeric.issuperset(names):
            return None
        return np.ascontiguousarray(np.array([self._cells[name] for name in names], float).T)

    def _column(self, name: str, numeric: bool) -> Column:
        cells, place = self._cells[name], partial(self.place, name)
        if numeric and name in self._numeric:
            return Column(np.array(cells, float), None, place)
        return Column.of_objects(cells, place)

    def find(self, name: str) -> str | None:
        return name if name in self._cells else super().find(name)

    def resolve(self, name: str, role: str = "") -> str:
        if (found := self.find(name)) is None:
            raise InputError(f"{self.place(None, 0)} has no column {name!r}. {role}".strip())
        return found

    def place(self, name: str | None, row: int) -> str:
        column = "" if name is None else f", column {name!r}"
        if row < 0:
            return f"The request{column}"
        id_ = self._records[row].get(self._episode)
        which = f", {self._episode} {id_!r:.80}" if isinstance(id_, str | int) else ""
        return record_place(self._key, row, which) + column

    def _check(self, name: str, cells: list[Any]) -> None:
        for row, cell in enumerate(cells):
            if isinstance(cell, list | dict):
                raise InputError(f"{self.place(name, row)}: expected one number, text, true, false or null.")
            if (
                isinstance(cell, str)
                and not cell.isascii()
                and cell.encode(errors="replace").decode() != cell
            ):
                raise InputError(f"{self.place(name, row)}: the text is not valid Unicode.")
            if isinstance(cell, int) and abs(cell) >= 2**63:
                cells[row] = str(cell)
            if isinstance(cell, float) and abs(cell) == float("inf"):
                raise InputError(f"{self.place(name, row)}: expected a finite number, found {cell}.")


def _is_plain_number(cell: Any) -> bool:
    return type(cell) in (int, float) and -EXACT < cell < EXACT
