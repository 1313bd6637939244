"""Plots of the estimates, and of what they rest on."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tailorplan.evaluation.analyses.capacity_curves import CapacityCurve
from tailorplan.evaluation.analyses.secondary_outcomes import Change
from tailorplan.evaluation.diagnostics import Diagnostics
from tailorplan.evaluation.results import Findings, estimand_of, outcome_of
from tailorplan.fitting.guardrail_report import TradeOff
from tailorplan.off_policy.intervals import Interval
from tailorplan.off_policy.overlap import LEAST_EFFECTIVE
from tailorplan.report.drawing import COLOURS, GREY, PANELS, TONES, image, label_steps, panels, short
from tailorplan.report.tables import REMAINING, worst_balanced

_GOOD_BALANCE = 0.1


def forest(
    lines: Sequence[tuple[str, Interval | None]], cost: bool, overall: float | None = None
) -> str | None:
    """Gains with their intervals, against zero. None is a heading. There is no plot if none is known."""
    if not any(gain and gain.known for _, gain in lines):
        return None
    figure, (axes,) = panels(1, 0.9 + 0.24 * len(lines) + 0.5 * (len(lines) < 3))
    for height, (_, gain) in enumerate(lines):
        if gain and gain.known:
            colour = TONES.get(outcome_of(gain), GREY)
            axes.plot([gain.low, gain.high], [height] * 2, color=colour, linewidth=5, alpha=0.45)
            axes.plot(gain.value, height, "o", color=colour, markersize=7)
        elif gain:
            where = axes.get_yaxis_transform()
            axes.text(
                0.5, height, "The log cannot tell", ha="center", va="center", color=GREY, transform=where
            )
    axes.axvline(0, color="black", linewidth=0.8)
    if overall is not None:
        axes.axvline(overall, color=GREY, linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(lines)), [short(label, 46) for label, _ in lines])
    axes.tick_params(axis="y", length=0)
    for text, (_, gain) in zip(axes.get_yticklabels(), lines, strict=True):
        text.set_fontweight("normal" if gain else "bold")
    axes.set(
        ylim=(len(lines) - 0.4, -0.6), xlabel=f"{'Saving' if cost else 'Gain'} per case (right is better)"
    )
    return image(figure)


def curves(found: Mapping[str, Mapping[Any, Change]]) -> list[str]:
    """Outcomes by step, under the policy and as logged, a few to an image."""
    names, images = list(found), []
    for first in range(0, len(names), PANELS):
        figure, plots = panels(len(some := names[first : first + PANELS]), 2.8)
        for axes, name in zip(plots, some, strict=True):
            points, places = found[name].values(), range(len(found[name]))
            _band(axes, places, [each.policy for each in points], COLOURS[0], "Would be")
            _band(axes, places, [each.logged for each in points], GREY, "Was")
            axes.set_title(short(name))
            label_steps(axes, list(found[name]))
            if name == REMAINING:
                axes.yaxis.set_major_formatter(PercentFormatter(1))
        plots[0].legend(frameon=False)
        images.append(image(figure))
    return images


def risks(estimates: Mapping[Any, Findings]) -> Figure:
    """Each one's cumulative incidence, and that of logged practice."""
    figure, (axes,) = panels(1, 3.6)
    for colour, (name, estimate) in zip(cycle(COLOURS), estimates.items(), strict=False):
        points, nothing = estimate.risks(), Interval(0.0, 0.0, 0.0)
        _band(
            axes,
            [0, *points],
            [nothing, *(each.policy for each in points.values())],
            colour,
            short(str(name)),
        )
    _band(axes, [0, *points], [nothing, *(each.logged for each in points.values())], GREY, "What was done")
    schema = estimand_of(estimate).schema
    axes.set(xlabel=short(schema.names.reward) if schema.follow_up else "Steps", ylabel="Risk of the event")
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(axes.lines, [str(line.get_label()) for line in axes.lines], frameon=False)
    return figure


def trade_off(name: str, points: Sequence[TradeOff], limit: float | None, measure: str) -> Figure:
    """The value against one guarded outcome, as its price changes."""
    figure, (axes,) = panels(1, 3.2)
    known = [point for point in points if point.value.known and point.outcome.known]
    axes.plot([p.outcome.value for p in known], [p.value.value for p in known], color=GREY, linewidth=1)
    for point in known:
        x, y = point.outcome, point.value
        down_up, left_right = ([[each.value - each.low], [each.high - each.value]] for each in (y, x))
        colour, label = (COLOURS[1], "The policy") if point.chosen else (COLOURS[0], None)
        axes.errorbar(x.value, y.value, down_up, left_right, fmt="o", markersize=4, color=colour, label=label)
    if limit is not None:
        axes.axvline(limit, color="black", linewidth=0.8, linestyle="--", label="The limit")
    axes.set(xlabel=f"{short(name)} per case", ylabel=f"{short(measure)} per case")
    axes.legend(frameon=False)
    return figure


def capacity(curve: CapacityCurve, cost: bool) -> str:
    """The gain against one limit."""
    figure, (axes,) = panels(1, 2.8)
    _band(axes, curve.amounts, curve.gains, COLOURS[0])
    axes.axhline(0, color="black", linewidth=0.8)
    axes.axvline(curve.current, color=GREY, linewidth=0.8, linestyle="--")
    unit = "as a share of the cases" if curve.is_share else "per case"
    axes.set(xlabel=f"{short(curve.limit, 50)}, {unit}", ylabel=f"{'Saving' if cost else 'Gain'} per case")
    if curve.is_share:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return image(figure)


def evidence(facts: Diagnostics) -> str:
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
    return image(figure)


def balance(facts: Diagnostics) -> str | None:
    """Each column's imbalance before and after weighting. None if there is no column."""
    if not (worst := worst_balanced(facts)):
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
    return image(figure)


def calibration(facts: Diagnostics, cost: bool) -> str | None:
    """Predictions against what happened. None if nothing varies."""
    titles = {
        "Cost of a step" if cost else "Reward of a step": facts.rewards,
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
    return image(figure)


def _band(axes: Axes, x: Sequence[float], found: Sequence[Interval], colour: str, label: str = "") -> None:
    value, low, high = np.array([(i.value, i.low, i.high) if i.known else (np.nan,) * 3 for i in found]).T
    axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.plot(x, value, "o-", markersize=4, color=colour, label=label)
