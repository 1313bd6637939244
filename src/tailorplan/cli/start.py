"""`tailorplan start`."""

from typing import Annotated

import typer
from typer import Option

from tailorplan.cli.options import Allowed, Eligible, PolicyOutput, items, rules


def start(
    actions: Annotated[str, Option(metavar="A,B", help="Every action, separated by commas.")],
    horizon: Annotated[int, Option(min=1, help="The most steps that a case can take.")],
    output: PolicyOutput,
    states: Annotated[
        str, Option(metavar="S,T", help="Every state, terminal ones too. By default there is one.")
    ] = "0",
    terminal: Annotated[str, Option(metavar="S,T", help="The states that end an episode.")] = "",
    start_state: Annotated[
        str | None, Option("--start", metavar="STATE", help="Where cases begin, if all begin alike.")
    ] = None,
    first_step: Annotated[int, Option(help="The number of the first step.")] = 0,
    ordered: Annotated[bool, Option("--ordered", help="The states are listed along a scale.")] = False,
    allowed: Allowed = None,
    eligible: Eligible = None,
    episode: Annotated[str, Option(metavar="COLUMN", help="The cases' column of ids.")] = "episode",
    step: Annotated[str, Option(metavar="COLUMN", help="The cases' column of steps.")] = "step",
    state: Annotated[str, Option(metavar="COLUMN", help="The cases' column of states.")] = "state",
) -> None:
    """Make a policy from no data, for the first live batch.

    Give it to `decide --explore`, and keep it: `fit --space POLICY` reads the states, actions and rules
    from it, so that those not seen yet can still be tried.

    Example: tailorplan start --states low,high --actions wait,call --horizon 4 -o start.tplan
    """
    import tailorplan as tp

    space = tp.Space(
        _labels(states),
        _labels(actions),
        horizon,
        items(terminal),
        start=start_state,
        first_step=first_step,
        ordered=ordered,
    )
    tp.start(space, **rules(allowed, eligible), episode=episode, step=step, state=state).save(output)
    typer.echo(
        f"Saved a policy with {len(space.states):,} states and {len(space.actions):,} actions to {output}.\n"
        f"Next: tailorplan decide {output} CASES --explore -o OUT"
    )


def _labels(text: str) -> list[str] | list[int]:
    """As in a log, plain integers are numbers and anything else is text."""
    from tailorplan.data.labels import meaning

    meant = [meaning(label) for label in items(text)]
    return meant if all(type(label) is int for label in meant) else items(text)
