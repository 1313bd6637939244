"""`tailorplan check`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tailorplan.cli.options import AllowPickle, Decimal, Delimiter, Encoding, Sheet, Skip


def check(
    policy: Annotated[Path, Argument(metavar="POLICY", help="A saved policy.")],
    file: Annotated[
        Path, Argument(metavar="FILE", help="Recent cases, or a recent log with the policy's columns.")
    ],
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    allow_pickle: AllowPickle = False,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    skip: Skip = None,
    sheet: Sheet = None,
) -> None:
    """Say whether recent rows have drifted from the training log.

    It compares the columns, the mix of actions and the outcomes. It exits with 0 if nothing has moved, 1 if
    something has, and 2 if the file cannot be read.

    Example: tailorplan check policy.tplan last-month.csv
    """
    import tailorplan as tp

    dialect = {"delimiter": delimiter, "decimal": decimal, "skip": skip, "sheet": sheet}
    drift = tp.check(tp.load(policy, allow_pickle=allow_pickle), file, encoding=encoding, **dialect)
    typer.echo(drift.to_json() if json else drift)
    raise typer.Exit(int(drift.moved))
