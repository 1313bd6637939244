"""What a learner is: transitions in, action values out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tailorplan.data.observations import Observations, Past
from tailorplan.data.transitions import Transitions
from tailorplan.errors import InputError


class QFunction(ABC):
    """One learner's action values. `q` is all that it must have."""

    @abstractmethod
    def q(self, obs: Observations) -> np.ndarray:
        """(m, A) finite: the return of each action, with the best ones after it."""

    def advantages(self, obs: Observations) -> np.ndarray:
        """(m, A) the same, less any number for each row. Deciding needs no more."""
        return self.q(obs)

    def level(self, obs: Observations) -> np.ndarray:
        """(m,) the value of the best action."""
        return np.nan_to_num(np.where(obs.permitted, self.q(obs), -np.inf).max(1), neginf=0)

    def situate(self, obs: Observations, past: Past) -> Observations:
        """The rows, with whatever it needs of their past beyond the features."""
        return obs


class Duelling(QFunction):
    """Action values that are fitted in two parts, `advantages` and `level`."""

    def q(self, obs: Observations) -> np.ndarray:
        advantages = self.advantages(obs)
        best = np.where(obs.permitted, advantages, advantages.min(1, keepdims=True)).max(1)
        return advantages + (self.level(obs) - best)[:, None]


class Continuation(Protocol):
    """A fit that goes on through the further blocks of a long log, and keeps none of them."""

    def add(self, rows: Transitions) -> None: ...

    def result(self) -> QFunction: ...


@runtime_checkable
class Learner(Protocol):
    """`fit` tries each learner on held-out episodes, and then fits those that it uses to all of them.

    A learner may also have `prepare(rows, seed)`, for what its folds share, which is called first and may
    use every core. It may have `refusal(schema)`, which says why it cannot take a log, or else gives "". One
    whose values only rank the actions, and are no returns, has a `foresight` below 1. Its
    `prior_weight` is the prior mean of its weight in stacking, and by default 0. Learners that name the
    same `family` share work, and are sent to the same worker. A long log comes in blocks, and `fit` gets the
    first; `continuation(fit, rows, seed)` may return a `Continuation`, which gets the others.
    """

    @property
    def name(self) -> str: ...

    def fit(self, rows: Transitions, seed: int) -> QFunction:
        """Anything with `q` will do. `rows.whole` is None unless these rows are a training fold."""


def as_q_function(fitted: Any, name: str) -> QFunction:
    """What the learner `name` returned."""
    if not callable(getattr(fitted, "q", None)):
        raise InputError(
            f"The learner {name!r} returned {fitted!r} from `fit`. Return an object with `q(rows)`."
        )
    return fitted if isinstance(fitted, QFunction) else _Checked(fitted, name)


@dataclass(frozen=True, eq=False)
class _Checked(QFunction):
    """A user's own action values."""

    fitted: Any
    name: str

    def q(self, obs: Observations) -> np.ndarray:
        found = np.asarray(self.fitted.q(obs), float)
        if found.shape != obs.permitted.shape or not np.isfinite(found).all():
            raise InputError(
                f"The learner {self.name!r} must give a finite value for each row and action, of shape "
                f"{obs.permitted.shape}; found shape {found.shape}, "
                f"with {np.sum(~np.isfinite(found))} not finite."
            )
        return found
