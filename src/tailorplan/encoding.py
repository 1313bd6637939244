"""Users' context columns as numbers: the one path for fitting, evaluating and deciding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.errors import InputError
from tailorplan.storage import saveable


@saveable("encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    """Numbers pass through unscaled, so a function of the raw context sees what it expects."""

    columns: tuple[str, ...]

    @classmethod
    def numeric(cls, width: int) -> "Encoder":
        """For a simulator's contexts, named x0, x1, ..."""
        return cls(tuple(f"x{j}" for j in range(width)))

    @property
    def sources(self) -> np.ndarray:
        """(d,) the position in `columns` that each encoded feature comes from."""
        return np.arange(len(self.columns))

    def encode(self, contexts: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return finite features (n, d), and (n,) flags for cases with a category never seen."""
        x = np.atleast_2d(np.asarray(contexts, dtype=float))
        if x.shape[1] != len(self.columns):
            raise InputError(f"Expected {len(self.columns)} context columns, found {x.shape[1]}.")
        return x, np.zeros(len(x), bool)
