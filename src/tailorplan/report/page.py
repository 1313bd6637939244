"""One self-contained page for a reader who is no statistician."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tailorplan._runtime.atomic import check_writable, replacing
from tailorplan.errors import InputError
from tailorplan.evaluation.comparison import Compared
from tailorplan.evaluation.results import Findings, estimand_of
from tailorplan.explaining.growing import MOST_ITEMS
from tailorplan.explaining.tree import Tree
from tailorplan.report import drawing, figures, sentences, tables
from tailorplan.report.naming import baseline_of, measure_of
from tailorplan.report.plots import Plots, gain_figure


def write_report(
    estimate: Findings | Compared, path: str | os.PathLike[str], by: str | Sequence[str] | None = None
) -> None:
    """Write a report as one HTML page, atomically. The page loads and runs nothing.

    Args:
        estimate: What `evaluate`, `cross_validate` or `compare` gave. A comparison's report has a section for
            each strategy.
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
        templates.filters["image"] = drawing.image
        page = templates.get_template("page.html").render(_page(estimate, by))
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


def _page(found: Findings | Compared, by: str | Sequence[str] | None) -> dict[str, Any]:
    named = tables.by_name(found)
    best = next(iter(named.values()))
    bad = best.outcome == "loss" or sentences.breaks_a_guardrail(best)
    comparison = found if isinstance(found, Compared) else None
    return {
        "verdict": sentences.verdict(best)
        if comparison is None
        else sentences.comparison_verdict(comparison),
        "tone": "loss" if bad else best.outcome * (comparison is None),
        "compared": comparison and [tables.ranking(comparison), tables.differences(comparison)],
        "gain_figure": gain_figure(found),
        "risk_figure": figures.risks(found) if tables.risks(best) else None,
        "banded": len(named) <= figures.MOST_BANDS,
        "baseline": baseline_of(best),
        "measure": measure_of(best),
        "cost": estimand_of(best).schema.cost,
        "cases": f"{estimand_of(best).episodes:,}",
        "meaning": sentences.meaning(best),
        "single_action": sentences.single_action(best, valued=comparison is None),
        "strategies": [{"name": str(name), **_judged(each, by)} for name, each in named.items()],
    }


def _judged(estimate: Findings, by: str | Sequence[str] | None) -> dict[str, Any]:
    facts, known, plots = estimate.diagnostics, estimate.worth.known, Plots(estimate, by)
    report = plots.guardrail_report
    return {
        "verdict": sentences.verdict(estimate),
        "outcome": estimate.outcome,
        "cross_validated": estimate.cross_validated,
        "plots": plots,
        "values": tables.values(estimate),
        "risks": tables.changes("Risk by the time", tables.risks(estimate), estimate),
        "subgroups": [each(estimate, plots.columns) for each in (tables.subgroups, tables.projection) if by],
        "tree": _tree(estimate),
        "costs": tables.costs(estimate) if known else None,
        "guardrails": sentences.guardrails(estimate),
        "trade_offs": report.tables(measure_of(estimate)) if report else [],
        "capacities": [
            (sentences.capacity(each, estimate), tables.capacity(each, estimate))
            for each in (estimate.capacity_curves if known else ())
        ],
        "cautions": sentences.cautions(estimate),
        "notes": [sentences.basis(estimate), *sentences.sensitivity(estimate), *sentences.notes(estimate)],
        "details": [tables.steps(facts), tables.balance(facts), tables.checks(facts)],
    }


def _tree(estimate: Findings) -> Tree | None:
    """None for a rule, and where the log has too little to grow one on."""
    log = estimate.log
    shows_enough = len(log) > 1 and (log.schema.space.horizon == 1 or log.episodes.step.any())
    few = len(log.schema.space.actions) <= MOST_ITEMS
    return estimate.policy.approximate(log) if few and shows_enough and estimate.policy else None
