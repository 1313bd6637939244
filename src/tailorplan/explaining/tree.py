"""A small decision tree that approximates a policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan._runtime.display import Displayed, Sheet, Table, number
from tailorplan.data.episodes import Episodes
from tailorplan.data.labels import listed
from tailorplan.data.schema import Schema
from tailorplan.data.situations import Situations
from tailorplan.errors import InputError, whole_number
from tailorplan.planning.induction import occupancy, plan
from tailorplan.planning.mdps import MDPs
from tailorplan.values.tabular.model import Model, cautious_plan, over_blocks

_MOST_CASES = 4_000
_DECISIONS_PER_CASE = 10
_NAMED_STATES = 30


@dataclass(frozen=True)
class Rule:
    """One leaf."""

    conditions: tuple[str, ...]
    action: Any
    share: float  # of all decisions
    agreement: float  # how often the policy takes this action there


@dataclass(frozen=True, eq=False, repr=False)
class Tree(Displayed):
    """Where a rule's action is not permitted, a case gets the leaf's commonest one that is.

    `agreement` and `loss` are measured on cases that the tree was not grown on, with the policy's model.
    """

    rules: tuple[Rule, ...]
    agreement: float  # the share of the policy's decisions that the tree makes too
    loss: float  # how much worse a case fares on average under the tree

    @property
    def summary(self) -> str:
        return (
            f"The rules agree with the policy in {self.agreement:.0%} of its decisions. By the model's "
            f"reckoning, following them instead loses {number(self.loss, 2)} per case."
        )

    @property
    def table(self) -> Table:
        rows = [
            (
                " and ".join(rule.conditions) or "always",
                str(rule.action),
                f"{rule.share:.0%}",
                f"{rule.agreement:.0%}",
            )
            for rule in self.rules
        ]
        return Table(("If", "Then", "Decisions", "Agreement"), rows)

    def sheet(self) -> Sheet:
        return Sheet("A tree that approximates the policy", [self.table, self.summary])


@dataclass(frozen=True, eq=False)
class Visits:
    """k decisions, drawn as often as the model expects the policy to face them."""

    contexts: np.ndarray  # (k, d)
    step: np.ndarray
    state: np.ndarray
    action: np.ndarray


def starts_of(schema: Schema, episodes: Episodes) -> Situations:
    """Each episode's first decision."""
    return schema.situations(episodes)[0].take(episodes.first)


def visits(model: Model, starts: Situations) -> Visits:
    """A sample of the decisions that these cases would get."""
    starts = _shuffled(starts)

    def work(mdps: MDPs, block: slice) -> np.ndarray:
        n, actions = block.stop - block.start, cautious_plan(model, mdps).actions
        mass = (occupancy(mdps, actions, np.resize(starts.state[block], len(mdps))) * (actions >= 0))[..., :n]
        total = np.cumsum(mass, dtype=float)
        spots = np.random.default_rng(block.start).uniform(0, total[-1], n * _DECISIONS_PER_CASE)
        step, state, case = np.unravel_index(np.searchsorted(total, spots), mass.shape)
        return np.array([case + block.start, step, state, actions[step, state, case]])

    case, step, state, action = np.hstack(over_blocks(model, starts.contexts, starts.eligible, work))
    return Visits(starts.contexts[case], step, state, action)


