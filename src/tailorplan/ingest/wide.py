"""A table with a row for each case, seen as one with a row for each case and step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.labels import listed
from tailorplan.data.schema import Schema, Wide, by_step
from tailorplan.data.table import ArrayTable, Table, folded
from tailorplan.errors import InputError
from tailorplan.ingest.roles import Roles
from tailorplan.ingest.states import START
from tailorplan.ingest.steps.parsing import in_time_order
from tailorplan.ingest.views import Rows


def find_wide(table: Table, lists: Mapping[str, list[str | None]], action: str) -> Wide:
    """The listed columns as the table spells them. A glob stands for its columns, earliest first."""
    wide: dict[str, list[str | None]] = {name: [] for name in lists}
    for name, columns in lists.items():
        for column in columns:
            wide[name] += [None] if column is None else _expanded(table, column)
    return checked_wide(wide, action)


def _expanded(table: Table, pattern: str) -> list[str]:
    """Letter case counts where it can, so that 'A*' has 'A1' and not 'age'."""
    found = table.expand(pattern, "wide")
    found = [name for name in found if fnmatchcase(name, pattern)] or found
    if (ordered := in_time_order(found)) is None:
        raise InputError(
            f"{table.title}: {pattern!r} stands for {listed(found)}, whose names do not tell their order. "
            "List them in `wide` (--wide), earliest first."
        )
    return ordered


def checked_wide(wide: Mapping[str, list[str | None]], action: str) -> Wide:
    """Refuse lists that leave out the action, or that differ in length."""
    for name, columns in wide.items():
        if not any(columns):
            raise InputError(f"`wide` lists no column for {name!r}. Name one, or leave {name!r} out.")
    if folded(action) not in map(folded, wide):
        raise InputError(
            f"`wide` lists {listed(wide)} but not {action!r}. List the action's column at each step, as in "
            f"wide={{{action!r}: ['A1', 'A2']}} (--wide {action}=A1,A2)."
        )
    if len({len(columns) for columns in wide.values()}) > 1:
        counts = ", ".join(f"{len(columns)} for {name!r}" for name, columns in wide.items())
        raise InputError(
            f"`wide` must list one column for each step, found {counts}. Write None for a step that lacks "
            "the column (on the command line, nothing: --wide bmi=,bmi4)."
        )
    return tuple((name, tuple(columns)) for name, columns in wide.items())


class Lengthened(Table):
    """Row r is step r % H of the wide table's row r // H. A column that is not listed is on all its steps.

    A listed column that the table lacks is empty. `fill` has what stands at a step that lists no column,
    by name: its value at the first step, and at a later one.
    """

    def __init__(self, table: Table, wide: Wide, fill: Mapping[str, tuple[Any, Any]]) -> None:
        self._table, self._listed = table, dict(wide)
        self._fill = {folded(name): values for name, values in fill.items()}
        self.horizon = len(wide[0][1])
        hidden = set(map(folded, self._listed))
        names = [*self._listed, *(name for name in table.names if folded(name) not in hidden)]
        super().__init__(table.title, names, len(table) * self.horizon)
        self.case, self.step = np.divmod(np.arange(len(self)), self.horizon)

    def is_listed(self, name: str) -> bool:
        return self.find(name) in self._listed

    def is_once(self, name: str) -> bool:
        """Whether a case has one value of it: it is not listed, or only for the last step."""
        return not any(self._listed.get(self.resolve(name), ())[:-1])

    def with_measurements(self, roles: Roles, eligibility: list[str]) -> Roles:
        """A listed name that has no other part is a measurement. One step's column may not pass for all."""
        used = roles.used.union(filter(None, map(self.find, eligibility)))
        measurements = dict.fromkeys([*roles.measurements, *(n for n in self._listed if n not in used)])
        before_action, read = {*measurements, *roles.state}, {*roles.context, *roles.state}
        for name, columns in self._listed.items():
            for step, column in ((step, c) for step, c in enumerate(columns) if c and c != name):
                if name in before_action:
                    measurements.pop(column, None)  # a glob may have matched it as well as its name
                if (column in read or column in measurements) and (step or name not in before_action):
                    raise InputError(
                        f"{self.title}: {column!r} is listed in `wide` for {name!r}, and is not known at an "
                        "episode's start. Leave it out of `context`, `state` and `measurements`."
                    )
        for name in before_action.intersection(self._listed):
            self._refuse_results(name, roles)
        return replace(roles, measurements=tuple(measurements))

    def _refuse_results(self, name: str, roles: Roles) -> None:
        """What is read before an action may not be that action, a later one, or what they paid."""
        for step, column in enumerate(self._listed[name]):
            for part in (roles.action, roles.reward) if column else ():
                if column in self._listed.get(part, [part] * self.horizon)[step:]:
                    raise InputError(
                        f"{self.title}: {column!r} is listed in `wide` for {name!r}, and is not known before "
                        "that step's action. A name with no other part is a measurement, so leave it out."
                    )

    def _column(self, name: str, numeric: bool) -> Column:
        if name not in self._listed:
            return self._table.column(name, numeric=numeric).take(self.case)
        n = len(self._table)
        parts: list[Column] = []
        for step, column in enumerate(self._listed[name]):
            if column is not None and self._table.find(column):
                parts.append(self._table.column(column, numeric=numeric))
            elif column is None and folded(name) in self._fill:
                parts.append(Column.of(np.full(n, self._fill[folded(name)][step > 0]), str))
            else:
                parts.append(Column.of(np.full(n, np.nan), str))
        stacked = Column.stacked(parts, str).take(self.step * n + self.case)
        return replace(stacked, place=lambda row: self.place(name, row))

    def place(self, name: str | None, row: int) -> str:
        if row >= 0 and name in self._listed:
            name = self._listed[name][self.step[row]] or name
        return self._table.place(name, row if row < 0 else int(self.case[row]))


