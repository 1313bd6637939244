"""`tailorplan budget`."""

from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from tailorplan._runtime.display import Table
from tailorplan.cli.options import items
from tailorplan.errors import InputError, number_between

if TYPE_CHECKING:
    from tailorplan.paper.schedule import Budget

_SECONDS = {"years": 31_557_600, "days": 86_400, "hours": 3_600, "minutes": 60}


def budget(
    method: Annotated[
        str, typer.Argument(metavar="[METHOD]", help="kcfd, ucfd, kcdd or ucdd; 'all' compares all eight.")
    ] = "all",
    layers: Annotated[str, Option(metavar="N,N,...", help="The states at each step.")] = "1,4,4,4",
    actions: Annotated[int, Option(help="The actions in each state.")] = 2,
    epsilon: Annotated[float, Option(help="The mean loss of return to allow, for rewards in [0, 1].")] = 0.1,
    delta: Annotated[float, Option(help="The chance of failure to allow.")] = 0.05,
    dimension: Annotated[int, Option(help="The function classes' pseudo-dimension.")] = 5,
    loss: Annotated[
        str | None, Option(metavar="squared|absolute", help="By default squared, or both for 'all'.")
    ] = None,
    reach: Annotated[
        str, Option(metavar="P,P,...", help="The best chance of reaching a state: one for all, or one each.")
    ] = "1",
    constant: Annotated[float, Option(help="The factor that the paper's O(...) leaves open.")] = 1.0,
    fat_shattering: Annotated[
        bool, Option("--fat-shattering", help="Read --dimension as a fat-shattering dimension.")
    ] = False,
    rate: Annotated[float, Option(help="Episodes a second, for the time that it would take.")] = 1000.0,
) -> None:
    """Count the episodes and the time that the paper prescribes.

    Example: tailorplan budget ucdd --layers 1,4,4,4 --actions 2 --reach 0.5
    """
    from tailorplan.paper import schedule

    speed = Decimal(number_between(rate, "rate", 0, float("inf")))
    problem = (_numbers(layers, int, "--layers"), actions, epsilon, delta, dimension)
    reaches = _numbers(reach, float, "--reach")

    def plan(name: str, kind: str) -> "Budget":
        return schedule.budget(name, *problem, kind, reaches, constant, fat_shattering)

    chosen = None if method == "all" else plan(method, "squared" if loss is None else loss)
    losses = schedule.LOSSES if chosen or loss is None else [loss]
    compared = [plan(name, kind) for name in schedule.METHODS for kind in losses]
    typer.echo(
        f"Layers {layers}; {actions} actions; epsilon {epsilon}; delta {delta}; dimension {dimension}; "
        f"reach {reach}; constant {constant}.\n"
    )
    if chosen:
        _show_rows(chosen)
    _show(
        ["Method", "Loss", "Episodes", "Oracle calls", f"At {rate:,g} a second"],
        [
            [b.schedule.method, b.schedule.loss, b.episodes, b.oracle_calls, _duration(b.episodes / speed)]
            for b in compared
        ],
    )


def _show_rows(plan: "Budget") -> None:
    rules = plan.schedule
    gamma = f", gamma {rules.gamma:.4g}" if rules.gamma else ""
    typer.echo(f"{rules.method}, {rules.loss} loss: beta {rules.beta:.4g}{gamma}")
    _show(
        ["Step", "State", "N_R", "N_P", "T", "Episodes"],
        [
            [
                r.step,
                "all" if r.state is None else r.state,
                r.each.reward_samples,
                r.each.transition_samples,
                r.each.episodes,
                r.episodes,
            ]
            for r in plan.rows
        ],
    )
    tested = f", and {plan.test_contexts:,} contexts to test the states" if plan.test_contexts else ""
    typer.echo(f"In all: {plan.episodes:,} episodes{tested}.\n")


def _show(header: list[str], rows: list[list[Any]]) -> None:
    """Plain columns, since a table that fits itself to the terminal would cut digits off."""
    from tailorplan.paper.schedule import rounded

    cells = [tuple(rounded(cell) if isinstance(cell, int) else cell for cell in row) for row in rows]
    typer.echo(Table(tuple(header), cells).text(str.rjust))


def _duration(seconds: Decimal) -> str:
    from tailorplan.paper.schedule import rounded

    unit = next((name for name, length in _SECONDS.items() if seconds >= 2 * length), "seconds")
    return f"{rounded(seconds / _SECONDS.get(unit, 1))} {unit}"


def _numbers(text: str, kind: type, option: str) -> list[Any]:
    try:
        return [kind(item) for item in items(text)]
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise InputError(f"{option} takes {wanted} separated by commas, found {text!r}.") from None
