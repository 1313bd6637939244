"""A batch of small MDPs, one for each case. Cases lie on the last axis of every array."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tailorplan.data.tags import saveable


@saveable("support", next_state="following")
@dataclass(frozen=True, eq=False)
class Support:
    """The E edges (state, action, next state) that may have a positive probability.

    Pair `s * A + a` owns edges `offsets[pair]:offsets[pair + 1]`, sorted by next state.
    Next state S is the end of the episode, and so is any probability that a pair's edges lack.
    """

    n_states: int
    n_actions: int
    offsets: np.ndarray  # (S * A + 1,) int64
    next_state: np.ndarray  # (E,) int64, from 0 to S

    @classmethod
    def of(cls, n_states: int, n_actions: int, pair: np.ndarray, next_state: np.ndarray) -> "Support":
        """From edges in any order, with repeats."""
        owner, target = np.divmod(
            np.unique(pair.astype(np.int64) * (n_states + 1) + next_state), n_states + 1
        )
        return cls(n_states, n_actions, np.searchsorted(owner, np.arange(n_states * n_actions + 1)), target)

    @classmethod
    def where(cls, possible: np.ndarray) -> "Support":
        """From a mask (S, A, S), or (S, A, S + 1) with the end."""
        n_states, n_actions, width = possible.shape
        return cls.of(n_states, n_actions, *np.nonzero(possible.reshape(-1, width)))

    def __len__(self) -> int:
        return len(self.next_state)

    @cached_property
    def pair(self) -> np.ndarray:
        """(E,) the pair that owns each edge."""
        return np.repeat(np.arange(self.n_states * self.n_actions), np.diff(self.offsets))

    def find(self, pair: np.ndarray, next_state: np.ndarray) -> np.ndarray:
        """The positions of the given edges; -1 for one that is not in the support."""
        keys = np.append(self.pair * (self.n_states + 1) + self.next_state, np.iinfo(np.int64).max)
        wanted = pair * (self.n_states + 1) + next_state
        found = np.searchsorted(keys, wanted)
        return np.where((keys[found] == wanted) & (next_state >= 0), found, -1)

    def per_pair(self, by_edge: np.ndarray) -> np.ndarray:
        """Sum (..., E, n) over each pair's edges: (..., S * A, n)."""
        sums = np.zeros((*by_edge.shape[:-2], len(self.offsets) - 1, by_edge.shape[-1]), by_edge.dtype)
        owners = np.flatnonzero(np.diff(self.offsets))
        sums[..., owners, :] = np.add.reduceat(by_edge, self.offsets[owners], axis=-2)
        return sums


@dataclass(frozen=True, eq=False)
class Steps:
    """A quantity at every step, held once for steps that share it: step h has `tables[phases[h]]`."""

    tables: np.ndarray  # (T, rows, n)
    phases: np.ndarray  # (H,) int64

    @classmethod
    def of(cls, tables: np.ndarray, horizon: int) -> "Steps":
        """From one table for all steps, or one for each."""
        return cls(tables, np.arange(horizon) if len(tables) == horizon else np.zeros(horizon, np.int64))

    @classmethod
    def joined(cls, parts: list["Steps"]) -> "Steps":
        """The cases of all the parts, one part after another."""
        phases = np.array([part.phases for part in parts])
        new = np.append(True, (phases[:, 1:] != phases[:, :-1]).any(0))
        tables = [part.tables[own] for part, own in zip(parts, phases[:, new], strict=True)]
        return cls(np.concatenate(tables, -1), new.cumsum() - 1)

    def __getitem__(self, step: int) -> np.ndarray:
        return self.tables[self.phases[step]]


@dataclass(frozen=True, eq=False)
class MDPs:
    """n MDPs on one support, in float32 or float64.

    A terminal state is worth 0. Any other state with no permitted action, and any state that is `cut`
    for a case, leads to the sink, which pays `sink` at each remaining step. If `ongoing`, the last step
    repeats for ever, and the `discount` is below 1.
    """

    support: Support
    probabilities: Steps  # rows are edges
    rewards: Steps  # rows are pairs
    terminal: np.ndarray  # (S,) bool
    permitted: np.ndarray  # (S, A, n) bool, or (S, A, 1) for all cases
    cut: np.ndarray | None = None  # (H, S, n) bool
    sink: float = 0.0
    discount: float = 1.0
    ongoing: bool = False

    def __len__(self) -> int:
        return self.probabilities.tables.shape[-1]

    @property
    def shape(self) -> tuple[int, int, int]:
        """(H, S, A)."""
        return len(self.probabilities.phases), self.support.n_states, self.support.n_actions


@lru_cache(16)
def annuity(horizon: int, discount: float, ongoing: bool) -> np.ndarray:
    """(H,) the worth, at each step, of being paid 1 then and at every later step."""
    return (
        np.full(horizon, 1 / (1 - discount)) if ongoing else np.cumsum(discount ** np.arange(horizon))[::-1]
    )
