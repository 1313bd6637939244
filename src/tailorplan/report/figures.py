"""The report's plots, each as the address of an inline SVG image."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tailorplan._runtime.display import number, printable
from tailorplan.evaluation.diagnostics import Diagnostics
from tailorplan.evaluation.overlap import LEAST_EFFECTIVE
from tailorplan.evaluation.practice import commonest
from tailorplan.evaluation.results import Estimate
from tailorplan.evaluation.wording import outcome
from tailorplan.explaining.tree import Visits
from tailorplan.tables.log import Log

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
_GREY = "#8a8f98"
_TONES = {"gain": "#14743f", "loss": "#b3261e"}
_WIDTH = 8.0
_PANELS = 3
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tailorplan",
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
}


@contextmanager
def style() -> Iterator[None]:
    """Draw inside this block. Labels stay text, in the browser's fonts, so any script shows."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def gains(estimate: Estimate) -> str | None:
    """Both gains with their intervals, against zero. None if the log cannot tell either."""
    if not (estimate.gain_over_logged.known or estimate.gain_over_blind.known):
        return None
    figure, (axes,) = _figure(1, 1.9)
    lines = {
        "Over the best policy that\nignores the context": estimate.gain_over_blind,
        "Over what was done": estimate.gain_over_logged,
    }
    for height, gain in enumerate(lines.values()):
        if gain.known:
            colour = _TONES.get(outcome(gain), _GREY)
            axes.plot([gain.low, gain.high], [height] * 2, color=colour, linewidth=5, alpha=0.45)
            axes.plot(gain.value, height, "o", color=colour, markersize=8)
        else:
            axes.text(0.5, height, "The log cannot tell", ha="center", va="center", backgroundcolor="white",
                      transform=axes.get_yaxis_transform())  # fmt: skip
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(lines)), list(lines))
    axes.set(
        ylim=(-0.6, 1.6),
        xlabel=f"{'Saving' if estimate.log.schema.cost else 'Gain'} per case (right is better)",
    )
    return _image(figure)


def evidence(facts: Diagnostics) -> str:
    """Rows and effective sample sizes by step."""
    figure, (axes,) = _figure(1, 2.6)
    lines: dict[str, tuple[list[float], str]] = {
        "Cases in the log": ([step.rows for step in facts.steps], _GREY),
        "Given the policy's action": ([step.matching for step in facts.steps], _COLOURS[1]),
        "Effective number of cases": ([step.effective for step in facts.steps], _COLOURS[0]),
    }
    steps = [step.step for step in facts.steps]
    for label, (counts, colour) in lines.items():
        axes.plot(steps, np.maximum(counts, 1), "o-", markersize=4, color=colour, label=label)
    axes.axhspan(0.8, LEAST_EFFECTIVE, color=_TONES["loss"], alpha=0.1, linewidth=0, label="Too few to tell")
    axes.set(yscale="log", xlabel="Step", ylabel="Cases", ylim=(0.8, None))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside right center", frameon=False)
    return _image(figure)


def calibration(facts: Diagnostics, cost: bool) -> str | None:
    """Predictions against what happened. None if nothing varies."""
    titles = {
        "Cost of a step" if cost else "Reward of a step": facts.rewards,
        "Chance of the likeliest next state": facts.transitions,
    }
    curves = {title: curve for title, curve in titles.items() if curve is not None}
    if not curves:
        return None
    figure, panels = _figure(len(curves), 2.8)
    for axes, (title, curve) in zip(panels, curves.items(), strict=True):
        axes.errorbar(curve.predicted, curve.observed, curve.margin, fmt="o", markersize=4, color=_COLOURS[0])
        axes.axline((curve.predicted[0], curve.predicted[0]), slope=1, color=_GREY, linewidth=0.8)
        axes.set(title=title, xlabel="Predicted", ylabel="Observed")
    return _image(figure)


def regime_choices(log: Log, actions: np.ndarray) -> dict[str, Any]:
    """The legend, and a regime's actions by step beside the log's."""
    return _by_step(log, np.arange(len(actions)), actions)[0] | {"feature_figure": None}


