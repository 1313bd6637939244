"""`tailorplan decide`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tailorplan.cli.options import (
    Decimal,
    Delimiter,
    Encoding,
    Jobs,
    Scheduler,
    Seed,
    Skip,
    refuse_overwriting,
)
from tailorplan.errors import InputError


def decide(
    policy: Annotated[Path, Argument(metavar="POLICY", help="A saved policy.")],
    cases: Annotated[
        Path,
        Argument(metavar="CASES", help="CSV, TSV or Parquet, a row per case; or a folder of Parquet files."),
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
    column: Annotated[str, Option(metavar="NAME", help="The output's column for the actions.")] = "action",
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
            help="Whether to write the column action_flag, which says why a decision is a fallback. "
            "By default it is written only if some decision is one, and always for a folder.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Let the output replace CASES, or a column that CASES has.")
    ] = False,
    allow_pickle: Annotated[
        bool, Option("--allow-pickle", help="Load a policy saved with allow_pickle. It can run any code.")
    ] = False,
    n_jobs: Jobs = None,
    scheduler: Scheduler = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    skip: Skip = None,
) -> None:
    """Give each case its next action: the output has the rows and columns of CASES, plus `action`.

    CASES needs the policy's context columns. Each case's state and step come from columns named as in
    the log, or `state` and `step`; without them, cases are in the start state at the first step.

    Example: tailorplan decide policy.tplan cases.csv -o decisions.csv
    """
    from tailorplan._runtime.workers import checked_jobs, on_cluster
    from tailorplan.loading import load
    from tailorplan.serving.batch import Decider, best_actions, decide_file, explaining, exploring
    from tailorplan.serving.folders import decide_folder
    from tailorplan.tables.files import Dialect

    refuse_overwriting(output, policy, None if overwrite else cases)
    if cap is not None and not explore:
        raise InputError("--cap limits exploring. Add --explore, or leave --cap out.")
    folder, n_jobs = cases.is_dir(), checked_jobs(n_jobs)
    following = partial(best_actions, n_jobs=n_jobs)
    deciders: list[Decider] = [exploring(seed, 1.0 if cap is None else cap) if explore else following]
    if explain:
        deciders.append(explaining(explore))
    one_file = partial(
        decide_file,
        load(policy, allow_pickle=allow_pickle),
        deciders=deciders,
        column=column,
        flags=True if folder and flags is None else flags,  # the files of a folder must have the same columns
        overwrite=overwrite,
        dialect=Dialect(delimiter, decimal or ".", encoding or "utf-8", skip),
    )
    with on_cluster(scheduler):
        summary = decide_folder(one_file, cases, output, n_jobs) if folder else one_file(cases, output)
    for note in summary.assumed:
        typer.echo(note, err=True)
    for flag, count in summary.flags.most_common():
        typer.echo(f"Warning: {count:,} of the decisions are fallbacks, flagged {flag!r}.", err=True)
    typer.echo(f"Wrote {summary.actions.total():,} decisions to {output}.")
    for action, count in summary.actions.most_common():
        typer.echo(f"  {action!r}: {count:,}")
