"""`tailorplan timeline`."""

from pathlib import Path
from typing import Annotated

import typer

from tailorplan.cli.options import refuse_overwriting


def timeline(
    recipe: Annotated[Path, typer.Argument(metavar="RECIPE", help="A TOML file that names the tables.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The table to write: Parquet, CSV or TSV.")
    ],
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Write the rows to decide at this time, for `decide`.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="The export's end, in place of the recipe's.")
    ] = None,
) -> None:
    """Turn tables of timestamped events into a log, with a row for each case and decision.

    It prints how many events were used, and why the others were not. The recipe holds the keywords of
    `tailorplan.timeline`, with a TOML table for each `Events`.

    Example: tailorplan timeline recipe.toml -o log.parquet
    """
    from tailorplan._runtime.atomic import check_writable
    from tailorplan.io.writing import check_output
    from tailorplan.timelines import building
    from tailorplan.timelines.recipe import files_in

    given = {name: value for name, value in {"at": at, "until": until}.items() if value is not None}
    keywords: dict = building.recipe_at(recipe) | given
    refuse_overwriting(output, recipe, *files_in(keywords))
    check_output(output)
    check_writable(output)
    table = building.timeline(**keywords)
    table.save(output)
    typer.echo(f"{table}\n\nWrote {output}.")
