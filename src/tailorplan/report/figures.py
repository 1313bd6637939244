"""Plots of the estimates, and of what they rest on."""

from collections.abc import Sequence
from itertools import cycle, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tailorplan._runtime.display import short
from tailorplan.evaluation.comparison import Compared
from tailorplan.evaluation.diagnostics import Diagnostics
from tailorplan.evaluation.results import Findings, estimand_of, outcome_of
from tailorplan.fitting.guardrail_report import GuardrailReport, TradeOff
from tailorplan.off_policy.intervals import Interval
from tailorplan.off_policy.overlap import LEAST_EFFECTIVE
from tailorplan.report import tables
from tailorplan.report.drawing import COLOURS, GREY, TONES, label_steps, panels
from tailorplan.report.naming import baseline_of, capitalised, distinct, is_baseline, measure_of

MOST_BANDS = 4
_GOOD_BALANCE = 0.1


def forest(
    lines: Sequence[tuple[str, Interval | None]],
    estimate: Findings,
    than: str = "",
    overall: float | None = None,
) -> Figure | None:
    """Gains, drawn in the outcome's own direction. None is a heading. There is no plot if none is known."""
    if not any(gain and gain.known for _, gain in lines):
        return None
    figure, (axes,) = panels(1, 0.9 + 0.24 * len(lines) + 0.5 * (len(lines) < 3))
    sign = estimand_of(estimate).schema.sign
    for height, (_, gain) in enumerate(lines):
        if gain and gain.known:
            colour = TONES.get(outcome_of(gain), GREY)
            axes.plot(
                [sign * gain.low, sign * gain.high], [height] * 2, color=colour, linewidth=5, alpha=0.45
            )
            axes.plot(sign * gain.value, height, "o", color=colour, markersize=7)
        elif gain:
            where = axes.get_yaxis_transform()
            axes.text(
                0.5, height, "The log cannot tell", ha="center", va="center", color=GREY, transform=where
            )
    axes.axvline(0, color="black", linewidth=0.8)
    if overall is not None:
        axes.axvline(sign * overall, color=GREY, linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(lines)), [short(label, 50) for label, _ in lines])
    axes.tick_params(axis="y", length=0)
    for text, (_, gain) in zip(axes.get_yticklabels(), lines, strict=True):
        text.set_fontweight("normal" if gain else "bold")
    better = "right" if sign > 0 else "left"
    axes.set(ylim=(len(lines) - 0.4, -0.6), xlabel=f"{_difference(estimate, than)}\n({better} is better)")
    return figure


def curves(estimate: Findings) -> Figure | None:
    """Outcomes by step, under the policy and under the baseline."""
    if not (found := tables.curves(estimate)):
        return None
    figure, plots = panels(len(found), 2.8)
    ours, theirs = tables.sides(estimate)
    for axes, (name, points) in zip(plots, found.items(), strict=True):
        _band(axes, range(len(points)), [each.policy for each in points.values()], COLOURS[0], ours)
        _band(axes, range(len(points)), [each.logged for each in points.values()], GREY, theirs)
        axes.set_title(short(name))
        label_steps(axes, list(points))
        if name == tables.REMAINING:
            axes.yaxis.set_major_formatter(_percent)
    plots[0].legend(frameon=False)
    return figure


def risks(found: Findings | Compared) -> Figure:
    """Each one's cumulative incidence, and the baseline's. Many bands would hide each other, so they go."""
    estimates = found if isinstance(found, Compared) else tables.by_name(found)
    figure, (axes,) = panels(1, max(3.6, 0.2 * len(estimates)))
    names, nothing, banded = distinct(estimates, 40), Interval(0.0, 0.0, 0.0), len(estimates) <= MOST_BANDS
    looks = cycle(product(("-", "--", ":", "-."), COLOURS))
    for (dashes, colour), (name, estimate) in zip(looks, estimates.items(), strict=False):
        points = estimate.risks()
        _band(
            axes, [0, *points], [nothing, *(p.policy for p in points.values())], colour, names[name], banded
        )
        axes.lines[-1].set_linestyle(dashes)  # type: ignore[arg-type]
    if not any(map(is_baseline, estimates.values())):
        label = capitalised(baseline_of(estimate)) if estimand_of(estimate).baseline else "What was done"
        _band(axes, [0, *points], [nothing, *(p.logged for p in points.values())], GREY, label, banded)
    schema = estimand_of(estimate).schema
    event = short(schema.names.event or schema.names.ended or "")
    axes.set(
        xlabel=short(schema.names.reward) if schema.follow_up else "Steps",
        ylabel=f"Risk of the event ({event})" if event else "Risk",
    )
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.yaxis.set_major_formatter(_percent)
    labels = [str(line.get_label()) for line in axes.lines]
    figure.legend(axes.lines, labels, loc="outside right upper", frameon=False)
    return figure


