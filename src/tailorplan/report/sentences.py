"""An estimate in plain words."""

import math

import numpy as np

from tailorplan._runtime.display import number
from tailorplan.data.labels import listed
from tailorplan.data.propensities import about_treatment
from tailorplan.evaluation.analyses.capacity_curves import CapacityCurve
from tailorplan.evaluation.analyses.sensitivity import LARGEST
from tailorplan.evaluation.comparison import Compared
from tailorplan.evaluation.diagnostics import Diagnostics
from tailorplan.evaluation.results import Findings, estimand_of, outcome_of
from tailorplan.off_policy.intervals import ALPHA, Interval
from tailorplan.off_policy.overlap import LEAST_EFFECTIVE, MOST_VIOLATED

_NOTED_SHARE = 0.1  # of an interval's width
_HEADLINES = {
    "gain": "Better than logged practice.",
    "loss": "Worse than logged practice.",
    "no evidence": "No evidence of gain.",
    "cannot tell": "This log cannot tell.",
}
_OVER_BLIND = {
    "gain": "Personalising helps: it beats the best policy that ignores the context by {}.",
    "loss": "The best policy that ignores the context does better; the gain over it is {}.",
    "same": "It decides as the best policy that ignores the context does.",
    "no evidence": "There is no evidence of gain over the best policy that ignores the context: {}.",
    "cannot tell": "The log cannot tell how it compares with the best policy that ignores the context.",
}


def verdict(estimate: Findings) -> list[str]:
    """A headline, and the sentences that back it."""
    estimand = estimand_of(estimate)
    gain, who, limited = estimate.gain_over_logged, estimand.subject.name, estimand.evaluation.limited
    better, worse = ("saves", "costs an extra") if estimand.schema.cost else ("gains", "loses")
    if not gain.known:
        body = _why_unknown(estimate)
    elif gain.high < 0:
        body = f"Compared with what was done, {who} {worse} {ranged(gain.signed(-1))} per case."
    elif gain.low > 0:
        body = f"Compared with what was done, {who} {better} {ranged(gain)} per case."
    else:
        body = f"The gain of {who} over what was done is {ranged(gain)} per case, which chance could explain."
    said = [_HEADLINES[outcome_of(gain)].removesuffix(".") + _substitution(estimate) + ".", body]
    if limited:
        amounts = [f"{each.name} ({number(each.amount)} per case and step)" for each in limited]  # type: ignore[arg-type]
        said.append(f"It keeps to {' and '.join(amounts)}; logged practice is taken as it was.")
    if gain.known and estimand.subject.source is not None:
        blind = estimate.gain_over_blind
        said.append(_OVER_BLIND["same" if _is_nothing(blind) else outcome_of(blind)].format(ranged(blind)))
    return said


def comparison_verdict(comparison: Compared) -> list[str]:
    """A headline, and the sentences that back it."""
    best, *others = comparison.ranking
    if not comparison[best].worth.known:
        return [_HEADLINES["cannot tell"], _why_unknown(comparison[best])]
    found: dict[str, list] = {}
    for name in others:
        found.setdefault(outcome_of(comparison.difference(best, name)), []).append(name)
    said = [
        f"{best!r} is the best." if list(found) == ["gain"] else "No clear winner.",
        f"{best!r} has the best estimate, with a gain over what was done of "
        f"{ranged(comparison[best].gain_over_logged)} per case.",
    ]
    forms = {
        "gain": "It is better than {}.",
        "no evidence": "Chance could explain its lead over {}.",
        "cannot tell": "The log cannot tell how it compares with {}.",
    }
    said += [form.format(listed(found[kind])) for kind, form in forms.items() if kind in found]
    if changed := [name for name in comparison.ranking if _substitution(comparison[name])]:
        said[0] = (
            f"{said[0].removesuffix('.')}, where {listed(changed)} take the only action on offer "
            "if their own is not."
        )
    return said


def _substitution(estimate: Findings) -> str:
    """For a headline: how the rule that was judged differs from the one that was stated."""
    estimand = estimand_of(estimate)
    target, labels = estimand.evaluation.targets[0], estimand.schema.space.action_labels
    if not target.substituted:
        return ""
    return (
        f", with {listed(labels[target.stand_ins].tolist())} in place of the rule's action in "
        f"{target.substituted:,} rows where that was the one possible action"
    )