def policy_choices(log: Log, sample: Visits) -> dict[str, Any]:
    """The same for a policy, and its actions along the features on which they depend most."""
    shown, colour = _by_step(log, sample.step, sample.action)
    colours, columns = colour[sample.action], sample.contexts.T
    binned = [
        _bins(column, *meaning) for column, meaning in zip(columns, log.schema.encoder.meanings, strict=True)
    ]
    strengths = np.array([_association(bins, colours) for _, bins, _ in binned])
    top = [j for j in np.argsort(-strengths)[:_PANELS] if strengths[j] > 0.01]
    if not top:
        return shown | {"feature_figure": None}
    figure, panels = _figure(len(top), 2.6)
    for axes, j in zip(panels, top, strict=True):
        title, bins, labels = binned[j]
        _stack(axes, bins, colours, np.arange(len(labels)))
        axes.set_xticks(range(len(labels)), labels, fontsize=8)
        axes.set_title(_short(title))
    return shown | {"feature_figure": _image(figure)}


def _by_step(log: Log, step: np.ndarray, action: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """Also returns each action's colour (A,). The rarest ones share the last."""
    space, episodes = log.schema.space, log.episodes
    named = np.sort(commonest(np.concatenate([action, np.unique(episodes.action)]), len(_COLOURS)))
    colour = np.full(len(space.actions), len(_COLOURS))
    colour[named] = range(len(named))
    legend = [(str(space.actions[a]), _COLOURS[colour[a]]) for a in named]
    legend += [("other actions", _GREY)] * (len(named) < len(np.union1d(action, episodes.action)))
    figure, panels = _figure(2, 2.4)
    sides = {"What was done": (episodes.step, episodes.action), "What would be done": (step, action)}
    for axes, (title, (when, what)) in zip(panels, sides.items(), strict=True):
        _stack(axes, when, colour[what], np.arange(space.horizon) + space.first_step)
        axes.set(title=title, xlabel="Step")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return {"legend": legend, "step_figure": _image(figure)}, colour


def _bins(column: np.ndarray, name: str, level: str | None) -> tuple[str, np.ndarray, list[str]]:
    """A title, each value's bin, and the bins' labels: quartiles, or no and yes."""
    if level is not None:
        return f"{name} is {level}", (column > 0.5).astype(int), ["no", "yes"]
    values, bins = np.unique(column, return_inverse=True)
    if len(values) <= 4:
        return name, bins, [number(value) for value in values]
    edges = np.unique(np.quantile(column, [0.25, 0.5, 0.75], method="lower"))
    edges = edges[edges < column.max()]
    labels = [f"up to\n{number(edge)}" for edge in edges] + [
        f"over\n{number(edges.max(initial=column.min()))}"
    ]
    return name, np.searchsorted(edges, column), labels


def _shares(bins: np.ndarray, colours: np.ndarray, count: int) -> np.ndarray:
    """(bins, colours) with rows that sum to 1, or to 0 for an empty bin."""
    counts = np.zeros((count, len(_COLOURS) + 1))
    np.add.at(counts, (bins, colours), 1)
    return counts / np.maximum(counts.sum(1, keepdims=True), 1)


def _association(bins: np.ndarray, colours: np.ndarray) -> float:
    """The mean total variation between a bin's actions and everyone's."""
    shares, sizes = _shares(bins, colours, bins.max() + 1), np.bincount(bins) / len(bins)
    return float(sizes @ np.abs(shares - sizes @ shares).sum(1) / 2)


def _stack(axes: Axes, bins: np.ndarray, colours: np.ndarray, places: np.ndarray) -> None:
    shares = _shares(bins, colours, len(places))
    for share, top, colour in zip(shares.T, shares.cumsum(1).T, [*_COLOURS, _GREY], strict=True):
        some = share > 0
        axes.bar(places[some], share[some], bottom=(top - share)[some], color=colour)
    axes.set(ylim=(0, 1), xlim=(places[0] - 0.6, places[-1] + 0.6))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _short(label: str, most: int = 30) -> str:
    text = printable(label)
    return text if len(text) <= most else text[: most - 1] + "…"


def _figure(panels: int, height: float) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure((_WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def _image(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
