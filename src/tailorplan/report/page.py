"""One self-contained page for a reader who is no statistician."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tailorplan._runtime.atomic import check_writable, replacing
from tailorplan.data.spec import names_in
from tailorplan.errors import InputError
from tailorplan.evaluation.comparison import Compared
from tailorplan.evaluation.results import Findings, estimand_of
from tailorplan.explaining.tree import Tree
from tailorplan.fitting.guardrail_report import GuardrailReport
from tailorplan.off_policy.intervals import Interval
from tailorplan.report import drawing, figures, sentences, tables
from tailorplan.report.choices import Choices

_MOST_LEVELS = 12


def write_report(
    estimate: Findings | Compared, path: str | os.PathLike[str], by: str | Sequence[str] | None = None
) -> None:
    """Write a report as one HTML page, atomically. The page loads and runs nothing.

    Args:
        estimate: What `evaluate`, `cross_validate` or `compare` gave. A comparison's report goes on with
            the details of the one that has the best estimate.
        path: Where to write it. An existing file is replaced only if its name ends in .html or .htm.
        by: Columns whose subgroups the forest plot shows, with the gain's projection on them. By default
            it shows the three on which the actions depend most.

    Examples:
        >>> import pathlib, tempfile, tailorplan as tp
        >>> log = tp.read_log({"action": [0, 1] * 40, "reward": range(80)}, [], episode=None)
        >>> estimate = tp.evaluate([1], log, folds=2, repeats=1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tp.write_report(estimate, path := pathlib.Path(folder, "report.html"))
        ...     "No evidence of gain." in path.read_text("utf-8")
        True
    """
    if not isinstance(estimate, Findings | Compared):
        raise InputError(
            "`write_report` needs what `evaluate`, `cross_validate` or `compare` gave, found "
            f"{type(estimate).__name__}."
        )
    check_report_path(path)
    templates = Environment(
        loader=PackageLoader("tailorplan.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    with drawing.style():
        compared = _compared(estimate) if isinstance(estimate, Compared) else None
        shown = estimate[estimate.ranking[0]] if isinstance(estimate, Compared) else estimate
        risks = drawing.image(figures.risks(tables.by_name(estimate))) if tables.risks(shown) else None
        page = templates.get_template("page.html").render(
            compared=compared, risk_figure=risks, **_judged(shown, by)
        )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def check_report_path(path: str | os.PathLike[str]) -> None:
    """Refuse a place that cannot be written, or that holds a file of another kind."""
    check_writable(path)
    file = Path(path)
    if file.suffix.lower() not in (".html", ".htm") and file.is_file() and file.stat().st_size:
        raise InputError(
            f"{path} exists, and is no HTML page. Choose a name that ends in .html for the report."
        )


def _compared(comparison: Compared) -> dict[str, Any]:
    best = comparison.ranking[0]
    lines = [(str(name), comparison[name].gain_over_logged) for name in comparison.ranking]
    return {
        "verdict": sentences.comparison_verdict(comparison),
        "figure": figures.forest(lines, estimand_of(comparison[best]).schema.cost),
        "tables": [tables.ranking(comparison), tables.differences(comparison)],
        "best": str(best),
    }


def _judged(estimate: Findings, by: str | Sequence[str] | None) -> dict[str, Any]:
    estimand, facts, known = estimand_of(estimate), estimate.diagnostics, estimate.worth.known
    cost, choices = estimand.schema.cost, Choices(estimand)
    gains = [
        ("Over what was done", estimate.gain_over_logged),
        ("Over the best policy that ignores the context", estimate.gain_over_blind),
    ]
    columns = [name for _, name, _, _ in choices.columns[: drawing.PANELS]] if by is None else names_in(by)
    return {
        "verdict": sentences.verdict(estimate),
        "outcome": estimate.outcome,
        "subject": estimand.subject.name,
        "basis": sentences.basis(estimate),
        "cost": cost,
        "cross_validated": estimate.cross_validated,
        "gain_figure": figures.forest(gains, cost),
        "values": tables.values(estimate),
        "what_next": sentences.what_next(estimate),
        "subgroup_figure": figures.forest(_subgroups(estimate, columns, by is None), cost, estimate.gain)
        if known
        else None,
        "subgroups": [tables.subgroups(estimate, columns), tables.projection(estimate, columns)]
        if by
        else [],
        "legend": choices.legend,
        "step_figure": choices.by_step(),
        "column_figure": choices.by_column(),
        "tree": _tree(estimate),
        "costs": tables.costs(estimate) if known else None,
        "curve_figures": figures.curves(tables.curves(estimate)),
        "capacities": [
            (figures.capacity(each, cost), sentences.capacity(each), tables.capacity(each))
            for each in (estimate.capacity_curves if known else ())
        ],
        "trade_offs": _trade_offs(estimate),
        "notes": sentences.notes(estimate),
        "evidence_figure": figures.evidence(facts),
        "balance_figure": figures.balance(facts),
        "calibration_figure": figures.calibration(facts, cost),
        "details": [tables.steps(facts), tables.balance(facts), tables.checks(facts)],
    }


def _trade_offs(estimate: Findings) -> list[tuple[str, Any]]:
    """A figure and a table for each of the policy's guardrails."""
    if not (estimate.policy and isinstance(report := estimate.policy.report, GuardrailReport)):
        return []
    measure = estimand_of(estimate).schema.names.reward
    drawn = (
        figures.trade_off(g.outcome, report.trade_offs[g.outcome], g.limit, measure)
        for g in report.guardrails
    )
    return list(zip(map(drawing.image, drawn), report.sheet().parts[1:], strict=True))


def _tree(estimate: Findings) -> Tree | None:
    """None for a rule, and where the log has too little to grow one on."""
    log = estimate.log
    shows_enough = len(log) > 1 and (log.schema.space.horizon == 1 or log.episodes.step.any())
    return estimate.policy.approximate(log) if estimate.policy and shows_enough else None


def _subgroups(
    estimate: Findings, columns: Sequence[str], unasked: bool
) -> list[tuple[str, Interval | None]]:
    """A forest plot's lines. Unasked, it leaves out a column with one level or with many."""
    lines: list[tuple[str, Interval | None]] = []
    for column in columns:
        found = estimate.by(column)
        if not unasked or 1 < len(found) <= _MOST_LEVELS:
            lines.append((column, None))
            lines += [
                (f"{level} ({estimand_of(each).episodes:,})", each.gain_over_logged)
                for level, each in found.items()
            ]
    return lines
