"""Which figures a result has, by name: for the report, and as files."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from matplotlib.figure import Figure

from tailorplan._runtime.atomic import check_writable
from tailorplan.data.spec import names_in
from tailorplan.errors import InputError, one_of
from tailorplan.evaluation.comparison import Compared
from tailorplan.evaluation.results import Findings, estimand_of
from tailorplan.fitting.guardrail_report import GuardrailReport
from tailorplan.off_policy.intervals import Interval
from tailorplan.report import drawing, figures, tables
from tailorplan.report.choices import Choices
from tailorplan.report.naming import baseline_of, distinct, is_baseline, measure_of

_MOST_LEVELS = 12
By = str | Sequence[str] | None
Lines = list[tuple[str, Interval | None]]


class Plots:
    """One estimate's figures. Each is None where there is nothing to draw."""

    def __init__(self, estimate: Findings, by: By) -> None:
        self.estimate, self.by = estimate, by

    @cached_property
    def choices(self) -> Choices:
        return Choices(estimand_of(self.estimate))

    @cached_property
    def columns(self) -> Sequence[str]:
        """Those of the subgroups. Unasked, up to three with few levels, on which the actions depend most."""
        if self.by is not None:
            return names_in(self.by)
        names = [name for _, name, _, _ in self.choices.columns[: drawing.PANELS]]
        return [name for name in names if 1 < len(self.estimate.by(name)) <= _MOST_LEVELS]

    @property
    def guardrail_report(self) -> GuardrailReport | None:
        policy = self.estimate.policy if estimand_of(self.estimate).subject.guardrails else None
        return policy.report if policy and isinstance(policy.report, GuardrailReport) else None

    def subgroup_lines(self, columns: Sequence[str], prefix: str = "") -> Lines:
        lines: Lines = []
        for column in columns:
            lines.append((prefix + column, None))
            lines += [
                (f"{level} (n = {estimand_of(each).episodes:,})", each.gain_over_baseline)
                for level, each in self.estimate.by(column).items()
            ]
        return lines

    def subgroups(self) -> Figure | None:
        estimate = self.estimate
        if not estimate.gain_over_baseline.known or is_baseline(estimate):
            return None
        return figures.forest(
            self.subgroup_lines(self.columns), estimate, baseline_of(estimate), estimate.gain
        )

    def curves(self) -> Figure | None:
        return figures.curves(self.estimate)

    def capacity(self) -> Figure | None:
        return figures.capacity(self.estimate)

    def response(self) -> Figure | None:
        return figures.response(self.estimate)

    def guardrails(self) -> Figure | None:
        report = self.guardrail_report
        return None if report is None else figures.trade_offs(report, measure_of(self.estimate))

    def actions(self) -> Figure | None:
        return self.choices.with_legend(self.choices.by_step())

    def actions_by_column(self) -> Figure | None:
        return self.choices.with_legend(self.choices.by_column())

    def evidence(self) -> Figure:
        return figures.evidence(self.estimate.diagnostics)

    def balance(self) -> Figure | None:
        return figures.balance(self.estimate.diagnostics)

    def calibration(self) -> Figure | None:
        return figures.calibration(self.estimate.diagnostics, estimand_of(self.estimate).schema.names.reward)


def gain_figure(found: Findings | Compared) -> Figure | None:
    """Each strategy against the baseline; or one estimate against all that it is set beside."""
    if not isinstance(found, Compared):
        return figures.forest([(f"From {name}", gain) for name, gain in tables.gains(found).items()], found)
    names, best = distinct(found, 50), found[found.ranking[0]]
    lines = [
        (names[n], each.gain_over_baseline)
        for n, each in tables.by_name(found).items()
        if not is_baseline(each)
    ]
    return figures.forest(lines, best, baseline_of(best))


def plot(found: Findings | Compared, name: str, path: str | os.PathLike[str] | None, by: By) -> Figure:
    """One figure, which is saved if there is a `path`."""
    makers = _makers(found, by)
    with drawing.style():
        if (figure := makers[one_of(name, "name", tuple(makers))]()) is None:
            raise InputError(f"This result has nothing for the figure {name!r}.")
        if path is not None:
            drawing.save(figure, path)
    return figure


def check_export(folder: str | os.PathLike[str], kind: str) -> None:
    """Refuse a format or a folder that cannot be written."""
    one_of(kind, "figure_format", ("png", "svg", "pdf"))
    if Path(folder).is_file():
        raise InputError(f"{folder} is a file. Name a folder for the tables and figures.")
    check_writable(Path(folder, "values.csv") if Path(folder).is_dir() else folder)


def save_all(found: Findings | Compared, folder: Path, kind: str, by: By) -> list[Path]:
    """The figures that the report would show."""
    makers, files = _makers(found, by), []
    if not estimand_of(next(iter(tables.by_name(found).values()))).schema.follow_up:
        del makers["risks"]
    with drawing.style():
        for name, make in makers.items():
            if (figure := make()) is not None:
                files.append(folder / f"{name}.{kind}")
                drawing.save(figure, files[-1])
    return files


def _makers(found: Findings | Compared, by: By) -> dict[str, Callable[[], Figure | None]]:
    shared = {"gain": lambda: gain_figure(found), "risks": lambda: figures.risks(found)}
    if isinstance(found, Compared):
        return shared | {"subgroups": lambda: _all_subgroups(found, by)}
    own = (
        "subgroups curves capacity response guardrails actions actions_by_column evidence balance calibration"
    )
    plots = Plots(found, by)
    return shared | {name: getattr(plots, name) for name in own.split()}


def _all_subgroups(comparison: Compared, by: By) -> Figure | None:
    best, names, lines = comparison[comparison.ranking[0]], distinct(comparison, 26), []
    columns = Plots(best, by).columns
    for name, each in tables.by_name(comparison).items():
        lines += [] if is_baseline(each) else Plots(each, by).subgroup_lines(columns, f"{names[name]}, by ")
    return figures.forest(lines, best, baseline_of(best))
