"""One pass over each table: its rows filtered, matched to cases and put on the time axis."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorplan.errors import InputError
from tailorplan.io import arrow
from tailorplan.timelines.as_of import by_case
from tailorplan.timelines.event_cells import as_ids, as_numbers, has_value, is_among
from tailorplan.timelines.event_tables import EventTable, open_events, placing
from tailorplan.timelines.events import Events
from tailorplan.timelines.time_axis import ALWAYS, NEVER, Axis


@dataclass(eq=False)
class Use:
    """One part that a table's events play, and what became of them."""

    name: str
    events: Events
    gap_words: bool = True  # 'NA' is no value; as an action it is a label
    tally: Counter[str] = field(default_factory=Counter)

    def count(self, fate: str, rows: int | np.integer) -> None:
        if rows:
            self.tally[fate] += int(rows)


@dataclass(frozen=True, eq=False)
class Block:
    """Events of one chunk, by case and then in the table's order."""

    case: np.ndarray  # positions among the cases
    time: np.ndarray
    last: np.ndarray  # the end of the day, for a date with no time
    known: np.ndarray  # the moment by which it had surely been recorded
    rows: np.ndarray  # positions in the chunk
    column: pa.Array | None  # of the whole chunk
    knowns: np.ndarray  # of the whole chunk
    table: EventTable
    place: Callable[[int], str]

    @property
    def newest(self) -> int:
        """The latest time in the chunk, whichever event it is of."""
        return int(self.knowns.max(where=self.knowns != NEVER, initial=ALWAYS))

    def cells(self) -> pa.Array:
        return pa.nulls(len(self.rows)) if self.column is None else self.column.take(self.rows)

    def numbers(self) -> np.ndarray:
        return as_numbers(self.cells(), self.table, lambda row: self.place(int(self.rows[row])))


class Scanner(ExitStack):
    """Opens each table once, however many parts it plays."""

    def __init__(
        self, uses: Sequence[Use], axis: Axis, case: str, time: str, date_format: str | None
    ) -> None:
        super().__init__()
        self.axis, self._case, self._time, self._form = axis, case, time, date_format
        self._uses, self._tables = uses, dict[tuple, EventTable]()
        self.ids: pa.Array = pa.nulls(0)
        self.until = NEVER  # what happens or is recorded from then on is not used

    def table(self, use: Use) -> EventTable:
        if (origin := use.events._origin) not in self._tables:
            sharing = [other.events for other in self._uses if other.events._origin == origin]
            names = [name for each in sharing for name in (*self.keys(each)[:3], each.column) if name]
            self._tables[origin] = open_events(use.events, f"The table of `{use.name}`", names, self)
        return self._tables[origin]

    def keys(self, events: Events) -> tuple[str, str, str | None, str | None]:
        """The columns of ids, times and times of recording, and the times' form."""
        return (
            events.case or self._case,
            events.time or self._time,
            events.known,
            events.date_format or self._form,
        )

    def filter_columns(self, use: Use) -> list[str]:
        table, where = self.table(use), use.events.where
        if isinstance(where, str):
            return [n for n in table.names if n and n.replace('"', '""').casefold() in where.casefold()]
        return [table.resolve(str(name), f"`where` of `{use.name}` names it.") for name in where or ()]

    def chosen(self, use: Use, chunk: Mapping[str, pa.Array]) -> np.ndarray:
        """The rows that pass `where`."""
        where, names = use.events.where, self.filter_columns(use)
        passed = np.ones(len(next(iter(chunk.values()))), bool)
        if isinstance(where, str):
            try:
                (cells,) = self.axis.select({name: chunk[name] for name in names or chunk}, where)
                passed = arrow.to_numpy(pc.and_(cells, True)).filled(False)
            except (duckdb.Error, pa.ArrowException, ValueError) as error:
                raise InputError(
                    f"`where` of `{use.name}` cannot be run: {str(error).splitlines()[0]} Write a condition "
                    "in SQL. A text file's cells are text, so compare numbers as in amount::double > 0."
                ) from None
        elif where:
            for name, values in zip(names, where.values(), strict=True):
                passed &= is_among(chunk[name], values, self.table(use).decimal)
        use.count("left out by `where`", len(passed) - np.count_nonzero(passed))
        return passed

    def blocks(self, uses: Sequence[Use]) -> Iterator[tuple[Use, Block]]:
        """The events of known cases that have a time and a value. The others are counted."""
        groups = defaultdict(list)
        for use in uses:
            groups[use.events._origin, self.keys(use.events)].append(use)
        for group in groups.values():
            yield from self._pass(group)

    def _pass(self, uses: list[Use]) -> Iterator[tuple[Use, Block]]:
        table, (case, time, known, form) = self.table(uses[0]), self.keys(uses[0].events)
        case = table.resolve(case, "Name this table's ids with `case`, in its `Events`.")
        time = table.resolve(time, "Name this table's times with `time`, in its `Events`.")
        known = known and table.resolve(known, "`known` names it.")
        columns = {
            u: u.events.column and table.resolve(u.events.column, f"`{u.name}` reads it.") for u in uses
        }
        filters = [name for use in uses for name in self.filter_columns(use)]
        for first, chunk in table.chunks(filter(None, [case, time, known, *columns.values(), *filters])):
            chosen = {use: self.chosen(use, chunk) for use in uses}
            wanted = np.logical_or.reduce(list(chosen.values()))
            times, lasts = self.axis.read(chunk[time], placing(table, time, first), form, wanted)
            recorded, knowns = times, lasts
            if known:  # with no time of recording, an event cannot be shown to have been known
                recorded, knowns = self.axis.read(chunk[known], placing(table, known, first), form, wanted)
                recorded, knowns = np.maximum(times, recorded), np.maximum(lasts, knowns)
            cases = self._positions(as_ids(chunk[case], placing(table, case, first)))
            faults = {
                "of an unknown case": cases < 0,
                "with no time": recorded == NEVER,
                "after the export's end": recorded >= self.until,
            }
            order = by_case(np.where(wanted & (recorded < self.until), cases, -1), len(self.ids))
            in_order = _gathered([cases, times, lasts, knowns], order)
            for use, kept in chosen.items():
                name = columns[use]
                gaps = {"with no value": ~has_value(chunk[name], use.gap_words)} if name else {}
                for fate, rows in (faults | gaps).items():
                    use.count(fate, np.count_nonzero(kept & rows))
                    kept &= ~rows
                own = [*in_order, order]
                if np.count_nonzero(kept) < len(order):
                    own = _gathered(own, np.flatnonzero(kept[order]))
                cells, place = chunk[name] if name else None, placing(table, name or time, first)
                yield use, Block(own[0], own[1], own[2], own[3], own[4], cells, knowns, table, place)

    def _positions(self, ids: pa.Array) -> np.ndarray:
        """Among the cases, and -1 for an id that is not there. 7 and '7' are one id, and '007' is another."""
        alike = ids.type == self.ids.type
        found = pc.index_in(ids, self.ids) if alike else pc.index_in(ids.cast(pa.string()), self._texts)
        return arrow.to_numpy(found).filled(-1)

    @cached_property
    def _texts(self) -> pa.Array:
        return self.ids.cast(pa.string())


def _gathered(arrays: list[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
    """An array that is listed twice is gathered once."""
    taken = {key: array[rows] for key, array in {id(array): array for array in arrays}.items()}
    return [taken[id(array)] for array in arrays]
