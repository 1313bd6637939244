"""`tailorplan inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from tailorplan.cli.log_options import Reading, resolved, with_log_options


@with_log_options()
def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table in any format that `fit` reads.")],
    reading: Reading,
    spec: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the options to a new TOML file, for `fit --spec`."),
    ] = None,
) -> None:
    """Describe a table, and list the columns that could play each part.

    It prints a `fit` command, with a blank wherever it is unsure. Give the options that you know, and it
    tries them. --action A1,A2 names a wide table's actions.

    Example: tailorplan inspect trial.xlsx --action arm --spec trial.toml
    """
    from tailorplan.inspection import first_look

    found = first_look.inspect(file, **resolved(reading))
    typer.echo(found)
    if spec is not None:
        found.save(spec)
        typer.echo(f"\nWrote {spec}. Fill in its blanks, and give it to `fit` or `evaluate` with --spec.")
