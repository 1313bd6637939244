"""`tailorplan fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailorplan.cli.guardrails import Guardrails, guardrails
from tailorplan.cli.log_options import Reading, Spec, with_log_options
from tailorplan.cli.options import (
    Jobs,
    Learners,
    PolicyOutput,
    Scheduler,
    Seed,
    Shares,
    all_items,
    refuse_overwriting,
    shares,
)
from tailorplan.cli.several_logs import read_all
from tailorplan.errors import InputError

if TYPE_CHECKING:
    from tailorplan.ingest.log import Log


@with_log_options()
def fit(
    logs: Annotated[
        list[Path],
        typer.Argument(
            metavar="LOG...",
            help="One or more tables: CSV, Parquet, a workbook, Stata, SPSS, SAS or JSON Lines.",
        ),
    ],
    output: PolicyOutput,
    reading: Reading,
    spec: Spec = None,
    learner: Learners = None,
    capacity: Shares = None,
    guardrail: Guardrails = None,
    n_jobs: Jobs = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
) -> None:
    """Learn a policy from a log of past cases.

    Example: tailorplan fit log.csv --context 'x_*' -o policy.tplan
    """
    import tailorplan as tp
    from tailorplan._runtime.workers import on_cluster
    from tailorplan.persistence.archive import check_target

    refuse_overwriting(output, *logs)
    check_target(output)
    limits, guarded = shares(capacity), guardrails(guardrail)
    episodes = read_all(logs, reading, spec)
    typer.echo(episodes)
    _refuse_blind_refit(episodes, output)
    learners = all_items(learner or ["auto"])
    with on_cluster(scheduler):
        policy = tp.fit(
            episodes, seed=seed, learner=learners, capacity=limits, guardrails=guarded, n_jobs=n_jobs
        )
    policy.save(output)
    if outcome := policy.report if guarded else policy.report.outcome:
        typer.echo(f"\n{outcome}\n")
    typer.echo(f"Saved the policy to {output}.")


def _refuse_blind_refit(log: "Log", output: Path) -> None:
    """Actions that were certain show nothing of the others, so they alone may not replace a policy.

    Episodes with unknown propensities may be overruled answers, or the log that the policy came from.
    """
    import tailorplan as tp

    episodes = log.episodes
    certain = episodes.propensity == 1
    if not output.is_file() or (episodes.propensity < 1).any() or certain.mean() <= 0.5:
        return
    try:
        training = tp.load(output)._training
    except InputError:
        return
    if training is not None and 2 * len(set(episodes.case[~certain].tolist())) < len(training.fingerprints):
        raise InputError(
            f"Nothing in this log was explored, so it cannot compare the actions, and {output} was left as "
            "it is. Name the log that the policy was learned from too, as in `tailorplan fit old.csv "
            'decisions.db`, or collect with "explore": true, or choose another output.'
        )
