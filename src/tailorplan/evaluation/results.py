"""The numbers of an estimate. `tailorplan.estimates` adds their wording."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tailorplan.data.labels import Label
from tailorplan.data.schema import Schema
from tailorplan.data.spec import names_in
from tailorplan.evaluation.analyses import (
    amount_response,
    capacity_curves,
    risks,
    sample_size,
    secondary_outcomes,
    subgroups,
)
from tailorplan.evaluation.analyses.sensitivity import Benchmark, least_odds_ratio, strongest_column
from tailorplan.evaluation.analyses.single_action import SingleAction, best_single_action
from tailorplan.evaluation.diagnostics import Diagnostics, diagnose
from tailorplan.evaluation.policy_evaluation import PolicyEvaluation
from tailorplan.evaluation.targets.target import Target
from tailorplan.ingest.log import Log
from tailorplan.off_policy.doubly_robust import Scores
from tailorplan.off_policy.intervals import ALPHA, Contrast, Interval
from tailorplan.policy import Policy


@dataclass(frozen=True, eq=False)
class Subject:
    """What was judged."""

    name: str  # as in "better than ..."
    source: Callable[[], Policy] | Policy | None = None
    regime: tuple[Label, ...] | None = None
    cross_validated: bool = False
    guardrails: tuple[Any, ...] = ()  # the `Guardrail`s that it was fitted under

    @cached_property
    def policy(self) -> Policy | None:
        return self.source() if callable(self.source) else self.source


@dataclass(frozen=True, eq=False)
class Estimand:
    """What an estimate is of: a subject's evaluation, over some of the log's episodes."""

    subject: Subject
    evaluation: PolicyEvaluation
    among: np.ndarray  # (n,) bool
    alpha: float  # of the gain's interval
    baseline: "Estimand | None" = None  # what the gain is over, unless that is logged practice

    @classmethod
    def of(
        cls,
        subject: Subject,
        evaluation: PolicyEvaluation,
        alpha: float = ALPHA,
        baseline: "Estimand | None" = None,
    ) -> "Estimand":
        """Over all episodes."""
        return cls(subject, evaluation, np.ones(len(evaluation.cross_fitting.log), bool), alpha, baseline)

    @property
    def rival(self) -> PolicyEvaluation | None:
        """The baseline's evaluation; None for logged practice."""
        return None if self.baseline is None else self.baseline.evaluation

    @property
    def baseline_scores(self) -> list[Scores]:
        return self.evaluation.logged if self.rival is None else self.rival.policy.scores

    @property
    def schema(self) -> Schema:
        return self.evaluation.rows.schema

    @property
    def episodes(self) -> int:
        return int(self.among.sum())


