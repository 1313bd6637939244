"""Several logs as one table. An id in two of them is one case only where its rows show that it is."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.labels import Finder, meaning, whole
from tailorplan.data.spec import LogSpec, names_in
from tailorplan.data.table import Table, folded, matches
from tailorplan.ingest.before_start import SUFFIX
from tailorplan.ingest.missing_rewards import DECIDED_AT
from tailorplan.ingest.steps.parsing import read_times
from tailorplan.ingest.views import Rows


class Stacked(Table):
    """One table below another, with gaps where one lacks a column. `own` has columns to use instead."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables, self.starts = tables, np.cumsum([0, *map(len, tables)])
        names = {folded(name): name for table in reversed(tables) for name in table.names}
        order = dict.fromkeys(folded(name) for table in tables for name in table.names)
        super().__init__("The logs", [names[name] for name in order], int(self.starts[-1]))
        self.part = np.repeat(np.arange(len(tables)), np.diff(self.starts))
        self.own: dict[str, Column] = {}

    def _column(self, name: str, numeric: bool) -> Column:
        if name in self.own:
            return self.own[name]
        parts = [
            table.column(name, numeric=numeric)
            if table.find(name)
            else Column.of(np.full(len(table), np.nan), str)
            for table in self._tables
        ]
        return Column.stacked(parts, partial(self.place, name))

    def place(self, name: str | None, row: int) -> str:
        if row < 0:
            return super().place(name, row)
        table = self._tables[part := self.part[row]]
        return f"Log {part + 1}: {table.place(name and table.find(name), int(row - self.starts[part]))}"


def stacked(tables: Sequence[Table], spec: LogSpec) -> Table:
    """The logs' rows, without those that a later log has again, and with one id for each case."""
    for table in tables:  # a column that one log lacks would pass for its gaps
        for pattern in (
            *names_in(spec.context),
            *names_in(spec.episode if spec.episode != "episode" else None),
        ):
            if not pattern.endswith(SUFFIX):
                table.expand(pattern, "context")
    table = Stacked(tables)
    if not (episode := spec.episode and table.find(spec.episode)):
        return table
    column = table.column(episode)
    ids = [None if (cell := column[row]) is None else str(whole(cell)) for row in range(len(table))]
    rows: list[dict[str | None, list[int]]] = [{} for _ in tables]
    for row, (part, id_) in enumerate(zip(table.part.tolist(), ids, strict=True)):
        rows[part].setdefault(id_, []).append(row)
    if len(set(ids)) == sum(map(len, rows)):
        return table
    cases = _Cases(table, spec)
    kept, continued = np.ones(len(table), bool), np.zeros(len(table), bool)
    for later, theirs in enumerate(rows):
        settled: set[str | None] = {None}
        for earlier in reversed(rows[:later]):
            shared = theirs.keys() & earlier.keys() - settled
            kinds = {id_: cases.relation(earlier[id_], theirs[id_]) for id_ in shared}
            # One id that names two cases shows that each log numbers its own, so others agree by chance.
            one_numbering = not any(kind == "other" for kind, _ in kinds.values())
            for id_, (kind, sure) in kinds.items():
                same, old = kind != "other" and (sure or one_numbering), earlier[id_]
                for row in theirs[id_]:
                    ids[row] = ids[old[0]] if same else f"{id_} in log {later + 1}"
                if same:
                    settled.add(id_)
                    newer = cases.when[theirs[id_]]
                    kept[old] &= ~np.isin(cases.when[old], newer)
                    continued[old] |= cases.when[old] < newer.max()
    table.own[episode] = Column.of_objects(ids, column.place)
    if cases.mark:  # an earlier log's export stopped there, but the case's follow-up did not
        table.own[cases.mark] = table.column(cases.mark).blanked(continued)
    return Rows(table, np.flatnonzero(kept))


class _Cases:
    """What tells whether two logs' rows with one id are the same case's."""

    def __init__(self, table: Stacked, spec: LogSpec) -> None:
        def found(given: Any) -> list[str]:
            return [name for name in table.names if any(matches(name, each) for each in names_in(given))]

        self._spec, steps = spec, found(spec.step)
        self.mark = next(
            iter(found(spec.observed or ("censored" if spec.censored is ... else spec.censored))), ""
        )
        self.when, self._counted = np.arange(len(table), dtype=float), False
        if steps and spec.visits:
            self.when, self._counted = table.column(steps[0]).find(Finder(spec.visits)).astype(float), True
        elif steps:
            times = read_times(table.column(steps[0]), spec.date_format)
            self.when, self._counted = times.values, times.kind != "dates" and not spec.timed
        else:  # each log's own order counts
            seen: dict[Any, int] = {}
            for row, key in enumerate(
                zip(table.part, table.column(str(spec.episode)).distinct()[1], strict=True)
            ):
                self.when[row] = seen[key] = seen.get(key, -1) + 1
        done = [
            *found(spec.action),
            *found(spec.outcome),
            *(c for cs in spec.wide.values() for c in found(cs)),
        ]
        self._context = _codes(table, found(spec.context))
        self._rows = _codes(table, [*done, *found(spec.measurements), *found(spec.state)])
        self._decided = _codes(table, found(DECIDED_AT)).max(1, initial=-1)
        self._over = np.zeros(len(table), bool)
        if self.mark and not spec.ongoing:
            self._over = np.array(_meanings(table.column(self.mark))) == bool(spec.observed)
            if not (~self._over & ~table.column(self.mark).gaps()).any():  # zeros alone say nothing
                self._over &= self._decided >= 0

    def relation(self, old: list[int], new: list[int]) -> tuple[str, bool]:
        """'copy', 'sequel' or 'other', and whether that holds even where other ids name two cases."""
        when = self.when
        _, here, there = np.intersect1d(when[old], when[new], return_indices=True)
        if len(here):
            a, b = np.take(old, here), np.take(new, there)
            if (self._decided[a] >= 0).all() and (self._decided[b] >= 0).all():
                return ("copy" if (self._decided[a] == self._decided[b]).all() else "other"), True
            agree = _agree(self._context[a], self._context[b]) and _agree(self._rows[a], self._rows[b])
            return ("copy" if agree else "other"), False
        first, second = sorted((old, new), key=lambda rows: when[rows].min())
        last, start = first[when[first].argmax()], second[when[second].argmin()]
        # The service's log has a case from its first step, so with a horizon it continues no other log.
        if self._over[last] or (self._decided[start] >= 0 and not self._spec.ongoing):
            return "other", True
        if self._counted and when[start] == when[last] + 1:
            return "sequel", True
        return ("sequel" if _agree(self._context[first[0]], self._context[start]) else "other"), False


def _meanings(column: Column) -> list[Any]:
    return [None if gap else meaning(column[row]) for row, gap in enumerate(column.gaps().tolist())]


def _codes(table: Table, names: list[str]) -> np.ndarray:
    """(m, k) equal for equal values, however they are spelt; -1 for a gap."""
    codes = np.empty((len(table), len(names)), np.int64)
    for j, name in enumerate(names):
        if (column := table.column(name)).codes is not None:
            values = np.array([None if v is None else meaning(v) for v in column.values.tolist()], object)
            column = replace(column, values=values)
        codes[:, j] = np.where(column.gaps(), -1, column.distinct()[1])
    return codes


def _agree(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(((a == b) | (a < 0) | (b < 0)).all())
