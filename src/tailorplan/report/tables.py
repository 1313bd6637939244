"""An estimate in tables for reading. A difference is in the column's own direction: a saving is negative."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from itertools import combinations
from typing import Any

from tailorplan._runtime.display import Sheet, Table, number
from tailorplan.evaluation.analyses.balance import Balance
from tailorplan.evaluation.analyses.capacity_curves import CapacityCurve
from tailorplan.evaluation.analyses.secondary_outcomes import Change
from tailorplan.evaluation.comparison import Compared
from tailorplan.evaluation.diagnostics import Diagnostics
from tailorplan.evaluation.results import Findings, estimand_of, outcome_of
from tailorplan.off_policy.intervals import Interval
from tailorplan.report import sentences
from tailorplan.report.naming import (
    action_name,
    amount_of,
    baseline_of,
    capitalised,
    difference_of,
    is_baseline,
    measure_of,
    subject_of,
)
from tailorplan.report.rounding import cells, is_nothing, ranged, share

REMAINING = "share still there"
_MOST_ROWS = 12
_RESULTS = {"gain": "better", "loss": "worse", "no evidence": "unclear", "cannot tell": ""}


def details(found: Findings | Compared) -> Sheet:
    """Everything, with the verdict first."""
    if not isinstance(found, Compared):
        headline, *body = sentences.verdict(found)
        return sheet(headline, [" ".join(body), *_details(found)])
    headline, *body = sentences.comparison_verdict(found)
    parts: list[str | Table] = [" ".join(body), ranking(found), differences(found)]
    for name, estimate in by_name(found).items():
        parts += [" ".join([f"{name!r}:", *sentences.verdict(estimate)]), *_details(estimate)]
    return sheet(headline, parts)


def sheet(title: str, parts: Sequence[str | Table]) -> Sheet:
    """Without the parts that are empty."""
    return Sheet(title, [part for part in parts if (part if isinstance(part, str) else part.rows)])


def _details(estimate: Findings) -> list[str | Table]:
    facts, known = estimate.diagnostics, estimate.worth.known
    parts: list[str | Table] = [values(estimate), " ".join(sentences.sensitivity(estimate))]
    for each in estimate.capacity_curves if known else ():
        parts += [capacity(each, estimate), sentences.capacity(each, estimate)]
    parts += [costs(estimate), " ".join(sentences.guardrails(estimate))] if known else []
    parts += [changes("Risk by the time", risks(estimate), estimate)]
    parts += [changes(f"Step; {name}", points, estimate) for name, points in curves(estimate).items()]
    notes = " ".join([sentences.basis(estimate), *sentences.notes(estimate)])
    return [*parts, steps(facts), balance(facts), checks(facts), notes]


def on_request(found: Findings | Compared, by: Sequence[str], times: Any) -> list[str | Table]:
    """Each strategy's subgroups, and its risks by some times."""
    parts: list[str | Table] = []
    for name, estimate in by_name(found).items() if by or times is not None else ():
        parts += [f"{name!r}:"] if isinstance(found, Compared) else []
        parts += [subgroups(estimate, by), projection(estimate, by)] if by else []
        parts += [] if times is None else [changes("Risk by the time", estimate.risks(times), estimate)]
    return parts


def by_name(found: Findings | Compared) -> Mapping[Any, Findings]:
    """The strategies, the best first."""
    if isinstance(found, Compared):
        return {name: found[name] for name in found.ranking}
    return {capitalised(subject_of(found)): found}


def risks(estimate: Findings) -> dict[float, Change]:
    """The cumulative incidence of a time to an event; empty for another outcome."""
    return estimate.risks() if estimand_of(estimate).schema.follow_up else {}


def curves(estimate: Findings) -> dict[str, dict[Any, Change]]:
    """Those worth showing unasked: who is still there if some cases end early, and each other outcome."""
    rows = estimand_of(estimate).evaluation.rows
    if len(rows.stages) == 1 or not estimate.worth.known:
        return {}
    ends_early = (~rows.followed & ~rows.lost & (rows.stage < len(rows.stages) - 1)).any()
    found = {REMAINING: estimate.curve()} if ends_early and not rows.schema.follow_up else {}
    return found | {
        name: estimate.curve(name) for name in estimand_of(estimate).evaluation.cross_fitting.log.outcomes
    }