def approximate(schema: Schema, model: Model, starts: Situations, leaves: int) -> Tree:
    """Grow a tree on half of the cases, and measure it on the others."""
    from sklearn.tree import DecisionTreeClassifier

    if len(starts) < 2:
        raise InputError(f"Found {len(starts)} cases; growing and checking a tree takes at least 2.")
    starts = _shuffled(starts)
    seen, held = visits(model, starts.take(slice(0, None, 2))), starts.take(slice(1, None, 2))
    questions = _Questions(schema, np.argsort(-np.bincount(seen.state), kind="stable")[:_NAMED_STATES])
    tree = DecisionTreeClassifier(
        max_leaf_nodes=whole_number(leaves, "leaves", 2), min_weight_fraction_leaf=0.02, random_state=0
    ).fit(questions.answers(seen.contexts, seen.step, seen.state), seen.action)
    shares = np.zeros((tree.tree_.node_count, len(schema.space.actions)))
    shares[:, tree.classes_] = tree.tree_.value[:, 0]
    leaf_of = _pruned(tree.tree_, shares)

    def work(mdps: MDPs, block: slice) -> np.ndarray:
        n, own = block.stop - block.start, cautious_plan(model, mdps).actions
        x, start = np.resize(held.contexts[block], (len(mdps), seen.contexts.shape[1])), held.state[block]
        state, case = np.indices(own.shape[1:]).reshape(2, -1)
        rules = np.empty_like(own)
        for step in range(len(own)):
            leaf = leaf_of[tree.apply(questions.answers(x[case], np.full(len(case), step), state))]
            merit = shares[leaf].reshape(*own.shape[1:], -1).swapaxes(1, 2)
            rules[step] = np.where(mdps.permitted, merit, -1).argmax(1)
        mass = (occupancy(mdps, own, np.resize(start, len(mdps))) * (own >= 0))[..., :n]
        lost = plan(mdps, follow=own).values[0] - plan(mdps, follow=rules).values[0]
        return np.array([mass.sum(), mass[(rules == own)[..., :n]].sum(), lost[start, np.arange(n)].sum()])

    decisions, agreed, lost = np.sum(over_blocks(model, held.contexts, held.eligible, work), axis=0)
    sizes = tree.tree_.n_node_samples / len(seen.action)
    rules = tuple(
        Rule(
            questions.words(path),
            schema.space.actions[shares[node].argmax()],
            sizes[node],
            shares[node].max(),
        )
        for node, path in _paths(tree.tree_, leaf_of, 0, {})
    )
    return Tree(rules, float(agreed / decisions), float(lost / len(held)))


Bounds = dict[int, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class _Questions:
    """The tree's inputs: the context, the step, the state's place on a scale, and which state it is."""

    schema: Schema
    states: np.ndarray

    def answers(self, contexts: np.ndarray, step: np.ndarray, state: np.ndarray) -> np.ndarray:
        space = self.schema.space
        scale = space.ordered or not any(isinstance(label, str) for label in space.states)
        return np.column_stack(
            [contexts.clip(-1e30, 1e30), step, state * scale, state[:, None] == self.states]
        )

    def words(self, path: Bounds) -> tuple[str, ...]:
        return tuple(self._condition(column, low, high) for column, (low, high) in path.items())

    def _condition(self, column: int, low: float, high: float) -> str:
        space, meanings = self.schema.space, self.schema.encoder.meanings
        extra = column - len(meanings)
        if extra == 0:
            first, last = (int(np.clip(np.floor(x), 0, space.horizon - 1)) for x in (low + 1, high))
            first, last = first + space.first_step, last + space.first_step
            return f"step is {first}" + (f" to {last}" if last > first else "")
        if extra == 1:
            within = [label for place, label in enumerate(space.states) if low < place <= high]
            return f"state is {'one of ' if len(within) > 1 else ''}{listed(within, 6)}"
        name, level = meanings[column] if extra < 0 else ("state", repr(space.states[self.states[extra - 2]]))
        if level is not None:
            return f"{name} is {'' if np.isfinite(low) else 'not '}{level}"
        if np.isinf(high):
            return f"{name} > {number(low, 4)}"
        return f"{number(low, 4)} < " * bool(np.isfinite(low)) + f"{name} <= {number(high, 4)}"


def _pruned(tree: Any, shares: np.ndarray) -> np.ndarray:
    """For each node, the one that stands for it once splits that change no action are undone."""
    left, right, action = tree.children_left, tree.children_right, shares.argmax(1)
    uniform, owner = left < 0, np.arange(len(left))
    splits = np.flatnonzero(left >= 0)  # a parent comes before its children
    for node in splits[::-1]:
        uniform[node] = (
            uniform[left[node]] and uniform[right[node]] and action[left[node]] == action[right[node]]
        )
    for node in splits[uniform[splits]]:
        owner[[left[node], right[node]]] = owner[node]
    return owner


def _paths(tree: Any, owner: np.ndarray, node: int, path: Bounds) -> Iterator[tuple[int, Bounds]]:
    left, right = tree.children_left[node], tree.children_right[node]
    if left < 0 or owner[left] != left:
        yield node, path
        return
    column, cut = tree.feature[node], tree.threshold[node]
    low, high = path.get(column, (-np.inf, np.inf))
    yield from _paths(tree, owner, left, path | {column: (low, cut)})
    yield from _paths(tree, owner, right, path | {column: (cut, high)})


def _shuffled(starts: Situations) -> Situations:
    return starts.take(np.random.default_rng(0).permutation(len(starts))[:_MOST_CASES])
