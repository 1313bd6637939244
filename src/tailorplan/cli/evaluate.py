"""`tailorplan evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from tailorplan.cli.options import (
    Jobs,
    Scheduler,
    Seed,
    items,
    refuse_overwriting,
)
from tailorplan.cli.reading import LogOptions, with_log_options
from tailorplan.errors import InputError


@with_log_options
def evaluate(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="CSV, TSV or Parquet, a row per case and step.")],
    reading: LogOptions,
    policy: Annotated[
        Path | None, Option("--policy", metavar="POLICY", help="A saved policy that has not seen this log.")
    ] = None,
    regime: Annotated[
        str | None, Option(metavar="A,B,...", help="A fixed regime to judge: one action for each step.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a self-contained HTML report.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON, in which an infinite bound is null.")] = False,
    folds: Annotated[int, Option(min=2, help="The parts that are held out in turn.")] = 5,
    repeats: Annotated[
        int | None, Option(min=1, help="How often to deal the folds. By default 3 for small logs, else 1.")
    ] = None,
    n_jobs: Jobs = None,
    scheduler: Scheduler = None,
    allow_pickle: Annotated[
        bool, Option("--allow-pickle", help="Load a policy saved with allow_pickle. It can run any code.")
    ] = False,
    seed: Seed = 0,
) -> None:
    """Estimate whether a policy is better than what was done in a log.

    Without --policy or --regime, it cross-validates the policy that `fit` would learn. With --policy, the
    log's columns are by default those of the policy's own log.

    Example: tailorplan evaluate log.csv --context 'x_*' --report report.html
    """
    import tailorplan as tp
    from tailorplan._runtime.workers import on_cluster

    if policy is not None and regime is not None:
        raise InputError("Found both --policy and --regime. Give one of them, and run again for the other.")
    if report is not None:
        refuse_overwriting(report, log, policy)
    options: dict[str, Any] = {"seed": seed, "folds": folds, "repeats": repeats, "n_jobs": n_jobs}
    with on_cluster(scheduler):
        if policy is not None:
            saved = tp.load(policy, allow_pickle=allow_pickle)
            read = reading.read(log, **saved.schema.reading)
            estimate = tp.evaluate(saved, read, **options)
        elif regime is not None:
            estimate = tp.evaluate(items(regime), reading.read(log), **options)
        else:
            estimate = tp.cross_validate(reading.read(log), **options)
    typer.echo(estimate.to_json() if json else estimate)
    if report is not None:
        tp.write_report(estimate, report)
        typer.echo(f"\nWrote the report to {report}.", err=json)
