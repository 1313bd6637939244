"""What an evaluation returns."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan._runtime.display import Displayed, Sheet
from tailorplan.data.labels import Label
from tailorplan.evaluation.analyses import capacity_curves, sample_size, secondary_outcomes, subgroups
from tailorplan.evaluation.analyses.sensitivity import Benchmark, least_odds_ratio, strongest_column
from tailorplan.evaluation.diagnostics import Diagnostics, diagnose
from tailorplan.evaluation.policy_evaluation import PolicyEvaluation
from tailorplan.ingest.log import Log
from tailorplan.ingest.roles import names_in
from tailorplan.off_policy.intervals import ALPHA, Contrast, Interval
from tailorplan.policy import Policy
from tailorplan.report import sentences, tables

_HEADLINE = ("value", "low", "high", "gain", "gain_low", "gain_high", "outcome")


@dataclass(frozen=True, eq=False)
class Subject:
    """What was judged."""

    name: str  # as in "the gain of ..."
    source: Callable[[], Policy] | Policy | None = None
    regime: tuple[Label, ...] | None = None
    cross_validated: bool = False

    @cached_property
    def policy(self) -> Policy | None:
        return self.source() if callable(self.source) else self.source


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Displayed):
    """A policy's mean return, and its gains, with 95% intervals that are infinite where the log cannot tell.

    With a `cost` column the values are costs. A gain is always positive when the policy is better. What
    lies beyond the value and the gain is worked out on first use.

    Attributes:
        value: The mean return per case, discounted if the log has a discount.
        low: The lower end of its interval.
        high: The upper end.
        gain: The paired difference from logged practice.
        gain_low: The lower end of its interval.
        gain_high: The upper end.
        logged: The value of logged practice, with `value`, `low` and `high`.

    Examples:
        >>> import numpy as np, tailorplan as tp
        >>> age, pill = np.arange(400) % 60 + 20, np.random.default_rng(0).random(400) < 0.5
        >>> table = {"age": age, "action": pill * 1, "reward": pill * (age > 50) + age % 2}
        >>> log = tp.read_log(table, "age", episode=None)
        >>> estimate = tp.evaluate([1], log, folds=2, repeats=1)
        >>> estimate.outcome
        'gain'
        >>> [each.outcome for each in estimate.by("age").values()]
        ['no evidence', 'no evidence', 'gain', 'gain']
    """

    value: float
    low: float
    high: float
    gain: float
    gain_low: float
    gain_high: float
    logged: Interval
    subject: Subject
    evaluation: PolicyEvaluation
    among: np.ndarray  # (n,) bool: the episodes that it is about
    alpha: float  # of the gain's interval

    @classmethod
    def of(
        cls,
        subject: Subject,
        evaluation: PolicyEvaluation,
        among: np.ndarray | None = None,
        alpha: float = ALPHA,
    ) -> "Estimate":
        among = np.ones(len(evaluation.cross_fitting.log), bool) if among is None else among
        worth, logged = (
            evaluation.reported(each, among)
            for each in (evaluation.policy.worth, Contrast.of(evaluation.logged))
        )
        gain = evaluation.difference(evaluation.policy, evaluation.logged, among, alpha)
        numbers = worth.value, worth.low, worth.high, gain.value, gain.low, gain.high
        return cls(*numbers, logged, subject, evaluation, among, alpha)

    @property
    def log(self) -> Log:
        """The episodes that were judged."""
        canonical = self.evaluation.cross_fitting.canonical
        return canonical.given if self.among.all() else canonical.given.take(canonical.restored(self.among))

    @property
    def policy(self) -> Policy | None:
        """The policy that was judged. After `cross_validate`, it is fitted to the whole log on first use."""
        return self.subject.policy

    @property
    def regime(self) -> tuple[Label, ...] | None:
        """The list of actions by step that was judged, if it was one."""
        return self.subject.regime

    @property
    def cross_validated(self) -> bool:
        """Whether the policy was learned from this log."""
        return self.subject.cross_validated

    @property
    def worth(self) -> Interval:
        """`value`, `low` and `high` together."""
        return Interval(self.value, self.low, self.high)

    @property
    def gain_over_logged(self) -> Interval:
        """`gain`, `gain_low` and `gain_high` together."""
        return Interval(self.gain, self.gain_low, self.gain_high)

    @cached_property
    def blind(self) -> Interval:
        """The value of the best policy that ignores the context, learned out of fold."""
        return self.evaluation.reported(self.evaluation.context_free.worth, self.among)

    @cached_property
    def gain_over_blind(self) -> Interval:
        """The paired difference from `blind`."""
        rival = self.evaluation.context_free
        return self.evaluation.difference(
            self.evaluation.policy, rival.scores, self.among, self.alpha, rival.tie
        )

    @property
    def outcome(self) -> str:
        """Against logged practice: "gain", "loss", "no evidence" or "cannot tell"."""
        return sentences.outcome(self.gain_over_logged)

    @property
    def verdict(self) -> str:
        """The answer in plain words."""
        return " ".join(sentences.verdict(self))

    @property
    def notes(self) -> list[str]:
        """What the numbers rest on."""
        return sentences.notes(self)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Overlap, balance, calibration and the other checks."""
        return diagnose(self.evaluation, self.among)

    @cached_property
    def scores(self) -> np.ndarray:
        """One doubly robust score for each episode of `log`. Their (weighted) mean is `value`."""
        scores, restored = (
            self._sign * self.evaluation.policy.worth.values.mean(0),
            self.evaluation.cross_fitting.canonical.restored,
        )
        scores += self.value - np.average(scores, weights=self.evaluation.rows.case_weight * self.among)
        return restored(scores)[restored(self.among)]

    def by(self, column: str) -> dict[Any, "Estimate"]:
        """The estimate for each kind of case.

        Args:
            column: One of the context, or the state or a measurement as it was at a case's start.

        Returns:
            {level: its estimate}. Over 20 distinct numbers are cut at their quartiles, with labels such as
            "up to 35". Cases with a gap come last, under "missing".
        """
        labels, codes = subgroups.levels(subgroups.starting_column(self.evaluation.rows, column)[1])
        return {
            labels[code]: self.of(self.subject, self.evaluation, self.among & (codes == code), self.alpha)
            for code in np.unique(codes[self.among])
        }

    def projection(self, columns: str | Sequence[str]) -> dict[str, Interval]:
        """The best linear projection of the gain on some columns.

        Args:
            columns: As for `by`.

        Returns:
            {term: its coefficient}: "intercept", a numeric column's name, and "column=level" for each level
            of a category but its first. A term that follows from those before it has an infinite interval.
        """
        gain = self.evaluation.policy.against(self.evaluation.logged)
        return subgroups.projection(gain, self.among, names_in(columns))

    @cached_property
    def other_outcomes(self) -> dict[str, secondary_outcomes.Change]:
        """The sum per case of each column in `read_log`'s `outcomes`, discounted like the reward."""
        return secondary_outcomes.other_outcomes(self.evaluation, self.among)

    @cached_property
    def action_use(self) -> dict[Label, secondary_outcomes.Change]:
        """How often a case gets each action, discounted like the reward."""
        return secondary_outcomes.action_use(self.evaluation, self.among)

    def curve(self, outcome: str | None = None, *, state: Any = None) -> dict[Any, secondary_outcomes.Change]:
        """A mean at each step: by default the share of the cases that are still there, such as alive.

        Args:
            outcome: The reward's column, or one of `read_log`'s `outcomes`. An ended case counts as 0.
            state: Gives the share in this state instead. Cases stay in a terminal one.

        Returns:
            {step: the mean under the policy, as logged, and their difference}, for up to 24 steps.
        """
        return secondary_outcomes.curve(self.evaluation, self.among, outcome, state)

    @cached_property
    def capacity_curves(self) -> tuple[capacity_curves.CapacityCurve, ...]:
        """For each limit that the policy was judged under, the gain with less of it and with more."""
        return capacity_curves.capacity_curves(self.evaluation, self.among)

    @cached_property
    def sensitivity(self) -> float:
        """The least odds ratio of hidden confounding that could undo the verdict; 1 if there is none."""
        return least_odds_ratio(self.evaluation.policy.scores[0], self.gain_over_logged, self.among)

    @cached_property
    def strongest_column(self) -> Benchmark | None:
        """To set beside `sensitivity`: the `column` that moves an action's odds most, by `odds_ratio`."""
        return strongest_column(self.evaluation.cross_fitting.behaviour)

    @cached_property
    def episodes_needed(self) -> int | None:
        """About how many episodes in all would show a gain of the estimated size, four times in five.

        None if there is a verdict already, or if more of the same practice would not give one.
        """
        if self.outcome in ("gain", "loss"):
            return None
        gain = self.evaluation.policy.against(self.evaluation.logged)
        return sample_size.episodes_needed(gain, self.among, self.alpha)

    def to_dict(self, by: str | Sequence[str] = ()) -> dict[str, Any]:
        """Every number and sentence, as plain data.

        Args:
            by: Columns whose subgroups, and the projection on which, are added.
        """
        names = [*_HEADLINE, "verdict", "notes", "regime", "cross_validated", "logged", "blind"]
        names += ["gain_over_blind", "sensitivity", "strongest_column", "episodes_needed", "other_outcomes"]
        names += ["action_use", "capacity_curves", "diagnostics"]
        data = {name: getattr(self, name) for name in names}
        data |= {"measure": "cost" if self._sign < 0 else "return", "curves": tables.curves(self)}
        if by := names_in(by):
            data["by"] = {
                column: {level: headline(each) for level, each in self.by(column).items()} for column in by
            }
            data["projection"] = self.projection(by)
        return plain(data)

    def to_json(self, by: str | Sequence[str] = ()) -> str:
        """`to_dict` as strict JSON, in which an infinite bound is null."""
        return strict_json(self.to_dict(by))

    def sheet(self, by: Sequence[str] = ()) -> Sheet:
        return tables.sheet(self, by)

    @property
    def _sign(self) -> int:
        return self.evaluation.rows.schema.sign


def headline(estimate: Estimate) -> dict[str, Any]:
    """The main numbers, and how many episodes they are about."""
    return {name: getattr(estimate, name) for name in _HEADLINE} | {"episodes": int(estimate.among.sum())}


def plain(data: Any) -> Any:
    """With records as dicts."""
    if is_dataclass(data) and not isinstance(data, type):
        return asdict(data)
    if isinstance(data, dict):
        return {key: plain(item) for key, item in data.items()}
    return type(data)(map(plain, data)) if isinstance(data, list | tuple) else data


def strict_json(data: Any) -> str:
    """With null for what is not finite. A name of a type that JSON lacks becomes text."""

    def finite(data: Any) -> Any:
        if isinstance(data, dict):
            return {
                key if isinstance(key, str | int | float | None) else str(key): finite(item)
                for key, item in data.items()
            }
        if isinstance(data, list | tuple):
            return [finite(item) for item in data]
        return None if isinstance(data, float) and not math.isfinite(data) else data

    return json.dumps(finite(data), indent=2, allow_nan=False, default=str)
