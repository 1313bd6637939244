"""What a log and the policy learned from it share: labels, context columns and rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.data import rules
from tailorplan.data.action_features import rows_of
from tailorplan.data.clock import Clock
from tailorplan.data.column import Column
from tailorplan.data.encoding import Encoder
from tailorplan.data.episodes import Episodes
from tailorplan.data.masks import Mask, narrowed, open_to_cases
from tailorplan.data.measurements import ELAPSED, Measured
from tailorplan.data.observation_layout import ObservationLayout
from tailorplan.data.observations import Observations, Past
from tailorplan.data.space import Space
from tailorplan.data.spec import LogSpec
from tailorplan.data.state_rule import StateRule
from tailorplan.data.table import ArrayTable, Table, as_table, folded
from tailorplan.data.tags import saveable

Wide = tuple[tuple[str, tuple[str | None, ...]], ...]
"""Each name of a wide table, with its column at each step."""


def by_step(wide: Wide, name: str) -> tuple[str | None, ...]:
    """A name's column at each step; none if it is not listed."""
    return next((columns for listed, columns in wide if folded(listed) == folded(name)), ())


@dataclass(frozen=True, eq=False)
class Cases:
    """n cases, ready for a model."""

    contexts: np.ndarray  # (n, d) float64
    eligible: np.ndarray  # (n, A) bool
    novel: np.ndarray  # (n,) bool: has a category that the log never showed
    filled: np.ndarray  # (n,) bool: has a gap in a column where the log had none
    table: Table  # what they were read from

    def __len__(self) -> int:
        return len(self.contexts)

    def place(self, row: int) -> str:
        """Where a case is, for a message."""
        return self.table.place(None, int(row))


@saveable("column-names")
@dataclass(frozen=True)
class ColumnNames:
    """What the user's log calls these columns."""

    episode: str = "episode"
    step: str = "step"
    state: str = "state"
    action: str = "action"
    reward: str = "reward"  # or the cost
    next_state: tuple[str, ...] = ("next_state",)
    propensity: str = "propensity"
    censored: str = "censored"
    cluster: str | None = None
    measurements: tuple[str, ...] = ()  # those that the user named
    ignored: tuple[str, ...] = ()  # parts that the log's column of that very name did not play
    ended: str | None = None
    observed: str | None = None
    event: str | None = None
    weight: str | None = None
    outcomes: tuple[str, ...] = ()
    start: str | None = None


