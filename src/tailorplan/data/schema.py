"""What a log and the policy learned from it share: labels, context columns and rules."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data import rules
from tailorplan.data.column import Column, as_column
from tailorplan.data.encoding import Encoder
from tailorplan.data.episodes import Episodes
from tailorplan.data.measurements import Measured
from tailorplan.data.situations import Past, Situations
from tailorplan.data.space import Space
from tailorplan.data.state_rule import StateRule
from tailorplan.data.table import ArrayTable, Table, as_table, named_table
from tailorplan.data.tags import saveable
from tailorplan.errors import InputError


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
    def sign(self) -> int:
        """Multiplies a reward or a value into the user's units."""
        return -1 if self.cost else 1

    @property
    def declarations(self) -> dict[str, Any]:
        """The keywords that make `read_log` use this space, these rules and these columns."""
        labels = self.space.action_labels
        rows = zip(self.space.states, self.allowed, strict=True)
        allowed = {state: labels[row].tolist() for state, row in rows if not row.all()}
        return {"space": self.space, "allowed": allowed} | self.layout

    @property
    def layout(self) -> dict[str, Any]:
        """The keywords that make `read_log` find the columns that this schema's log had, but its context."""
        usual = vars(ColumnNames())
        keywords = {role: name for role, name in vars(self.names).items() if name != usual[role]}
        keywords["eligible"] = {self.space.actions[action]: name for action, name in self.eligibility}
        if self.cost:
            keywords["cost"] = keywords.pop("reward", "reward")
        if rule := self.state_rule:
            bins = zip(rule.columns, rule.edges, strict=True)
            keywords |= {"state": rule.columns, "bins": {name: e for name, e in bins if e is not None}}
        return keywords

    def cases(self, contexts: Any) -> Cases:
        """Read a frame (by name), a mapping, or an array of one case or many."""
        table = as_table(contexts, self.encoder.columns)
        encoded = self.encoder.encode(table)
        eligible = np.ones((len(table), len(self.space.actions)), bool)
        for action, name in self.eligibility:
            column = table.column(name, f"It says who is eligible for {self.space.actions[action]!r}.")
            column.require(~column.gaps(), "true or false", "Say whether the case is eligible.")
            eligible[:, action] &= column.truths() == 1
        return Cases(encoded.features, eligible, encoded.novel, encoded.filled, table)

    def situations(self, episodes: Episodes) -> tuple[Situations, Past]:
        """A log's rows as they stood when each action was chosen."""
        eligible, previous = episodes.eligible[episodes.case], np.arange(len(episodes.step)) - 1
        previous[episodes.first] = -1
        past, state, measured = (
            Past(previous, episodes.action, episodes.reward),
            episodes.state,
            episodes.measurements,
        )
        permitted = self.permitted(eligible, state, measured, past)
        contexts = episodes.contexts[episodes.case]
        return Situations(contexts, eligible, state, episodes.step, permitted, measured), past

    def permitted(
        self, eligible: np.ndarray, state: np.ndarray, measurements: np.ndarray, past: Past | None = None
    ) -> np.ndarray:
        """(m, A) the actions open at each row. Without `past`, the rules on the past are left out."""
        permitted = eligible & self.allowed[state]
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

    def columns_of(self, at: Situations) -> dict[str, np.ndarray]:
        """Rows as {the user's column: values (m,)}: step, state, context, eligibility and measurements."""
        space = self.space
        columns = {self.names.step: space.step_labels(at.step)}
        if len(space.states) > 1:
            columns[self.names.state] = space.state_labels[at.state]
        columns |= {name: at.eligible[:, action] for action, name in self.eligibility}
        return columns | self.encoder.decode(at.contexts) | self.measured.decode(at.measurements)

    def column_in(self, table: Table, role: str) -> Column | None:
        """The cases' 'episode', 'step' or 'state' column, under the log's name for it or the usual one."""
        if isinstance(table, ArrayTable):
            return None
        name = table.find(getattr(self.names, role))
        if name is None and role not in self.encoder.columns:
            name = table.find(role)
        return None if name is None else table.column(name)

    def states_of(self, cases: Cases, state: Any = None) -> np.ndarray:
        """Positions (n,) or (1,) of `state`: labels, or the state rule's columns, or else the cases' own."""
        space, rule, table = self.space, self.state_rule, cases.table
        if rule is not None:
            if state is None:
                if any(table.find(name) for name in rule.columns) or self.column_in(table, "state") is None:
                    state = rule.apply(rule.read(table))
            elif (measured := named_table(state)) is not None:
                state = rule.apply(rule.read(measured))
            elif len(rule.columns) == 1 and (given := as_column(state, "`state`")).is_numeric():
                state = rule.apply([given])
        if state is None:
            state = self.column_in(table, "state")
        if state is None:
            state = space.start if len(space.states) > 1 else space.states[0]
        if state is None:
            raise InputError(
                f"{table.title} has no column {self.names.state!r}, and cases do not all start in one state. "
                "Give each case's `state`."
            )
        return space.state_index(state)

    def steps_of(self, cases: Cases, step: Any = None) -> np.ndarray:
        """Positions (n,) or (1,) of `step`; by default the cases' own, or else the first."""
        if step is None:
            step = self.column_in(cases.table, "step")
        return self.space.step_index(self.space.first_step if step is None else step)

    def ids_of(self, cases: Cases, episode: Any = None) -> list[str]:
        """The ids in `episode`, or else the cases' own, as text: 7, 7.0 and '7' are one case."""
        given = self.column_in(cases.table, "episode") if episode is None else as_column(episode, "`episode`")
        if given is None:
            raise InputError(
                f"{cases.table.title} has no column {self.names.episode!r}. Give each case's `episode`: the "
                "id that it will have in the log."
            )
        found, codes = given.distinct()
        given.require(codes >= 0, "a case's id", "Give each case the id that it will have in the log.")
        names = [str(int(i) if isinstance(i, float) and i.is_integer() else i) for i in found]
        return [names[code] for code in codes]

    def no_action(self, state: int) -> str:
        """The message for a case that may get no action."""
        return (
            f"no action is permitted in state {self.space.states[state]!r}. The case is eligible for none of "
            "the actions allowed there; check `allowed` and `eligible`."
        )
