"""What a batched environment offers. States and actions are positions in its `space`."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from tailorplan.data.space import Space


@dataclass(frozen=True, eq=False)
class Start:
    """k new cases."""

    contexts: np.ndarray  # (k, d)
    states: np.ndarray  # (k,)
    mask: np.ndarray | None = None  # (k, A) bool: the actions open now; None opens all


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one step did to k cases."""

    states: np.ndarray  # (k,)
    rewards: np.ndarray  # (k,)
    terminated: np.ndarray  # (k,) bool: the episode is over, and has no future
    truncated: np.ndarray | None = None  # (k,) bool: it was cut short, and its future is unknown
    mask: np.ndarray | None = None  # (k, A) bool, for the new states


@runtime_checkable
class Environment(Protocol):
    """Runs a group of cases in lockstep. All of its randomness comes from `rng`."""

    space: Space
    width: int  # numbers in a context

    def reset(self, n: int, rng: np.random.Generator) -> Start:
        """Drop the current cases and draw from 1 to n new ones: as many as can run at once."""

    def step(self, cases: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        """Advance these cases (positions in the last `Start`). Those left out are over."""


def sample(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One position (k,) from each row of (k, m). A position with probability 0 is never drawn."""
    return pick(probabilities, rng.random(len(probabilities)))


def pick(probabilities: np.ndarray, dice: np.ndarray) -> np.ndarray:
    """The position (k,) that each uniform number in [0, 1) selects from its row of (k, m)."""
    totals = probabilities.cumsum(1)
    return (totals > dice[:, None] * totals[:, -1:]).argmax(1)