def lengthened(table: Table, wide: Wide, state: str | None, reward: str, eligible: list[str]) -> Lengthened:
    """At a step that lacks their columns, nothing is paid, all are eligible, and the state is 'start'.

    A reward that only the last step has is the final outcome, and stays empty before.
    """
    fill: dict[str, tuple[Any, Any]] = dict.fromkeys(eligible, (1, 1))
    if any(by_step(wide, reward)[:-1]):
        fill[reward] = (0.0, 0.0)
    return Lengthened(table, wide, fill | ({state: (START, "not recorded")} if state else {}))


@dataclass(frozen=True, eq=False)
class OpenSteps:
    """A wide table of n cases to decide, as m rows: each case's steps up to the one that is asked for."""

    long: Lengthened
    rows: Table  # (m)
    case: np.ndarray  # (m,) the first of these rows that is the same case's
    newest: np.ndarray  # (n,) each case's last
    step: np.ndarray  # (n,) its step


def is_wide(schema: Schema, table: Table, placed: bool = False) -> bool:
    """Whether cases come in the wide layout of the policy's log. placed: a state or a step was given too."""
    if not schema.wide or isinstance(table, ArrayTable):
        return False
    lists = dict(schema.wide)
    listed_ = {column for columns in lists.values() for column in columns if column}
    actions = by_step(schema.wide, schema.names.action)
    if any(table.find(column) for column in actions if column and column not in lists):
        return True
    if table.find("step") or any(table.find(name) for name in lists if name not in listed_):
        return False
    return not placed or any(map(table.find, listed_.difference(schema.encoder.columns)))


def open_steps(schema: Schema, table: Table, step: Any = None) -> OpenSteps:
    """By default a case is asked for the step after its last action, or for the last if it has had all."""
    names, plain = schema.names, schema.state_rule is None
    eligibility = [name for _, name in schema.eligibility_columns]
    long = lengthened(table, schema.wide, names.state if plain else None, names.reward, eligibility)
    if step is None:
        acted = np.where(long.column(names.action).gaps(), 0, long.step + 1).reshape(-1, long.horizon)
        asked = acted.max(1) if schema.ongoing else np.minimum(acted.max(1), schema.space.horizon - 1)
    elif len(asked := schema.space.step_index(step)) not in (1, len(table)):
        raise InputError(f"Found {len(table)} cases and {len(asked)} steps. Give one step, or one for each.")
    asked = np.minimum(np.resize(asked, len(table)), long.horizon - 1)
    kept, newest = np.flatnonzero(long.step <= asked[long.case]), np.cumsum(asked + 1) - 1
    return OpenSteps(long, Rows(long, kept), np.repeat(newest - asked, asked + 1), newest, asked)
