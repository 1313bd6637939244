"""Codes that stand for a missing value."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tailorplan.data.column import Column, as_column
from tailorplan.data.labels import Finder, Label, listed, whole
from tailorplan.data.table import Table
from tailorplan.ingest.views import View

Missing = tuple[tuple[str, tuple[Label, ...]], ...]


class Blanked(View):
    """A table with gaps in place of each column's `missing` codes."""

    def __init__(self, table: Table, missing: Missing) -> None:
        super().__init__(table)
        self._codes = {table.find(name): Finder(codes) for name, codes in missing}

    def _column(self, name: str, numeric: bool) -> Column:
        column = self._table.column(name, numeric=numeric)
        if name not in self._codes:
            return column
        gaps, column = column.find(self._codes[name]) >= 0, replace(column, declared=True)
        return column.blanked(gaps)


def missing_codes(table: Table, declared: Mapping[str, Any]) -> Missing:
    """The keyword `missing`, with each value label as its code, which a file without labels has too."""
    missing = {}
    for pattern, given in declared.items():
        values = as_column(given, f"`missing` for {pattern!r}").distinct()[0]
        for name in table.expand(str(pattern), "missing"):
            coded = table.column(name).coded
            missing[name] = tuple(whole(coded.get(value, value)) for value in values)
    return tuple(missing.items())


def refuse_stray_codes(name: str, column: Column, numbers: np.ndarray) -> None:
    """A labelled code such as 99 on a scale of 0 to 10 may be a value, or a reason why there is none.

    It is off the scale if the empty stretch before it is wider than any among the other values.
    """
    if not column.coded or column.declared:
        return
    values = np.unique(numbers[~np.isnan(numbers)])
    labelled, stray = np.isin(values, list(column.coded.values())), list[Label]()
    for way in (1, -1):
        ordered, at_end = values[::way], np.logical_and.accumulate(labelled[::-way])[::-1]
        steps = np.abs(np.diff(ordered))
        if (apart := at_end[3:] & (steps[2:] > np.maximum.accumulate(steps)[1:-1])).any():
            stray += map(whole, ordered[3 + apart.argmax() :].tolist())
    if stray:
        column.fail(
            row := int((numbers == stray[0]).argmax()),
            f"the code {stray[0]:g}, labelled {column.shown(row)}, lies apart from the other values. If it "
            f"means that the value is unknown, pass missing={{{name!r}: [{listed(stray)}]}} (--missing "
            f"{name}={','.join(map(str, stray))}). If it is a value, pass missing={{{name!r}: []}}.",
        )
