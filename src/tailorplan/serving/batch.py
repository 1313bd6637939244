"""Decide for a file of cases, block by block, and write the cases back with their actions."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tailorplan._runtime import progress
from tailorplan.data.schema import Schema
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.policy import Policy
from tailorplan.tables.files import Dialect, open_file
from tailorplan.tables.writing import Writer, check_output

_BLOCK_NUMBERS = 4_000_000
_BLOCK_CASES = 122_880  # one of DuckDB's row groups

Decider = Callable[[Policy, Table], dict[str, np.ndarray]]
"""From a block of cases, which any method of a policy accepts as `contexts`, to new columns by name.

Of the deciders of one run, the first gives the columns "action" and "flag".
"""


@dataclass(frozen=True)
class Summary:
    """What a run did."""

    actions: Counter  # cases that got each action
    flags: Counter  # cases that got each flag
    assumed: tuple[str, ...]  # what was taken for granted where a column was absent


class NoCases(InputError):
    """A file has column names but no rows."""


def best_actions(policy: Policy, cases: Table, n_jobs: int | None = None) -> dict[str, np.ndarray]:
    """The decider that follows the policy."""
    decisions = policy.decide(cases, n_jobs=n_jobs)
    return {"action": decisions.actions, "flag": decisions.flags}


def exploring(seed: int, cap: float) -> Decider:
    """The decider that randomises, and adds each action's probability."""

    def decider(policy: Policy, cases: Table) -> dict[str, np.ndarray]:
        chosen = policy.explore(cases, seed=seed, cap=cap)
        return {"action": chosen.actions, "propensity": chosen.propensities, "flag": chosen.flags}

    return decider


def explaining(randomised: bool) -> Decider:
    """The decider that adds the reasons for the policy's best guess, and names it if it may not be taken."""

    def decider(policy: Policy, cases: Table) -> dict[str, np.ndarray]:
        explanation = policy.explain(cases)
        return ({"best_guess": explanation.actions} if randomised else {}) | explanation.columns()

    return decider


def decide_file(
    policy: Policy,
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    deciders: Sequence[Decider] = (best_actions,),
    *,
    column: str = "action",
    flags: bool | None = None,
    overwrite: bool = False,
    dialect: Dialect = Dialect(),  # noqa: B008 (it is frozen)
) -> Summary:
    """Write the rows and columns of `source`, and then the deciders' columns, to `output`.

    column: the name for the actions. Flags go in that name plus '_flag'.
    flags: whether to write the flags; by default, only if some case has one.
    overwrite: let a new column replace one that the cases have.
    """
    check_output(output)
    schema, names = policy.schema, {"action": column, "flag": f"{column}_flag"}
    actions: Counter = Counter()
    flagged: Counter = Counter()
    with (
        open_file(source, dialect, _columns_read(schema), optional=schema.encoder.columns) as table,
        Writer(table) as writer,
    ):
        if not len(table):
            raise NoCases(f"{table.title} is empty: it has column names but no cases.")
        width = len(schema.encoder.sources) + len(policy.actions)
        with progress.task("Deciding", len(table)) as advance:
            for block in table.blocks(min(_BLOCK_NUMBERS // width + 1, _BLOCK_CASES)):
                new = {name: cells for decider in deciders for name, cells in decider(policy, block).items()}
                actions.update(new["action"].tolist())
                flagged.update(filter(None, new["flag"].tolist()))
                new["flag"] = np.where(new["flag"] == "", None, new["flag"])  # type: ignore[call-overload]
                new = {names.get(name, name): cells for name, cells in new.items()}
                if not overwrite:
                    _refuse_clashes(table, list(new))
                writer.append(new)
                advance(len(block))
        if flags is None:
            flags = bool(flagged) or table.find(names["flag"]) is not None
        writer.write(output, leave_out=() if flags else [names["flag"]])
        return Summary(actions, flagged, _assumed(schema, next(table.blocks(1))))


def _columns_read(schema: Schema) -> list[str]:
    state = schema.state_rule.columns if schema.state_rule else ()
    eligibility = (name for _, name in schema.eligibility)
    roles = ("episode", "step", "state", "action")
    return [*schema.encoder.columns, *state, *eligibility, *(getattr(schema.names, r) for r in roles), *roles]


def _refuse_clashes(table: Table, new: list[str]) -> None:
    for name in new:
        if (old := table.find(name)) is not None:
            raise InputError(
                f"{table.title} already has a column {old!r}. Rename it, give the actions another column "
                "with --column NAME, or replace it in the output with --overwrite."
            )


def _assumed(schema: Schema, table: Table) -> tuple[str, ...]:
    space, notes = schema.space, []
    if len(space.states) > 1 and schema.state_rule is None and schema.column_in(table, "state") is None:
        notes.append(f"No column {schema.names.state!r}: every case is in the start state, {space.start!r}.")
    if space.horizon > 1 and schema.column_in(table, "step") is None:
        notes.append(f"No column {schema.names.step!r}: every case is at the first step, {space.first_step}.")
    return tuple(notes)
