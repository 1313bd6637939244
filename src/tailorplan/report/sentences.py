"""An estimate in plain words."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tailorplan._runtime.display import number, short
from tailorplan.data.labels import listed
from tailorplan.data.propensities import about_treatment
from tailorplan.deciding.capacity import Resource
from tailorplan.evaluation.analyses.capacity_curves import CapacityCurve
from tailorplan.evaluation.analyses.secondary_outcomes import MOST_ACTIONS, other_outcomes
from tailorplan.evaluation.analyses.sensitivity import LARGEST
from tailorplan.evaluation.comparison import Compared
from tailorplan.evaluation.diagnostics import Diagnostics
from tailorplan.evaluation.policy_evaluation import PolicyEvaluation
from tailorplan.evaluation.results import Estimand, Findings, estimand_of, outcome_of
from tailorplan.off_policy.featured_behaviour import AmountBehaviour
from tailorplan.off_policy.intervals import ALPHA, Interval
from tailorplan.off_policy.overlap import LEAST_EFFECTIVE, MOST_VIOLATED
from tailorplan.report.naming import (
    action_name,
    baseline_of,
    difference_of,
    is_baseline,
    measure_of,
    subject_of,
)
from tailorplan.report.rounding import cells, is_nothing, ranged, share

_NOTED_SHARE = 0.1  # of an interval's width
_HEADLINES = {
    "gain": "Better than {}",
    "loss": "Worse than {}",
    "no evidence": "No evidence of gain",
    "cannot tell": "This log cannot tell",
}
_GUARDRAIL = {
    "gain": "holds",
    "loss": "is broken",
    "no evidence": "is within the margin of error, so it may or may not hold",
    "cannot tell": "cannot be checked in this log",
}
_OVER_BLIND = {
    "gain": "Personalising helps: it beats the best policy that ignores the context by {}.",
    "loss": "The best policy that ignores the context does better, by {}.",
    "same": "It decides as the best policy that ignores the context does.",
    "no evidence": "There is no evidence that personalising helps.",
    "cannot tell": "The log cannot tell whether personalising helps.",
}


def verdict(estimate: Findings) -> list[str]:
    """A headline, and the sentences that back it."""
    estimand = estimand_of(estimate)
    if is_baseline(estimate):
        return [f"This is the baseline{_substitution(estimand)}."]
    headline = _HEADLINES[estimate.outcome].format(baseline_of(estimate))
    if estimand.baseline is not None and estimate.outcome == "no evidence":
        headline += f" over {baseline_of(estimate)}"
    headline += ", and it breaks a guardrail" * breaks_a_guardrail(estimate)
    said = [headline + _substitution(estimand) + ".", effect(estimate, subject_of(estimate))]
    if estimand.baseline is not None and (changed := _substitution(estimand.baseline)):
        said.append(f"The baseline is taken{changed.removeprefix(',')}.")
    if limited := estimand.evaluation.limited:
        amounts = [f"{short(each.name, 50)} ({_amount(each)})" for each in limited]
        said.append(f"It keeps to {' and '.join(amounts)}; the baseline need not.")
    if estimate.gain_over_baseline.known and estimand.subject.source and shows_blind(estimate):
        blind = estimate.gain_over_blind
        form = _OVER_BLIND["same" if is_nothing(blind) else outcome_of(blind)]
        said.append(form.format(ranged(blind.signed(1 if blind.value > 0 else -1), "")))
    return said


def shows_blind(estimate: Findings) -> bool:
    """The best context-free policy keeps to no guardrail, and takes a pass over the log for each action."""
    estimand = estimand_of(estimate)
    return not estimand.subject.guardrails and len(estimand.schema.space.actions) <= MOST_ACTIONS


def effect(estimate: Findings, who: str) -> str:
    """What it does to the user's outcome, in that column's own direction."""
    change, measure = difference_of(estimate), measure_of(estimate)
    if not change.known:
        return _why_unknown(estimate)
    than = baseline_of(estimate) if estimand_of(estimate).baseline else "what was done"
    if is_nothing(change):
        did = f"makes no difference to {measure}"
    elif estimate.outcome == "no evidence":
        did = f"changes {measure} by {ranged(change)} per case, which chance could explain"
    elif change.value > 0:
        did = f"raises {measure} by {ranged(change)} per case"
    else:
        did = f"lowers {measure} by {ranged(change.signed(-1))} per case"
    return f"Compared with {than}, {who} {did}."


def comparison_verdict(
    comparison: Compared, names: Mapping[Any, Any] | None = None, most: int = 12
) -> list[str]:
    """A headline, and the sentences that back it. They call `most` strategies at a time by their `names`."""
    best, *others = comparison.ranking
    names = names or {name: name for name in comparison}
    if not comparison[best].worth.known:
        return [f"{_HEADLINES['cannot tell']}.", _why_unknown(comparison[best])]
    if not others:
        return verdict(comparison[best])[:2]
    found: dict[str, list] = {}
    for name in others:
        found.setdefault(outcome_of(comparison.difference(best, name)), []).append(names[name])
    headline = f"{names[best]!r} is the best" if list(found) == ["gain"] else "No clear winner"
    if comparison[best].outcome == "loss":
        headline += f". Even the best is worse than {baseline_of(comparison[best])}"
    if changed := [
        names[name] for name in comparison.ranking if _substitution(estimand_of(comparison[name]))
    ]:
        headline += f", where {listed(changed, most)} take the only action on offer if their own is not"
    said = [f"{headline}.", f"{names[best]!r} has the best estimate."]
    forms = {
        "gain": "It is better than {}.",
        "no evidence": "Chance could explain its lead over {}.",
        "cannot tell": "The log cannot tell how it compares with {}.",
    }
    said += [form.format(listed(found[kind], most)) for kind, form in forms.items() if kind in found]
    return said + [effect(comparison[best], "it")] * (not is_baseline(comparison[best]))


def single_action(estimate: Findings, valued: bool = True) -> list[str]:
    """The best single action, if the log can name one."""
    if (best := estimate.best_single_action) is None:
        return []
    estimand = estimand_of(estimate)
    which = "The best single action" + " that has no limit" * bool(estimand.evaluation.limited)
    which += ", ignoring the guardrails," * bool(estimand.subject.guardrails)
    action = action_name(best.action, estimand.schema)
    value = cells(best.worth, estimate.gain_over_baseline)[0]
    return [f"{which} is {action}" + f", with {measure_of(estimate)} {value} per case" * valued + "."]


def guardrails(estimate: Findings) -> list[str]:
    """Whether each limit that the policy was fitted under holds on these cases."""
    return [
        f"The guardrail, {short(name, 60)}, {_GUARDRAIL[kind]}." for name, kind in _margins(estimate).items()
    ]


def breaks_a_guardrail(estimate: Findings) -> bool:
    return "loss" in _margins(estimate).values()


def _margins(estimate: Findings) -> dict[str, str]:
    """{a guardrail in words: what the room left under its limit shows}."""
    estimand, found = estimand_of(estimate), {}
    for rail in estimand.subject.guardrails:
        change, over = estimate.other_outcomes.get(rail.outcome), Interval(0.0, -np.inf, np.inf)
        if change is not None and rail.limit is not None:
            over = change.policy.moved(change.policy.value - rail.limit)
        elif change is not None and estimand.baseline is None:
            over = change.difference
        elif change is not None:
            over = other_outcomes(estimand.evaluation, estimand.among, None)[rail.outcome].difference
        found[str(rail)] = outcome_of(over.signed(-rail.sign))
    return found


def meaning(estimate: Findings) -> list[str]:
    """What the measure is, where its name does not say."""
    schema, measure = estimand_of(estimate).schema, measure_of(estimate)
    if schema.follow_up:
        return [f"Here {measure} is the time to the event, counted up to {schema.follow_up:g}."]
    return [f"Each later step is discounted by {schema.discount:g}."] if schema.discount < 1 else []


def cautions(estimate: Findings) -> list[str]:
    """What could undo the answer, the weightiest first. `notes` has these in the method's terms, and more."""
    facts, estimand = estimate.diagnostics, estimand_of(estimate)
    chances = repr(short(estimand.schema.names.propensity))
    if not facts.estimated_propensities:
        said = [f"This holds if the actions were drawn with the chances in {chances}."]
    elif estimate.outcome not in ("gain", "loss"):
        said = ["If actions were chosen on grounds that the log does not record, the numbers may be wrong."]
    elif estimate.sensitivity >= LARGEST:
        said = ["No unrecorded cause of any likely strength could undo this."]
    else:
        strongest = estimate.strongest_column
        beside = (
            f" ({short(strongest.column)!r} changes them by {strongest.odds_ratio:.1f})" if strongest else ""
        )
        said = [
            "Unless the actions were drawn at random, something unrecorded could undo this, if it "
            f"changed their odds by a factor of {number(estimate.sensitivity)}{beside}."
        ]
    if estimand.evaluation.cross_fitting.behaviour.treatment is not None:
        said.append(f"{chances} holds the chance of one treatment, and not of each row's own action.")
    elif facts.contradicted_propensities:
        said.append(f"{chances} contradicts how often the actions occur, and was set aside.")
    if facts.forbidden:
        said.append(f"It calls for an action that is not permitted in {facts.forbidden:,} rows.")
    if estimand.schema.ongoing:
        said.append("The future is taken to work as the logged periods did.")
    elif facts.censored:
        said.append(f"Similar cases stand in for the {facts.censored:,} whose outcome was not seen in full.")
    if estimate.worth.known and (uncovered := max(step.uncovered for step in facts.steps)):
        said.append(f"For {share(uncovered)} of cases the log does not show what would happen.")
    if facts.shared_by:
        said.append(
            f"Cases with the same {short(facts.shared_by)!r} got their action together, and count as one."
        )
    if facts.copies:
        said.append(f"Cases that repeat another ({facts.copies:,}) add no evidence.")
    return said