def worths(estimate: Findings) -> dict[str, Interval]:
    """The value of what was judged, and of what it is set beside."""
    found = {capitalised(subject_of(estimate)): estimate.worth}
    if estimand_of(estimate).baseline is not None:
        found[f"Baseline: {baseline_of(estimate)}"] = estimate.baseline
    found["Logged practice"] = estimate.logged
    if best := estimate.best_single_action:
        found[f"Best single action: {action_name(best.action, estimand_of(estimate).schema)}"] = best.worth
    if not sentences.shows_blind(estimate):
        return found
    return found | {"Best policy that ignores the context": estimate.blind}


def gains(estimate: Findings) -> dict[str, Interval]:
    """{what it is over: the gain}."""
    found = {baseline_of(estimate): estimate.gain_over_baseline, "logged practice": estimate.gain_over_logged}
    if not sentences.shows_blind(estimate):
        return found
    return found | {"the best policy that ignores the context": estimate.gain_over_blind}


def values(estimate: Findings) -> Table:
    """The values and the differences."""
    sign = estimand_of(estimate).schema.sign
    rows = [(name, *cells(each, estimate.worth), "") for name, each in worths(estimate).items()]
    rows += [
        (f"Difference from {name}", *cells(gain.signed(sign)), _result(gain))
        for name, gain in gains(estimate).items()
    ]
    return Table((f"{measure_of(estimate)} per case", "Estimate", "95% interval", ""), rows)


def ranking(comparison: Compared) -> Table:
    """Each one's value, and its difference from the baseline."""
    best = comparison[comparison.ranking[0]]
    rows = [
        (str(name), ranged(each.worth, ""), *standing(each)) for name, each in by_name(comparison).items()
    ]
    if not any(map(is_baseline, comparison.values())):
        rows.append((capitalised(baseline_of(best)), ranged(best.baseline, ""), "baseline", ""))
    return Table(
        ("Strategy", f"{measure_of(best)} per case", f"Difference from {baseline_of(best)}", ""), rows
    )


def standing(estimate: Findings) -> tuple[str, str]:
    """The difference from the baseline, and a word for it."""
    if is_baseline(estimate):
        return "baseline", ""
    return ranged(difference_of(estimate), ""), _result(estimate.gain_over_baseline)


def differences(comparison: Compared) -> Table:
    """Every pair; or of many, those with the best."""
    best, *others = comparison.ranking
    pairs, note = list(combinations([best, *others], 2)), "These intervals allow for how many were compared."
    if len(pairs) > 2 * _MOST_ROWS:
        note += (
            f' Of {len(pairs):,} pairs, only those with the best are shown; the table "differences" has all.'
        )
        pairs = pairs[: len(others)]
    sign = estimand_of(comparison[best]).schema.sign
    rows = [
        (str(a), str(b), *cells(comparison.difference(a, b).signed(sign)), ranged(comparison.ratio(a, b), ""))
        for a, b in pairs
    ]
    return Table(("Strategy", "Against", "Difference", "95% interval", "Ratio"), rows, note)


def subgroups(estimate: Findings, by: Sequence[str]) -> Table:
    """The difference from the baseline at each level of some columns."""
    rows = [
        (
            column,
            str(level),
            f"{estimand_of(each).episodes:,}",
            *cells(difference_of(each)),
            _result(each.gain_over_baseline),
        )
        for column in by
        for level, each in estimate.by(column).items()
    ]
    return Table(
        ("Column", "Level", "Cases", f"Difference in {measure_of(estimate)}", "95% interval", ""), rows
    )


def projection(estimate: Findings, by: Sequence[str]) -> Table:
    """The best linear projection of the difference."""
    sign = estimand_of(estimate).schema.sign
    rows = [(term, *cells(each.signed(sign))) for term, each in estimate.projection(by).items()]
    return Table(("The difference as a straight line", "Coefficient", "95% interval"), rows)


def costs(estimate: Findings) -> Table:
    """The other outcomes, and the use of the actions."""
    schema = estimand_of(estimate).schema
    if (given := estimate.amount_given) is not None:
        return changes("Per case", estimate.other_outcomes | {amount_of(estimate): given}, estimate)
    use = estimate.action_use
    used = {f"Uses of {action_name(action, schema)}": _rounded(each) for action, each in use.items()}
    note = _cut(len(use), len(schema.space.actions), "actions", "those whose use changes most")
    return replace(changes("Per case", estimate.other_outcomes | used, estimate), note=note)


