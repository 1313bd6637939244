"""`tailorplan fit`."""

from pathlib import Path
from typing import Annotated

import typer

from tailorplan.cli.options import PolicyOutput, Seed, pairs, refuse_overwriting
from tailorplan.cli.reading import LogOptions, with_log_options
from tailorplan.errors import InputError


@with_log_options
def fit(
    log: Annotated[
        Path,
        typer.Argument(
            metavar="LOG", help="A table: CSV, Parquet, a workbook, Stata, SPSS, SAS or JSON Lines."
        ),
    ],
    output: PolicyOutput,
    reading: LogOptions,
    capacity: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ACTION=SHARE",
            help="The share of the cases that can get an action at a step, such as call=0.05. Repeatable.",
        ),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Learn a policy from a log of past cases.

    Example: tailorplan fit log.csv --context 'x_*' -o policy.tplan
    """
    import tailorplan as tp
    from tailorplan.persistence.archive import check_target

    refuse_overwriting(output, log)
    check_target(output)
    shares = {action: _share(text) for action, text in pairs(capacity, "--capacity ACTION=SHARE").items()}
    episodes = reading.read(log)
    typer.echo(episodes)
    tp.fit(episodes, seed=seed, capacity=shares or None).save(output)
    typer.echo(f"Saved the policy to {output}.")


def _share(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--capacity takes a share, such as call=0.05 for 5%; found {text!r}.") from None
