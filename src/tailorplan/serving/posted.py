"""A request's JSON, checked: its options, and its records as a table whose messages name the case."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

from tailorplan.data.labels import listed, suggestion
from tailorplan.data.schema import Schema
from tailorplan.data.table import MappingTable, folded
from tailorplan.errors import InputError

_MOST_CELLS = 4_000_000


class Posted(MappingTable):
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
        columns = {name: [record.get(name) for record in records] for name in names}
        for name, cells in columns.items():
            self._check(name, cells)
        super().__init__(columns, "The request")
        self.rows = len(records)

    def require(self, names: Sequence[str]) -> None:
        """Refuse a case with no such column on any of its rows. Only null says that a value is unknown."""
        ids = self._cells.get(self.find(self._episode) or "")
        for name in names:
            found = self.find(name)
            if lacking := [row for row, record in enumerate(self._records) if found not in record]:
                having = {ids[row] for row, record in enumerate(self._records) if ids and found in record}
                for row in (row for row in lacking if not ids or ids[row] not in having - {None}):
                    raise InputError(
                        f"{self.place(None, row)} has no column {name!r}."
                        f"{suggestion(name, list(self._records[row]))} Give it, with null if it is unknown."
                    )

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
