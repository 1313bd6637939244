"""Rows at which an action is chosen: what was known then, and nothing later."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailorplan.data.action_features import rows_of


@dataclass(frozen=True, eq=False)
class Observations:
    """m rows, in any order. Each stands alone, so they can be cut into blocks anywhere."""

    contexts: np.ndarray  # (m, d)
    eligible: np.ndarray  # (m, A) bool: the actions that the case may get at some step
    state: np.ndarray  # (m,)
    step: np.ndarray  # (m,) from 0
    permitted: np.ndarray  # (m, A) bool: the actions open at this row, under every rule
    measurements: np.ndarray  # (m, k) encoded and unscaled; NaN for a gap
    history: np.ndarray | None = None  # (m, f) features of the case's rows so far, where they are needed
    beliefs: np.ndarray | None = None  # (m, A) the values expected over hidden states, if a model has them

    def __len__(self) -> int:
        return len(self.state)

    @property
    def features(self) -> np.ndarray:
        """`history`, for code that cannot do without it."""
        if self.history is None:
            raise ValueError("These rows have no history yet: pass them through `situate` first.")
        return self.history

    def take(self, rows: slice | np.ndarray) -> "Observations":
        arrays: dict = {name: None if a is None else rows_of(a, rows) for name, a in vars(self).items()}
        return Observations(**arrays)


def joined(parts: Sequence[Observations]) -> Observations:
    """One set of rows after another."""
    names = [name for name in vars(parts[0]) if all(getattr(part, name) is not None for part in parts)]
    return Observations(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


@dataclass(frozen=True, eq=False)
class Past:
    """How m rows follow each other, and what came of each. A row's own action and reward are its future."""

    previous: np.ndarray  # (m,) the position of the case's row one step earlier; -1 if that is not given
    action: np.ndarray  # (m,) -1 where it is not known
    reward: np.ndarray  # (m,) higher is better; NaN where it is not known
    amount: np.ndarray | None = (
        None  # (m,) the action itself where it is an amount, which may be off the grid
    )

    @classmethod
    def unknown(cls, m: int) -> "Past":
        """Of m rows that each stand alone."""
        return cls(np.full(m, -1), np.full(m, -1), np.full(m, np.nan))
