"""`tailorplan start`."""

from typing import Annotated

import typer
from typer import Option

from tailorplan.cli.log_options import RULES, Reading, with_log_options
from tailorplan.cli.options import PolicyOutput, items, labels
from tailorplan.errors import InputError


@with_log_options("measurements", "wide", "visits", "timed", "date_format", "discount", "ongoing", *RULES)
def start(
    actions: Annotated[str, Option(metavar="A,B", help="Every action, separated by commas.")],
    output: PolicyOutput,
    reading: Reading,
    horizon: Annotated[
        int | None, Option(min=1, help="The most steps that a case can take. Needed unless --ongoing.")
    ] = None,
    states: Annotated[
        str, Option(metavar="S,T", help="Every state, terminal ones too. By default there is one.")
    ] = "0",
    terminal: Annotated[str, Option(metavar="S,T", help="The states that end an episode.")] = "",
    start_state: Annotated[
        str | None, Option("--start", metavar="STATE", help="Where cases begin, if all begin alike.")
    ] = None,
    first_step: Annotated[int, Option(help="The number of the first step.")] = 0,
    ordered: Annotated[bool, Option("--ordered", help="The states are listed along a scale.")] = False,
    episode: Annotated[str, Option(metavar="COLUMN", help="The cases' column of ids.")] = "episode",
    step: Annotated[str, Option(metavar="COLUMN", help="The cases' column of steps.")] = "step",
    state: Annotated[str, Option(metavar="COLUMN", help="The cases' column of states.")] = "state",
    action: Annotated[str, Option(metavar="COLUMN", help="The cases' column of earlier actions.")] = "action",
) -> None:
    """Make a policy from no data, for the first live batch.

    Give it to `decide --explore`, and keep it: `fit --space POLICY` reads the states, actions and rules
    from it, so that those not seen yet can still be tried.

    Example: tailorplan start --states low,high --actions wait,call --horizon 4 -o start.tplan
    """
    import tailorplan as tp
    from tailorplan.data.labels import listed

    if horizon is None and not reading.get("ongoing"):
        raise InputError("Give the most steps that a case can take with --horizon, or pass --ongoing.")
    space = tp.Space(
        labels(states),
        labels(actions),
        horizon or 1,
        items(terminal),
        start=start_state,
        first_step=first_step,
        ordered=ordered,
        visits=reading.pop("visits", None) or [],
    )
    policy = tp.start(space, **reading, episode=episode, step=step, state=state, action=action)
    policy.save(output)
    typer.echo(
        f"Saved a policy with the actions {listed(space.actions)} to {output}.\n"
        f"Next: tailorplan decide {output} CASES --explore -o OUT"
    )