def _amount(limit: Resource) -> str:
    assert isinstance(limit.amount, float)
    if limit.use.sum() == limit.use.max() == 1:
        return f"{100 * limit.amount:.3g}% of cases at a step"
    return f"{number(limit.amount)} per case and step"


def _substitution(estimand: Estimand) -> str:
    """For a headline: how the rule that was judged differs from the one that was stated."""
    target, labels = estimand.evaluation.targets[0], estimand.schema.space.action_labels
    if not target.substituted:
        return ""
    return (
        f", with {short(listed(labels[target.stand_ins].tolist()), 60)} in place of the rule's action in "
        f"{target.substituted:,} rows where that was the one possible action"
    )


def capacity(curve: CapacityCurve, estimate: Findings) -> str:
    """What a little more would buy."""
    ten = curve.slope.times(10).signed(estimand_of(estimate).schema.sign)
    if not ten.known:
        return f"The log cannot tell what raising {curve.limit} would add."
    if is_nothing(ten):
        return f"Raising {curve.limit} a little would make no difference to {measure_of(estimate)}."
    more = "ten cases" if curve.is_share else "ten"
    change = f"change {measure_of(estimate)} by {ranged(ten)} in all"
    return f"Raising {curve.limit} by {more} at every step would {change}."


def notes(estimate: Findings) -> list[str]:
    """What the numbers rest on."""
    facts, estimand = estimate.diagnostics, estimand_of(estimate)
    said = _on_history(facts)
    if (treatment := estimand.evaluation.cross_fitting.behaviour.treatment) is not None:
        said.append(about_treatment(estimand.schema, treatment))
    elif facts.contradicted_propensities:
        said.append(
            "The logged propensities contradict how often the actions occur, so they were set aside. "
            "Each should be the probability of the action in its own row."
        )
    if facts.estimated_propensities:
        said.append(
            f"Propensities were estimated out of fold for {share(facts.estimated_propensities)} of rows."
        )
    else:
        said.append("The logged propensities were used.")
    said += _on_windows(estimand.evaluation)
    if facts.floored_propensities:
        said.append(
            f"Tiny estimated propensities were raised in {share(facts.floored_propensities)} of rows. "
            "The intervals are wider for it."
        )
    if clipped := max(step.clipped for step in facts.steps):
        said.append(
            f"Large weights were clipped, by up to {share(clipped)} of a step's total. "
            "The intervals are wider for it."
        )
    if estimate.worth.known and (uncovered := max(step.uncovered for step in facts.steps)):
        said.append(
            f"At some steps the log does not show what would happen to up to {share(uncovered)} of cases. "
            "The intervals are wider for it."
        )
    hidden = np.ptp(estimand.evaluation.policy.scores[0].hidden.sum(1)) / facts.episodes
    if estimate.worth.known and hidden > _NOTED_SHARE * (estimate.gain_high - estimate.gain_low):
        said.append(
            "Some confounding may be left where the models cannot foretell practice's choice. "
            "The intervals are wider for it."
        )
    if facts.forbidden:
        said.append(f"It calls for an action that is not permitted in {facts.forbidden:,} rows of the log.")
    if facts.shared_by:
        said.append(
            f"Cases with the same {facts.shared_by!r} mostly got their action together, so the intervals "
            "count them as one cluster."
        )
    if facts.copies:
        said.append(f"{facts.copies:,} episodes repeat another under a new id, and add no evidence to it.")
    if estimand.schema.ongoing:
        said.append("The future past the log's end is taken to work as the logged periods did.")
    elif facts.censored:
        said.append(
            f"{facts.censored:,} episodes are censored. Similar cases that stayed stand in for their future, "
            "which assumes that dropping out depends only on what the log records."
        )
    if estimand.alpha < ALPHA:
        said.append(f"The gains' intervals allow for the {ALPHA / estimand.alpha:.0f} that were compared.")
    said.append(
        "Hidden confounding cannot be seen in a log: if actions were chosen on grounds that it does not "
        "record, these estimates may be wrong."
    )
    return said


