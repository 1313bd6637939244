"""What `compare` returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from tailorplan._runtime.display import Displayed, Sheet
from tailorplan.data.labels import listed
from tailorplan.errors import InputError
from tailorplan.evaluation.results import Estimate, plain, strict_json
from tailorplan.off_policy.intervals import ALPHA, Interval
from tailorplan.report import sentences, tables


class UnknownName(InputError, KeyError):
    """A name that was not compared."""

    __str__ = InputError.__str__


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed, Mapping[Any, Estimate]):
    """Several policies and rules on one log: a mapping from each name to its `Estimate`.

    The intervals of the gains over logged practice hold all together with 95% confidence, and so do those
    of the differences (Bonferroni). Each value's own interval is a plain 95% one.
    """

    estimates: dict[Any, Estimate]

    def __getitem__(self, name: Any) -> Estimate:
        if name not in self.estimates:
            raise UnknownName(f"Nothing called {name!r} was compared, only {listed(self)}.")
        return self.estimates[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def difference(self, first: Any, second: Any) -> Interval:
        """How much better the first is than the second, paired by episode.

        Args:
            first: A name that was given to `compare`.
            second: Another.

        Returns:
            `value`, `low` and `high`. With costs too, a positive value means that the first is better.
        """
        ours, theirs = self[first].evaluation, self[second].evaluation
        if all(np.array_equal(a.action, b.action) for a, b in zip(ours.targets, theirs.targets, strict=True)):
            return Interval(0.0, 0.0, 0.0)
        alpha = ALPHA / max(len(self) * (len(self) - 1) // 2, 1)
        sides = [(ours, theirs), (theirs, ours)]
        forward, backward = (a.policy.against(b.policy.scores).interval(alpha=alpha) for a, b in sides)
        both = Interval(forward.value, min(forward.low, -backward.high), max(forward.high, -backward.low))
        values = [self[name].worth.signed(ours.rows.schema.sign) for name in (first, second)]
        return both.moved(values[0].value - values[1].value)

    @property
    def ranking(self) -> list[Any]:
        """The names, the best estimate first. Those that the log cannot tell come last."""
        return sorted(self, key=lambda name: (not self[name].worth.known, -self[name].gain))

    @property
    def differences(self) -> dict[tuple[Any, Any], Interval]:
        """`difference` for every pair, in the order of `ranking`."""
        return {pair: self.difference(*pair) for pair in combinations(self.ranking, 2)}

    @property
    def verdict(self) -> str:
        """The answer in plain words."""
        return " ".join(sentences.comparison_verdict(self))

    def to_dict(self, by: str | Sequence[str] = ()) -> dict[str, Any]:
        """Every number and sentence, as plain data. `by` is as for `Estimate.to_dict`."""
        return {
            "verdict": self.verdict,
            "ranking": self.ranking,
            "differences": [
                {"first": a, "second": b, **plain(each)} for (a, b), each in self.differences.items()
            ],
            "estimates": {name: each.to_dict(by) for name, each in self.items()},
        }

    def to_json(self, by: str | Sequence[str] = ()) -> str:
        """`to_dict` as strict JSON, in which an infinite bound is null."""
        return strict_json(self.to_dict(by))

    def sheet(self, by: Sequence[str] = ()) -> Sheet:
        return tables.comparison_sheet(self, by)
