"""`tailorplan evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from tailorplan.cli.log_options import Reading, Spec, with_log_options
from tailorplan.cli.options import (
    AllowPickle,
    Jobs,
    Learners,
    Scheduler,
    Seed,
    Shares,
    all_items,
    items,
    refuse_overwriting,
    shares,
)
from tailorplan.cli.several_logs import read_all
from tailorplan.errors import InputError


@with_log_options()
def evaluate(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Tables of past cases, as for `fit`.")],
    reading: Reading,
    spec: Spec = None,
    policy: Annotated[
        list[Path] | None,
        Option("--policy", metavar="POLICY", help="A saved policy that has not seen this log. Repeatable."),
    ] = None,
    rule: Annotated[
        list[str] | None,
        Option(metavar="SQL", help="An expression over the log's columns that gives an action. Repeatable."),
    ] = None,
    regime: Annotated[
        list[str] | None, Option(metavar="A,B,...", help="A fixed regime: one action a step. Repeatable.")
    ] = None,
    learner: Learners = None,
    capacity: Shares = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Also show the gain at each level of these columns.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a self-contained HTML report.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON, in which an infinite bound is null.")] = False,
    split: Annotated[
        str | None, Option(metavar="case|time", help="What cross-validation holds out: cases, or later rows.")
    ] = None,
    folds: Annotated[int, Option(min=2, help="The parts that are held out in turn.")] = 5,
    repeats: Annotated[
        int | None, Option(min=1, help="How often to redraw the folds. By default up to 3 for small logs.")
    ] = None,
    n_jobs: Jobs = None,
    scheduler: Scheduler = None,
    allow_pickle: AllowPickle = False,
    seed: Seed = 0,
) -> None:
    """Estimate whether a policy or a rule beats what a log did.

    Without --policy, --rule or --regime, it cross-validates the policy that `fit` would learn. With several,
    it compares them. With --policy, the log's columns are by default those of the policy's own log.

    Example: tailorplan evaluate log.csv --context 'x_*' --report report.html
    """
    import tailorplan as tp
    from tailorplan._runtime.workers import on_cluster
    from tailorplan.data.transitions import Transitions
    from tailorplan.evaluation.analyses.subgroups import starting_column
    from tailorplan.evaluation.targets.sql_rule import SqlRule

    if report is not None:
        from tailorplan.report.page import check_report_path

        refuse_overwriting(report, *logs, *policy or ())
        check_report_path(report)
    saved = {str(path): tp.load(path, allow_pickle=allow_pickle) for path in policy or ()}
    judged: dict[str, Any] = {**saved, **{text: SqlRule(text) for text in rule or ()}}
    judged |= {text: items(text) for text in regime or ()}
    if judged and (split or learner):
        raise InputError(
            f"--{'split' if split else 'learner'} is for cross-validation. "
            "Leave it out, or else --policy, --rule and --regime."
        )
    logged = read_all(logs, reading, spec, next(iter(saved.values()))._schema.reading if saved else None)
    rows = Transitions(logged.schema, logged.episodes)
    columns = [starting_column(rows, name)[0] for name in all_items(by)]
    options: dict[str, Any] = {"seed": seed, "folds": folds, "repeats": repeats, "n_jobs": n_jobs}
    options["capacity"] = shares(capacity)
    with on_cluster(scheduler):
        result: tp.Estimate | tp.Comparison
        if len(judged) > 1:
            result = tp.compare(judged, logged, **options)
        elif judged:
            result = tp.evaluate(next(iter(judged.values())), logged, **options)
        else:
            result = tp.cross_validate(
                logged, learner=all_items(learner or ["auto"]), split=split or "case", **options
            )
    typer.echo(result.to_json(columns) if json else result.to_text(columns))
    if report is not None:
        tp.write_report(result, report, columns or None)
        typer.echo(f"\nWrote the report to {report}.", err=json)
