"""One self-contained page for a reader who is no statistician."""

import os
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tailorplan._runtime.atomic import replacing
from tailorplan.errors import InputError
from tailorplan.evaluation import wording
from tailorplan.evaluation.results import Estimate
from tailorplan.explaining.tree import starts_of, visits
from tailorplan.report import figures


def write_report(estimate: Estimate, path: str | os.PathLike[str]) -> None:
    """Write the report on the result of `evaluate` or `cross_validate`. The page loads and runs nothing."""
    if not isinstance(estimate, Estimate):
        raise InputError(
            f"`write_report` needs what `evaluate` or `cross_validate` gave, found {type(estimate).__name__}."
        )
    templates = Environment(
        loader=PackageLoader("tailorplan.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    facts, cost = estimate.diagnostics, estimate.log.schema.cost
    headline, *sentences = wording.verdict(estimate)
    with figures.style():
        page = templates.get_template("page.html").render(
            headline=headline,
            sentences=sentences,
            outcome=estimate.outcome,
            subject=wording.subject(estimate),
            basis=wording.basis(facts),
            cost=cost,
            cross_validated=estimate.cross_validated,
            notes=estimate.notes,
            values=wording.values_table(estimate),
            steps=wording.steps_table(facts),
            checks=wording.checks_table(facts),
            gain_figure=figures.gains(estimate),
            evidence_figure=figures.evidence(facts),
            calibration_figure=figures.calibration(facts, cost),
            **_choices(estimate),
        )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _choices(estimate: Estimate) -> dict[str, Any]:
    """Who gets which action."""
    log, policy = estimate.log, estimate.policy
    if policy is None:
        actions = log.schema.space.action_index(list(estimate.regime or ()))
        return {"tree": None, **figures.regime_choices(log, actions)}
    sample = visits(policy.tabular, starts_of(policy.schema, log.episodes))
    return {"tree": policy.approximate(log), **figures.policy_choices(log, sample)}
