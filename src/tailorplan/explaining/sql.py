"""A tree as one SQL expression over the user's own table."""

from functools import cached_property, partial
from itertools import pairwise, product
from math import prod

import numpy as np

from tailorplan.data.column import LARGEST, as_column
from tailorplan.data.encoding import Feature
from tailorplan.data.labels import Finder
from tailorplan.data.rules import PastRule
from tailorplan.data.schema import Schema, by_step
from tailorplan.data.state_rule import StateRule
from tailorplan.errors import InputError
from tailorplan.explaining.branches import Branches, Leaf, Path
from tailorplan.explaining.questions import Question
from tailorplan.explaining.sql_rows import LongRow, Row, WideRow
from tailorplan.explaining.sql_text import (
    Test,
    above,
    all_of,
    among,
    any_of,
    case,
    either,
    is_gap,
    is_true,
    literals,
    negated,
)

_MOST_COMBINATIONS = 20_000
_UNSEEN = "\0"  # no category that SQL can hold


def expression(schema: Schema, branches: Branches, alone: bool = False) -> str:
    """For a table with a row for each case and step, or for a wide one the action at its next open step.

    alone: each case has one row in the table.
    """
    if schema.masks:
        raise InputError(
            "This tree keeps to action masks that were learned from a simulator, which SQL cannot express. "
            "Use its `act` or `decide`."
        )
    if (features := schema.space.features) and (features.max_change or features.offered):
        raise InputError(
            "SQL cannot keep to this tree's `max_change` or `offered`. Use its `act` or `decide`."
        )
    if not schema.wide:
        return _Decision(LongRow(schema, alone), branches).action("")
    listed = len(by_step(schema.wide, schema.names.action))
    rows = [WideRow(schema, step) for step in range(listed if schema.ongoing else schema.space.horizon)]
    begun = [True, *(negated(row.awaits_action) for row in rows[:-1])]
    actions = [_Decision(row, branches).action("  ") for row in rows]
    return case(zip(reversed(begun), reversed(actions), strict=True))