class Findings:
    """An `Estimate` without its wording. Every name here that has no underscore is public."""

    def __init__(self, estimand: Estimand) -> None:
        evaluation, among = estimand.evaluation, estimand.among
        self._estimand, self._evaluation, self._among = estimand, evaluation, among
        worth = evaluation.reported(evaluation.policy.unpaired, among)
        self.value, self.low, self.high = worth.value, worth.low, worth.high
        self.logged = self.baseline = evaluation.reported(Contrast.of(evaluation.logged), among)
        self.gain_over_logged = gain = evaluation.difference(
            evaluation.policy, evaluation.logged, among, estimand.alpha
        )
        self._rival = estimand.rival
        if self._rival is not None:
            self.baseline = self._rival.reported(self._rival.policy.unpaired, among)
            gain = lead(evaluation, self._rival, among, estimand.alpha)
        self.gain, self.gain_low, self.gain_high = gain.value, gain.low, gain.high

    @property
    def log(self) -> Log:
        """The episodes that were judged."""
        canonical = self._evaluation.cross_fitting.canonical
        return canonical.given if self._among.all() else canonical.given.take(canonical.restored(self._among))

    @property
    def policy(self) -> Policy | None:
        """The policy that was judged. After `cross_validate`, it is fitted to the whole log on first use."""
        return self._estimand.subject.policy

    @property
    def regime(self) -> tuple[Label, ...] | None:
        """The list of actions by step that was judged, if it was one."""
        return self._estimand.subject.regime

    @property
    def cross_validated(self) -> bool:
        """Whether the policy was learned from this log."""
        return self._estimand.subject.cross_validated

    @property
    def worth(self) -> Interval:
        """`value`, `low` and `high` together."""
        return Interval(self.value, self.low, self.high)

    @property
    def gain_over_baseline(self) -> Interval:
        """`gain`, `gain_low` and `gain_high` together."""
        return Interval(self.gain, self.gain_low, self.gain_high)

    @cached_property
    def blind(self) -> Interval:
        """The value of the best policy that ignores the context, learned out of fold."""
        return self._evaluation.reported(self._evaluation.context_free.unpaired, self._among)

    @cached_property
    def gain_over_blind(self) -> Interval:
        """The paired difference from `blind`."""
        rival = self._evaluation.context_free
        return self._evaluation.difference(
            self._evaluation.policy, rival.scores, self._among, self._estimand.alpha, rival.dependence
        )

    @cached_property
    def best_single_action(self) -> SingleAction | None:
        """The `action` that does best if every case always gets it, and its `worth`.

        None with over 12 actions, or if the log can judge no action that is open to all and free of limits.
        """
        return best_single_action(self._evaluation, self._among, self._rival)

    @property
    def outcome(self) -> str:
        """Against the baseline: "gain", "loss", "no evidence" or "cannot tell"."""
        return outcome_of(self.gain_over_baseline)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Overlap, balance, calibration and the other checks."""
        return diagnose(self._evaluation, self._among)

    @cached_property
    def scores(self) -> np.ndarray:
        """One doubly robust score for each episode of `log`. Their (weighted) mean is `value`.

        If the mean lay outside the possible returns, `value` is held at the bound, and they move with it.
        """
        evaluation, canonical = self._evaluation, self._evaluation.cross_fitting.canonical
        scores = evaluation.policy.unpaired.values.mean(0)
        mean = np.average(scores, weights=evaluation.rows.case_weight * self._among)
        scores += canonical.offset + (np.clip(mean, *evaluation.possible) - mean)
        return canonical.restored(self._estimand.schema.sign * scores)[canonical.restored(self._among)]

    def by(self, column: str) -> dict[Any, Self]:
        """The estimate for each kind of case.

        Args:
            column: One of the context, or the state or a measurement as it was at a case's start.

        Returns:
            {level: its estimate}. Over 20 distinct numbers are cut at their quartiles, with labels such as
            "up to 35". Cases with a gap come last, under "missing".
        """
        labels, codes = subgroups.levels(subgroups.starting_column(self._evaluation.rows, column)[1])
        return {
            labels[code]: type(self)(replace(self._estimand, among=self._among & (codes == code)))
            for code in np.unique(codes[self._among])
        }

    def projection(self, columns: str | Sequence[str]) -> dict[str, Interval]:
        """The best linear projection of the gain on some columns.

        Args:
            columns: As for `by`.

        Returns:
            {term: its coefficient}: "intercept", a numeric column's name, and "column=level" for each level
            of a category but its first. A term that follows from those before it has an infinite interval.
        """
        gain = self._evaluation.policy.against(self._estimand.baseline_scores)
        return subgroups.projection(gain, self._among, names_in(columns))

    @cached_property
    def other_outcomes(self) -> dict[str, secondary_outcomes.Change]:
        """The sum per case of each column in `read_log`'s `outcomes`, discounted like the reward."""
        return secondary_outcomes.other_outcomes(self._evaluation, self._among, self._rival)

    @cached_property
    def action_use(self) -> dict[Label, secondary_outcomes.Change]:
        """How often a case gets each action, discounted like the reward.

        Of over 12 actions it lists the 12 whose use changes most. Any other can be looked up.
        """
        return secondary_outcomes.ActionUse(self._evaluation, self._among, self._rival)

    def curve(self, outcome: str | None = None, *, state: Any = None) -> dict[Any, secondary_outcomes.Change]:
        """A mean at each step: by default the share of the cases that are still there, such as alive.

        Args:
            outcome: The reward's column, or one of `read_log`'s `outcomes`. An ended case counts as 0.
            state: Gives the share in this state instead. Cases stay in a terminal one.

        Returns:
            {step: the mean under the policy, as logged, and their difference}, for up to 24 steps. Where the
            steps of a time to an event do not tell the time, it is `survival()`.
        """
        schema, canonical = self._estimand.schema, self._evaluation.cross_fitting.canonical
        by_time = schema.follow_up and (schema.space.horizon == 1 or not canonical.completion.times.timed)
        if by_time and outcome is None and state is None:
            return self.survival()
        return secondary_outcomes.curve(self._evaluation, self._among, self._rival, outcome, state)

    def risk(self, time: float) -> secondary_outcomes.Change:
        """The probability of the event by some time. A competing event rules it out.

        Args:
            time: In the units of the time to the event; in a log with `ended` alone, a number of steps.

        Returns:
            `policy`, `logged`, `difference` and `ratio`. They are infinite intervals for a time beyond what
            the log can show.
        """
        return next(iter(self.risks([time]).values()))

    def risks(self, times: float | Sequence[float] | None = None) -> dict[float, secondary_outcomes.Change]:
        """The cumulative incidence: {time: its `risk`}, by default at about ten times up to the follow-up."""
        return risks.risks(self._evaluation, self._among, self._rival, times, survival=False)

    def survival(
        self, times: float | Sequence[float] | None = None
    ) -> dict[float, secondary_outcomes.Change]:
        """As `risks`, for the share of the cases that have had no event of any kind."""
        return risks.risks(self._evaluation, self._among, self._rival, times, survival=True)

    def response(self, step: Any = None) -> dict[float, amount_response.ResponsePoint]:
        """The mean return against the amount at one step, with practice at the others. It is the log's alone.

        Args:
            step: Its label. By default the first; in an ongoing log, all.

        Returns:
            {amount: its `value` and `support`}, for up to 13 amounts across the log's range.
        """
        return amount_response.response(self._evaluation.cross_fitting, self._among, step)

    @cached_property
    def amount_given(self) -> secondary_outcomes.Change | None:
        """The sum of the amounts per case, discounted like the reward. None for other kinds of action."""
        return secondary_outcomes.amount_given(self._evaluation, self._among, self._rival)

    @cached_property
    def capacity_curves(self) -> tuple[capacity_curves.CapacityCurve, ...]:
        """For each limit that the policy was judged under, the gain with less of it and with more."""
        return capacity_curves.capacity_curves(self._evaluation, self._among, self._estimand.baseline_scores)

    @cached_property
    def sensitivity(self) -> float:
        """The least odds ratio of hidden confounding that could undo the verdict; 1 if there is none."""
        rival = None if self._rival is None else self._rival.policy.scores[0]
        return least_odds_ratio(
            self._evaluation.policy.scores[0], self.gain_over_baseline, self._among, rival
        )

    @cached_property
    def strongest_column(self) -> Benchmark | None:
        """To set beside `sensitivity`: the `column` that moves an action's odds most, by `odds_ratio`."""
        return strongest_column(self._evaluation.cross_fitting.behaviour)

    @cached_property
    def episodes_needed(self) -> int | None:
        """About how many episodes in all would show a gain of the estimated size, four times in five.

        None if there is a verdict already, or if more of the same practice would not give one.
        """
        if self.outcome in ("gain", "loss"):
            return None
        gain = self._evaluation.policy.against(self._estimand.baseline_scores)
        return sample_size.episodes_needed(gain, self._among, self._estimand.alpha)


