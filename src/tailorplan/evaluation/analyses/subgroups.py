"""For whom: the levels of a column, and the best linear projection of the gain."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tailorplan.data.encoding import FEWEST_CASES
from tailorplan.data.labels import sort_key
from tailorplan.data.table import MappingTable
from tailorplan.data.transitions import Transitions
from tailorplan.off_policy.intervals import Contrast, Interval

MISSING, OTHERS = "missing", "others"
_MOST_NUMBERS = 20


def recorded(rows: Transitions, some: np.ndarray | slice = slice(None)) -> dict[str, np.ndarray]:
    """The columns that describe a case, at `some` rows: its context, state and measurements."""
    schema, columns = rows.schema, rows.schema.columns_of(rows.bare.take(some))
    state = [schema.names.state] * (len(schema.space.states) > 1)
    return {name: columns[name] for name in (*schema.encoder.columns, *state, *schema.measured.columns)}


def starting_column(rows: Transitions, name: Any) -> tuple[str, np.ndarray]:
    """A column's name as the log spells it, and (n,) its cells before each episode's first action."""
    columns = recorded(rows, rows.episodes.first)
    found = MappingTable(columns, "What was known at the start").resolve(
        str(name), "Only a column of the context, the state or the measurements can sort the cases."
    )
    return found, columns[found]


def levels(
    cells: np.ndarray, most: int = _MOST_NUMBERS, case: np.ndarray | None = None
) -> tuple[list[Any], np.ndarray]:
    """Labels that all differ, and each cell's position among them. Over `most` numbers make quartiles.

    Levels that too few cases have could be traced to them, so they are pooled as `OTHERS`.
    case: (m,) each cell's case, where one may have several.
    """
    if cells.dtype == object:
        labels: list[Any] = sorted(set(cells.tolist()) - {None}, key=sort_key)
        position = {label: i for i, label in enumerate(labels)}
        codes = np.array([position.get(cell, len(labels)) for cell in cells.tolist()])
    else:
        known = cells == cells
        values = np.unique(cells[known])
        labels = [int(each) if each == int(each) else each for each in values.tolist()]
        if len(values) > most:
            values, labels = quartiles(cells[known])
        codes = np.where(known, np.searchsorted(values, cells), len(labels))
    count = len(labels) + 1  # with the gaps
    once = codes if case is None else np.unique(case * count + codes) % count
    rare = np.bincount(once, minlength=count)[:-1] < FEWEST_CASES
    place = np.append(np.where(rare, len(labels), np.arange(len(labels))), count)
    used, codes = np.unique(place[codes], return_inverse=True)
    others, gap = OTHERS, MISSING if MISSING not in labels else None
    while others in labels:
        others = f"rare {others}"
    return [[*labels, others, gap][code] for code in used], codes


def projection(gain: Contrast, among: np.ndarray, columns: Sequence[Any]) -> dict[str, Interval]:
    """The weighted least squares of the gain's scores on some columns (Semenova and Chernozhukov, 2021)."""
    terms, weight = {"intercept": np.ones(len(among))}, gain.rows.case_weight * among
    for column in columns:
        terms |= _terms(*starting_column(gain.rows, column), among)
    x = np.column_stack(list(terms.values()))
    scale = np.sqrt(weight @ x**2) + 1e-300
    scaled = x * np.sqrt(weight)[:, None] / scale
    gram, kept = scaled.T @ scaled, [0]
    for j in range(1, len(terms)):  # a term that follows from those before it cannot be told from them
        own = gram[j, j] - gram[j, kept] @ np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept, j])
        if own > 1e-11 and len(kept) + 1 < among.sum():
            kept.append(j)
    x, loadings = x[:, kept], np.linalg.pinv(scaled[:, kept]) / scale[kept, None]
    loadings *= weight.sum() / np.sqrt(gain.rows.case_weight)
    leverage = np.einsum("np,pn->n", x, loadings * weight / weight.sum()).clip(0, 0.9)
    residual = gain.adjusted - x @ (loadings @ (weight * gain.adjusted)) / weight.sum()
    left = replace(gain, adjusted=residual / np.sqrt(1 - leverage))
    found = {j: left.interval(among, loading=each) for j, each in zip(kept, loadings, strict=True)}
    return {name: found.get(j, Interval(0.0, -np.inf, np.inf)) for j, name in enumerate(terms)}


def _terms(name: str, cells: np.ndarray, among: np.ndarray) -> dict[str, np.ndarray]:
    """A number as it is, or an indicator for each level but the first. Gaps get one of their own."""
    if cells.dtype == object:
        labels, codes = levels(cells)
        return {f"{name}={labels[code]}": codes == code for code in np.unique(codes[among])[1:]}
    gaps = cells != cells
    return {name: np.where(gaps, 0, cells)} | ({f"{name}={MISSING}": gaps} if gaps[among].any() else {})


def quartiles(numbers: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Upper edges, rounded to as few digits as keep them apart, and each range's label."""
    edges = np.unique(np.quantile(numbers, [0.25, 0.5, 0.75], method="lower"))
    edges = edges[edges < numbers.max()] if edges[0] < numbers.max() else np.unique(numbers)[-2:-1]
    closest = np.diff(np.unique([*edges, numbers.min(), numbers.max()])).min()
    whole = (numbers == np.round(numbers)).all()
    places = 0 if whole else max(1 - int(np.floor(np.log10(closest))), 0)
    texts = [f"{edge:z.{places}f}" for edge in edges]
    between = [f"over {low}, up to {high}" for low, high in pairwise(texts)]
    return np.array(texts, float), [f"up to {texts[0]}", *between, f"over {texts[-1]}"]
