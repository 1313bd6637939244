"""Plots of who gets which action, at the log's own rows."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from tailorplan._runtime.display import short
from tailorplan.data.schema import Schema
from tailorplan.data.transitions import Transitions
from tailorplan.evaluation.analyses.secondary_outcomes import MOST_ACTIONS
from tailorplan.evaluation.analyses.subgroups import OTHERS, levels, quartiles, recorded
from tailorplan.evaluation.results import Estimand
from tailorplan.regression.columns import commonest
from tailorplan.report.drawing import COLOURS, GREY, PANELS, SHADES, label_steps, panels
from tailorplan.report.naming import action_name

_MOST_ROWS = 20_000
_MOST_BARS = 5
_LEAST_ASSOCIATION = 0.02


class Choices:
    """A sample of the decisions, with a colour for each action. The rarest actions share the last."""

    def __init__(self, estimand: Estimand) -> None:
        self.rows: Transitions = estimand.evaluation.rows
        inside = np.flatnonzero(estimand.among[self.rows.episodes.case])
        self.sample = np.random.default_rng(0).permutation(inside)[:_MOST_ROWS]
        done, wanted = (
            self.rows.episodes.action[self.sample],
            estimand.evaluation.targets[0].action[self.sample],
        )
        colour, self.legend = _colours(self.rows.schema, done, wanted)
        self.done, self.wanted = colour[done], colour[wanted]
        self.columns = sorted(self._columns(), key=lambda each: -each[0])

    def by_step(self) -> Figure:
        """The log's actions beside those that were judged."""
        (figure, plots), schema = panels(2, 2.4), self.rows.schema
        step, steps = self.rows.episodes.step[self.sample], np.arange(len(self.rows.by_step))
        for axes, title, colours in zip(
            plots, ("What was done", "What would be done"), (self.done, self.wanted), strict=True
        ):
            self._stack(axes, step, colours, len(steps))
            axes.set_title(title)
            label_steps(axes, (steps if schema.ongoing else schema.space.step_labels(steps)).tolist())
            if len(steps) == 1:
                axes.set(xticks=[], xlabel="")
            elif schema.ongoing:
                axes.set_xlabel("Steps since the case's first row")
        return figure

    def by_column(self) -> Figure | None:
        """The judged actions along the columns on which they depend most; None if on none."""
        if not (top := [each for each in self.columns[:PANELS] if each[0] > _LEAST_ASSOCIATION]):
            return None
        figure, plots = panels(len(top), 2.7)
        for axes, (_, name, labels, codes) in zip(plots, top, strict=True):
            self._stack(axes, codes, self.wanted, len(labels))
            crowded = (
                max(len(line) for label in labels for line in label.splitlines() or [""]) * len(labels) > 40
            )
            axes.set_xticks(range(len(labels)), labels, fontsize=7, rotation=30 * crowded)
            axes.set_title(short(name))
        return figure

    def with_legend(self, figure: Figure | None) -> Figure | None:
        """For a figure that stands alone. A page has the legend as text."""
        if figure is not None:
            patches, labels = (
                [Patch(color=c) for _, c in self.legend],
                [short(name) for name, _ in self.legend],
            )
            figure.legend(patches, labels, loc="outside right center", frameon=False)
        return figure

    def _stack(self, axes: Axes, bars: np.ndarray, colours: np.ndarray, count: int) -> None:
        shares = _shares(bars, colours, count)
        for share, top, colour in zip_longest(shares.T, shares.cumsum(1).T, [c for _, c in self.legend]):
            some = np.flatnonzero(share)
            axes.bar(some, share[some], bottom=(top - share)[some], color=colour or GREY)
        axes.set(ylim=(0, 1), xlim=(-0.6, count - 0.4))
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    def _columns(self) -> Iterator[tuple[float, str, list[str], np.ndarray]]:
        """Each column's association with the actions, its name, its bars' labels and each row's bar."""
        for name, cells in recorded(self.rows, self.sample).items():
            labels, codes = levels(cells, _MOST_BARS, self.rows.episodes.case[self.sample])
            named = np.array([label != OTHERS for label in labels])[codes]
            shown = np.sort(commonest(codes[named], _MOST_BARS))
            bars = np.where(np.isin(codes, shown), np.searchsorted(shown, codes), len(shown))
            texts = [_bar_label(labels[code]) for code in shown] + [OTHERS] * (len(shown) < len(labels))
            shares, sizes = _shares(bars, self.wanted, len(texts)), np.bincount(bars) / len(bars)
            yield float(sizes @ np.abs(shares - sizes @ shares).sum(1) / 2), name, texts, bars


def _colours(
    schema: Schema, done: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """(A + 1,) each action's colour, the last for an unknown one, and the legend. Amounts go by quartile."""
    actions, other = schema.space.actions, len(COLOURS)
    palette: tuple[str, ...] = COLOURS
    if len(actions) > MOST_ACTIONS and all(isinstance(each, float) for each in actions) and np.ptp(done):
        edges, labels = quartiles(np.array(actions)[done])
        colour = np.append(np.searchsorted(edges, np.array(actions)), other)
        labels, palette = [f"{short(schema.names.action, 12)} {label}" for label in labels], SHADES
    else:
        named = np.sort(commonest(np.concatenate([wanted[wanted >= 0], np.unique(done)]), other))
        colour = np.full(len(actions) + 1, other)
        colour[named] = range(len(named))
        labels = [a if isinstance(a := actions[each], str) else action_name(a, schema) for each in named]
    rest = [("other actions", GREY)] if other in colour[np.union1d(wanted, done)] else []
    return colour, [*zip(labels, palette, strict=False), *rest]


def _bar_label(label: Any) -> str:
    """A range's last words, or a level's own, on two lines."""
    words = str(label).rpartition(", ")[2] if str(label).startswith("over ") else str(label)
    return "\n".join(short(line, 12) for line in words.rsplit(" ", 1))


def _shares(bars: np.ndarray, colours: np.ndarray, count: int) -> np.ndarray:
    """(bars, colours) with rows that sum to 1, or to 0 for an empty bar."""
    counts = np.zeros((count, len(COLOURS) + 1))
    np.add.at(counts, (bars, colours), 1)
    return counts / np.maximum(counts.sum(1, keepdims=True), 1)