def estimand_of(findings: Findings) -> Estimand:
    """For the reports. It is no attribute, since users see those and it may change in any release."""
    return findings._estimand


def lead(ours: PolicyEvaluation, theirs: PolicyEvaluation, among: np.ndarray, alpha: float) -> Interval:
    """How much better one policy is than another, paired by episode. Swapping them only changes its sign."""
    inside = among[ours.rows.episodes.case]
    if all(_decide_alike(a, b, inside) for a, b in zip(ours.targets, theirs.targets, strict=True)):
        return Interval(0.0, 0.0, 0.0)
    forward, backward = (
        a.policy.against(b.policy.scores, b.policy.dependence).interval(among, alpha)
        for a, b in [(ours, theirs), (theirs, ours)]
    )
    both = Interval(forward.value, min(forward.low, -backward.high), max(forward.high, -backward.low))
    first, second = (each.reported(each.policy.unpaired, among).value for each in (ours, theirs))
    return both.moved(ours.rows.schema.sign * (first - second))


def _decide_alike(first: Target, second: Target, inside: np.ndarray) -> bool:
    if first.mixture is None and second.mixture is None:
        return np.array_equal(first.action[inside], second.action[inside])
    return first.decides_as(second)


def outcome_of(gain: Interval) -> str:
    """What a gain's interval shows."""
    if not gain.known:
        return "cannot tell"
    return "gain" if gain.low > 0 else "loss" if gain.high < 0 else "no evidence"
