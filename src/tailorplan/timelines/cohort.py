"""The cases: their ids and own columns, and when each entered, ended or was lost to follow-up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorplan.data.cells import DATE
from tailorplan.data.spec import names_in
from tailorplan.errors import InputError
from tailorplan.io import arrow
from tailorplan.timelines.event_cells import as_array, as_ids, refuse_doubt
from tailorplan.timelines.event_tables import joined
from tailorplan.timelines.scanning import Scanner, Use
from tailorplan.timelines.time_axis import ALWAYS, NEVER


@dataclass(frozen=True, eq=False)
class Cohort:
    """n cases, sorted by id. Times are on the axis, and NEVER where there is none."""

    ids: np.ndarray
    columns: dict[str, np.ndarray]
    start: np.ndarray  # ALWAYS for all, if nothing says when they entered
    end: np.ndarray
    lost: np.ndarray


def read_cohort(
    scanner: Scanner, use: Use, columns: str | Sequence[str] | None, bounds: Mapping[str, Any], entries: bool
) -> Cohort:
    """Read the cases, and give `scanner` their ids.

    bounds: for "start", "end" and "lost", a `Use`, a column's name, one time for all, or None.
    entries: the rows are events, of which a case's earliest counts.
    """
    table, axis, (case, time, _, form) = scanner.table(use), scanner.axis, scanner.keys(use.events)
    case, entered = table.resolve(case, "Name the cases' ids with `case`."), table.find(time)
    named = {
        keyword: table.resolve(given, f"`{keyword}` names it.")
        for keyword, given in bounds.items()
        if isinstance(given, str) and (table.find(given) or not DATE.fullmatch(given))
    }
    if bounds["start"] is None and entered:
        named["start"] = entered
    # When a case ended is in its future, so that is no column for a policy to read.
    taken = {case, entered, named.get("end"), named.get("lost")}
    own = [name for name in table.names if name and name not in taken]
    if columns is not None:
        own = [n for pattern in names_in(columns) for n in table.expand(pattern, "columns") if n != case]
    names = [case, *own, *named.values(), *filter(None, [entered])]
    pieces, kept = {name: list[pa.Array]() for name in names}, [np.zeros(0, int)]
    for first, chunk in table.chunks([*names, *scanner.filter_columns(use)]):
        chosen = np.flatnonzero(scanner.chosen(use, chunk))
        kept.append(first + chosen)
        for name, parts in pieces.items():
            parts.append(chunk[name].take(chosen))
    cells, rows = {name: joined(parts) for name, parts in pieces.items()}, np.concatenate(kept)

    def place(name: str) -> Any:
        return lambda row: table.place(name, int(rows[row]))

    ids = as_ids(cells[case], place(case))
    use.count("with no id", ids.null_count)
    if len(ids) == ids.null_count:
        raise InputError(f"{table.title} has no case{' that passes `where`' * bool(use.events.where)}.")
    keys = {"id": ids}
    if entries := entries and bool(entered):
        keys["time"] = arrow.from_numpy(axis.read(cells[entered or ""], place(time), form)[0])
    order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys])[: len(ids) - ids.null_count]
    ids, picked = ids.take(order), arrow.to_numpy(order).data.astype(np.int64)
    repeated = np.append(False, arrow.to_numpy(pc.equal(ids[1:], ids[:-1])).data if len(ids) > 1 else [])
    if (repeated := repeated.astype(bool)).any() and not entries:
        raise InputError(
            f"{place(case)(picked[at := repeated.argmax()])}: the id {ids[at]} is repeated. Cases need "
            "one row each. If the rows are events, give them as `Events`, and each case's earliest counts."
        )
    use.count("after the case's first", repeated.sum())
    scanner.ids, picked = ids.filter(~repeated), picked[~repeated]

    def moments(keyword: str, default: int) -> np.ndarray:
        """A date with no time starts a case as the day begins, and stops it as the day ends."""
        given, late = bounds[keyword], keyword != "start"
        if name := named.get(keyword):
            return axis.read(cells[name], place(name), form)[late][picked]
        if not isinstance(given, Use):
            return np.full(len(picked), default if given is None else axis.moment(given, f"`{keyword}`"))
        earliest, seen = np.full(len(picked), NEVER), 0
        for _, block in scanner.blocks([given]):
            np.minimum.at(earliest, block.case, block.last if late else block.time)
            seen += len(block.case)
        given.count("used", used := np.count_nonzero(earliest != NEVER))
        given.count("after the case's first", seen - used)
        return earliest

    for name in own:
        if arrow.is_text(cells[name].type):
            refuse_doubt(cells[name], table, place(name))
    return Cohort(
        scanner.ids.to_numpy(zero_copy_only=False),
        {name: as_array(cells[name].take(picked), table) for name in own},
        moments("start", ALWAYS),
        moments("end", NEVER),
        moments("lost", NEVER),
    )
