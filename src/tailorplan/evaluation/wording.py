"""An estimate in words and tables, for the terminal, notebooks and the report."""

import math
from typing import TYPE_CHECKING

from tailorplan._runtime.display import Sheet, Table, number
from tailorplan.data.labels import listed
from tailorplan.evaluation.diagnostics import Diagnostics
from tailorplan.evaluation.intervals import Interval
from tailorplan.evaluation.overlap import LEAST_EFFECTIVE, MOST_UNCOVERED

if TYPE_CHECKING:
    from tailorplan.evaluation.results import Estimate

_HEADLINES = {
    "gain": "Better than logged practice.",
    "loss": "Worse than logged practice.",
    "no evidence": "No evidence of gain.",
    "cannot tell": "This log cannot tell.",
}
_OVER_BLIND = {
    "gain": "Personalising helps: it beats the best policy that ignores the context by {}.",
    "loss": "The best policy that ignores the context does better; the gain over it is {}.",
    "no evidence": "There is no evidence of gain over the best policy that ignores the context: {}.",
    "cannot tell": "The log cannot tell how it compares with the best policy that ignores the context.",
}


def outcome(gain: Interval) -> str:
    """What a gain's interval shows."""
    if not gain.known:
        return "cannot tell"
    return "gain" if gain.low > 0 else "loss" if gain.high < 0 else "no evidence"


def subject(estimate: "Estimate") -> str:
    """What was judged."""
    if estimate.regime is not None:
        return f"the fixed regime {listed(estimate.regime)}"
    return "the policy learned from this log" if estimate.cross_validated else "the policy"


def verdict(estimate: "Estimate") -> list[str]:
    """A headline, and the sentences that back it."""
    gain, cost, who = estimate.gain_over_logged, estimate.log.schema.cost, subject(estimate)
    headline = _HEADLINES[outcome(gain)]
    if not gain.known:
        return [headline, _why_unknown(estimate)]
    better, worse = ("saves", "costs an extra") if cost else ("gains", "loses")
    if gain.high < 0:
        body = f"Compared with what was done, {who} {worse} {_ranged(gain.signed(-1))} per case."
    elif gain.low > 0:
        body = f"Compared with what was done, {who} {better} {_ranged(gain)} per case."
    else:
        body = (
            f"The gain of {who} over what was done is {_ranged(gain)} per case, which chance could explain."
        )
    if estimate.regime is not None:
        return [headline, body]
    blind = estimate.gain_over_blind
    return [headline, body, _OVER_BLIND[outcome(blind)].format(_ranged(blind))]


def notes(estimate: "Estimate") -> list[str]:
    """What the numbers rest on."""
    facts, said = estimate.diagnostics, []
    if not facts.markov:
        telling = " and ".join(test.of for test in facts.history if test.matters) or "events"
        said.append(
            f"The state is not Markov: earlier {telling} predict outcomes that the state and the context do "
            "not. The intervals use per-decision weights, which do not assume it but are wider. "
            "Adding that history to the state would help."
        )
    elif facts.memory < 1:
        said.append(
            "The intervals partly assume that the state and the context sum up a case's past (the Markov "
            "property). "
            "The tests of earlier history found nothing large enough to doubt it."
        )
    if facts.contradicted_propensities:
        said.append(
            "The logged propensities contradict how often the actions occur, so they were set aside. "
            "Each should be the probability of the action in its own row."
        )
    if facts.estimated_propensities:
        said.append(
            f"Propensities were estimated out of fold for {_share(facts.estimated_propensities)} of rows."
        )
    else:
        said.append("The logged propensities were used.")
    if facts.floored_propensities:
        said.append(
            f"Tiny estimated propensities were raised in {_share(facts.floored_propensities)} of rows."
        )
    if clipped := max(step.clipped for step in facts.steps):
        said.append(f"Large weights were clipped, by up to {_share(clipped)} of a step's total.")
    if estimate.worth.known and (uncovered := max(step.uncovered for step in facts.steps)):
        said.append(
            f"At some steps the log does not show what would happen to up to {_share(uncovered)} of cases. "
            "The intervals are wider for it."
        )
    if facts.forbidden:
        said.append(f"It calls for an action that is not permitted in {facts.forbidden:,} rows of the log.")
    if facts.censored:
        said.append(
            f"{facts.censored:,} episodes are censored. Similar cases that stayed stand in for their future, "
            "which assumes that dropping out depends only on what the log records."
        )
    said.append(
        "Hidden confounding cannot be seen in a log: if actions were chosen on grounds that it does not "
        "record, these estimates may be wrong."
    )
    return said


