"""The seam: what deciding, exploring, explaining, evaluating and serving know of a learned model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tailorplan.data.situations import Past, Situations


@dataclass(frozen=True, eq=False)
class Choice:
    """An action for each of m rows."""

    actions: np.ndarray  # (m,)
    doubts: dict[str, np.ndarray] = field(default_factory=dict)  # {flag: (m,) bool}; a later one prevails


class ActionValues(ABC):
    """An action-value function: rows in, (m, A) out. A row's answer never depends on the other rows.

    `values` and `draws` are all that a new way to get action values must have.
    """

    @abstractmethod
    def values(self, at: Situations, untried: bool = False) -> np.ndarray:
        """(m, A) the expected return of each action and the best ones after it.

        An action gets -inf if it is not permitted. So does one that the data never shows for such a row,
        unless `untried`, or the row has no other.
        """

    @abstractmethod
    def draws(self, count: int, seed: int) -> Sequence["ActionValues"]:
        """Functions that the data would make about as plausible."""

    @property
    def uses_history(self) -> bool:
        """Whether a row's answer depends on the case's earlier rows."""
        return False

    def situate(self, at: Situations, past: Past) -> Situations:
        """The rows as the other methods need them: with their `history`, if that is used."""
        return at

    def merits(self, at: Situations) -> np.ndarray:
        """(m, A) the values less a penalty for uncertainty. Decisions go by these."""
        return self.values(at)

    def choose(self, at: Situations) -> Choice:
        """The action of highest merit."""
        return Choice(self.merits(at).argmax(1))

    def immediate(self, at: Situations) -> np.ndarray:
        """(m, A) the part of each value that is expected at this step; NaN if that is not modelled."""
        return np.full(at.permitted.shape, np.nan)

    def counts(self, at: Situations) -> tuple[np.ndarray, np.ndarray]:
        """(m, A) twice: the training rows with this row's state and each action, at any step and at this."""
        return (np.ones(at.permitted.shape, np.int64),) * 2


def masked(values: np.ndarray, permitted: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """`values` (m, A) with -inf for actions that are not permitted, or untried where a tried one is."""
    known = permitted & tried
    return np.where(np.where(known.any(1, keepdims=True), known, permitted), values, -np.inf)
