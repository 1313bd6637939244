"""A decision tree as action values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from tailorplan.data.observations import Observations
from tailorplan.data.schema import Schema
from tailorplan.data.tags import saveable
from tailorplan.explaining.questions import Question
from tailorplan.learners.action_values import ActionValues, masked

Path = tuple[tuple[Question, bool], ...]
"""The questions on the way to a node, with their answers."""


@saveable("leaf")
@dataclass(frozen=True, eq=False)
class Leaf:
    values: np.ndarray  # (A,) the mean over its rows

    @property
    def ranking(self) -> list[int]:
        """The actions, best first."""
        return np.argsort(-self.values, kind="stable").tolist()


@saveable("fork")
@dataclass(frozen=True, eq=False)
class Fork:
    question: Question
    no: "Fork | Leaf"
    yes: "Fork | Leaf"


@saveable("branches")
@dataclass(frozen=True, eq=False)
class Branches(ActionValues):
    """A row gets its leaf's best action among those that are permitted, and were tried in its place."""

    root: Fork | Leaf
    rows: np.ndarray  # (S, A) the policy's training rows
    offered_at: np.ndarray  # (H, A) bool: false for an action that belongs to other steps

    def values(self, obs: Observations, untried: bool = False) -> np.ndarray:
        values = np.empty(obs.permitted.shape)
        for leaf, inside in self.sort(obs):
            values[inside] = leaf.values
        return masked(values, obs.permitted, self.tried(obs) | untried)

    def tried(self, obs: Observations) -> np.ndarray:
        """(m, A) the actions that the log shows in each row's state and step."""
        return self.counts(obs)[1] > 0

    def draws(self, count: int, seed: int) -> list["Branches"]:
        """A rule has no uncertainty."""
        return [self] * count

    def counts(self, obs: Observations) -> tuple[np.ndarray, np.ndarray]:
        return self.rows[obs.state], self.rows[obs.state] * self.offered_at.take(obs.step, 0, mode="clip")

    def leaves(self) -> Iterator[tuple[Leaf, Path]]:
        """Each leaf and the way to it, with a question's no side first."""
        return _leaves(self.root, ())

    def sort(self, obs: Observations) -> Iterator[tuple[Leaf, np.ndarray]]:
        """Each leaf, in the same order, and (m,) which rows go there."""
        answers = cache(lambda question: question.answers(obs))
        for leaf, path in self.leaves():
            yield leaf, np.all([np.ones(len(obs), bool), *(answers(q) == answer for q, answer in path)], 0)

    def check_saved(self, schema: Schema) -> None:
        horizon, n_states, n_actions = schema.space.shape
        if (self.rows.shape, self.offered_at.shape) != ((n_states, n_actions), (horizon, n_actions)):
            raise ValueError("its tree does not match its steps, states and actions")


def _leaves(node: Fork | Leaf, path: Path) -> Iterator[tuple[Leaf, Path]]:
    if isinstance(node, Leaf):
        yield node, path
    else:
        yield from _leaves(node.no, (*path, (node.question, False)))
        yield from _leaves(node.yes, (*path, (node.question, True)))
