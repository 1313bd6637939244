"""What `evaluate`, `cross_validate` and `compare` return: the numbers, with their wording."""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailorplan.data.spec import names_in
from tailorplan.evaluation.comparison import Compared
from tailorplan.evaluation.results import Findings, estimand_of
from tailorplan.report import data_tables, sentences, tables
from tailorplan.report.naming import baseline_of
from tailorplan.report.summary import summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FilePath = str | os.PathLike[str]
Times = float | Sequence[float] | None
_HEADLINE = ("value", "low", "high", "gain", "gain_low", "gain_high", "outcome")


class _Worded(ABC):
    """The forms that an estimate and a comparison share."""

    @abstractmethod
    def to_dict(self, by: str | Sequence[str] = (), *, risk: Times = None) -> dict[str, Any]: ...

    def to_json(self, by: str | Sequence[str] = (), *, risk: Times = None) -> str:
        """`to_dict` as strict JSON, in which an infinite bound is null."""
        return json.dumps(_finite(self.to_dict(by, risk=risk)), indent=2, allow_nan=False, default=str)

    def to_text(self, by: str | Sequence[str] = (), *, risk: Times = None, details: bool = False) -> str:
        """What `print` shows: the answer, in at most 20 lines.

        Args:
            by: Columns whose subgroups are added.
            risk: Times by which the risk of the event is added.
            details: Give every table, check and assumption.
        """
        shown = tables.details(self._found) if details else summary(self._found)
        return tables.sheet(
            shown.title, [*shown.parts, *tables.on_request(self._found, names_in(by), risk)]
        ).text()

    def table(
        self, name: str = "values", by: str | Sequence[str] = (), *, risk: Times = None
    ) -> dict[str, list]:
        """One table, unrounded, as {column: cells}. What the log cannot tell is None.

        Args:
            name: "values", "differences", "subgroups", "outcomes", "actions", "risks", "curves", "response",
                "capacity", "steps" or "balance". Of over 12 actions, "actions" has the 12 that change most.
            by: The columns for "subgroups".
            risk: The times for "risks"; by default about ten.
        """
        return data_tables.table(self._found, name, names_in(by), risk)

    def to_frame(self, name: str = "values", by: str | Sequence[str] = (), *, risk: Times = None) -> Any:
        """`table` as a pandas data frame. It needs pandas to be installed."""
        import pandas

        return pandas.DataFrame(self.table(name, by, risk=risk))

    def to_csv(
        self, path: FilePath, name: str = "values", by: str | Sequence[str] = (), *, risk: Times = None
    ) -> None:
        """Write `table` atomically. Text that a spreadsheet would run as a formula stays text."""
        data_tables.write(self.table(name, by, risk=risk), path)

    def plot(
        self, name: str = "gain", path: FilePath | None = None, by: str | Sequence[str] = ()
    ) -> "Figure":
        """One of the report's figures, as a Matplotlib figure.

        Args:
            name: "gain", "subgroups" or "risks". An `Estimate` also has "curves", "capacity", "guardrails",
                "response", "actions", "actions_by_column", "evidence", "balance" and "calibration".
            path: Where to save it too, as PNG, SVG or PDF.
            by: The columns for "subgroups"; by default those on which the actions depend most.
        """
        from tailorplan.report import plots  # Matplotlib is slow to import

        return plots.plot(self._found, name, path, names_in(by) or None)

    def plot_risks(self, path: FilePath | None = None) -> "Figure":
        """The cumulative incidence under each strategy and under the baseline: `plot("risks", path)`."""
        return self.plot("risks", path)

    def export(
        self,
        folder: FilePath,
        by: str | Sequence[str] = (),
        *,
        risk: Times = None,
        figure_format: str = "png",
    ) -> list[Path]:
        """Write every table as CSV and every figure, each under its name.

        Args:
            folder: It is made if need be. Files of those names in it are replaced.
            by: The columns for "subgroups".
            risk: The times for the table "risks".
            figure_format: "png", "svg" or "pdf".

        Returns:
            The files.
        """
        from tailorplan.report import plots

        plots.check_export(folder, figure_format)
        found = data_tables.every_table(self._found, names_in(by), risk)
        Path(folder).mkdir(exist_ok=True)
        files = [Path(folder, f"{name}.csv") for name in found]
        for file, columns in zip(files, found.values(), strict=True):
            data_tables.write(columns, file)
        return files + plots.save_all(self._found, Path(folder), figure_format, names_in(by) or None)

    @property
    def _found(self) -> Findings | Compared:
        assert isinstance(self, Findings | Compared)
        return self

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return summary(self._found).html()


class Estimate(Findings, _Worded):
    """A policy's mean return, and its gains, with 95% intervals that are infinite where the log cannot tell.

    With a `cost` column the values are costs. A gain is always positive when the policy is better. What
    lies beyond the value and the gain is worked out on first use.

    Attributes:
        value: The mean return per case, discounted if the log has a discount.
        low: The lower end of its interval.
        high: The upper end.
        gain: The paired difference from the baseline, which is logged practice unless another was given.
        gain_low: The lower end of its interval.
        gain_high: The upper end.
        logged: The value of logged practice, with `value`, `low` and `high`.
        baseline: The value of the baseline.
        gain_over_logged: The paired difference from logged practice, whatever the baseline.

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

    def to_dict(self, by: str | Sequence[str] = (), *, risk: Times = None) -> dict[str, Any]:
        """Every number and sentence, as plain data.

        Args:
            by: Columns whose subgroups, and the projection on which, are added.
            risk: The times for "risks"; by default about ten.
        """
        names = [*_HEADLINE, "verdict", "notes", "regime", "cross_validated", "logged", "blind"]
        names += ["gain_over_blind", "sensitivity", "strongest_column", "episodes_needed", "other_outcomes"]
        names += ["action_use", "capacity_curves", "diagnostics"]
        names += ["baseline", "gain_over_logged", "best_single_action", "amount_given"]
        data = {name: getattr(self, name) for name in names}
        data |= {
            "measure": "cost" if estimand_of(self).schema.cost else "return",
            "curves": tables.curves(self),
            "risks": tables.risks(self) if risk is None else self.risks(risk),
            "baseline_name": baseline_of(self),
            "column": estimand_of(self).schema.names.reward,
        }
        if by := names_in(by):
            data["by"] = {
                column: {level: _headline(each) for level, each in self.by(column).items()} for column in by
            }
            data["projection"] = self.projection(by)
        return _plain(data)


class Comparison(Compared[Estimate], _Worded):
    """Several policies and rules on one log: a mapping from each name to its `Estimate`.

    The intervals of the gains over the baseline hold all together with 95% confidence, and so do those
    of the differences (Bonferroni). Each value's own interval is a plain 95% one.
    """

    @property
    def verdict(self) -> str:
        """The answer in plain words."""
        return " ".join(sentences.comparison_verdict(self))

    def to_dict(self, by: str | Sequence[str] = (), *, risk: Times = None) -> dict[str, Any]:
        """Every number and sentence, as plain data. The arguments are as for `Estimate.to_dict`."""
        return {
            "verdict": self.verdict,
            "ranking": self.ranking,
            "differences": [
                {"first": a, "second": b, **_plain(each), "ratio": _plain(self.ratio(a, b))}
                for (a, b), each in self.differences.items()
            ],
            "estimates": {name: each.to_dict(by, risk=risk) for name, each in self.items()},
        }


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
