"""Users' cases as rows to decide: their rows so far, in a log's layout, or one row for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.data.action_features import distinct_rows, rows_of
from tailorplan.data.column import Column, as_column
from tailorplan.data.labels import whole
from tailorplan.data.masks import narrowed
from tailorplan.data.measurements import ELAPSED
from tailorplan.data.observations import Observations, Past
from tailorplan.data.rules import eligible_rows
from tailorplan.data.schema import Cases, Schema
from tailorplan.data.table import ArrayTable, Table, as_table
from tailorplan.errors import InputError
from tailorplan.ingest.action_spaces import offered_items
from tailorplan.ingest.case_states import UNFLAGGED, acting_states, states_in, with_argument
from tailorplan.ingest.covariates import elapsed
from tailorplan.ingest.histories import Links
from tailorplan.ingest.value_labels import Blanked
from tailorplan.ingest.views import Filled, Rows
from tailorplan.ingest.wide import OpenSteps, is_wide, open_steps

NOTHING_TO_DECIDE = "nothing to decide"


@dataclass(frozen=True, eq=False)
class Asked:
    """m rows to decide, in the user's order. A wide table's are all its steps so far, until `situated`."""

    cases: Cases
    obs: Observations
    past: Past
    flagged: dict[str, np.ndarray]  # {flag: (m,) or (1,) bool} on what was read; a later one prevails
    idle: np.ndarray  # (m,) bool: the row follows its case's end, so its answer is a placeholder
    links: Links
    wide: OpenSteps | None = None

    def situated(self, situate: Callable[[Observations, Past], Observations]) -> "Asked":
        """One row for each of the user's, with the history that `situate` adds."""
        obs = situate(self.obs, self.past)
        if self.wide is None:
            return self if obs is self.obs else replace(self, obs=obs)
        rows, cases = self.wide.newest, self.cases
        flagged = {flag: np.broadcast_to(doubted, len(obs))[rows] for flag, doubted in self.flagged.items()}
        past = Past(np.full(len(rows), -1), self.past.action[rows], self.past.reward[rows])
        cases = Cases(
            cases.contexts[rows],
            rows_of(cases.eligible, rows),
            cases.novel[rows],
            cases.filled[rows],
            Rows(cases.table, rows),
        )
        return Asked(cases, obs.take(rows), past, flagged, self.idle[rows], self.links, self.wide)

    def flags(self) -> np.ndarray:
        """(m,) empty text, or what could not be read in the row."""
        flags = np.full(len(self.obs), "", object)
        for reason, doubted in self.flagged.items():
            flags[np.broadcast_to(doubted, len(flags))] = reason
        return flags

    def labels(self, actions: np.ndarray) -> np.ndarray:
        """(m,) the actions as the user names them, and None where there is nothing to decide."""
        return labelled(self.links.schema, actions, self.idle)

    def ids(self, episode: Any = None) -> list[str]:
        """The ids in `episode`, or else the cases' own, as text: 7, 7.0 and '7' are one case.

        Where steps are times, an id has its row's time added, since the step alone may not tell rows apart.
        """
        schema, table = self.links.schema, self.cases.table
        given = schema.column_in(table, "episode") if episode is None else as_column(episode, "`episode`")
        if given is None:
            raise InputError(
                f"{table.title} has no column {schema.names.episode!r}. Give each case's `episode`: the "
                "id that it will have in the log."
            )
        found, codes = given.distinct()
        given.require(codes >= 0, "a case's id", "Give each case the id that it will have in the log.")
        texts = [str(whole(label)) for label in found]
        names = [texts[code] for code in codes]
        if self.wide or (when := self.links.when) is None or len(when) not in (1, len(names)):
            return names
        return [
            f"{name} at {time!r}"
            for name, time in zip(names, np.resize(when, len(names)).tolist(), strict=True)
        ]

    @property
    def moments(self) -> np.ndarray:
        """(m,) when each row is decided: its time in an ongoing programme, or else its step.

        A row that still awaits its action is decided now, which is inf.
        """
        links, moments = self.links, np.zeros(len(self.obs))
        if self.wide is None:
            moments[:] = links.when if links.schema.ongoing and links.when is not None else self.obs.step
            if (actions := links.schema.column_in(links.table, "action")) is not None:
                newest = ~np.isin(np.arange(len(actions)), links.previous)
                moments[np.resize(actions.gaps() & newest, len(moments))] = np.inf
        return moments

    @cached_property
    def period(self) -> np.ndarray:
        """(m,) as `periods` gives them."""
        several = self.wide is None and self.links.several
        return periods(self.moments if several else np.zeros(len(self.obs)), self.idle, several)


