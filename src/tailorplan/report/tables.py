"""An estimate in tables."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tailorplan._runtime.display import Sheet, Table, number
from tailorplan.evaluation.analyses.balance import Balance
from tailorplan.evaluation.analyses.capacity_curves import CapacityCurve
from tailorplan.evaluation.analyses.secondary_outcomes import Change
from tailorplan.evaluation.comparison import Compared
from tailorplan.evaluation.diagnostics import Diagnostics
from tailorplan.evaluation.results import Findings, estimand_of
from tailorplan.report import sentences
from tailorplan.report.sentences import cells, ranged, share

REMAINING = "share still there"
_MOST_ROWS = 12


def sheet(estimate: Findings, by: Sequence[str] = ()) -> Sheet:
    """Everything, with the verdict first."""
    (headline, *body), facts = sentences.verdict(estimate), estimate.diagnostics
    parts: list[str | Table] = [" ".join(body), values(estimate), " ".join(sentences.what_next(estimate))]
    parts += [subgroups(estimate, by), projection(estimate, by)] if by else []
    for each in estimate.capacity_curves if estimate.worth.known else ():
        parts += [capacity(each), sentences.capacity(each)]
    parts += [costs(estimate)] if estimate.worth.known else []
    parts += [changes("Risk by the time", risks(estimate))]
    parts += [changes(f"Step; {name}", points) for name, points in curves(estimate).items()]
    parts += [
        steps(facts),
        balance(facts),
        checks(facts),
        " ".join([sentences.basis(estimate), *sentences.notes(estimate)]),
    ]
    return Sheet(headline, [part for part in parts if isinstance(part, str) or part.rows])


def comparison_sheet(comparison: Compared, by: Sequence[str] = ()) -> Sheet:
    """The ranking and the differences, and then each one's own sheet if subgroups are asked for."""
    headline, *body = sentences.comparison_verdict(comparison)
    parts: list[str | Table] = [" ".join(body), ranking(comparison), differences(comparison)]
    parts.append("These intervals allow for how many were compared.")
    for name in comparison.ranking:
        estimate = comparison[name]
        parts.append(" ".join([f"{name!r}:", *sentences.verdict(estimate), *sentences.what_next(estimate)]))
        parts += [costs(estimate)] if estimate.worth.known else []
        parts += [subgroups(estimate, by), projection(estimate, by)] if by else []
    best = comparison[comparison.ranking[0]]
    return Sheet(headline, [*parts, " ".join([sentences.basis(best), *sentences.notes(best)])])


def by_name(found: Findings | Compared) -> Mapping[Any, Findings]:
    return found if isinstance(found, Compared) else {estimand_of(found).subject.name.capitalize(): found}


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


def values(estimate: Findings) -> Table:
    """The values and the gains."""
    measure = _measure(estimate)
    kind = "policy" if estimand_of(estimate).subject.source else "regime" if estimate.regime else "rule"
    lines = {
        f"{measure} of the {kind}": estimate.worth,
        f"{measure} of logged practice": estimate.logged,
        f"{measure} of the best context-blind policy": estimate.blind,
        "Gain over logged practice": estimate.gain_over_logged,
        "Gain over the best context-blind policy": estimate.gain_over_blind,
    }
    return Table(
        ("Per case", "Estimate", "95% interval"), [(name, *cells(each)) for name, each in lines.items()]
    )


def ranking(comparison: Compared) -> Table:
    """Each one's value and gain."""
    measure = _measure(comparison[comparison.ranking[0]])
    rows = [
        (str(name), ranged(comparison[name].worth, ""), ranged(comparison[name].gain_over_logged, ""))
        for name in comparison.ranking
    ]
    return Table(("Per case", measure, "Gain over logged practice"), rows)


def differences(comparison: Compared) -> Table:
    """Every pair."""
    rows = [
        (str(a), str(b), *cells(each), ranged(comparison.ratio(a, b), ""))
        for (a, b), each in comparison.differences.items()
    ]
    return Table(("The gain of", "Over", "Estimate", "95% interval", "Ratio of the values"), rows)


def subgroups(estimate: Findings, by: Sequence[str]) -> Table:
    """The gain at each level of some columns."""
    rows = [
        (column, str(level), f"{estimand_of(each).episodes:,}", *cells(each.gain_over_logged))
        for column in by
        for level, each in estimate.by(column).items()
    ]
    return Table(("Column", "Level", "Episodes", "Gain", "95% interval"), rows)


def projection(estimate: Findings, by: Sequence[str]) -> Table:
    """The best linear projection of the gain."""
    rows = [(term, *cells(each)) for term, each in estimate.projection(by).items()]
    return Table(("The gain as a straight line", "Coefficient", "95% interval"), rows)


def costs(estimate: Findings) -> Table:
    """The other outcomes, and the use of the actions that change most."""
    use = estimate.action_use
    shown = sorted(use, key=lambda action: -abs(use[action].difference.value))[:_MOST_ROWS]
    used = {f"Uses of {action}": each for action, each in use.items() if action in shown}
    return changes("Per case", estimate.other_outcomes | used)


def changes(title: str, found: Mapping[Any, Change]) -> Table:
    """Outcomes under the policy and as logged."""
    rows = [
        (
            str(name),
            *(cells(side, each.difference)[0] for side in (each.policy, each.logged)),
            ranged(each.difference, ""),
            ranged(each.ratio, ""),
        )
        for name, each in found.items()
    ]
    return Table((title, "Would be", "Was", "Change (95% interval)", "Ratio"), rows)


def capacity(curve: CapacityCurve) -> Table:
    """The gain at each amount of one limit."""
    rows = [
        (f"{100 * amount:.3g}%" if curve.is_share else number(amount), *cells(gain))
        for amount, gain in zip(curve.amounts, curve.gains, strict=True)
    ]
    return Table((curve.limit[0].upper() + curve.limit[1:], "Gain per case", "95% interval"), rows)


def steps(facts: Diagnostics) -> Table:
    """The evidence by step. A long horizon shows evenly spaced steps, and the weakest."""
    weakest = max(facts.steps, key=lambda step: (step.uncovered, -step.effective))
    stride = math.ceil(len(facts.steps) / _MOST_ROWS)
    return Table(
        ("Step", "Rows", "Matching", "Effective", "Per-decision", "Uncovered", "Clipped"),
        [
            (
                str(step.step),
                *(f"{count:,.0f}" for count in (step.rows, step.matching, step.effective)),
                f"{step.effective_per_decision:,.0f}",
                share(step.uncovered),
                share(step.clipped),
            )
            for position, step in enumerate(facts.steps)
            if position % stride == 0 or step is weakest
        ],
    )


def worst_balanced(facts: Diagnostics) -> list[Balance]:
    """The columns worth showing."""
    return sorted(facts.balance, key=lambda each: -max(each.before, each.after))[:_MOST_ROWS]


def balance(facts: Diagnostics) -> Table:
    """Imbalance before and after weighting."""
    rows = [(each.column, f"{each.before:.2f}", f"{each.after:.2f}") for each in worst_balanced(facts)]
    return Table(("Imbalance, in deviations", "Before weighting", "After"), rows)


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


def _measure(estimate: Findings) -> str:
    return "Cost" if estimand_of(estimate).schema.cost else "Return"
