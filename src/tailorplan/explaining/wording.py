"""A tree's questions in plain words."""

import numpy as np

from tailorplan.data.column import LARGEST
from tailorplan.data.labels import Label, listed
from tailorplan.data.space import Space
from tailorplan.explaining.branches import Branches, Path
from tailorplan.explaining.questions import Axis, are_numbers


def conditions(path: Path, space: Space) -> tuple[str, ...]:
    """One for each column that the path asks about."""
    by_column: dict[tuple[str, str], Path] = {}
    for question, answer in path:
        key = question.axis.part, question.axis.name
        by_column[key] = (*by_column.get(key, ()), (question, answer))

    def words(axis: Axis, own: Path) -> str:
        if axis.part in ("state", "step"):
            return _places(axis, own, space.terminal if axis.part == "state" else ())
        return _levels(axis, own) if axis.kind == "category" else _range(axis, own)

    return tuple(words(own[0][0].axis, own) for own in by_column.values())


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


def _places(axis: Axis, path: Path, never: tuple[Label, ...]) -> str:
    """States or steps. No row lies outside the labels, so a run or the shorter list will do."""
    kept = np.all([question.by_label() == answer for question, answer in path], 0)
    possible = [(label, k) for label, k in zip(axis.labels, kept, strict=True) if label not in never]
    inside, outside = ([label for label, k in possible if k == side] for side in (True, False))
    if len(inside) > 1 and are_numbers(axis.labels):
        low, high = min(inside), max(inside)
        if not any(float(low) < float(label) < float(high) for label in outside):
            return f"{axis.name} is {low} to {high}"
    negated = 0 < len(outside) < len(inside) - 1
    return _named(axis, outside if negated else inside, negated)


def _levels(axis: Axis, path: Path) -> str:
    """Where a category that is in no question goes this way too, the others are named."""
    others, *kept = np.all([q.of(np.arange(-1, len(axis.labels))) == answer for q, answer in path], 0)
    return _named(axis, [label for label, k in zip(axis.labels, kept, strict=True) if k != others], others)


def _named(axis: Axis, labels: list[Label], negated: bool) -> str:
    verb = ["is", "is one of", "is not", "is none of"][2 * negated + (len(labels) > 1)]
    return f"{axis.name} {verb} {listed(labels, len(labels))}"


def _range(axis: Axis, path: Path) -> str:
    low = max((question.threshold for question, answer in path if answer), default=-np.inf)
    high = min((question.threshold for question, answer in path if not answer), default=LARGEST)
    gap = all(question.gaps_seen and question.gap == answer for question, answer in path)
    if low >= high:
        return f"{axis.name} is missing"
    if low == -np.inf and high == LARGEST:
        return f"{axis.name} is known"
    if axis.kind == "binary":
        words = f"{axis.name} is {int(low > -np.inf)}"
    elif high == LARGEST:
        words = f"{axis.name} > {figure(low)}"
    else:
        words = f"{figure(low)} < " * (low > -np.inf) + f"{axis.name} <= {figure(high)}"
    return f"({words} or missing)" if gap else words
