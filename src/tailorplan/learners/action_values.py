"""The seam: what deciding, exploring, explaining, evaluating and serving know of a learned model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.data.history import History
from tailorplan.data.observations import Observations, Past
from tailorplan.data.transitions import Transitions
from tailorplan.errors import InputError

_DRAWS = 16


@dataclass(frozen=True, eq=False)
class Choice:
    """An action for each of m rows."""

    actions: np.ndarray  # (m,)
    flagged: dict[str, np.ndarray] = field(default_factory=dict)  # {flag: (m,) bool}; a later one prevails
    favourite: np.ndarray | None = None  # that of `ActionValues`, where choosing has found it anyway


class ActionValues(ABC):
    """An action-value function: rows in, (m, A) out. A row's answer never depends on the other rows.

    `values` and `draws` are all that a new way to get action values must have.
    """

    prices: np.ndarray | None = None
    """(T, A) what deciding charges for limited actions at each step; the last holds from then on."""

    @abstractmethod
    def values(self, obs: Observations, untried: bool = False) -> np.ndarray:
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

    @property
    def history_features(self) -> History | None:
        """What `situate` makes each row's `history` with, if anything."""
        return None

    @property
    def table_model(self) -> Any:
        """The tabular `Model` that these values themselves are, or None. Untyped, as `Model` imports this."""
        return None

    @property
    def by_state(self) -> Any:
        """The tabular `Model` that these values are or have as a member, or None."""
        return self.table_model

    def situate(self, obs: Observations, past: Past) -> Observations:
        """The rows as the other methods need them: with their `history`, if that is used."""
        return obs

    def penalised(self, obs: Observations) -> np.ndarray:
        """(m, A) the values less a penalty for uncertainty, and less `price`. Decisions go by these."""
        return self.values(obs) - self.price(obs)

    def choose(self, obs: Observations) -> Choice:
        """The action of highest penalised value."""
        return Choice(self.penalised(obs).argmax(1))

    def flagged(self, obs: Observations, actions: np.ndarray) -> dict[str, np.ndarray]:
        """The flags of `choose`, for a caller that has found the best `actions` (m,) from `penalised`."""
        return {}

    def favourite(self, obs: Observations) -> np.ndarray:
        """(m,) the action that logged practice clearly favours at each row, or -1."""
        return np.full(len(obs), -1)

    def usual(self, obs: Observations) -> np.ndarray:
        """(m,) practice's usual amount, where actions are amounts; else -1."""
        return np.full(len(obs), -1)

    def among(self, candidates: np.ndarray) -> "ActionValues":
        """The same for other items, with these features (A, g)."""
        raise InputError("This policy cannot take another catalogue. Fit one to a log of these items.")

    def immediate(self, obs: Observations) -> np.ndarray:
        """(m, A) the part of each value that is expected at this step; NaN if that is not modelled."""
        return np.full(obs.permitted.shape, np.nan)

    def next_states(self, obs: Observations, actions: np.ndarray, u: np.ndarray) -> np.ndarray | None:
        """(m,) the state that each uniform number `u` draws, or S for the end; None if not modelled."""
        return None

    def counts(self, obs: Observations) -> tuple[np.ndarray, np.ndarray]:
        """(m, A) twice: the training rows with this row's state and each action, at any step and at this."""
        return (np.ones(obs.permitted.shape, np.int64),) * 2

    def offered(self, obs: Observations) -> np.ndarray:
        """(m, A) the permitted actions, less those that the data shows to belong to other steps."""
        return obs.permitted

    def drawn_penalised(self, obs: Observations) -> np.ndarray:
        """(draws, m, A) the values less `price` in each of a fixed set of draws, also of untried actions."""
        return np.stack([draw.values(obs, untried=True) for draw in self.fixed_draws]) - self.price(obs)

    @cached_property
    def fixed_draws(self) -> Sequence["ActionValues"]:
        return self.draws(_DRAWS, 0)

    def price(self, obs: Observations) -> np.ndarray:
        """(m, A) what `penalised` charges for each action at the row's own step."""
        if self.prices is None:
            return np.broadcast_to(0.0, obs.permitted.shape)
        return self.prices.take(obs.step, 0, mode="clip")

    def priced(self, prices: np.ndarray) -> "ActionValues":
        """The same with these `prices`. One that plans should also expect to pay them at later steps."""
        return replace(self, prices=prices)  # type: ignore[type-var]  # a dataclass with that field

    def replanner(
        self, transitions: Callable[..., Transitions], seed: int
    ) -> Callable[[np.ndarray], "ActionValues"] | None:
        """A slow function from prices (T, A) to values that expect to pay them at later steps.

        None where `priced` does all that can be done. `transitions(history=...)` gives the log's rows.
        """
        return None

    def demand(self, obs: Observations, steps: int) -> Callable[[np.ndarray], np.ndarray]:
        """A quick function from prices (steps, A) to the share of each step's cases that get each action.

        obs: a sample of a log's rows. By default they stand for the rows that the policy will meet.
        """
        penalised, step = self.penalised(obs) + self.price(obs), obs.step.clip(max=steps - 1)

        def shares(prices: np.ndarray) -> np.ndarray:
            counts = np.zeros(prices.shape)
            np.add.at(counts, (step, (penalised - prices[step]).argmax(1)), 1)
            return counts / counts.sum(1, keepdims=True).clip(1)

        return shares


def masked(values: np.ndarray, permitted: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """`values` (m, A) with -inf for actions that are not permitted, or untried where a tried one is."""
    if not tried.all():
        known = permitted & tried
        permitted = np.where(known.any(1, keepdims=True), known, permitted)
    return np.where(permitted, values, -np.inf)
