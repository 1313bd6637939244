"""`tailorplan decide`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tailorplan.cli.options import (
    AllowPickle,
    Decimal,
    Delimiter,
    Encoding,
    Jobs,
    Scheduler,
    Seed,
    Sheet,
    Skip,
    WideColumns,
    items,
    pairs,
    refuse_overwriting,
    wide_columns,
)
from tailorplan.errors import InputError

if TYPE_CHECKING:
    from tailorplan.deciding.capacity import Capacity

_LISTED = 20


def decide(
    policy: Annotated[Path, Argument(metavar="POLICY", help="A saved policy.")],
    cases: Annotated[
        Path,
        Argument(
            metavar="CASES", help="A table of cases or of their rows so far, or a folder of Parquet files."
        ),
    ],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="Where to write: a .csv, .tsv or .parquet file, or a folder.",
        ),
    ],
    column: Annotated[
        str | None, Option(metavar="NAME", help="The output's column for the actions. By default 'action'.")
    ] = None,
    catalogue: Annotated[
        Path | None, Option(metavar="FILE", help="Today's items with their features. By default the log's.")
    ] = None,
    capacity: Annotated[
        list[str] | None,
        Option(
            metavar="ACTION=COUNT",
            help="The most cases that may get an action, over all of CASES. It goes to those who gain most, "
            "and the columns priority and next_best are added. Repeatable.",
        ),
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="AMOUNT", help="The most that the actions may cost, by --cost.")
    ] = None,
    cost: Annotated[
        list[str] | None,
        Option(
            metavar="ACTION=AMOUNT",
            help="What an action takes from --budget, if not the policy's own cost. Repeatable.",
        ),
    ] = None,
    by: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Make --capacity and --budget hold within each group of this column. They may then differ "
            "by group: --capacity call=north:120,south:80.",
        ),
    ] = None,
    total_capacity: Annotated[
        list[str] | None,
        Option(metavar="ACTION=COUNT", help="With --by: a limit on all groups together. Repeatable."),
    ] = None,
    explore: Annotated[
        bool,
        Option(
            "--explore",
            help="Randomise, favouring plausibly best actions, and add the column propensity. "
            "CASES needs its column of ids, `episode`.",
        ),
    ] = False,
    cap: Annotated[
        float | None,
        Option(metavar="SHARE", help="With --explore: the highest chance of departing from the best guess."),
    ] = None,
    seed: Seed = 0,
    explain: Annotated[
        bool,
        Option("--explain", help="Add each action's value, the margin, and the data and features behind it."),
    ] = False,
    flags: Annotated[
        bool | None,
        Option(
            "--flags/--no-flags",
            help="Whether to write the column action_flag, which says what a decision lacked, such as a "
            "measurement. By default it is written only if some row has a flag, and always for a folder.",
        ),
    ] = None,
    overwrite: Annotated[
        bool,
        Option(
            "--overwrite",
            help="Let the output replace CASES, another file, or a column that CASES has. Actions that are "
            "replaced lose their propensities, priorities and explanations.",
        ),
    ] = False,
    wide: WideColumns = None,
    allow_pickle: AllowPickle = False,
    n_jobs: Jobs = None,
    scheduler: Scheduler = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    skip: Skip = None,
    sheet: Sheet = None,
) -> None:
    """Give each case of a table its next action.

    The output has the rows and columns of CASES, plus `action`. Where some rows have their action and others
    await it, only the empty cells are filled; so is the next step's cell in a wide table.

    CASES needs the policy's context and measurements. Each case's state and step come from columns named as
    in the log, or `state` and `step`; without them, cases are in the start state at the first step. A case's
    earlier rows may lie anywhere in CASES.

    Example: tailorplan decide policy.tplan cases.csv -o decisions.csv
    """
    from tailorplan._runtime.workers import on_cluster
    from tailorplan.batch.file_decisions import decide_file
    from tailorplan.loading import load

    refuse_overwriting(output, policy)
    limits = _limits(capacity, budget, cost, by, total_capacity)
    loaded = load(policy, allow_pickle=allow_pickle)
    if catalogue is not None:
        refuse_overwriting(output, catalogue)
        loaded = loaded.with_catalogue(catalogue, decimal=decimal)
    dialect = {"delimiter": delimiter, "decimal": decimal, "encoding": encoding, "skip": skip, "sheet": sheet}
    with on_cluster(scheduler):
        summary = decide_file(
            loaded,
            cases,
            output,
            column=column,
            capacity=limits,
            explore=explore,
            cap=cap,
            seed=seed,
            explain=explain,
            flags=flags,
            overwrite=overwrite,
            wide=wide_columns(wide),
            n_jobs=n_jobs,
            **dialect,
        )
    for note in summary.notes:
        typer.echo(note, err=True)
    for flag, count in summary.flags.most_common():
        typer.echo(f"Warning: the flag {flag!r} is on {count:,} of the rows.", err=True)
    typer.echo(f"Wrote {summary.actions.total():,} decisions to {output}.")
    for action, count in summary.actions.most_common(_LISTED):
        typer.echo(f"  {action!r}: {count:,}")
    if len(summary.actions) > _LISTED:
        typer.echo(f"  and {len(summary.actions) - _LISTED:,} rarer actions")


def _limits(
    capacity: list[str] | None,
    budget: str | None,
    cost: list[str] | None,
    by: str | None,
    total_capacity: list[str] | None,
) -> list["Capacity"]:
    from tailorplan.deciding.capacity import Capacity

    def amounts(texts: list[str] | None, form: str) -> dict[str, Any]:
        return {action: _amount(text, by) for action, text in pairs(texts, form).items()}

    if by is not None and not capacity and budget is None:
        raise InputError("--by groups the limits. Add --capacity or --budget, or leave --by out.")
    if cost and budget is None:
        raise InputError("--budget and --cost go together, as in --budget 900 --cost call=4.")
    costs = amounts(cost, "--cost ACTION=AMOUNT") or None
    return [
        Capacity(
            amounts(capacity, "--capacity ACTION=COUNT"),
            None if budget is None else _amount(budget, by),
            costs,
            by,
        ),
        Capacity(amounts(total_capacity, "--total-capacity ACTION=COUNT")),
    ]


def _amount(text: str, by: str | None) -> Any:
    """A number, or {group: number} from 'north:120,south:80'. The library refuses other text."""
    if ":" not in text:
        with suppress(ValueError):
            return int(text) if text.lstrip("-").isdecimal() else float(text)
        return text
    if by is None:
        raise InputError(f"Found {text!r}, a limit for each group. Name the groups' column with --by.")
    return {group: _amount(each, by) for group, each in pairs(items(text), "GROUP:AMOUNT", ":").items()}
