"""What an oracle is given, and what it returns."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from tailorplan.data.tags import saveable
from tailorplan.learners.tabular.model import Part
from tailorplan.planning.mdps import Support

FOLDS = 5
CONTEXT_FREE = "context-blind"
_MAX_OUTCOMES = 8  # of moves that continue, and again of those that end
_BY_ROW = ("case", "step", "pair", "edge", "reward", "weight", "at_horizon")


@dataclass(frozen=True, eq=False)
class Rows:
    """m observed moves of n episodes, on a support that holds them all."""

    support: Support
    horizon: int  # the steps that are told apart
    prior: np.ndarray  # (E,) log-probability that an edge is possible at all; 0 for one that was seen
    rank: np.ndarray  # (S,) each state's place in the declared or learned order
    action_rank: np.ndarray  # (A,) likewise
    contexts: np.ndarray  # (n, d) unscaled
    fold: np.ndarray  # (n,) from 0 to FOLDS - 1; an episode's cluster shares a fold
    case: np.ndarray  # (m,)
    step: np.ndarray  # (m,)
    pair: np.ndarray  # (m,) state * A + action
    edge: np.ndarray  # (m,) the edge taken; -1 where the next state is unknown (rewards only)
    reward: np.ndarray  # (m,)
    weight: np.ndarray  # (m,) they sum to the effective number of rows
    at_horizon: np.ndarray  # (m,) bool: no step follows, so a row with no edge need not have continued
    continues: np.ndarray  # (E,) bool: the edge leads to a state that is not terminal

    def take(self, rows: np.ndarray) -> "Rows":
        """The rows picked by a mask or by positions, which must keep the episodes in order."""
        taken: dict = {name: getattr(self, name)[rows] for name in _BY_ROW}
        return replace(self, **taken)

    def outcomes(self, stays: bool = True) -> np.ndarray:
        """(E,) labels that mean the same from every state: the next state, or the move along the order.

        Whichever varies less in the rows is used, or without `stays` in those that change their state.
        Where there are many, neighbours are merged.
        """
        support, rank = self.support, np.append(self.rank, len(self.rank))
        level = rank[support.next_state]
        move = level - rank[support.pair // support.n_actions]
        seen = np.bincount(self.edge, self.weight, len(support)) + 1e-6
        counted = np.where(stays | (move != 0), seen, 1e-6)

        def grouped(labels: np.ndarray, edges: np.ndarray) -> tuple[float, np.ndarray]:
            label = np.unique(labels[edges], return_inverse=True)[1]
            share, varying = (np.bincount(label, each[edges]) / each[edges].sum() for each in (seen, counted))
            if len(share) > _MAX_OUTCOMES:
                label = ((np.cumsum(share) - share / 2) * _MAX_OUTCOMES).astype(np.int64)[label]
            return -varying @ np.log(varying), label

        outcome, going = np.zeros(len(support), np.int64), self.continues
        outcome[going] = min(grouped(level, going), grouped(move, going), key=lambda option: option[0])[1]
        outcome[~going] = _MAX_OUTCOMES + grouped(level, ~going)[1]
        return np.unique(outcome, return_inverse=True)[1]


@saveable("validation")
@dataclass(frozen=True)
class Validation:
    """One family's loss on held-out episodes: log loss for transitions, squared error for rewards."""

    family: str
    loss: float
    weight: float  # its weight in the model average


@dataclass(frozen=True, eq=False)
class Fitted:
    part: Part
    validation: tuple[Validation, ...]  # the context-free family comes first


class Oracle(Protocol):
    """`warm` is this oracle's earlier part for the same problem, perhaps on a smaller support."""

    def fit_transitions(self, rows: Rows, seed: int, warm: Part | None = None) -> Fitted: ...

    def fit_rewards(self, rows: Rows, seed: int, warm: Part | None = None) -> Fitted:
        """The reward on each edge.

        A row with no edge says what its pair pays on average: over all edges `at_horizon`,
        and over those that `continue` before it, since a censored episode had not ended.
        """
