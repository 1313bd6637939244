"""The numbers of a comparison. `tailorplan.estimates` adds their wording."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations
from typing import Any, TypeVar

from tailorplan.data.labels import listed
from tailorplan.errors import InputError
from tailorplan.evaluation.analyses.risks import checked_times, risk_outcome
from tailorplan.evaluation.analyses.secondary_outcomes import Change, changes
from tailorplan.evaluation.results import Findings, estimand_of, lead
from tailorplan.off_policy.intervals import ALPHA, Interval, ratio

F = TypeVar("F", bound=Findings)


class UnknownName(InputError, KeyError):
    """A name that was not compared."""

    __str__ = InputError.__str__


class Compared(Mapping[Any, F]):
    """A `Comparison` without its wording. Every name here that has no underscore is public."""

    def __init__(self, estimates: dict[Any, F]) -> None:
        self._estimates = estimates

    def __getitem__(self, name: Any) -> F:
        if name not in self._estimates:
            raise UnknownName(f"Nothing called {name!r} was compared, only {listed(self)}.")
        return self._estimates[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._estimates)

    def __len__(self) -> int:
        return len(self._estimates)

    def difference(self, first: Any, second: Any) -> Interval:
        """How much better the first is than the second, paired by episode.

        Args:
            first: A name that was given to `compare`.
            second: Another.

        Returns:
            `value`, `low` and `high`. With costs too, a positive value means that the first is better.
        """
        ours, theirs = (estimand_of(self[name]).evaluation for name in (first, second))
        return lead(ours, theirs, estimand_of(self[first]).among, self._alpha)

    def ratio(self, first: Any, second: Any) -> Interval:
        """The first one's value over the second's. It is not known unless the second is clear of 0."""
        ours, theirs = (estimand_of(self[name]).evaluation for name in (first, second))

        def less(multiple: float) -> Interval:
            scaled = [each.times(multiple) for each in theirs.policy.scores]
            return ours.policy.against(scaled).interval(alpha=self._alpha).signed(ours.rows.schema.sign)

        return ratio(self[first].worth, self[second].worth, less)

    def risk(self, time: float, first: Any, second: Any) -> Change:
        """As `Estimate.risk`, with the first as `policy` and the second in place of `logged`."""
        ours, theirs = (estimand_of(self[name]) for name in (first, second))
        times, at = checked_times(ours.evaluation.rows, [time]), partial(risk_outcome, ours.evaluation, False)
        return next(changes(ours.evaluation, ours.among, times, at, theirs.evaluation, self._alpha))

    @property
    def _alpha(self) -> float:
        return ALPHA / max(len(self) * (len(self) - 1) // 2, 1)

    @property
    def ranking(self) -> list[Any]:
        """The names, the best estimate first. Those that the log cannot tell come last."""
        return sorted(self, key=lambda name: (not self[name].worth.known, -self[name].gain))

    @property
    def differences(self) -> dict[tuple[Any, Any], Interval]:
        """`difference` for every pair, in the order of `ranking`."""
        return {pair: self.difference(*pair) for pair in combinations(self.ranking, 2)}
