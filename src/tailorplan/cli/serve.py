"""`tailorplan serve`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tailorplan.cli.decide import _limits
from tailorplan.cli.options import AllowPickle


def serve(
    policy: Annotated[
        Path, Argument(metavar="POLICY", help="A saved policy. Replace the file to serve another.")
    ],
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Any address but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 picks a free one.")] = 8000,
    log: Annotated[
        Path | None,
        Option(metavar="FILE", help="Keep decisions and outcomes in this SQLite file, which `fit` reads."),
    ] = None,
    token: Annotated[
        str | None,
        Option(
            envvar="TAILORPLAN_TOKEN",
            metavar="SECRET",
            help="What callers must send as a bearer token. Prefer the variable, since other users of "
            "this machine can see a command's options.",
        ),
    ] = None,
    capacity: Annotated[
        list[str] | None,
        Option(metavar="ACTION=COUNT", help="The most cases that may get an action, by --per. Repeatable."),
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="AMOUNT", help="The most that the actions may cost, by --cost and --per.")
    ] = None,
    cost: Annotated[
        list[str] | None,
        Option(
            metavar="ACTION=AMOUNT",
            help="What an action takes from --budget, if not the policy's own cost. Repeatable.",
        ),
    ] = None,
    per: Annotated[
        str | None,
        Option(
            metavar="TIME", help="The limits hold in any time of this length, such as 7d. It needs --log."
        ),
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, help="The seed for exploring. By default a secret one.")
    ] = None,
    max_body: Annotated[int, Option(min=1, metavar="BYTES", help="The largest request.")] = 8_000_000,
    allow_pickle: AllowPickle = False,
) -> None:
    """Answer requests for decisions over HTTP. The page /docs shows the policy's columns.

    Example: tailorplan serve policy.tplan --log decisions.db
    """
    from tailorplan.service import app

    def announce(url: str) -> None:
        typer.echo(f"Serving {policy} at {url} (see {url}/docs).")

    options = {"log": log, "token": token, "seed": seed, "max_body": max_body, "allow_pickle": allow_pickle}
    limits = _limits(capacity, budget, cost, None, None) if capacity or cost or budget is not None else None
    app.serve(policy, host, port, announce, capacity=limits, per=per, **options)