class _Decision:
    """The tree's action at one row."""

    def __init__(self, row: Row, branches: Branches) -> None:
        self.row, self.schema, self.branches = row, row.schema, branches

    def action(self, indent: str) -> str:
        """A leaf comes after every leaf to the yes side of it, so its test needs only the yes answers."""
        tests = [
            (all_of(self._says_yes(q) for q, answer in path if answer), self._first_open(leaf, path, indent))
            for leaf, path in reversed(list(self.branches.leaves()))
        ]
        space = self.schema.space
        over = bool(space.terminal) and self._in_states(space.is_terminal)
        return case([(any_of([over, self.row.idle, *self.row.unreadable]), "NULL"), *tests], indent)

    def _says_yes(self, question: Question) -> Test:
        axis, row = question.axis, self.row
        if axis.part in ("state", "step"):
            return (self._in_states if axis.part == "state" else self._at_steps)(question.by_label())
        part = self.schema.encoder if axis.part == "contexts" else self.schema.measured
        feature = next(feature for feature in part.features if feature.name == axis.name)
        test = partial(_in_levels if axis.kind == "category" else _above, question, feature)
        if axis.kind == "number":
            row.expect_numbers(axis.name, [label for label, _ in feature.codes])
        if axis.part == "contexts":
            return row.fixed(axis.name, test, question.gap, axis.labels)
        return either(is_gap(cell := row.cell(axis.name), axis.labels), question.gap, test(cell))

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
        schema, row = self.schema, self.row
        fixed = [row.fixed(name, is_true, False) for a, name in schema.eligibility if a == action]
        changing = schema.eligibility_columns[len(schema.eligibility) :]
        eligible = [is_true(row.cell(name)) for a, name in changing if a == action]
        closed = [self._closes(rule) for rule in schema.past_rules if rule.action == action]
        return all_of([*fixed, *eligible, *map(negated, closed)])

    def _closes(self, rule: PastRule) -> Test:
        name, actions = self.schema.names.action, self.schema.space.actions
        had = partial(among, labels=[actions[rule.after]], known=actions)
        other = partial(among, labels=actions[: rule.after] + actions[rule.after + 1 :], known=actions)
        last = rule.running is None or self.row.last(name, had if rule.running else other)
        return all_of([rule.times == 0 or self.row.earlier(name, had, rule.times), last])

    def _at_steps(self, chosen: np.ndarray, possible: np.ndarray | None = None) -> Test:
        known = _settled(chosen, possible)
        return self.row.at_steps(chosen) if known is None else known

    def _in_states(self, chosen: np.ndarray, possible: np.ndarray | None = None) -> Test:
        space = self.schema.space
        if (known := _settled(chosen, possible)) is not None:
            return known
        if self.schema.state_rule is not None:
            states, tests = self._combinations
            return _within(chosen[states], tests)
        cell = self.row.cell(self.schema.names.state)
        self.row.expect(among(cell, space.states, space.states))
        return among(cell, space.state_labels[chosen].tolist(), space.states)

    @cached_property
    def _combinations(self) -> tuple[np.ndarray, list[list[Test]]]:
        """The state of every combination of the state rule's parts, and each column's test for each part."""
        rule, space = self.schema.state_rule or StateRule((), ()), self.schema.space
        written = {part for state in space.states for part in str(state).split(" & ")}
        names, tests = [], list[list[Test]]()
        for name, edges in zip(rule.columns, rule.edges, strict=True):
            gap = is_gap(column := self.row.cell(name))
            cells: list = sorted(p.removeprefix(f"{name}=") for p in written if p.startswith(f"{name}="))
            if edges is None:
                unseen = negated(any_of([gap, among(column, cells, cells)]))
                tests.append([*(among(column, [cell], cells) for cell in cells), unseen, gap])
                cells.append(_UNSEEN)
            else:
                self.row.expect_numbers(name)
                reaches = [True, *(above(column, edge, True, rule.as_printed) for edge in edges), False]
                bins = [either(gap, False, all_of([low, negated(high)])) for low, high in pairwise(reaches)]
                tests.append([*bins, gap])
                cells = [-LARGEST, *edges]
            parts = StateRule((name,), (edges,)).apply([as_column([*cells, None], name)])
            names.append([parts[row] for row in range(len(parts))])
        if (count := prod(map(len, names))) > _MOST_COMBINATIONS:
            raise InputError(
                f"The state's columns have {count:,} combinations; the limit for SQL is "
                f"{_MOST_COMBINATIONS:,}. Learn with them as `measurements` instead."
            )
        states = rule.locate(as_column(list(map(" & ".join, product(*names))), "The state"), space)[0]
        return states.reshape(list(map(len, names))), tests


def _in_levels(question: Question, feature: Feature, cell: str) -> Test:
    """A level also goes by its code, unless some code is another level's label."""
    known, shares = question.axis.labels, feature.typical or ()
    # A context's unseen category is encoded as the levels' shares, and so as a level that has them all.
    if question.axis.part == "contexts" and any(shares[level] == 1 for level in question.levels):
        return True
    labels, finder = [known[level] for level in question.levels], Finder(known)
    if all(finder([code])[0] in (-1, finder([label])[0]) for label, code in feature.codes):
        labels += [code for label, code in feature.codes if label in labels]
    return among(cell, labels, known)


def _above(question: Question, feature: Feature, cell: str) -> Test:
    """A number may be written as its value label."""
    binary = question.axis.kind == "binary"
    if question.threshold >= (1 if binary else LARGEST):
        return False
    labels = [label for label, _ in feature.codes]
    yes = [label for label, code in feature.codes if float(code) > question.threshold]
    test = is_true(cell) if binary else above(cell, question.threshold, as_printed=feature.as_printed)
    return either(among(cell, labels), among(cell, yes, labels), test)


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
