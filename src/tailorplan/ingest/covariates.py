"""What is known of a case when its action is chosen: its context, its measurements and its eligibility."""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.encoding import MAX_LEVELS, Feature
from tailorplan.data.measurements import ELAPSED, Measured
from tailorplan.data.rules import eligible_rows
from tailorplan.data.space import MAX_STATES
from tailorplan.data.state_rule import CUT_IT, StateRule
from tailorplan.data.table import Table
from tailorplan.ingest.actions import Steps
from tailorplan.ingest.identities import identities
from tailorplan.ingest.outcomes import Outcomes
from tailorplan.ingest.row_order import Order
from tailorplan.ingest.steps.schedules import Timing
from tailorplan.ingest.value_labels import refuse_stray_codes

_LEAK = (
    "The context is fixed at an episode's start, and a later value leaks the outcome. Use its first value on "
    "every row; or, if it is taken before each row's action, move it to `measurements` (--measurements)."
)


@dataclass(frozen=True, eq=False)
class Measurements:
    measured: Measured
    values: np.ndarray  # (m, k)
    final: np.ndarray  # (n, k)


def read_contexts(table: Table, courses: Outcomes) -> dict[str, Column]:
    """Each context column's value for each episode."""
    columns, order = {}, courses.order
    for name in courses.roles.context:
        column = _typed(table, name, order.rows, name in courses.roles.categorical)
        keys = np.where(column.gaps(), np.nan, column.distinct()[1]) if column.categorical else column.values
        columns[name] = order.at_first(column, keys, _LEAK)
    return columns


def _typed(table: Table, name: str, rows: np.ndarray, categorical: bool) -> Column:
    column = table.column(name, numeric=not categorical).take(rows)
    if not (typed := column.typed(categorical)).categorical:
        refuse_stray_codes(name, column, typed.values)
    return typed


def read_eligibility(table: Table, order: Order, names: list[str]) -> tuple[dict[str, Column], list[str]]:
    """The columns that are fixed in every episode, with their values (n,); and the names of the others."""
    fixed, changing = {}, []
    for name in names:
        column = table.column(name).take(order.rows)
        if order.changes(column.truths()).any():
            changing.append(name)
        else:
            fixed[name] = column.take(order.first)
    return fixed, changing


def read_measurements(
    table: Table, courses: Outcomes, steps: Steps, timing: Timing, rule: StateRule | None, opening: list[str]
) -> Measurements:
    """Those that the user named, the columns of `rule`, those `opening` an action, and unequal intervals."""
    order, roles, m = courses.order, courses.roles, len(steps.kept)
    closed = np.flatnonzero(courses.after >= 0)
    rows = np.concatenate([order.rows[steps.kept], courses.after[closed]])
    case = np.concatenate([order.case[steps.kept], closed])
    step = np.concatenate([order.step[steps.kept], steps.lengths[closed]])
    columns: dict[str, Column] = {}
    features: dict[str, Feature] = {}
    for name in roles.measurements:
        columns[name] = _typed(table, name, rows, name in roles.categorical)
        features[name] = _learned(name, columns[name], case)
    for name, edges in zip(rule.columns, rule.edges, strict=True) if rule else ():
        column = table.column(name, numeric=edges is not None).take(rows)
        if name not in features and (
            feature := Feature(name) if edges is not None else _in_state(name, column)
        ):
            columns[name], features[name] = column, feature
    for name in opening:
        columns[name], features[name] = table.column(name).take(rows), Feature(name, binary=True)
        eligible_rows(columns[name], exempt=np.arange(len(rows)) >= m)
    if timing.unequal and timing.when is not None:
        previous = np.concatenate([np.arange(m) - 1, np.cumsum(steps.lengths)[closed] - 1])
        columns[ELAPSED] = elapsed(timing.when[rows], np.where(step > 0, previous, -1), step)
        features[ELAPSED] = Feature(ELAPSED)

    # A gap stays a gap, so no typical value is kept: it could be one case's own.
    measured = Measured(tuple(replace(f, typical=(0.0,) * f.width) for f in features.values()))
    x = measured.encode(columns, step).features
    final = np.full((len(steps.lengths), measured.width), np.nan)
    final[closed] = x[m:]
    if rule and roles.next_state:
        last = rows[np.cumsum(steps.lengths) - 1]
        arrivals = zip(rule.columns, rule.read(table, roles.next_state), strict=True)
        reached = measured.encode({name: column.take(last) for name, column in arrivals}, steps.lengths)
        final = np.where(np.isnan(final), reached.features, final)
    if not courses.spec.ongoing:
        measured = replace(measured, unmeasured=_unmeasured(measured, x[:m], step[:m]))
    return Measurements(measured, x[:m], final)


def elapsed(when: np.ndarray, previous: np.ndarray, step: np.ndarray) -> Column:
    """(m,) the time since each row's `previous` one: 0 at the first step, and a gap where it is not known."""
    return Column.of(np.where(step > 0, when - np.append(when, np.nan)[previous], 0), lambda row: ELAPSED)


def read_clusters(column: Column, order: Order) -> np.ndarray:
    """(n,) each episode's cluster, as a code. `column` has the sorted rows."""
    codes = identities(column, "a cluster's label")[1]
    order.at_first(column, codes, "An episode belongs to one cluster; use its first.")
    return codes[order.first]


def read_weights(column: Column, order: Order) -> np.ndarray:
    """(n,) each episode's sampling weight. `column` has the sorted rows."""
    column = order.at_first(column, column.numbers(truths=False), "An episode has one weight; use its first.")
    weights = column.numbers(truths=False)
    column.require(weights >= 0, "a weight of 0 or more", "Write 1 for a case that stands only for itself.")
    if not weights.any():
        column.fail(-1, "every weight is 0, so there is nothing to learn from.")
    return weights


def _learned(name: str, column: Column, case: np.ndarray) -> Feature:
    """A category counts once for each case that has it, so that one case's own stays out of the policy."""
    if not column.categorical and not column.gaps().all():
        return Feature(name, binary=bool(np.isin(column.values[~column.gaps()], (0, 1)).all()))
    found, codes = column.distinct()
    column = column.take(np.unique(case * (len(found) + 1) + codes + 1, return_index=True)[1])
    return Feature.learn(name, column)


def _in_state(name: str, column: Column) -> Feature | None:
    """A column that is part of the state as it is. Past the limit on categories, only the state tells it."""
    known = column.take(np.flatnonzero(~column.gaps()))
    levels = known.labels("values", MAX_STATES, CUT_IT, as_written=True)[0]
    return Feature(name, levels) if 0 < len(levels) <= MAX_LEVELS else None


def _unmeasured(
    measured: Measured, x: np.ndarray, step: np.ndarray
) -> tuple[tuple[str, tuple[int, ...]], ...]:
    steps = {
        name: np.flatnonzero(np.bincount(step, ~np.isnan(x[:, place.start])) == 0)
        for name, place in measured.places.items()
    }
    return tuple((name, tuple(at.tolist())) for name, at in steps.items() if len(at))
