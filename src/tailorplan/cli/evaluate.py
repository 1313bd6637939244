"""`tailorplan evaluate`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from tailorplan.cli.guardrails import Guardrails, guardrails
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

if TYPE_CHECKING:
    from tailorplan.ingest.log import Log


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
    shift: Annotated[
        list[str] | None,
        Option(metavar="SQL", help="A rule that may read `usual`, what practice would do there. Repeatable."),
    ] = None,
    randomised: Annotated[
        list[str] | None,
        Option(
            metavar="SQL", help="A rule that gives probabilities, such as {'a': 0.3, 'b': 0.7}. Repeatable."
        ),
    ] = None,
    baseline: Annotated[
        str,
        Option(
            metavar="WHAT",
            help="What the gain is over: practice, an action, a regime A,B, a saved policy, or an SQL rule.",
        ),
    ] = "practice",
    learner: Learners = None,
    capacity: Shares = None,
    guardrail: Guardrails = None,
    risk: Annotated[
        list[float] | None,
        Option(metavar="TIME", help="Also show the risk of the event by this time. Repeatable."),
    ] = None,
    details: Annotated[bool, Option("--details", help="Print every table, check and assumption.")] = False,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Also show the gain at each level of these columns.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a self-contained HTML report.")
    ] = None,
    export: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write every table as CSV, and every figure.")
    ] = None,
    figure_format: Annotated[str, Option(metavar="png|svg|pdf", help="For --export.")] = "png",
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

    With no policy or rule to judge, it cross-validates the policy that `fit` would learn. With several, it
    compares them. With --policy, the log's columns are by default those of the policy's own log.

    Example: tailorplan evaluate log.csv --context 'x_*' --report report.html
    """
    import tailorplan as tp
    from tailorplan._runtime.workers import on_cluster
    from tailorplan.data.transitions import Transitions
    from tailorplan.evaluation.analyses.risks import checked_times
    from tailorplan.evaluation.analyses.subgroups import starting_column

    if report is not None:
        from tailorplan.report.page import check_report_path

        refuse_overwriting(report, *logs, *policy or ())
        check_report_path(report)
    if export is not None:
        from tailorplan.report.data_tables import NAMES
        from tailorplan.report.plots import check_export

        check_export(export, figure_format)
        for name in NAMES:
            refuse_overwriting(export / f"{name}.csv", *logs, *policy or ())
    saved = {str(path): tp.load(path, allow_pickle=allow_pickle) for path in policy or ()}
    judged: dict[str, Any] = {**saved, **{text: tp.SqlRule(text) for text in rule or ()}}
    judged |= {text: items(text) for text in regime or ()}
    judged |= {
        f"shift {text}" if text in judged else text: tp.Shift(tp.SqlRule(text)) for text in shift or ()
    }
    judged |= {text: tp.Randomised(tp.SqlRule(text)) for text in randomised or ()}
    guarded = guardrails(guardrail)
    for name, given in {"split": split, "learner": learner, "guardrail": guardrail}.items():
        if judged and given:
            raise InputError(
                f"--{name} is for cross-validation. Leave it out, or else the policies and rules."
            )
    logged = read_all(logs, reading, spec, next(iter(saved.values()))._schema.reading if saved else None)
    rows = Transitions(logged.schema, logged.episodes)
    columns = [starting_column(rows, name)[0] for name in all_items(by)]
    options: dict[str, Any] = {"seed": seed, "folds": folds, "repeats": repeats, "n_jobs": n_jobs}
    options["capacity"] = shares(capacity)
    is_name = baseline in judged and len(judged) > 1
    options["baseline"] = baseline if is_name else _baseline(baseline, logged, allow_pickle)
    times = checked_times(rows, risk) if risk else None
    with on_cluster(scheduler):
        result: tp.Estimate | tp.Comparison
        if len(judged) > 1:
            result = tp.compare(judged, logged, **options)
        elif judged:
            result = tp.evaluate(next(iter(judged.values())), logged, **options)
        else:
            result = tp.cross_validate(
                logged,
                learner=all_items(learner or ["auto"]),
                guardrails=guarded,
                split=split or "case",
                **options,
            )
    typer.echo(
        result.to_json(columns, risk=times) if json else result.to_text(columns, risk=times, details=details)
    )
    if report is not None:
        tp.write_report(result, report, columns or None)
        typer.echo(f"\nWrote the report to {report}.", err=json)
    if export is not None:
        files = result.export(export, columns, risk=times, figure_format=figure_format)
        typer.echo(f"\nWrote {len(files)} tables and figures to {export}.", err=json)


def _baseline(text: str, log: "Log", allow_pickle: bool) -> Any:
    """The keyword `baseline`. A single word is never SQL, so that a misspelt action is named."""
    import tailorplan as tp

    if text == "practice":
        return text
    try:
        log.schema.space.stated_actions([text], "--baseline")
        return text
    except InputError:
        if os.path.isfile(text):  # noqa: PTH113 (`Path` refuses a text as long as a rule may be)
            return tp.load(text, allow_pickle=allow_pickle)
    try:
        log.schema.space.stated_actions(items(text), "--baseline")
        return items(text)
    except InputError:
        if not re.search(r"[\s(']", text):
            raise
    return tp.SqlRule(text)