def _on_windows(evaluation: PolicyEvaluation) -> list[str]:
    behaviour, mixture = evaluation.cross_fitting.behaviour, evaluation.targets[0].mixture
    if not isinstance(behaviour, AmountBehaviour) or (mixture and mixture.natural is not None):
        return []
    return [
        f"Each amount is judged as those within {behaviour.window:g} of it, or twice that where it is rare, "
        "spread as in practice."
    ]


def basis(estimate: Findings) -> str:
    """The data and the folds."""
    facts, rows = estimate.diagnostics, estimand_of(estimate).evaluation.rows
    discount = rows.schema.discount
    clusters = "" if facts.clusters is None else f" in {facts.clusters:,} clusters"
    weighted = "" if rows.episodes.weight is None else ", with sampling weights"
    repeats = f", drawn {facts.repeats} times" if facts.repeats > 1 else ""
    discounted = f" Each later step is discounted by {discount:g}." if discount < 1 else ""
    return f"{facts.episodes:,} cases{clusters}{weighted}; {facts.folds} folds{repeats}.{discounted}"


def sensitivity(estimate: Findings) -> list[str]:
    """What hidden confounding could do to a verdict, if there is one."""
    if estimate.outcome not in ("gain", "loss"):
        return []
    ratio, strongest = estimate.sensitivity, estimate.strongest_column
    said = [
        "No unrecorded cause of any likely strength could undo this verdict."
        if ratio >= LARGEST
        else "To undo this verdict, something that was not recorded would have to change the odds of an "
        f"action by a factor of {number(ratio)} or more, and be closely tied to the outcome."
    ]
    if strongest is not None:
        said.append(
            f"The strongest recorded column, {strongest.column!r}, changes them by a factor of "
            f"{number(strongest.odds_ratio)}."
        )
    if not estimate.diagnostics.estimated_propensities:
        said.append(
            "If the actions were drawn at random with the logged propensities, there is no such cause."
        )
    return said


