"""`tailorplan learn`."""

import itertools
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from tailorplan.cli.options import Jobs, PolicyOutput, Scheduler, Seed, refuse_overwriting
from tailorplan.errors import InputError

if TYPE_CHECKING:
    from tailorplan.environments.simulator import Simulator


def learn(
    env: Annotated[
        str,
        typer.Argument(
            metavar="ENV",
            help="A built-in problem (tutoring, maintenance, irrigation, collections, migraine, wound, "
            "fermenter), a Gymnasium id, or module:factory for a function or class of yours that makes an "
            "environment.",
        ),
    ],
    output: PolicyOutput,
    episodes: Annotated[int, Option(min=1, help="The most episodes to run.")] = 2000,
    horizon: Annotated[
        int | None, Option(min=1, help="The most steps in an episode. By default the environment's limit.")
    ] = None,
    discount: Annotated[float, Option(help="What a reward is worth for each step that it is away.")] = 1.0,
    method: Annotated[
        str, Option(metavar="NAME", help="adaptive, or the paper's kcfd, ucfd, kcdd or ucdd.")
    ] = "adaptive",
    dynamics: Annotated[
        Path | None, Option(metavar="FILE", help="Known transitions (S,A,S) or (H,S,A,S), as a .npy file.")
    ] = None,
    loss: Annotated[
        str, Option(metavar="squared|absolute", help="The loss of the paper's methods.")
    ] = "squared",
    epsilon: Annotated[
        float | None, Option(help="Stop once the mean loss of return is estimated to be below this.")
    ] = None,
    delta: Annotated[float, Option(help="The chance allowed that --epsilon is missed.")] = 0.05,
    resume: Annotated[Path | None, Option(metavar="LOG", help="A log to go on from.")] = None,
    context: Annotated[
        list[str] | None,
        Option(metavar="COLUMNS", help="That log's context, in the environment's order, if not x0, x1, ..."),
    ] = None,
    log: Annotated[Path | None, Option("--log", metavar="LOG", help="Also save the episodes here.")] = None,
    n_jobs: Jobs = None,
    scheduler: Scheduler = None,
    block: Annotated[
        int | None, Option(min=1, help="Episodes that share a seed and a worker. By default it grows.")
    ] = None,
    copies: Annotated[
        int, Option(min=1, help="The most copies of a Gymnasium environment to step in lockstep.")
    ] = 64,
    seed: Seed = 0,
    strict: Annotated[bool, Option("--strict", help="Paper's methods: fail on too few samples.")] = False,
    beta: Annotated[
        float | None, Option(help="Paper's methods: leave out states reached less often.")
    ] = None,
    gamma: Annotated[
        float | None,
        Option(help="kcdd, ucdd: the share of contexts that must reach a state. ucfd: a row's error."),
    ] = None,
    samples: Annotated[
        int | None, Option(help="Paper's methods: what a pair, or a ucdd layer, needs.")
    ] = None,
    dimension: Annotated[int | None, Option(help="Paper's methods: the oracle's pseudo-dimension.")] = None,
) -> None:
    """Learn a policy by exploring a simulator.

    If the run fails or is interrupted, the episodes so far are saved beside POLICY, for --resume.

    Example: tailorplan learn FrozenLake-v1 --episodes 500 --horizon 20 -o lake.tplan
    """
    import tailorplan as tp
    from tailorplan._runtime.workers import on_cluster
    from tailorplan.environments.opening import as_environment

    if ":" in env:
        sys.path.insert(0, str(Path.cwd()))  # as `python` does, so that the user's module is found
    simulator = as_environment(env, horizon, copies, block)
    _check_outputs(simulator, output, log, resume, dynamics)
    options: dict[str, Any] = {"method": method, "discount": discount, "n_jobs": n_jobs}
    options |= {"epsilon": epsilon, "delta": delta, "loss": loss}
    options |= {"strict": strict, "beta": beta, "gamma": gamma, "samples": samples, "dimension": dimension}
    if dynamics is not None:
        options["dynamics"] = _array(dynamics)
    if resume is not None:
        columns = context or simulator.context
        options["resume"] = tp.read_log(resume, columns, measurements=simulator.measurements)
    try:
        with on_cluster(scheduler), warnings.catch_warnings(record=True) as caught:
            policy = tp.learn(simulator, episodes, seed=seed, **options)
        policy.save(output)
        if log is not None:
            simulator.log.save(log)
    except BaseException:
        _rescue(simulator, output)
        raise
    report = str(policy.report)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        if message not in " ".join(report.split()):  # the report wraps its lines
            typer.echo(f"Warning: {message}", err=True)
    typer.echo(f"{report}\nSaved the policy to {output}.")


def _check_outputs(simulator: "Simulator", output: Path, log: Path | None, *inputs: Path | None) -> None:
    """Refuse now what would otherwise fail after the run, or replace a file of another kind."""
    from tailorplan._runtime.atomic import check_writable
    from tailorplan.persistence.archive import check_target

    for path in filter(None, (output, log)):
        refuse_overwriting(path, *inputs)
    check_target(output)
    if log is None:
        return
    if log.resolve() == output.resolve():
        raise InputError(f"--log and --output are both {output}. Give each its own name.")
    check_writable(log)
    if log.exists() and log.stat().st_size and not _is_a_run_of(simulator, log):
        raise InputError(
            f"{log} exists and is no earlier run's log of this environment, so it was not replaced. Choose "
            "another name, or remove that file first."
        )


def _is_a_run_of(simulator: "Simulator", path: Path) -> bool:
    """Whether a file has just the columns that --log would write."""
    from tailorplan.io.files import Dialect, open_file

    needed = {"episode", "step", "action", "reward", "censored", "propensity", *simulator.context}
    try:
        with open_file(path, Dialect(), list(needed)) as table:
            others = {name.removeprefix("next_") for name in set(table.names) - needed}
            return needed <= set(table.names) and others <= {"state", *simulator.measurements}
    except InputError:
        return False


def _array(path: Path) -> Any:
    import numpy as np

    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file)
    except (OSError, ValueError) as error:
        raise InputError(f"--dynamics {path}: {error}. Give an array written by numpy.save.") from error


def _rescue(simulator: "Simulator", output: Path) -> None:
    """Save the episodes so far under a name that is free, without hiding the error that stopped the run."""
    if not len(simulator):
        return
    names = (output.with_name(f"{output.stem}.episodes-{k}.csv") for k in itertools.count(1))
    path = next(name for name in names if not name.exists())
    try:
        simulator.log.save(path)
    except InputError as error:
        typer.echo(f"The episodes so far could not be saved. {error}", err=True)
    else:
        typer.echo(f"Saved the {len(simulator):,} episodes so far. Go on with --resume {path}", err=True)
