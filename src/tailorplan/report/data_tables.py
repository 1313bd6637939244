"""An estimate in tables for computing: unrounded, with a row for each strategy and thing measured."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from tailorplan.errors import InputError, one_of
from tailorplan.evaluation.analyses.secondary_outcomes import Change
from tailorplan.evaluation.comparison import Compared
from tailorplan.evaluation.results import Findings, estimand_of, outcome_of
from tailorplan.io.writing import write_columns
from tailorplan.off_policy.intervals import Interval
from tailorplan.report import tables
from tailorplan.report.naming import amount_of, baseline_of, difference_of, measure_of

NAMES = (
    *("values", "differences", "subgroups", "outcomes", "actions"),
    *("risks", "curves", "response", "capacity", "steps", "balance"),
)
Row = dict[str, Any]


def table(found: Findings | Compared, name: str, by: Sequence[str], times: Any) -> dict[str, list]:
    """{column: cells}. A table with no rows is refused."""
    if not (columns := _columns(found, one_of(name, "name", NAMES), by, times)):
        advice = " Name its columns in `by`." * (name == "subgroups")
        raise InputError(f"This result has nothing for the table {name!r}.{advice}")
    return columns


def every_table(found: Findings | Compared, by: Sequence[str], times: Any) -> dict[str, dict[str, list]]:
    """Those that have rows."""
    return {name: columns for name in NAMES if (columns := _columns(found, name, by, times))}


def write(columns: Mapping[str, list], path: str | os.PathLike[str]) -> None:
    """A column of mixed kinds, such as the levels of several columns, becomes text."""

    def array(cells: list) -> np.ndarray:
        kinds = set(map(type, cells)) - {type(None)}
        form = float if kinds == {int, float} else str
        return np.array([cell if cell is None or len(kinds) == 1 else form(cell) for cell in cells], object)

    write_columns(path, {name: array(cells) for name, cells in columns.items()})


def _columns(found: Findings | Compared, name: str, by: Sequence[str], times: Any) -> dict[str, list]:
    if name == "differences" and isinstance(found, Compared):
        rows = list(_pairs(found))
    else:
        named = tables.by_name(found).items()
        rows = [{"strategy": str(who), **row} for who, each in named for row in _rows(each, name, by, times)]
    return {column: [row[column] for row in rows] for column in (rows[0] if rows else ())}


def _rows(estimate: Findings, name: str, by: Sequence[str], times: Any) -> Iterator[Row]:
    sign = estimand_of(estimate).schema.sign
    match name:
        case "values":
            yield {"measure": measure_of(estimate), "against": baseline_of(estimate), **_headline(estimate)}
        case "differences":
            for other, gain in tables.gains(estimate).items():
                yield {
                    "against": other,
                    **_cells("difference", gain.signed(sign)),
                    "outcome": outcome_of(gain),
                }
        case "subgroups":
            for column in by:
                for level, part in estimate.by(column).items():
                    yield {"column": column, "level": level, **_headline(part)}
        case "outcomes":
            yield from _changes("column", estimate.other_outcomes)
        case "actions":
            given = estimate.amount_given
            yield from _changes("action", {amount_of(estimate): given} if given else estimate.action_use)
        case "response":
            doses = estimate.response() if estimand_of(estimate).schema.space.has_amounts else {}
            for amount, point in doses.items():
                yield {"amount": amount, **_cells("value", point.value), "support": point.support}
        case "risks":
            yield from _changes("time", tables.risks(estimate) if times is None else estimate.risks(times))
        case "curves":
            for column, points in tables.curves(estimate).items():
                yield from ({"column": column, **row} for row in _changes("step", points))
        case "capacity":
            for curve in estimate.capacity_curves:
                for amount, gain in zip(curve.amounts, curve.gains, strict=True):
                    yield {"limit": curve.limit, "amount": amount, **_cells("difference", gain.signed(sign))}
        case _:
            yield from map(asdict, getattr(estimate.diagnostics, name))


def _pairs(comparison: Compared) -> Iterator[Row]:
    for (first, second), gain in comparison.differences.items():
        difference = _cells("difference", gain.signed(estimand_of(comparison[first]).schema.sign))
        ratio = _cells("ratio", comparison.ratio(first, second))
        yield {
            "strategy": str(first),
            "against": str(second),
            **difference,
            **ratio,
            "outcome": outcome_of(gain),
        }


def _headline(estimate: Findings) -> Row:
    found = {"cases": estimand_of(estimate).episodes, **_cells("value", estimate.worth)}
    found |= _cells("baseline", estimate.baseline) | _cells("difference", difference_of(estimate))
    return found | {"outcome": estimate.outcome}


def _changes(key: str, found: Mapping[Any, Change]) -> Iterator[Row]:
    for label, each in found.items():
        sides = _cells("value", each.policy) | _cells("baseline", each.logged)
        yield {key: label, **sides, **_cells("difference", each.difference), **_cells("ratio", each.ratio)}


def _cells(name: str, each: Interval) -> Row:
    numbers = {name: each.value, f"{name}_low": each.low, f"{name}_high": each.high}
    return {column: float(number) if each.known else None for column, number in numbers.items()}
