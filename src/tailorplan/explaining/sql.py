"""A tree as one SQL expression over the user's own table."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from math import prod

import numpy as np

from tailorplan.data.column import LARGEST, as_column
from tailorplan.data.rules import PastRule
from tailorplan.data.schema import Schema
from tailorplan.data.state_rule import StateRule
from tailorplan.errors import InputError
from tailorplan.explaining.branches import Branches, Leaf, Path
from tailorplan.explaining.questions import Question
from tailorplan.explaining.sql_text import (
    Test,
    above,
    all_of,
    among,
    any_of,
    case,
    identifier,
    is_true,
    literals,
    negated,
)
from tailorplan.explaining.wording import figure

_MOST_COMBINATIONS = 20_000


def expression(schema: Schema, branches: Branches) -> str:
    """For a table with a row for each case and step, or for a wide one the action at its next open step."""
    if schema.masks:
        raise InputError(
            "This tree keeps to action masks that were learned from a simulator, which SQL cannot express. "
            "Use its `act` or `decide`."
        )
    if not schema.wide:
        return _Row(schema, branches).action("")
    rows = [_Row(schema, branches, step) for step in range(schema.space.horizon)]
    awaited = [f"{row.column(schema.names.action)} IS NULL" for row in rows[:-1]]
    return case(zip([*awaited, True], (row.action("  ") for row in rows), strict=True))


@dataclass(frozen=True)
class _Row:
    schema: Schema
    branches: Branches
    step: int | None = None  # in a wide table, the one whose columns are read

    def action(self, indent: str) -> str:
        """A leaf comes after every leaf to the yes side of it, so its test needs only the yes answers."""
        tests = [
            (all_of(self._says_yes(q) for q, answer in path if answer), self._first_open(leaf, path, indent))
            for leaf, path in reversed(list(self.branches.leaves()))
        ]
        return case(tests, indent)

    def column(self, name: str, step: int | None = None) -> str:
        by_step, step = dict(self.schema.wide).get(name), self.step if step is None else step
        if by_step is None or step is None:
            return identifier(name)
        return "NULL" if (own := by_step[step]) is None else identifier(own)

    def _says_yes(self, question: Question) -> Test:
        axis = question.axis
        own_column = self.step is None and not (
            self.schema.state_rule if axis.part == "state" else self.schema.clock
        )
        if axis.part in ("state", "step") and axis.kind == "number" and own_column:
            return f"CAST({self.column(axis.name)} AS DOUBLE PRECISION) > {figure(question.threshold)}"
        if axis.part in ("state", "step"):
            return (self._in_states if axis.part == "state" else self._at_steps)(question.by_label())
        column = self.column(axis.name)
        if axis.kind == "category":
            return among(column, [axis.labels[level] for level in question.levels], axis.labels)
        if axis.kind == "binary":
            return any_of([question.threshold < 1 and is_true(column), question.gap and f"{column} IS NULL"])
        return above(column, question.threshold, question.gap)

    def _first_open(self, leaf: Leaf, path: Path, indent: str) -> str:
        """The leaf's best action that is permitted and tried, or else permitted."""
        schema, branches, labels = self.schema, self.branches, literals(self.schema.space.actions)
        reached = {"state": ~schema.space.is_terminal, "step": np.ones(schema.space.horizon, bool)}
        for question, answer in path:
            if question.axis.part in reached:
                reached[question.axis.part] &= question.by_label() == answer
        states, steps, tests = reached["state"], reached["step"], dict[Test, str]()
        for only_tried, action in product((True, False), leaf.ranking):
            in_states = schema.allowed[:, action] & ((branches.rows[:, action] > 0) | (not only_tried))
            at_steps = branches.offered_at[:, action] | (not only_tried)
            by_state, by_step = self._in_states(in_states, states), self._at_steps(at_steps, steps)
            tests.setdefault(test := all_of([by_state, by_step, self._rules(action)]), labels[action])
            states = states & ~(in_states & (test == by_state))
            steps = steps & ~(at_steps & (test == by_step))
        return case(tests.items(), indent + "    ")

    def _rules(self, action: int) -> Test:
        schema = self.schema
        eligible = [is_true(self.column(name)) for a, name in schema.eligibility_columns if a == action]
        return all_of(
            [*eligible, *(negated(self._closes(r)) for r in schema.past_rules if r.action == action)]
        )

    def _closes(self, rule: PastRule) -> Test:
        name, actions = self.schema.names.action, self.schema.space.actions

        def had(step: int | None = None) -> str:
            test = among(self.column(name, step), [actions[rule.after]], actions)
            return f"CASE WHEN {test} THEN 1 ELSE 0 END"

        if self.step is None:
            times = f"SUM({had()}) OVER ({self._window} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
            last = f"LAG({had()}) OVER ({self._window})"
        elif self.step:
            times, last = " + ".join(map(had, range(self.step))), had(self.step - 1)
        else:
            return False
        return all_of([f"{times} >= {rule.times}", rule.running is None or f"{last} = {int(rule.running)}"])

    @property
    def _window(self) -> str:
        names = self.schema.names
        return f"PARTITION BY {identifier(names.episode)} ORDER BY {identifier(names.step)}"

    def _at_steps(self, chosen: np.ndarray, possible: np.ndarray | None = None) -> Test:
        if self.step is not None:
            return bool(chosen[self.step])
        if (known := _settled(chosen, possible)) is not None:
            return known
        if self.schema.clock is not None:
            places = ", ".join(map(str, np.flatnonzero(chosen) + 1))
            return f"ROW_NUMBER() OVER ({self._window}) IN ({places})"
        labels = self.schema.space.step_labels(np.arange(len(chosen)))
        return among(self.column(self.schema.names.step), labels[chosen].tolist(), labels.tolist())

    def _in_states(self, chosen: np.ndarray, possible: np.ndarray | None = None) -> Test:
        space = self.schema.space
        if (known := _settled(chosen, possible)) is not None:
            return known
        if self.schema.state_rule is not None:
            states, tests = self._combinations
            return _within(chosen[states], tests)
        if (column := self.column(self.schema.names.state)) == "NULL":
            return bool(chosen[space.state_index(space.start)[0]])
        return among(column, space.state_labels[chosen].tolist(), space.states)

    @cached_property
    def _combinations(self) -> tuple[np.ndarray, list[list[Test]]]:
        """The state of every combination of the state rule's parts, and each column's test for each part."""
        rule, space = self.schema.state_rule or StateRule((), ()), self.schema.space
        written = {part for state in space.states for part in str(state).split(" & ")}
        names, tests = [], list[list[Test]]()
        for name, edges in zip(rule.columns, rule.edges, strict=True):
            column = self.column(name)
            cells: list = sorted(p.removeprefix(f"{name}=") for p in written if p.startswith(f"{name}="))
            if edges is None:
                tests.append([*(among(column, [cell], cells) for cell in cells), f"{column} IS NULL"])
            else:
                cells, bounds = [-LARGEST, *edges], pairwise([-LARGEST, *edges, LARGEST])
                bins = [f"{column} >= {figure(low)} AND {column} < {figure(high)}" for low, high in bounds]
                tests.append([*bins, above(column, LARGEST, True)])
            parts = StateRule((name,), (edges,)).apply([as_column([*cells, None], name)])
            names.append([parts[row] for row in range(len(parts))])
        if (count := prod(map(len, names))) > _MOST_COMBINATIONS:
            raise InputError(
                f"The state's columns have {count:,} combinations; the limit for SQL is "
                f"{_MOST_COMBINATIONS:,}. Learn with them as `measurements` instead."
            )
        states = rule.locate(as_column(list(map(" & ".join, product(*names))), "The state"), space)[0]
        return states.reshape(list(map(len, names))), tests


def _settled(chosen: np.ndarray, possible: np.ndarray | None) -> bool | None:
    """Whether a row is among the `chosen`, if the answer is the same for all that are `possible`."""
    chosen = chosen if possible is None else chosen[possible]
    return bool(chosen.any()) if chosen.all() or not chosen.any() else None


def _within(chosen: np.ndarray, tests: list[list[Test]]) -> Test:
    """Whether a row's combination is `chosen`, which has an axis for each list of tests."""
    if (known := _settled(chosen, None)) is not None:
        return known
    alike: dict[Test, list[Test]] = {}
    for test, rest in zip(tests[0], chosen, strict=True):
        alike.setdefault(_within(rest, tests[1:]), []).append(test)
    return any_of(all_of([len(alike) == 1 or any_of(first), rest]) for rest, first in alike.items())
