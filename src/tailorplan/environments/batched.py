"""What a batched environment offers. States and actions are positions in its `space`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tailorplan.data.space import Space

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Start:
    """The k new cases that a batched environment's `reset` returns.

    Attributes:
        contexts: (k, d) numbers that stay fixed for the episode.
        states: (k,) positions in the space's states; None if there is only one.
        mask: (k, A) booleans, the actions open now; None opens all.
        measurements: {name: (k,) values} taken before the first action. A column holds numbers or labels,
            with NaN or None for a gap. Whole numbers are labels only in an array of dtype `object`.

    Examples:
        >>> import numpy as np
        >>> import tailorplan as tp
        >>> start = tp.Start(np.zeros((2, 1)), measurements={"level": [0.4, np.nan], "pump": ["on", "off"]})
        >>> list(start.measurements)
        ['level', 'pump']
    """

    contexts: np.ndarray
    states: Any = None
    mask: np.ndarray | None = None
    measurements: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one call of a batched environment's `step` did to k cases.

    Attributes:
        states: (k,) the states reached, as positions; None if there is only one.
        rewards: (k,) numbers; higher is better.
        terminated: (k,) booleans: the episode is over, and has no future.
        truncated: (k,) booleans: it was cut short, and its future is unknown.
        mask: (k, A) booleans, the actions open next; None opens all.
        measurements: The columns of `Start`, taken before the next action.

    Examples:
        >>> import numpy as np
        >>> import tailorplan as tp
        >>> states = np.array([1, 3])
        >>> tp.Outcome(states, rewards=np.ones(2), terminated=states == 3).terminated
        array([False,  True])
    """

    states: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray | None = None
    mask: np.ndarray | None = None
    measurements: Mapping[str, Any] = field(default_factory=dict)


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


def pick(probabilities: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """The position (k,) that each uniform number in [0, 1) selects from its row of (k, m)."""
    totals = probabilities.cumsum(1)
    return (totals > uniforms[:, None] * totals[:, -1:]).argmax(1)


def taken(columns: Mapping[str, np.ndarray], rows: np.ndarray) -> Columns:
    """The rows picked by a mask or by positions."""
    return {name: cells[rows] for name, cells in columns.items()}


def stacked(parts: Sequence[Mapping[str, np.ndarray]]) -> Columns:
    """One table after another."""
    return {name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())}
