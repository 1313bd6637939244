"""What `evaluate`, `cross_validate` and `compare` return: the numbers, with their wording."""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any

from tailorplan._runtime.display import Sheet
from tailorplan.data.spec import names_in
from tailorplan.evaluation.comparison import Compared
from tailorplan.evaluation.results import Findings, estimand_of
from tailorplan.report import sentences, tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADLINE = ("value", "low", "high", "gain", "gain_low", "gain_high", "outcome")


class _Worded(ABC):
    """The forms that an estimate and a comparison share."""

    @abstractmethod
    def _sheet(self, by: Sequence[str] = ()) -> Sheet: ...

    @abstractmethod
    def to_dict(self, by: str | Sequence[str] = ()) -> dict[str, Any]: ...

    def to_json(self, by: str | Sequence[str] = ()) -> str:
        """`to_dict` as strict JSON, in which an infinite bound is null."""
        return json.dumps(_finite(self.to_dict(by)), indent=2, allow_nan=False, default=str)

    def to_text(self, by: str | Sequence[str] = ()) -> str:
        """What `print` shows. `by` is as for `to_dict`."""
        return self._sheet(names_in(by)).text()

    def plot_risks(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """The cumulative incidence under each strategy and under logged practice, with 95% bands.

        Args:
            path: Where to save it too, as PNG, SVG or PDF.
        """
        from tailorplan.report import drawing, figures  # Matplotlib is slow to import

        with drawing.style():
            figure = figures.risks(tables.by_name(self))  # type: ignore[arg-type]
            if path is not None:
                drawing.save(figure, path)
        return figure

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self._sheet().html()


class Estimate(Findings, _Worded):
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

    @property
    def verdict(self) -> str:
        """The answer in plain words."""
        return " ".join(sentences.verdict(self))

    @property
    def notes(self) -> list[str]:
        """What the numbers rest on."""
        return sentences.notes(self)

    def to_dict(self, by: str | Sequence[str] = ()) -> dict[str, Any]:
        """Every number and sentence, as plain data.

        Args:
            by: Columns whose subgroups, and the projection on which, are added.
        """
        names = [*_HEADLINE, "verdict", "notes", "regime", "cross_validated", "logged", "blind"]
        names += ["gain_over_blind", "sensitivity", "strongest_column", "episodes_needed", "other_outcomes"]
        names += ["action_use", "capacity_curves", "diagnostics"]
        data = {name: getattr(self, name) for name in names}
        data |= {
            "measure": "cost" if estimand_of(self).schema.cost else "return",
            "curves": tables.curves(self),
            "risks": tables.risks(self),
        }
        if by := names_in(by):
            data["by"] = {
                column: {level: _headline(each) for level, each in self.by(column).items()} for column in by
            }
            data["projection"] = self.projection(by)
        return _plain(data)

    def _sheet(self, by: Sequence[str] = ()) -> Sheet:
        return tables.sheet(self, by)


class Comparison(Compared[Estimate], _Worded):
    """Several policies and rules on one log: a mapping from each name to its `Estimate`.

    The intervals of the gains over logged practice hold all together with 95% confidence, and so do those
    of the differences (Bonferroni). Each value's own interval is a plain 95% one.
    """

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
                {"first": a, "second": b, **_plain(each), "ratio": _plain(self.ratio(a, b))}
                for (a, b), each in self.differences.items()
            ],
            "estimates": {name: each.to_dict(by) for name, each in self.items()},
        }

    def _sheet(self, by: Sequence[str] = ()) -> Sheet:
        return tables.comparison_sheet(self, by)


def _headline(estimate: Estimate) -> dict[str, Any]:
    """The main numbers, and how many episodes they are about."""
    return {name: getattr(estimate, name) for name in _HEADLINE} | {
        "episodes": estimand_of(estimate).episodes
    }


def _plain(data: Any) -> Any:
    """With records as dicts."""
    if is_dataclass(data) and not isinstance(data, type):
        return asdict(data)
    if isinstance(data, dict):
        return {key: _plain(item) for key, item in data.items()}
    return type(data)(map(_plain, data)) if isinstance(data, list | tuple) else data


def _finite(data: Any) -> Any:
    """With None for what is not finite. A key of a type that JSON lacks becomes text."""
    if isinstance(data, dict):
        return {
            key if isinstance(key, str | int | float | None) else str(key): _finite(item)
            for key, item in data.items()
        }
    if isinstance(data, list | tuple):
        return [_finite(item) for item in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