@saveable("schema")
@dataclass(frozen=True, eq=False)
class Schema:
    """How to read a case. With `cost`, rewards inside are the user's costs, negated."""

    space: Space
    encoder: Encoder
    allowed: np.ndarray  # (S, A) bool
    cost: bool = False
    eligibility: tuple[tuple[int, str], ...] = ()  # an action, and the column that says who may get it
    state_rule: StateRule | None = None
    names: ColumnNames = ColumnNames()
    measured: Measured = Measured()  # noqa: RUF009 (it is frozen)
    row_eligibility: tuple[tuple[int, int], ...] = ()  # an action, and the measurement that opens it
    past_rules: tuple[rules.PastRule, ...] = ()
    discount: float = 1.0
    ongoing: bool = False  # no horizon: a step is a case's age in rows, and may lie past `space.horizon`
    clock: Clock | None = None  # where the step column holds times
    wide: Wide = ()
    outcome_at_end: bool | None = None  # as given to `read_log`, or found
    follow_up: float | None = None
    observation: ObservationLayout | None = field(default=None)  # of a Gymnasium environment
    masks: tuple[Mask, ...] = ()  # where a simulator opens the actions that it sometimes withholds
    missing: tuple[tuple[str, tuple[Any, ...]], ...] = ()  # a column, and its codes for a gap
    short_episodes: str | None = None
    anonymous: bool = False  # each row was a case, with no id
    action_costs: tuple[tuple[int, float | str], ...] = ()  # an action, and its cost or that cost's column
    stepless: bool = False  # the log had no column of steps, so its rows counted in their order
    # `read_log`'s keywords on missing rewards and on the event's codes
    outcome_keywords: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def numeric(cls, space: Space, width: int, seen: np.ndarray | None = None) -> "Schema":
        """For a simulator: `width` numeric context columns, and every action allowed."""
        return cls.declare(space, Encoder.numeric(width, seen))

    @classmethod
    def declare(
        cls,
        space: Space,
        encoder: Encoder,
        allowed: Mapping[Any, Any] | None = None,
        eligible: Mapping[Any, str] | None = None,
        **fields: Any,
    ) -> "Schema":
        """With the user's rules: `allowed` as {state: [actions]}, and `eligible` as {action: column}."""
        eligibility = tuple(
            (a, str(name)) for a, name in rules.by_action(space, eligible, "eligible", "column")
        )
        return cls(space, encoder, rules.allowed_mask(space, allowed), eligibility=eligibility, **fields)

    @property
    def looks_back(self) -> bool:
        """Whether some rule on the actions reads a case's earlier rows."""
        return bool(self.past_rules or (self.space.features and self.space.features.max_change))

    @property
    def sign(self) -> int:
        """Multiplies a reward or a value into the user's units."""
        return -1 if self.cost else 1

    @cached_property
    def spec(self) -> LogSpec:
        """How this schema's log was read, with what was left open resolved."""
        usual, space, labels = vars(ColumnNames()), self.space, self.space.action_labels
        keywords = {role: name for role, name in vars(self.names).items() if name != usual[role]}
        keywords |= dict.fromkeys([*keywords.pop("ignored", ()), *["episode"] * self.anonymous])
        if self.cost:
            keywords["cost"] = keywords.pop("reward", "reward")
        if rule := self.state_rule:
            bins = zip(rule.columns, rule.edges, strict=True)
            keywords |= {"state": rule.columns, "bins": {name: e for name, e in bins if e is not None}}
        if self.clock:
            keywords |= {"timed": True, "date_format": self.clock.date_format}
        if (features := space.features) and features.encoder:
            items = {self.names.action: labels} | features.encoder.decode(features.values)
            keywords |= {"catalogue": items, "offered": features.offered}
        elif features:
            keywords |= {"continuous": True, "max_change": features.max_change}
        measured = [name for name in _categories(self.measured) if name in self.names.measurements]
        allowed = zip(space.states, self.allowed, strict=True)
        return LogSpec(
            self.encoder.columns,
            categorical=_categories(self.encoder) + measured,
            missing=dict(self.missing),
            wide=dict(self.wide),
            outcome_at_end=self.outcome_at_end,
            follow_up=self.follow_up,
            action_costs={space.actions[action]: cost for action, cost in self.action_costs},
            discount=self.discount,
            short_episodes=self.short_episodes,
            ongoing=self.ongoing,
            space=space,
            allowed={state: labels[row].tolist() for state, row in allowed if not row.all()},
            eligible={space.actions[action]: name for action, name in self.eligibility_columns},
            **keywords | dict(self.outcome_keywords) | rules.past_keywords(space, self.past_rules),
        )

    @property
    def declarations(self) -> dict[str, Any]:
        """The keywords of `spec`, for a log that may have another context."""
        categorical = [name for name in self.spec.categorical if name not in self.encoder.columns]
        missing = {name: codes for name, codes in self.missing if name not in self.encoder.columns}
        keywords = self.spec.keywords() | {"categorical": categorical, "missing": missing}
        return {name: value for name, value in keywords.items() if name != "context"}

    @property
    def reading(self) -> dict[str, Any]:
        """The keywords of `spec`, for a log that may have other states and actions."""
        left_out = ("space", "allowed", *["visits"] * (len(self.space.visits) < self.space.horizon))
        return {name: value for name, value in self.spec.keywords().items() if name not in left_out}

    @property
    def eligibility_columns(self) -> list[tuple[int, str]]:
        """Each action that a column opens, whether for a whole episode or row by row, with that column."""
        measured = self.measured
        return [
            *self.eligibility,
            *((a, measured.columns[measured.sources[j]]) for a, j in self.row_eligibility),
        ]

    @property
    def columns_read(self) -> list[str]:
        """Every column that deciding may read."""
        names, roles = self.names, ("episode", "step", "state", "action", "reward")
        columns = [*self.encoder.columns, *self.measured.columns, *(name for _, name in self.eligibility)]
        columns += filter(None, [self.space.features.offered] if self.space.features else [])
        columns += [cost for _, cost in self.action_costs if isinstance(cost, str)]
        columns += self.state_rule.columns if self.state_rule else ()
        columns += [*(getattr(names, role) for role in roles), *roles, *filter(None, [names.ended])]
        return columns + [column for _, listed in self.wide for column in listed if column]

    def cases(self, contexts: Any) -> Cases:
        """Read a frame (by name), a mapping, or an array of one case or many."""
        table = as_table(contexts, self.encoder.columns)
        encoded = self.encoder.encode(table)
        eligible = np.broadcast_to(
            np.ones(len(self.space.actions), bool), (len(table), len(self.space.actions))
        )
        eligible = eligible if self.space.features and not self.eligibility else eligible.copy()
        for action, name in self.eligibility:
            column = table.column(name, f"It says who is eligible for {self.space.actions[action]!r}.")
            eligible[:, action] &= rules.eligible_rows(column)
        eligible = open_to_cases(self.masks, encoded.features, eligible)
        return Cases(encoded.features, eligible, encoded.novel, encoded.filled, table)

    def situations(self, episodes: Episodes) -> tuple[Observations, Past]:
        """A log's rows as they stood when each action was chosen."""
        eligible, previous = rows_of(episodes.eligible, episodes.case), np.arange(len(episodes.step)) - 1
        previous[episodes.first] = -1
        past, contexts = (
            Past(previous, episodes.action, episodes.shown_reward, episodes.amount),
            episodes.contexts[episodes.case],
        )
        permitted = self.permitted(eligible, episodes.state, episodes.measurements, past)
        permitted = permitted if episodes.offered is None else permitted & episodes.offered
        obs = Observations(
            contexts, eligible, episodes.state, episodes.step, permitted, episodes.measurements
        )
        return narrowed(self.masks, obs), past

    def permitted(
        self, eligible: np.ndarray, state: np.ndarray, measurements: np.ndarray, past: Past | None = None
    ) -> np.ndarray:
        """(m, A) the actions open at each row. Without `past`, the rules on the past are left out."""
        features = self.space.features
        by_row = self.row_eligibility or self.past_rules or (features and features.max_change)
        if len(self.allowed) == 1 and len(eligible) and not (eligible.strides[0] or by_row):
            return np.broadcast_to(eligible[0] & self.allowed[0], eligible.shape)
        permitted = eligible & self.allowed[state]
        if features and features.max_change and past is not None and past.amount is not None:
            permitted &= features.within_change(np.append(past.amount, np.nan)[past.previous])
        for action, position in self.row_eligibility:
            permitted[:, action] &= measurements[:, position] >= 0.5
        if self.past_rules and past is not None:
            permitted &= self.open_after(*rules.actions_so_far(past, len(self.space.actions)))
        return permitted

    def open_after(self, counts: np.ndarray, last: np.ndarray) -> np.ndarray:
        """(m, A) the actions that the rules on the past leave open.

        counts (m, A): how often each case has had each action. last (m,): its last action, or -1.
        """
        open_ = np.ones(counts.shape, bool)
        for rule in self.past_rules:
            open_[:, rule.action] &= ~rule.closes(counts, last)
        return open_

    def columns_of(self, obs: Observations) -> dict[str, np.ndarray]:
        """Rows as {the user's column: values (m,)}: step, state, context, eligibility and measurements."""
        space = self.space
        columns = {self.names.step: space.step_labels(obs.step)}
        if len(space.states) > 1:
            columns[self.names.state] = space.state_labels[obs.state]
        columns |= {name: obs.eligible[:, action] for action, name in self.eligibility}
        return columns | self.encoder.decode(obs.contexts) | self.measured.decode(obs.measurements)

    def column_in(self, table: Table, role: str) -> Column | None:
        """The cases' column for a part such as 'step', under the log's name for it or the usual one."""
        if isinstance(table, ArrayTable) or role in self.names.ignored or not getattr(self.names, role):
            return None
        name = table.find(getattr(self.names, role))
        if name is None and role not in (*self.encoder.columns, *self.measured.columns):
            name = table.find(role)
        return None if name is None else table.column(name, numeric=role == "reward")

    def measurements_in(self, table: Table) -> dict[str, Column]:
        """A table's columns for `measured`. It may lack the derived one, and the state rule's."""
        optional = {ELAPSED, *(self.state_rule.columns if self.state_rule else ())}
        optional.difference_update(self.names.measurements)
        return {
            f.name: table.column(f.name, "It is one of the policy's measurements.", numeric=f.levels is None)
            for f in self.measured.features
            if f.name not in optional or table.find(f.name)
        }

    def no_action(self, state: int) -> str:
        """The message for a case that may get no action."""
        check = (
            "`allowed`, `eligible` and the rules on the past"
            if self.past_rules
            else "`allowed` and `eligible`"
        )
        return (
            f"no action is permitted in state {self.space.states[state]!r}. The case is eligible for none of "
            f"the actions allowed there; check {check}."
        )


def _categories(part: Encoder | Measured) -> list[str]:
    return [feature.name for feature in part.features if feature.has_categories]
