"""A tree's questions in plain words."""

import numpy as np

from tailorplan.data.column import LARGEST
from tailorplan.data.labels import listed
from tailorplan.explaining.branches import Branches, Path
from tailorplan.explaining.questions import Axis


def conditions(path: Path) -> tuple[str, ...]:
    """One for each column that the path asks about."""
    axes = dict.fromkeys(question.axis for question, _ in path)
    return tuple(
        (_levels if axis.kind == "category" else _range)(axis, tuple(s for s in path if s[0].axis == axis))
        for axis in axes
    )


def unseen_gaps(branches: Branches) -> list[str]:
    """Where a missing value goes, in the columns that had none to learn from."""
    asked: dict[Axis, Path] = {}
    for question, _ in (step for _, path in branches.leaves() for step in path):
        axis = question.axis
        if axis.kind != "category" and axis.part in ("contexts", "measurements") and not question.gaps_seen:
            asked[axis] = (*asked.get(axis, ()), (question, question.gap))
    return [_range(axis, path) for axis, path in asked.items()]


def figure(number: float) -> str:
    """Every digit of a threshold, and no more."""
    return repr(number + 0.0).removesuffix(".0")


def _levels(axis: Axis, path: Path) -> str:
    kept = np.all([question.of(np.arange(-1, len(axis.labels))) == answer for question, answer in path], 0)
    others, kept = kept[0], kept[1:]
    # No state or step lies outside the labels, so the shorter list will do.
    negated = others if axis.part in ("contexts", "measurements") else 2 * kept.sum() > len(kept) + 1
    labels = [label for label, named in zip(axis.labels, kept != negated, strict=True) if named]
    verb = ["is", "is one of", "is not", "is none of"][2 * negated + (len(labels) > 1)]
    return f"{axis.name} {verb} {listed(labels, len(labels))}"


def _range(axis: Axis, path: Path) -> str:
    low = max((question.threshold for question, answer in path if answer), default=-np.inf)
    high = min((question.threshold for question, answer in path if not answer), default=LARGEST)
    gap = all(question.gaps_seen and question.gap == answer for question, answer in path)
    if low >= high:
        return f"{axis.name} is missing"
    if axis.labels:
        within = [label for label in axis.labels if low < float(label) <= high]
        return f"{axis.name} is {min(within)}" + f" to {max(within)}" * (len(within) > 1)
    if low == -np.inf and high == LARGEST:
        return f"{axis.name} is known"
    if axis.kind == "binary":
        words = f"{axis.name} is {int(low > -np.inf)}"
    elif high == LARGEST:
        words = f"{axis.name} > {figure(low)}"
    else:
        words = f"{figure(low)} < " * (low > -np.inf) + f"{axis.name} <= {figure(high)}"
    return f"({words} or missing)" if gap else words
