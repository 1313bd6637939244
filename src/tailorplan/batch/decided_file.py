"""Write a file of cases back with their decisions."""

import csv
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tailorplan._runtime.atomic import check_writable
from tailorplan.batch.blocks import Columns, Job, answers
from tailorplan.data.labels import unguarded
from tailorplan.data.schema import Schema, by_step
from tailorplan.data.table import folded
from tailorplan.errors import InputError
from tailorplan.ingest.histories import Links
from tailorplan.ingest.wide import is_wide
from tailorplan.io.files import FileTable, is_parquet
from tailorplan.io.formats.source import open_text
from tailorplan.io.formats.text import MAX_ROW_BYTES
from tailorplan.io.writing import Writer, check_output

_KEPT = "Rows that have their action keep it. To see the policy's for every row, add --column NAME."


@dataclass(frozen=True)
class Summary:
    """What a run did."""

    actions: Counter = field(default_factory=Counter)  # rows that got each action
    flags: Counter = field(default_factory=Counter)  # rows that got each flag
    notes: tuple[str, ...] = ()  # such as what was assumed where a column was absent

    def __add__(self, other: "Summary") -> "Summary":
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Summary(self.actions + other.actions, self.flags + other.flags, notes)


class NoCases(InputError):
    """A file has column names but no rows."""


def write_decided(
    job: Job, source: Path, output: Path, found: Iterable[Columns] | None = None, target: Path | None = None
) -> Summary:
    """Write the rows and columns of `source`, with the decisions, to `output`.

    found: the file's `answers`, where they were worked out together with other files'.
    target: the file that `output` will replace, where that is another.
    """
    check_output(output)
    check_writable(output)
    with job.opened(source) as table, Writer(table, [source]) as writer:
        if not len(table):
            raise NoCases(f"{table.title} is empty: it has column names but no cases.")
        layout, links = _Layout(job, table), Links(job.policy._schema, table, None)
        assumed = () if is_wide(job.policy._schema, table) else links.assumed
        summary = Summary(notes=(*table.source.notes, *assumed))
        for part in answers(job, table, links) if found is None else found:
            new, counted = layout.columns(part)
            writer.append(new)
            summary += counted
        if not job.overwrite:
            _refuse_unrelated(target or output, table, layout)
        elif job.in_place and layout.replaces and not layout.merged:
            _refuse_replacing_logged_actions(job, links)
        writer.write(output, layout.left_out(bool(summary.flags)), merging=layout.merged)
    return summary


