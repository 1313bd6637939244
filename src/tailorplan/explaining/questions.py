"""Questions about one of the user's columns: which there are to ask, and what a row answers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tailorplan.data.column import LARGEST
from tailorplan.data.encoding import WITHHELD, Feature
from tailorplan.data.labels import Label
from tailorplan.data.measurements import ELAPSED
from tailorplan.data.observations import Observations
from tailorplan.data.schema import Schema
from tailorplan.data.state_rule import StateRule
from tailorplan.data.tags import saveable
from tailorplan.explaining.tree_search import Menu

_THRESHOLDS = 64
_MOST_LEVELS = 64  # rarer ones are in no question
_FEW_LEVELS = 7  # every subset of so few is a question
_DIGIT_COST = 0.5  # in leaves


@saveable("axis")
@dataclass(frozen=True)
class Axis:
    """A column of the user's, and where `Observations` holds it."""

    name: str
    kind: str  # "number", "binary" or "category"
    part: str  # "contexts", "measurements", "state" or "step"
    start: int = 0  # its first encoded feature
    mark: int | None = None  # the context feature that marks its gaps
    labels: tuple[Label, ...] = ()  # of a category, or of the states or steps

    def read(self, obs: Observations) -> np.ndarray:
        """(m,) numbers, with NaN for a gap, or positions in `labels`, with -1 for anything else."""
        cells = getattr(obs, self.part)
        if cells.ndim == 1:
            return cells if self.kind == "category" else np.array(self.labels, float)[cells]
        known = True if self.mark is None else cells[:, self.mark] != 1
        if self.kind == "category":
            levels = cells[:, self.start : self.start + len(self.labels)] == 1
            return np.where(known & levels.any(1), levels.argmax(1), -1)
        x = np.where(known, cells[:, self.start], np.nan)
        return np.where(np.isnan(x), x, x == 1) if self.kind == "binary" else x


@saveable("question")
@dataclass(frozen=True)
class Question:
    """Whether a number is above `threshold`, or a category is one of `levels`."""

    axis: Axis
    threshold: float = 0.0  # at `LARGEST`, only a gap says yes
    gap: bool = False  # what a missing number answers
    gaps_seen: bool = False  # that answer was learned; otherwise it is the typical value's
    levels: tuple[int, ...] = ()

    def answers(self, obs: Observations) -> np.ndarray:
        """(m,) bool."""
        return self.of(self.axis.read(obs))

    def of(self, cells: np.ndarray) -> np.ndarray:
        """The answers of what `Axis.read` gave."""
        if self.axis.kind == "category":
            return np.isin(cells, self.levels)
        return np.where(np.isnan(cells), self.gap, cells > self.threshold)

    def by_label(self) -> np.ndarray:
        """The answer in each state, or at each step."""
        labels = self.axis.labels
        return self.of(np.arange(len(labels)) if self.axis.kind == "category" else np.array(labels, float))


def menus(schema: Schema, obs: Observations, gains: np.ndarray) -> tuple[list[Menu], list[list[Question]]]:
    """For each column that varies among these rows, what the search needs, and its questions."""
    found = []
    for axis, typical in _axes(schema):
        cells = axis.read(obs)
        if axis.kind == "category":
            found.append(_about_levels(axis, cells, gains))
        elif not np.isnan(cells).all():
            found.append(_about_numbers(axis, cells, typical, _edges(schema, axis.name)))
    return [menu for menu, asked in found if asked], [asked for _, asked in found if asked]


def step_axis(schema: Schema) -> Axis | None:
    """None where a row does not tell its step: in a programme, that is the case's age."""
    if schema.ongoing:
        return None
    labels = tuple(schema.space.step_labels(np.arange(schema.space.horizon)).tolist())
    name = schema.names.step if schema.clock is None else "step"  # a column of times holds no steps
    return Axis(name, "number" if are_numbers(labels) else "category", "step", labels=labels)


def are_numbers(labels: Iterable[Label]) -> bool:
    return not any(isinstance(label, str | bool) for label in labels)


def measured_state_rule(schema: Schema) -> StateRule | None:
    """The rule that makes the state, if the rows hold all of its columns as measurements."""
    rule = schema.state_rule
    return rule if rule is not None and set(rule.columns) <= set(schema.measured.columns) else None


