"""Decide for a table of any size, in blocks that never cut a case's history."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from tailorplan._runtime import progress
from tailorplan.deciding import capacity
from tailorplan.deciding.answers import as_columns
from tailorplan.deciding.within_limits import WithinLimits
from tailorplan.ingest.cases import periods, rows_are_linked
from tailorplan.ingest.histories import Links
from tailorplan.ingest.wide import is_wide, open_steps
from tailorplan.io.files import Dialect, FilePath, FileTable, open_file
from tailorplan.policy import Policy

_BLOCK_NUMBERS = 4_000_000
_BLOCK_CASES = 122_880
_PRIORITY = "priority: "

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Job:
    """The checked arguments of `decide_file`."""

    policy: Policy
    column: str | None = None
    explore: bool = False
    seed: int = 0
    cap: float = 1.0
    explain: bool = False
    limited: list[capacity.Resource] = field(default_factory=list)
    flags: bool | None = None
    overwrite: bool = False
    in_place: bool = False  # the output takes the place of the cases
    dialect: Dialect = field(default_factory=Dialect)
    n_jobs: int | None = None
    root: Path | None = None  # the folder of cases

    @property
    def within_limits(self) -> WithinLimits:
        policy = self.policy
        return WithinLimits(policy._schema, policy._learned, policy._training, self.limited, self.n_jobs)

    def opened(self, source: FilePath | Sequence[FilePath]) -> AbstractContextManager[FileTable]:
        schema = self.policy._schema
        return open_file(source, self.dialect, schema.columns_read, schema.encoder.columns, self.root)

    def writes_wide(self, table: FileTable) -> bool:
        """Whether each action goes into the column of its case's next step."""
        return self.column is None and is_wide(self.policy._schema, table)

    def fills(self, table: FileTable) -> bool:
        """Whether the table has the actions' column with cells left to fill, and is to keep the others."""
        name = table.find(self.column or "action")
        keeps = name is not None and (self.in_place or not self.overwrite)
        return self.writes_wide(table) or (keeps and bool(table.column(str(name)).gaps().any()))


def answers(job: Job, table: FileTable, links: Links | None = None) -> Iterator[Columns]:
    """The new columns for consecutive parts of the table. Where they can be, they are made as they go.

    They are "action", "flag" and what the job adds. Where the job `fills`, "open" marks the rows that
    await an action, and in a wide table "step" says which. Give the table's `links` if they are at hand.
    """
    order, edges = _blocks(job.policy, table, links or Links(job.policy._schema, table, None))
    if order is None and not job.limited:
        return _by_block(job, table, edges)
    blocks = list(_by_block(job, table if order is None else table.reordered(order), edges))
    whole = joined(blocks, slice(None) if order is None else order.argsort())
    return parts(_allocated(job, table, whole) if job.limited else whole, 0, len(table))


def joined(blocks: list[Columns], rows: slice | np.ndarray = slice(None)) -> Columns:
    """These rows of the blocks' columns. The blocks are emptied, to free their memory."""
    return {name: np.concatenate([block.pop(name) for block in blocks])[rows] for name in list(blocks[0])}


def parts(columns: Columns, first: int, stop: int) -> Iterator[Columns]:
    """The rows from `first` up to `stop`, a block at a time."""
    for start in range(first, stop, _BLOCK_CASES):
        yield {name: cells[start : min(start + _BLOCK_CASES, stop)] for name, cells in columns.items()}


def _blocks(policy: Policy, table: FileTable, links: Links) -> tuple[np.ndarray | None, list[int]]:
    """An order that brings each case's rows together, unless they are, and where to cut it."""
    schema, order = policy._schema, None
    width = len(schema.encoder.sources) + 8 * schema.measured.width + 4 * len(policy.actions)
    steps = schema.space.horizon if is_wide(schema, table) else 1
    edges = np.arange(0, len(table), min(_BLOCK_NUMBERS // (width * steps) + 1, _BLOCK_CASES))
    if rows_are_linked(schema, table):
        case = links.case
        if (np.diff(case) < 0).any():
            case = case[order := np.argsort(case, kind="stable")]
        edges = np.unique(np.searchsorted(case, case[edges]))
    return order, [*edges.tolist(), len(table)]


def _by_block(job: Job, table: FileTable, edges: list[int]) -> Iterator[Columns]:
    fills = job.fills(table)
    with progress.task("Deciding", len(table)) as advance:
        for first, stop in pairwise(edges):
            block = table.between(first, stop)
            yield _answers(job, block) | (_open_rows(job, block) if fills else {})
            advance(len(block))


def _answers(job: Job, block: FileTable) -> Columns:
    policy = job.policy
    if job.limited:
        columns = _priorities(job, block)
    elif job.explore:
        columns = as_columns(policy.explore(block, seed=job.seed, cap=job.cap))
    else:
        columns = as_columns(policy.decide(block, n_jobs=job.n_jobs))
    if job.explain:
        explanation = policy.explain(block)
        departs = job.explore or job.limited
        columns |= ({"best_guess": explanation.actions} if departs else {}) | explanation.columns()
    return columns


def _priorities(job: Job, block: FileTable) -> Columns:
    """What `_allocated` needs of each row, under names that no output column has."""
    asked = job.policy._ask(block)
    priorities = (
        job.within_limits.random_priorities(asked, job.seed)
        if job.explore
        else job.within_limits.priorities(asked)
    )
    several = np.full(len(block), asked.wide is None and asked.links.several)
    priorities |= {"moments": asked.moments, "several": several}
    return {_PRIORITY + name: cells for name, cells in priorities.items()}


def _allocated(job: Job, table: FileTable, whole: Columns) -> Columns:
    """The actions of all rows within the job's limits, in place of their priorities."""
    priorities = {
        name.removeprefix(_PRIORITY): whole.pop(name) for name in list(whole) if name.startswith(_PRIORITY)
    }
    several, groups = bool(priorities["several"].any()), capacity.group_columns(job.limited, table)
    if (open_ := whole.get("open")) is not None and open_.any():  # a row that keeps its action takes no share
        priorities = {name: cells[open_] for name, cells in priorities.items()}
        groups = {name: column.take(np.flatnonzero(open_)) for name, column in groups.items()}
    limits = capacity.limits(job.limited, periods(priorities["moments"], priorities["idle"], several), groups)
    found = (
        job.within_limits.explore(limits, priorities, job.cap)
        if job.explore
        else job.within_limits.decide(limits, priorities)
    )
    rows = slice(None) if open_ is None else open_.cumsum() - 1  # what the others get is never written
    return {name: cells[rows] for name, cells in as_columns(found).items()} | whole


def _open_rows(job: Job, block: FileTable) -> Columns:
    schema = job.policy._schema
    if job.writes_wide(block):
        wide = open_steps(schema, block)
        return {"open": wide.rows.column(schema.names.action).gaps()[wide.newest], "step": wide.step}
    # An empty cell that other rows follow is an action that was not recorded.
    followed = np.isin(np.arange(len(block)), Links(schema, block, None).previous)
    return {"open": block.column(job.column or "action").gaps() & ~followed}
