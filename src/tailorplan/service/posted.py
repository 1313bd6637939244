"""A request's JSON, checked: its options, and its records as a table whose messages name the case."""

from collections.abc import Mapping, Sequence, Set
from functools import partial
from typing import Any

import numpy as np

from tailorplan.data.cells import EXACT
from tailorplan.data.column import Column
from tailorplan.data.labels import listed, suggestion
from tailorplan.data.schema import Schema
from tailorplan.data.table import Table, folded
from tailorplan.errors import InputError

_MOST_CELLS = 4_000_000


class Posted(Table):
    """The records under `key`. Columns that `wanted` lacks, in any letter case, are not read."""

    def __init__(self, body: Mapping[str, Any], key: str, schema: Schema, wanted: Set[str]) -> None:
        records, self._key, self._episode = body.get(key), key, schema.names.episode
        if not isinstance(records, list) or not records:
            raise InputError(f'Expected "{key}": [{{column: value, ...}}, ...], with at least one.')
        self._records = records
        for row, record in enumerate(records):
            if not isinstance(record, dict):
                raise InputError(f"{self.place(None, row)}: expected {{column: value, ...}}.")
        given = dict.fromkeys(name for record in records for name in record)
        names = [name for name in given if name in wanted or folded(name) in wanted]
        if len(names) * len(records) > _MOST_CELLS:
            raise InputError(f"The request spans over {_MOST_CELLS:,} cells. Send fewer {key} at a time.")
        super().__init__("The request", names, len(records))
        self._cells = {name: [record.get(name) for record in records] for name in names}
        self._numeric = {name for name, cells in self._cells.items() if all(map(_is_plain_number, cells))}
        for name in names:
            if name not in self._numeric:
                self._check(name, self._cells[name])

    def require(self, names: Sequence[str]) -> None:
        """Refuse a case with no such column on any of its rows. Only null says that a value is unknown."""
        ids = self._cells.get(self.find(self._episode) or "", [None] * len(self))
        for name in (name for name in names if name not in self._numeric):
            found = self.find(name)
            having = {id_ for id_, record in zip(ids, self._records, strict=True) if found in record} - {None}
            for row, record in enumerate(self._records):
                if found not in record and ids[row] not in having:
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
        record = self._records[row]
        known = isinstance(record, dict) and isinstance(record.get(self._episode), str | int)
        which = f", {self._episode} {record[self._episode]!r:.80}" if known else ""
        return f"{self._key[:-1].capitalize()} {row + 1} ({self._key}[{row}]{which}){column}"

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


def options_of(body: Any, known: tuple[str, ...]) -> dict[str, Any]:
    """The body without its nulls. A misspelt option is refused, since ignoring it would change the answer."""
    if not isinstance(body, dict):
        raise InputError(f'Expected a JSON object such as {{"{known[0]}": [...]}}. /docs shows an example.')
    for name in (name for name in body if name not in known):
        raise InputError(
            f"Unknown key {name!r:.80}.{suggestion(name[:80], known)} The keys are {listed(known, 20)}."
        )
    return {name: value for name, value in body.items() if value is not None}


def switch(options: Mapping[str, Any], name: str) -> bool:
    if not isinstance(value := options.get(name, False), bool):
        raise InputError(f"`{name}` must be true or false, found {value!r:.80}.")
    return value