def _axes(schema: Schema) -> Iterator[tuple[Axis, float | None]]:
    """Each with the value that the encoder puts in place of a gap, if it leaves no mark of it."""
    for feature, place, mark in schema.encoder.layout:
        typical = feature.typical[0] if feature.typical and mark is None else None
        yield _axis(feature, "contexts", place.start, mark), typical
    for feature in schema.measured.features:
        if feature.name != ELAPSED:
            yield _axis(feature, "measurements", schema.measured.places[feature.name].start, None), None
    if measured_state_rule(schema) is None:
        states = schema.space.states
        if are_numbers(states) and len(states) > _FEW_LEVELS:
            yield Axis(schema.names.state, "number", "state", labels=states), None
        yield Axis(schema.names.state, "category", "state", labels=states), None
    if (axis := step_axis(schema)) is not None:
        yield axis, None


def _axis(feature: Feature, part: str, start: int, mark: int | None) -> Axis:
    kind = "category" if feature.levels else "binary" if feature.binary else "number"
    return Axis(feature.name, kind, part, start, mark, feature.levels or ())


def _edges(schema: Schema, name: str) -> tuple[float, ...]:
    """Where the policy's states cut a column."""
    rule = schema.state_rule
    return (rule and dict(zip(rule.columns, rule.edges, strict=True)).get(name)) or ()


def _about_numbers(
    axis: Axis, cells: np.ndarray, typical: float | None, edges: tuple[float, ...]
) -> tuple[Menu, list[Question]]:
    gaps = np.isnan(cells)
    known = np.sort(cells[~gaps])
    quantiles = known[np.linspace(0, len(known) - 1, _THRESHOLDS + 1).astype(int)]
    at_edges = np.searchsorted(known, edges)
    marks = np.unique(np.r_[quantiles, known[np.r_[at_edges - 1, at_edges].clip(0, len(known) - 1)]])
    rounded = [_roundest(low, high) for low, high in pairwise(marks)]
    thresholds, digits = np.reshape(rounded, (-1, 2)).T
    # A column of whole numbers with few values has no rounder and less round places to cut.
    digits = (digits - digits.min(initial=np.inf)) * (axis.part in ("contexts", "measurements"))
    if gaps.any():
        asked = [Question(axis, float(t), gap, True) for gap in (False, True) for t in thresholds]
        asked, digits = [*asked, Question(axis, LARGEST, True, True)], np.r_[digits, digits, 0]
    else:
        usual = known[len(known) // 2] if typical is None else typical
        usual = usual == 1 if axis.kind == "binary" else usual
        asked = [Question(axis, float(t), bool(usual > t)) for t in thresholds]
    examples = np.r_[thresholds, known[-1], np.nan]  # a value in each bin
    bins = np.where(gaps, len(examples) - 1, np.searchsorted(thresholds, cells))
    return Menu(bins, np.array([question.of(examples) for question in asked]), _DIGIT_COST * digits), asked


def _roundest(low: float, high: float) -> tuple[float, float]:
    """The roundest number from `low` to below `high`, and how fine its last digit is; a 5 counts half."""
    coarsest = int(np.floor(np.log10(max(abs(low), abs(high))))) + 1
    for place in range(coarsest, coarsest - 17, -1):
        for digit, fineness in ((10, -1.0), (5, -0.5)):
            unit = digit * 10.0 ** (place - 1)
            for count in (np.floor(low / unit), np.ceil(low / unit)):
                if low <= (number := float(f"{int(count) * digit}e{place - 1}")) < high:
                    return number, fineness - place
    return low, 17 - coarsest


def _about_levels(axis: Axis, cells: np.ndarray, gains: np.ndarray) -> tuple[Menu, list[Question]]:
    """Single levels, and runs of them in their own order and in that of each action's gain."""
    counts = np.bincount(cells[cells >= 0], minlength=len(axis.labels)) * [x != WITHHELD for x in axis.labels]
    levels = np.sort(np.argsort(-counts, kind="stable")[: min(_MOST_LEVELS, np.count_nonzero(counts))])
    k = len(levels)
    bins = np.where(np.isin(cells, levels), np.searchsorted(levels, cells), k)
    if k <= _FEW_LEVELS:
        subsets = np.arange(1, 2**k)[:, None] >> np.arange(k) & 1 == 1
    else:
        centred = gains - gains.mean(1, keepdims=True)
        means = [np.bincount(bins, column, k + 1)[:k] / counts[levels] for column in centred.T[:16]]
        ranks = np.argsort(np.argsort([np.arange(k), *means]))
        runs = (ranks[:, None] < np.arange(1, k + 1)[:, None]).reshape(-1, k)
        subsets = np.unique(np.vstack([np.eye(k, dtype=bool), runs, ~runs]), axis=0)[1:]
    asked = [Question(axis, levels=tuple(levels[subset].tolist())) for subset in subsets]
    return Menu(bins, np.pad(subsets, ((0, 0), (0, 1))), 0.01 * subsets.sum(1)), asked