def values_table(estimate: "Estimate") -> Table:
    """The values and the gains."""
    measure = "Cost" if estimate.log.schema.cost else "Return"
    lines = {
        f"{measure} of the {'policy' if estimate.regime is None else 'regime'}": estimate.worth,
        f"{measure} of logged practice": estimate.logged,
        f"{measure} of the best context-blind policy": estimate.blind,
        "Gain over logged practice": estimate.gain_over_logged,
        "Gain over the best context-blind policy": estimate.gain_over_blind,
    }
    return Table(
        ("Per case", "Estimate", "95% interval"), [(name, *_cells(each)) for name, each in lines.items()]
    )


def steps_table(facts: Diagnostics, most: int = 12) -> Table:
    """The evidence by step. A long horizon shows evenly spaced steps, and the weakest."""
    weakest = max(facts.steps, key=lambda step: (step.uncovered, -step.effective))
    stride = math.ceil(len(facts.steps) / most)
    return Table(
        ("Step", "Rows", "Matching", "Effective", "Per-decision", "Uncovered", "Clipped"),
        [
            (
                str(step.step),
                *(f"{count:,.0f}" for count in (step.rows, step.matching, step.effective)),
                f"{step.effective_per_decision:,.0f}",
                _share(step.uncovered),
                _share(step.clipped),
            )
            for position, step in enumerate(facts.steps)
            if position % stride == 0 or step is weakest
        ],
    )


def checks_table(facts: Diagnostics) -> Table:
    """The estimate by other routes, the model's calibration, and the tests of earlier history."""
    rows = []
    for name, each in {"marginal": facts.marginal, "per-decision": facts.per_decision}.items():
        rows.append((f"Value by {name} weights", _ranged(each, "") if each.known else "cannot tell"))
    rows.append(("Weights used", f"{facts.memory:.0%} of the way from marginal to per-decision"))
    rows.append(("Value by the model alone", number(facts.model_value)))
    for name, curve in {"outcomes": facts.rewards, "next states": facts.transitions}.items():
        if curve is not None:
            rows.append((f"Calibration error, {name}", number(curve.error, 2)))
    for test in facts.history:
        found = f"explain {test.explained:.1%} of errors (p = {max(test.p_value, 1e-9):.1g})"
        rows.append((f"Earlier {test.of}", found))
    return Table(("Check", "Result"), rows)


def basis(facts: Diagnostics) -> str:
    """The data and the folds."""
    clusters = "" if facts.clusters is None else f" in {facts.clusters:,} clusters"
    repeats = f", dealt {facts.repeats} times" if facts.repeats > 1 else ""
    return f"{facts.episodes:,} episodes{clusters}; {facts.folds} folds{repeats}."


def sheet(estimate: "Estimate") -> Sheet:
    """Everything, with the verdict first."""
    (headline, *body), facts = verdict(estimate), estimate.diagnostics
    tables = [values_table(estimate), steps_table(facts), checks_table(facts)]
    return Sheet(headline, [" ".join(body), *tables, " ".join([basis(facts), *notes(estimate)])])


def _why_unknown(estimate: "Estimate") -> str:
    facts, who = estimate.diagnostics, subject(estimate)
    step = next((step for step in facts.steps if step.uncovered > MOST_UNCOVERED), None)
    if step is None or not estimate.logged.known:
        return "Too few cases were followed to the end, or treated alike, to show what happens to the rest."
    if facts.forbidden:
        return f"For some cases, {who} calls for an action that is not permitted."
    if step.matching and step.effective < LEAST_EFFECTIVE:
        return (
            f"By step {step.step}, the cases treated as {who} would treat them count "
            f"for only {step.effective:.1f} independent ones. More cases, or fewer steps, are needed."
        )
    return (
        f"At step {step.step}, for {_share(step.uncovered)} of cases the log seldom or never shows what "
        f"{who} would do. Trying those actions at random on some cases would settle it."
    )


def _cells(each: Interval) -> tuple[str, str]:
    if not each.known:
        return "unknown", "cannot tell"
    # Show as many places as give the interval's half-width two digits.
    places = max(1 - math.floor(math.log10(max(each.high - each.value, 1e-300))), 0)
    form = f"z,.{places}f" if places <= 6 else "z.3g"
    value, low, high = (format(bound, form) for bound in (each.value, each.low, each.high))
    return value, f"{low} to {high}"


def _ranged(each: Interval, label: str = "95% interval ") -> str:
    value, bounds = _cells(each)
    return f"{value} ({label}{bounds})"


def _share(share: float) -> str:
    return "under 1%" if 0 < share < 0.005 else f"{share:.0%}"
