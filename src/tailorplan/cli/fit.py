"""`tailorplan fit`."""

from pathlib import Path
from typing import Annotated

import typer

from tailorplan.cli.log_options import Reading, Spec, read, with_log_options
from tailorplan.cli.options import Learners, PolicyOutput, Seed, Shares, all_items, refuse_overwriting, shares


@with_log_options()
def fit(
    log: Annotated[
        Path,
        typer.Argument(
            metavar="LOG", help="A table: CSV, Parquet, a workbook, Stata, SPSS, SAS or JSON Lines."
        ),
    ],
    output: PolicyOutput,
    reading: Reading,
    spec: Spec = None,
    learner: Learners = None,
    capacity: Shares = None,
    seed: Seed = 0,
) -> None:
    """Learn a policy from a log of past cases.

    Example: tailorplan fit log.csv --context 'x_*' -o policy.tplan
    """
    import tailorplan as tp
    from tailorplan.persistence.archive import check_target

    refuse_overwriting(output, log)
    check_target(output)
    limits = shares(capacity)
    episodes = read(log, reading, spec)
    typer.echo(episodes)
    policy = tp.fit(episodes, seed=seed, learner=all_items(learner or ["auto"]), capacity=limits)
    policy.save(output)
    if outcome := policy.report.outcome:
        typer.echo(f"\n{outcome}\n")
    typer.echo(f"Saved the policy to {output}.")
