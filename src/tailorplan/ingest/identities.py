"""A column of ids, such as those of cases or clusters, as codes."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from tailorplan.data.cells import EXACT
from tailorplan.data.column import Column
from tailorplan.data.labels import (
    Label,
    canonical,
    may_differ,
    meaning,
    respellings,
    sorted_labels,
    usual_spellings,
)

_ROUNDED_ID = re.compile(r"[1-9][.,][0-9]{1,16}[eE]\+(1[1-9]|[2-9][0-9])")  # as a spreadsheet shortens one


def identities(column: Column, what: str, within: Column | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The ids, sorted and each in one spelling, and (m,) each row's position among them. None may be empty.

    within: a column, such as the step, in which no id has a value twice.
    """
    if column.codes is None and column.values.dtype.kind == "i":
        return np.unique(column.values.astype(np.int64), return_inverse=True)
    found, codes = column.distinct()
    column.require(codes >= 0, what, "Fill it in, or remove the row.")
    advice = "It is too long for a floating-point number, and has lost digits. Keep such ids as text."
    column.require(~_have_lost_digits(found, column.values.dtype)[codes], what, advice)
    groups = [] if column.codes is None else respellings(list(map(column.pointed, found)))
    if groups and not _tells_apart(found, codes, groups, None if within is None else within.distinct()[1]):
        usual = usual_spellings(found, groups, np.bincount(codes))
        found, codes = Column(np.array(usual, object), codes, column.place).distinct()
    # Numbers sort by size however they are written, so that the episodes' order is that of any format.
    worded = any(isinstance(meaning(label), str) for label in found)
    ordered, codes = sorted_labels(found, codes, str if worded else lambda i: (meaning(i), str(i)))
    return np.array(ordered, object), codes


def _have_lost_digits(ids: Iterable[Label], dtype: np.dtype) -> np.ndarray:
    """Flags for long ids that have been through a float, in which different ones become the same."""
    exact = 2**24 if dtype == np.float32 else EXACT
    lost = (
        _ROUNDED_ID.fullmatch(label)
        if isinstance(label, str)
        else (dtype.kind == "f" or isinstance(label, float)) and abs(label) > exact
        for label in ids
    )
    return np.fromiter(map(bool, lost), bool)


def _tells_apart(
    ids: Sequence[Label], codes: np.ndarray, groups: list[list[int]], steps: np.ndarray | None
) -> bool:
    """Whether ids that differ only in spelling are different ones, as keys in mixed letter case are.

    codes, steps: (m,) each row's position in `ids`, and a code for its step.
    """
    spellings = [[ids[i] for i in group] for group in groups]
    # Nobody numbers cases in fractions, so 1.1 and 1.10 are keys with two parts.
    if any(isinstance(canonical(each[0]), float) or may_differ(each, (), odd=1) for each in spellings):
        return True
    if steps is None:
        return len(ids) == len(codes)
    merged = np.arange(len(ids))
    for group in groups:
        merged[group] = group[0]
    apart, together = (len(np.unique(case * (steps.max() + 2) + steps)) for case in (codes, merged[codes]))
    return together < apart