class _Layout:
    """Which of the output's columns takes which answers."""

    def __init__(self, job: Job, table: FileTable) -> None:
        self.job, self.table, self.schema = job, table, job.policy._schema
        self.action, names = job.column or "action", self.schema.names
        self.steps = by_step(self.schema.wide, names.action) if job.writes_wide(table) else ()
        self.merged: set[str] = set()  # the columns in which only the open rows are written
        self.added: dict[str, str] = {}  # the columns of further answers, such as 'priority'
        # A log's propensities belong to its own actions, and to no others.
        self.logged = list(filter(table.find, dict.fromkeys([names.propensity, "propensity"])))
        self.theirs = theirs = table.find(names.action) or table.find("action")
        self.replaces = theirs is not None and theirs == table.find(self.action)
        beside = self.logged and not self.replaces and (theirs or job.column)
        self.propensity = f"{self.action}_propensity" if beside else next(iter(self.logged), "propensity")
        listed = by_step(self.schema.wide, names.propensity) or [None] * len(self.steps)
        self.step_propensities = [
            own or f"{a}_propensity" for own, a in zip(listed, self.steps, strict=False)
        ]

    def columns(self, part: Columns) -> tuple[Columns, Summary]:
        """A part's answers under the output's names, with gaps where nothing is to be written."""
        open_, step = part.pop("open", None), part.pop("step", None)
        part["flag"] = np.where(part["flag"] == "", None, part["flag"])  # type: ignore[call-overload]
        for name in {"action", "next_best", "best_guess"} & part.keys():
            part[name] = _labels(self.schema, part[name])
        if "priority" in part:
            part["priority"] = np.ma.masked_invalid(part["priority"])
        if open_ is not None:
            if any(map(self.table.find, self.step_propensities or [self.propensity])):
                part.setdefault("propensity", np.ones(len(open_)))
            part = {name: np.ma.masked_where(~open_, cells) for name, cells in part.items()}
        notes = (_KEPT,) if open_ is not None and not open_.all() else ()
        summary = Summary(_counted(part["action"]), _counted(part["flag"]), notes)
        new = {} if step is None else self._into_steps(part, step)
        names = {"action": self.action, "flag": f"{self.action}_flag", "propensity": self.propensity}
        self.added = {name: self._further(name, open_ is not None) for name in part if name not in names}
        names |= self.added
        plain = {names[name]: cells for name, cells in part.items()}
        self._refuse_partitions(new | plain)
        if open_ is not None:
            self.merged.update(plain if step is None else new)
        elif not self.job.overwrite:
            self._refuse_clashes(plain)
        return new | plain, summary

    def left_out(self, flagged: bool) -> list[str]:
        flag, flags = f"{self.action}_flag", self.job.flags
        wanted = flagged or self.table.find(flag) is not None if flags is None else flags
        stale = self.replaces and not self.merged
        kept = self.propensity if self.job.explore else None
        left = [flag] * (not wanted) + [name for name in self.logged if stale and name != kept]
        return left + [column for name, column in self._earlier.items() if self._is_stale(name, column)]

    def _is_stale(self, name: str, column: str) -> bool:
        """Whether an earlier run's column describes actions that are replaced, and is not written again."""
        ours = self.replaces or not self.theirs or column != self.table.find(name)
        replaced = self.job.overwrite and not self.merged and self.table.find(self.action) is not None
        return ours and replaced and name not in self.added

    @cached_property
    def _earlier(self) -> dict[str, str]:
        """{name: column} of what an earlier run added. The columns of one option come all together."""

        def column(name: str) -> str:
            return self.table.find(f"{self.action}_{name}") or self.table.find(name) or ""

        groups = [["priority", "next_best"]]
        if column("action_margin_sd"):
            with suppress(InputError):
                explained = list(self.job.policy.explain(self.table.between(0, 1)).columns())
                groups += [explained, [*explained, "best_guess"]]
        return {name: column(name) for group in groups if all(map(column, group)) for name in group}

    def _into_steps(self, part: Columns, step: np.ndarray) -> Columns:
        """Move the actions and their propensities from `part` into a wide table's columns."""
        new: Columns = {}
        for answer, names in (("action", self.steps), ("propensity", self.step_propensities)):
            if (cells := part.pop(answer, None)) is not None:
                new |= {name: np.ma.masked_where(step != h, cells) for h, name in enumerate(names) if name}
        return new

    def _further(self, name: str, fills: bool) -> str:
        """A name like 'priority' is prefixed beside the user's own column, but replaces a past run's."""
        find, longer = self.table.find, f"{self.action}_{name}"
        earlier = (fills or self.job.overwrite) and name in self._earlier
        return longer if find(longer) or (find(name) and not earlier) else name

    def _refuse_partitions(self, names: Iterable[str]) -> None:
        """The output has the same subfolders, whose names would contradict the new cells."""
        for old in set(map(self.table.find, names)) & set(self.table.names[len(self.table.source.schema) :]):
            raise InputError(
                f"{self.table.title}: the folder is partitioned by {old!r}, which cannot be written. "
                "Give the actions another column with --column NAME."
            )

    def _refuse_clashes(self, names: Iterable[str]) -> None:
        for old in filter(None, map(self.table.find, names)):
            raise InputError(
                f"{self.table.title} already has a column {old!r}. Rename it, give the actions another "
                "column with --column NAME, or replace it in the output with --overwrite."
            )


def _counted(cells: np.ndarray) -> Counter:
    counts = Counter(np.ma.compressed(cells).tolist())
    del counts[None]
    return counts


def _labels(schema: Schema, actions: np.ndarray) -> np.ndarray:
    """Labels or None, in the one type that all blocks share."""
    labels, gaps = schema.space.action_labels, np.equal(actions, None)  # type: ignore[call-overload]
    return np.ma.array(np.where(gaps, labels[:1], actions).astype(labels.dtype), mask=gaps)


def _refuse_unrelated(output: Path, table: FileTable, layout: _Layout) -> None:
    """Only earlier decisions may be replaced: a table of actions, with no outcomes that the cases lack."""
    if not output.is_file() or not output.stat().st_size:
        return
    names, found = layout.schema.names, set(map(folded, _header(output, table.source.delimiter or ",")))
    actions = {folded(name) for name in (layout.action, "action", *layout.steps) if name}
    outcomes = filter(None, (names.reward, *by_step(layout.schema.wide, names.reward)))
    if not found & actions or any(folded(name) in found and not table.find(name) for name in outcomes):
        raise InputError(
            f"{output} exists and holds more than earlier decisions, so it was not replaced. Choose another "
            "name, or add --overwrite."
        )


def _refuse_replacing_logged_actions(job: Job, links: Links) -> None:
    """A command that fills a log's empty actions in place must not replace them all when run again."""
    schema, table = links.schema, links.table
    rewards = schema.column_in(table, "reward")
    looks_back = job.policy._learned.uses_history or schema.looks_back
    if (rewards is not None and not rewards.gaps().all()) or (looks_back and links.several):
        raise InputError(
            f"{table.title} has no row that awaits an action, and its actions are a record of what was done, "
            "so they were not replaced. Add the new rows, or use --column NAME or another output."
        )


def _header(path: Path, delimiter: str) -> list[str]:
    """The columns of a file that `decide` may have written; none if it cannot be such a file."""
    with suppress(OSError, EOFError, ValueError, csv.Error, zlib.error):
        if is_parquet(path):
            return pq.read_schema(path).names
        with open_text(path) as file:
            line = file.readline(MAX_ROW_BYTES)
        return [
            unguarded(name)
            for mark in {delimiter, *",;\t"}
            for name in next(csv.reader([line], delimiter=mark))
        ]
    return []