def _on_history(facts: Diagnostics) -> list[str]:
    said = []
    if kinds := " and ".join(test.of for test in facts.history if test.matters):
        said.append(
            f"The state is not Markov: earlier {kinds} predict outcomes that the state and the context do "
            "not. So the estimate adjusts for each case's history."
        )
    elif not facts.markov:
        said.append("The estimate adjusts for each case's context, and any measurements and history.")
    if facts.marginal_bias:
        said.append("The narrowest weights showed bias, so weights that follow each case further were used.")
    if facts.memory < 1 and facts.markov:
        said.append(
            "The intervals partly assume that the state and the context sum up a case's past (the Markov "
            "property). The tests of earlier history found nothing large enough to doubt it."
        )
    elif facts.memory < 1:
        said.append("The intervals partly assume that summaries of a case's past tell as much as all of it.")
    return said


def _why_unknown(estimate: Findings) -> str:
    facts, estimand = estimate.diagnostics, estimand_of(estimate)
    if estimand.baseline is not None and estimate.worth.known and not estimate.baseline.known:
        return _why_unknown(Findings(replace(estimand.baseline, among=estimand.among)))
    who = subject_of(estimate)
    step = next((step for step in facts.steps if step.uncovered > MOST_VIOLATED), None)
    if step is None and (limit := estimand_of(estimate).schema.follow_up):
        return f"Too few such cases were followed as far as {limit:g}. Give a shorter `follow_up`."
    if step is None or not estimate.logged.known:
        return "Too few cases were followed to the end, or treated alike, to show what happens to the rest."
    if facts.forbidden:
        return f"For some cases, {who} calls for an action that is not permitted."
    where = "In this log" if len(facts.steps) == 1 else f"At step {short(str(step.step))}"
    if step.matching and step.effective < LEAST_EFFECTIVE:
        return (
            f"{where}, the cases treated as {who} would treat them count "
            f"for only {step.effective:.1f} independent ones. More cases, or fewer steps, are needed."
        )
    return (
        f"{where}, for {share(step.uncovered)} of cases the log seldom or never shows what "
        f"{who} would do. Trying those actions at random on some cases would settle it."
    )
