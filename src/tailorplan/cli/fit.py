"""`tailorplan fit`."""

from pathlib import Path
from typing import Annotated

import typer

from tailorplan.cli.options import LogOptions, PolicyOutput, Seed, refuse_overwriting, with_log_options


@with_log_options
def fit(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="CSV, TSV or Parquet, a row per case and step.")],
    output: PolicyOutput,
    reading: LogOptions,
    seed: Seed = 0,
) -> None:
    """Learn a policy from a log of past cases.

    Example: tailorplan fit log.csv --context 'x_*' -o policy.tplan
    """
    import tailorplan as tp

    refuse_overwriting(output, log)
    episodes = reading.read(log)
    typer.echo(episodes)
    tp.fit(episodes, seed=seed).save(output)
    typer.echo(f"Saved the policy to {output}.")