def what_next(estimate: Findings) -> list[str]:
    """What hidden confounding could do to a verdict, or how many episodes would give one."""
    if estimate.outcome in ("gain", "loss"):
        return _sensitivity(estimate)
    if (needed := estimate.episodes_needed) is not None:
        return [
            f"If the gain is as estimated ({number(estimate.gain, 2)}), about {needed:,} episodes in all "
            "would show it four times in five. Half that gain would take four times as many."
        ]
    if estimate.outcome == "cannot tell":
        return ["More episodes of the same practice would not settle it."]
    return ["The estimated gain is so near zero that no log of a likely size would show it."]


def capacity(curve: CapacityCurve) -> str:
    """What a little more would buy."""
    ten = curve.slope.times(10)
    if not ten.known:
        return f"The log cannot tell what raising {curve.limit} would add."
    more = "ten cases" if curve.is_share else "ten"
    return f"Raising {curve.limit} by {more} at every step would gain about {ranged(ten)} in all."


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


def basis(estimate: Findings) -> str:
    """The data and the folds."""
    facts, rows = estimate.diagnostics, estimand_of(estimate).evaluation.rows
    discount = rows.schema.discount
    clusters = "" if facts.clusters is None else f" in {facts.clusters:,} clusters"
    weighted = "" if rows.episodes.weight is None else ", with sampling weights"
    repeats = f", drawn {facts.repeats} times" if facts.repeats > 1 else ""
    discounted = f" Each later step is discounted by {discount:g}." if discount < 1 else ""
    return f"{facts.episodes:,} episodes{clusters}{weighted}; {facts.folds} folds{repeats}.{discounted}"


def cells(each: Interval, like: Interval | None = None) -> tuple[str, str]:
    """The estimate and the interval, with the places that give two digits to its half-width, or `like`'s."""
    if not each.known:
        return "unknown", "cannot tell"
    if _is_nothing(each):
        return "0", "0 to 0"
    like = like if like is not None and like.known and not _is_nothing(like) else each
    half = (like.high - like.low) / 2
    places = max(1 - math.floor(math.log10(max(half, 1e-300))), 0)
    form = f"z,.{places}f" if places <= 6 and half > 1e-5 * abs(each.value) else "z.3g"
    value, low, high = (format(bound, form) for bound in (each.value, each.low, each.high))
    return value, f"{low} to {high}"


def ranged(each: Interval, label: str = "95% interval ") -> str:
    value, bounds = cells(each)
    return f"{value} ({label}{bounds})" if each.known else bounds


def share(part: float) -> str:
    return "under 1%" if 0 < part < 0.005 else f"{part:.0%}"


def _is_nothing(each: Interval) -> bool:
    """Whether it is zero but for rounding error."""
    return 1e3 * abs(each.value) <= each.high - each.low < 1e-6


def _sensitivity(estimate: Findings) -> list[str]:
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
        said.append("The estimate adjusts for each case's measurements and history.")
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
    who = estimand.subject.name
    step = next((step for step in facts.steps if step.uncovered > MOST_VIOLATED), None)
    if step is None and (limit := estimand_of(estimate).schema.follow_up):
        return f"Too few such cases were followed as far as {limit:g}. Give a shorter `follow_up`."
    if step is None or not estimate.logged.known:
        return "Too few cases were followed to the end, or treated alike, to show what happens to the rest."
    if facts.forbidden:
        return f"For some cases, {who} calls for an action that is not permitted."
    where = "In this log" if estimand.schema.ongoing else f"At step {step.step}"
    if step.matching and step.effective < LEAST_EFFECTIVE:
        return (
            f"{where}, the cases treated as {who} would treat them count "
            f"for only {step.effective:.1f} independent ones. More cases, or fewer steps, are needed."
        )
    return (
        f"{where}, for {share(step.uncovered)} of cases the log seldom or never shows what "
        f"{who} would do. Trying those actions at random on some cases would settle it."
    )