def labelled(schema: Schema, actions: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """(m,) the actions' labels, and None where `blank`."""
    labels = schema.space.action_labels[actions]
    return np.where(blank, np.array(None), labels.astype(object)) if blank.any() else labels


def periods(moments: np.ndarray, idle: np.ndarray, several: bool) -> np.ndarray:
    """(m,) codes from 0 of the rows that are decided at one time, and so share a limit.

    Unless some case has `several` rows, all are one period. The rows with nothing to decide stand apart.
    """
    if not several:
        return (~idle & idle.any()).astype(np.int64)
    return np.unique(np.where(idle, -np.inf, moments), return_inverse=True)[1]


def read_cases(
    schema: Schema, source: Any, state: Any = None, step: Any = None, history: bool = False
) -> Asked:
    """Check that each row has a decision to make, and put its state and step into positions.

    history: the policy reads the cases' earlier rows.
    """
    if schema.observation is not None and schema.observation.is_in(state):
        source, state = schema.observation.as_rows(source, state), None
    table, wide = as_table(source, schema.encoder.columns), None
    plain = isinstance(table, ArrayTable)
    if schema.missing:
        table = Blanked(table, schema.missing)
    if not plain and is_wide(schema, table, placed=state is not None or step is not None):
        wide = open_steps(schema, table, step)
        table, step = wide.rows, None
    links = Links(schema, table, step, None if wide is None else wide.case)
    table = links.with_earlier()
    # As in a log, a later row may leave empty what is fixed.
    may_fill = len(table) > 1 and not plain
    cases = schema.cases(Filled(table, lambda: links.first) if may_fill else table)
    cases = replace(cases, table=table) if may_fill else cases
    measuring, labels = with_argument(schema, table, state)
    states, unseen = states_in(schema, measuring, None if wide else labels)
    if wide and labels is not None:
        states = np.resize(states, len(table))
        states[wide.newest] = np.resize(schema.space.state_index(labels), len(wide.newest))
    case, states, steps = _aligned(np.arange(len(cases)), states, links.step)
    one_each = len(case) == len(cases)
    rows = slice(None) if one_each else case
    states, idle = acting_states(links, states, case)
    idle |= links.leading[rows]
    looks_back = history or schema.looks_back
    past = links.past() if looks_back and one_each else Past.unknown(len(case))
    measurements, blank, novel = _measurements(links, measuring, steps, idle, history)
    eligible = rows_of(cases.eligible, rows)
    permitted = schema.permitted(eligible, states, measurements, past)
    if (offered := offered_items(table, schema.space)) is not None:
        permitted = permitted & offered
    permitted = permitted | idle[:, None] if idle.any() else permitted
    obs = narrowed(
        schema.masks, Observations(cases.contexts[rows], eligible, states, steps, permitted, measurements)
    )
    if not (possible := distinct_rows(obs.permitted).any(1)).all():
        row = possible.argmin()
        raise InputError(f"{cases.place(case[row])}: {schema.no_action(states[row])}")
    flagged = {"missing value": cases.filled, "missing measurement": blank}
    if looks_back:
        flagged["incomplete history"] = links.incomplete(obs, past, rewards=history)
    elif links.when is not None and not schema.ongoing:  # the step was counted from the rows that came
        flagged["incomplete history"] = links.begun_earlier(obs)
    flagged |= {"unseen category": cases.novel | novel, "unseen state": unseen, NOTHING_TO_DECIDE: idle}
    return Asked(cases, obs, past, flagged, idle, links, wide)


def _aligned(case: np.ndarray, states: np.ndarray, steps: np.ndarray) -> Sequence[np.ndarray]:
    """Each of length 1 or m, as all of length m."""
    if len(case) == len(states) == len(steps):
        return case, states, steps
    try:
        return np.broadcast_arrays(case, states, steps)
    except ValueError:
        raise InputError(
            f"Found {len(case)} cases, {len(states)} states and {len(steps)} steps. "
            "Give one state and step for all cases, or one for each."
        ) from None


def rows_are_linked(schema: Schema, table: Table) -> bool:
    """Whether a row's answer may depend on its case's other rows, so that they must be read together."""
    if (schema.space.horizon == 1 and not schema.ongoing) or is_wide(schema, table):
        return False
    return any(map(table.find, {schema.names.episode, "episode"}))


def _measurements(
    links: Links, table: Table, steps: np.ndarray, idle: np.ndarray, history: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(m, k) the measurements, and (m,) twice: flags for a blank one, and for a category never seen."""
    schema, m = links.schema, len(steps)
    x = schema.measured.plain(table) if schema.measured.features else np.empty((m, 0))
    if x is not None and len(x) == m and not schema.row_eligibility:
        return x, UNFLAGGED, UNFLAGGED
    if len(table) not in (1, m):
        raise InputError(f"Found {m} cases and {len(table)} rows of measurements. Give one, or one for each.")
    columns: dict[str, Column] = {
        name: column if len(column) == m else column.take(np.zeros(m, np.int64))
        for name, column in schema.measurements_in(table).items()
    }
    for _, name in schema.eligibility_columns[len(schema.eligibility) :]:
        eligible_rows(columns[name], exempt=idle)
    if ELAPSED in schema.measured.places and ELAPSED not in columns:
        when = np.resize(np.nan if links.when is None else links.when, m)
        columns[ELAPSED] = elapsed(when, np.resize(links.previous, m), steps)
    encoded = schema.measured.encode(columns, steps)
    absent = history and len(columns) < len(schema.measured.features)
    return encoded.features, encoded.filled | absent, encoded.novel
