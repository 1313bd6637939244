"""`tailorplan demo`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tailorplan.cli.options import Seed

if TYPE_CHECKING:
    from rich.table import Table

    from tailorplan import Policy, Problem

_FEATURES_SHOWN = 4


def demo(
    problem: Annotated[str, typer.Argument(help="A built-in problem.")] = "tutoring",
    episodes: Annotated[int, typer.Option(min=1, help="Past cases to learn from.")] = 4000,
    seed: Seed = 0,
) -> None:
    """Learn from a simulated log, and score the result.

    The score is against the simulator's truth. No file is written.
    """
    from rich.console import Console

    import tailorplan as tp

    known, console = tp.problem(problem), Console(markup=False, highlight=False)
    log = known.log(episodes, seed=seed)
    space, columns = log.schema.space, log.schema.measured.columns
    seen = f"{len(columns)} measurements" if columns else f"{len(space.states)} states"
    console.print(
        f"{known.name}: {len(log.schema.encoder.columns)} features, {seen} and "
        f"{'no last step' if log.schema.ongoing else f'{space.horizon} steps'}."
        f"\nThe actions are {', '.join(map(str, space.actions))}.\n"
        f"Learning from {episodes:,} simulated past cases. The first run also compiles the planner."
    )
    limits = {"capacity": known.capacity} if log.schema.ongoing else {}
    policy = tp.fit(log, seed=seed, **limits)
    if isinstance(known, tp.Problem):
        baselines = {"random": known.random_value, "context-blind": known.blind_value}
        returns = _returns(baselines | {"learned": known.value(policy), "optimal": known.optimal_value})
        console.print(f"\nExact mean return on {len(known.test_contexts):,} new cases:", returns)
        console.print(
            "\nCases that start in the same state get different first actions:", _cases(known, policy)
        )
    else:
        values = {"logged practice": known.behaviour_value, "learned": known.value(policy)}
        returns = _returns(values | {"near the best": known.reference_value})
        console.print("\nSimulated mean return on new cases:", returns)
    console.print("\nNext, on your own log: tailorplan fit log.csv --context 'x_*' -o policy.tplan")


def _returns(values: dict[str, float]) -> "Table":
    """Regret is against the last."""
    table, best = _table(["Policy"], ["Return", "Regret"]), [*values.values()][-1]
    for name, value in values.items():
        table.add_row(
            name, f"{value:.3f}", f"{best - value:.3f}", style="bold" if name == "learned" else None
        )
    return table


def _cases(known: "Problem", policy: "Policy") -> "Table":
    """The first test case to get each action."""
    import numpy as np

    actions = policy.act(known.test_contexts)
    table = _table(["Learned", "Optimal"], list(known.features[:_FEATURES_SHOWN]))
    for case in np.unique(actions, return_index=True)[1]:
        best = known.space.actions[known.optimal_actions[case, 0, known.start]]
        shown = (f"{x:,.1f}" for x in known.test_contexts[case, :_FEATURES_SHOWN])
        table.add_row(str(actions[case]), str(best), *shown)
    return table


def _table(words: list[str], numbers: list[str]) -> "Table":
    from rich.table import Column, Table

    return Table(*words, *(Column(name, justify="right") for name in numbers), box=None)
