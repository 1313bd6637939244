"""`tailorplan tree`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tailorplan.cli.log_options import Reading, Spec, read, with_log_options
from tailorplan.cli.options import AllowPickle, refuse_overwriting
from tailorplan.errors import InputError


@with_log_options()
def tree(
    policy: Annotated[Path, Argument(metavar="POLICY", help="A saved policy, or a saved tree.")],
    reading: Reading,
    log: Annotated[
        Path | None,
        Argument(metavar="[LOG]", help="Cases to grow the tree on, such as the log that POLICY came from."),
    ] = None,
    spec: Spec = None,
    leaves: Annotated[int, Option(min=2, help="The most rules.")] = 8,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="TREE", help="Save the tree, as a policy.")
    ] = None,
    sql: Annotated[bool, Option("--sql", help="Print one SQL expression in place of the rules.")] = False,
    alone: Annotated[
        bool, Option("--alone", help="With --sql: the table has one row for each case, so it needs no ids.")
    ] = False,
    allow_pickle: AllowPickle = False,
) -> None:
    """Turn a policy into a few rules, in words or in SQL.

    LOG's columns are by default those of the policy's own log. A saved tree needs no LOG.

    Example: tailorplan tree policy.tplan log.csv --leaves 6 -o tree.tplan
    """
    from tailorplan.loading import load
    from tailorplan.persistence.archive import check_target
    from tailorplan.policy import TreePolicy

    if alone and not sql:
        raise InputError("--alone is about the SQL. Give --sql too, or leave it out.")
    if output is not None:
        refuse_overwriting(output, policy, log)
        check_target(output)
    found = load(policy, allow_pickle=allow_pickle)
    if log is not None:
        found = found.approximate(read(log, reading, spec, found._schema.reading), leaves=leaves)
    if not isinstance(found, TreePolicy):
        raise InputError(f"{policy} holds no cases to grow a tree on. Give a LOG after it.")
    shown = found.to_sql(alone=alone) if sql else str(found)
    if output is not None:
        found.save(output)
        typer.echo(f"Saved the tree to {output}.", err=True)
    if sql and found.report.caveat:
        typer.echo(found.report.caveat, err=True)
    typer.echo(shown)