def trade_offs(report: GuardrailReport, measure: str) -> Figure:
    """The value against each guarded outcome, as its price changes."""
    figure, plots = panels(len(report.guardrails), 3.2)
    for axes, rail in zip(plots, report.guardrails, strict=True):
        _trade_off(axes, rail.outcome, report.trade_offs[rail.outcome], rail.limit, measure)
    figure.legend(*plots[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _trade_off(axes: Axes, name: str, points: Sequence[TradeOff], limit: float | None, measure: str) -> None:
    known = [point for point in points if point.value.known and point.outcome.known]
    axes.plot([p.outcome.value for p in known], [p.value.value for p in known], color=GREY, linewidth=1)
    for point in sorted(known, key=lambda point: point.chosen):
        x, y = point.outcome, point.value
        down_up, left_right = ([[each.value - each.low], [each.high - each.value]] for each in (y, x))
        colour, label = (COLOURS[1], "The policy") if point.chosen else (COLOURS[0], None)
        axes.errorbar(x.value, y.value, down_up, left_right, fmt="o", markersize=4, color=colour, label=label)
    if limit is not None:
        axes.axvline(limit, color="black", linewidth=0.8, linestyle="--", label="The limit")
    axes.set(xlabel=f"{short(name)} per case", ylabel=f"{short(measure)} per case")


def capacity(estimate: Findings) -> Figure | None:
    """The difference from the baseline against each limit."""
    if not (estimate.worth.known and estimate.capacity_curves):
        return None
    figure, plots = panels(len(estimate.capacity_curves), 2.8)
    for axes, curve in zip(plots, estimate.capacity_curves, strict=True):
        _band(
            axes,
            curve.amounts,
            [each.signed(estimand_of(estimate).schema.sign) for each in curve.gains],
            COLOURS[0],
        )
        axes.axhline(0, color="black", linewidth=0.8)
        axes.axvline(curve.current, color=GREY, linewidth=0.8, linestyle="--")
        unit = "as a share of the cases" if curve.is_share else "per case"
        axes.set_xlabel(f"{capitalised(short(curve.limit, 40))},\n{unit}")
        if curve.is_share:
            axes.xaxis.set_major_formatter(_percent)
    plots[0].set_ylabel(f"Difference in\n{short(measure_of(estimate), 28)}")
    return figure


def response(estimate: Findings) -> Figure | None:
    """The value against the amount at the first step, over the share of the cases that support it."""
    if not (schema := estimand_of(estimate).schema).space.has_amounts:
        return None
    (figure, (axes, below)), points = panels(2, 2.8), estimate.response()
    _band(axes, list(points), [each.value for each in points.values()], COLOURS[0])
    axes.set(xlabel=short(schema.names.action), ylabel=f"{short(measure_of(estimate), 28)} per case")
    below.fill_between(list(points), [each.support for each in points.values()], color=GREY, alpha=0.4)
    below.set(xlabel=short(schema.names.action), ylabel="Cases that the log supports", ylim=(0, 1.02))
    below.yaxis.set_major_formatter(_percent)
    below.sharex(axes)
    return figure


def evidence(facts: Diagnostics) -> Figure:
    """Rows and effective sample sizes by step."""
    figure, (axes,) = panels(1, 2.6)
    lines: dict[str, tuple[list[float], str]] = {
        "Cases in the log": ([step.rows for step in facts.steps], GREY),
        "Given the policy's action": ([step.matching for step in facts.steps], COLOURS[1]),
        "Effective number of cases": ([step.effective for step in facts.steps], COLOURS[0]),
    }
    for label, (counts, colour) in lines.items():
        axes.plot(np.maximum(counts, 1), "o-", markersize=4, color=colour, label=label)
    axes.axhspan(0.8, LEAST_EFFECTIVE, color=TONES["loss"], alpha=0.1, linewidth=0, label="Too few to tell")
    axes.set(yscale="log", ylabel="Cases", ylim=(0.8, 2 * max(step.rows for step in facts.steps)))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    label_steps(axes, [step.step for step in facts.steps])
    figure.legend(loc="outside right center", frameon=False)
    return figure


def balance(facts: Diagnostics) -> Figure | None:
    """Each column's imbalance before and after weighting. None if there is no column."""
    if not (worst := tables.worst_balanced(facts)):
        return None
    figure, (axes,) = panels(1, 1 + 0.2 * len(worst))
    heights = range(len(worst))
    axes.axvspan(0, _GOOD_BALANCE, color=TONES["gain"], alpha=0.1, linewidth=0, label="Well balanced")
    axes.plot(
        [each.before for each in worst], heights, "o", color=GREY, label="Before weighting", clip_on=False
    )
    axes.plot([each.after for each in worst], heights, "o", color=COLOURS[0], label="After", clip_on=False)
    axes.set_yticks(heights, [short(each.column) for each in worst])
    axes.set(xlim=(0, None), ylim=(len(worst) - 0.5, -0.5), xlabel="Difference, in standard deviations")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def calibration(facts: Diagnostics, column: str) -> Figure | None:
    """Predictions against what happened. None if nothing varies."""
    titles = {
        f"{short(column)} at a step": facts.rewards,
        "Chance of the likeliest next state": facts.transitions,
    }
    found = {title: curve for title, curve in titles.items() if curve is not None}
    if not found:
        return None
    figure, plots = panels(len(found), 2.8)
    for axes, (title, curve) in zip(plots, found.items(), strict=True):
        axes.errorbar(curve.predicted, curve.observed, curve.margin, fmt="o", markersize=4, color=COLOURS[0])
        axes.axline((curve.predicted[0], curve.predicted[0]), slope=1, color=GREY, linewidth=0.8)
        axes.set(title=title, xlabel="Predicted", ylabel="Observed")
    return figure


def _percent(part: float, _: object) -> str:
    return f"{100 * part:z.3g}%"


def _difference(estimate: Findings, than: str) -> str:
    return f"Difference in {measure_of(estimate)} per case" + f", from {than}" * bool(than)


def _band(
    axes: Axes,
    x: Sequence[float],
    found: Sequence[Interval],
    colour: str,
    label: str = "",
    banded: bool = True,
) -> None:
    value, low, high = np.array([(i.value, i.low, i.high) if i.known else (np.nan,) * 3 for i in found]).T
    axes.fill_between(x, low, high, color=colour, alpha=0.15 * banded, linewidth=0)
    axes.plot(x, value, "o-", markersize=4, color=colour, label=label)
