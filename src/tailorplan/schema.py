"""What a log and the policy learned from it share: labels, context columns and rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.encoding import Encoder
from tailorplan.space import Space
from tailorplan.storage import saveable


@dataclass(frozen=True, eq=False)
class Cases:
    """n cases, ready for a model."""

    contexts: np.ndarray  # (n, d) float64
    eligible: np.ndarray  # (n, A) bool
    novel: np.ndarray  # (n,) bool: has a category that the log never showed

    def __len__(self) -> int:
        return len(self.contexts)


@saveable("schema")
@dataclass(frozen=True, eq=False)
class Schema:
    """How to read a case. With `cost`, rewards inside are the user's costs, negated."""

    space: Space
    encoder: Encoder
    allowed: np.ndarray  # (S, A) bool
    cost: bool = False

    @classmethod
    def numeric(cls, space: Space, width: int) -> "Schema":
        """For a simulator: `width` numeric context columns, and every action allowed."""
        return cls(space, Encoder.numeric(width), np.ones(space.shape[1:], bool))

    @property
    def sign(self) -> int:
        """Multiplies a reward or a value into the user's units."""
        return -1 if self.cost else 1

    def cases(self, contexts: Any) -> Cases:
        """Read a frame (by name), a mapping, or an array of one case or many."""
        x, novel = self.encoder.encode(contexts)
        return Cases(x, np.ones((len(x), len(self.space.actions)), bool), novel)