def changes(title: str, found: Mapping[Any, Change], estimate: Findings) -> Table:
    """Outcomes under the policy and under the baseline."""
    rows = [
        (str(name), *change_cells(each), ranged(each.ratio, "") * each.ratio.known)
        for name, each in found.items()
    ]
    return Table((title, *sides(estimate), "Difference (95% interval)", "Ratio"), rows)


def change_cells(change: Change) -> tuple[str, ...]:
    """Both sides, and their difference."""
    both = (cells(side, change.difference)[0] for side in (change.policy, change.logged))
    return *both, ranged(change.difference, "")


def sides(estimate: Findings) -> tuple[str, str]:
    """Short headings for what was judged, and for its baseline."""
    subject = estimand_of(estimate).subject
    kind = "Policy" if subject.source else "Regime" if len(set(subject.regime or ())) > 1 else "Rule"
    return kind, "Baseline" if estimand_of(estimate).baseline else "Practice"


def capacity(curve: CapacityCurve, estimate: Findings) -> Table:
    """The difference from the baseline at each amount of one limit."""
    sign = estimand_of(estimate).schema.sign
    rows = [
        (f"{100 * amount:.3g}%" if curve.is_share else number(amount), *cells(gain.signed(sign)))
        for amount, gain in zip(curve.amounts, curve.gains, strict=True)
    ]
    return Table((capitalised(curve.limit), f"Difference in {measure_of(estimate)}", "95% interval"), rows)


def steps(facts: Diagnostics) -> Table:
    """The evidence by step. A long horizon shows evenly spaced steps, and the weakest."""
    weakest = max(facts.steps, key=lambda step: (step.uncovered, -step.effective))
    stride = math.ceil(len(facts.steps) / _MOST_ROWS)
    rows = [
        (
            str(step.step),
            *(f"{count:,.0f}" for count in (step.rows, step.matching, step.effective)),
            f"{step.effective_per_decision:,.0f}",
            share(step.uncovered),
            share(step.clipped),
        )
        for position, step in enumerate(facts.steps)
        if position % stride == 0 or step is weakest
    ]
    note = _cut(len(rows), len(facts.steps), "steps", "evenly spaced ones, and the weakest")
    return Table(
        ("Step", "Rows", "Matching", "Effective", "Per-decision", "Uncovered", "Clipped"), rows, note
    )


def worst_balanced(facts: Diagnostics) -> list[Balance]:
    """The columns worth showing."""
    return sorted(facts.balance, key=lambda each: -max(each.before, each.after))[:_MOST_ROWS]


def balance(facts: Diagnostics) -> Table:
    """Imbalance before and after weighting."""
    rows = [(each.column, f"{each.before:.2f}", f"{each.after:.2f}") for each in worst_balanced(facts)]
    return Table(
        ("Imbalance, in deviations", "Before weighting", "After"),
        rows,
        _cut(len(rows), len(facts.balance), "columns", "the worst balanced"),
    )


def checks(facts: Diagnostics) -> Table:
    """The estimate by other routes, the model's calibration, and the tests of earlier history."""
    routes = {"marginal": facts.marginal, "per-decision": facts.per_decision}
    rows = [(f"Value by {name} weights", ranged(each, "")) for name, each in routes.items()]
    rows.append(("Weights used", f"{facts.memory:.0%} of the way from marginal to per-decision"))
    rows.append(("Value by the model alone", number(facts.model_value)))
    for name, curve in {"outcomes": facts.rewards, "next states": facts.transitions}.items():
        if curve is not None:
            rows.append((f"Calibration error, {name}", number(curve.error, 2)))
    for test in facts.history:
        found = f"explain {test.explained:.1%} of errors (p = {max(test.p_value, 1e-9):.1g})"
        rows.append((f"Earlier {test.of}", found))
    return Table(("Check", "Result"), rows)


def _rounded(use: Change) -> Change:
    """An action that is never taken gets a use of about 1e-7 from the regressions, which reads badly."""
    sides = (use.policy, use.logged, use.difference)
    policy, logged, difference = (Interval(*(round(x, 4) for x in astuple(each))) for each in sides)
    return Change(policy, logged, difference, use.ratio if policy.value else Interval(0.0, 0.0, 0.0))


def _result(gain: Interval) -> str:
    return "same" if is_nothing(gain) else _RESULTS[outcome_of(gain)]


def _cut(shown: int, count: int, things: str, which: str) -> str:
    return f"This shows {shown:,} of the {count:,} {things}: {which}." if shown < count else ""
