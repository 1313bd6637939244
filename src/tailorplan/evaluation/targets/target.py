"""What is judged."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.observations import Observations
from tailorplan.data.schema import Schema
from tailorplan.off_policy.nuisances import Mixture

_MOST_NUMBERS = 8_000_000


@dataclass(frozen=True, eq=False)
class ByState(ABC):
    """Says what a policy would do for a log's cases in states that they did not reach."""

    schema: Schema
    episodes: Episodes
    states: np.ndarray  # (S,) the position in `schema` of each state of the log that is judged

    @abstractmethod
    def actions(self, obs: Observations, case: np.ndarray) -> np.ndarray:
        """(k,) at made-up rows of the episodes `case`; -1 for none."""

    def table(self, cells: np.ndarray, cases: np.ndarray, default: np.ndarray) -> np.ndarray:
        """(H, S, k) the actions of k cases in the `cells` (H, S), and elsewhere `default` (H, S, k)."""
        table, (steps, states), episodes = default.copy(), np.nonzero(cells), self.episodes
        parts = 1 + len(cases) * len(steps) * episodes.contexts.shape[1] // _MOST_NUMBERS
        for part in filter(len, np.array_split(np.arange(len(cases)), parts)):
            place, cell = np.repeat(part, len(steps)), np.tile(np.arange(len(steps)), len(part))
            case, state, nothing = cases[place], self.states[states[cell]], np.empty((len(cell), 0))
            permitted = self.schema.permitted(episodes.eligible[case], state, nothing)
            obs = Observations(
                episodes.contexts[case], episodes.eligible[case], state, steps[cell], permitted, nothing
            )
            open_ = np.flatnonzero(permitted.any(1))
            action = self.actions(obs.take(open_), case[open_])
            named = open_[action >= 0]
            table[steps[cell[named]], states[cell[named]], place[named]] = action[action >= 0]
        return table


@dataclass(frozen=True, eq=False)
class Target:
    """A policy or a rule, as an action for each of a log's m rows."""

    action: np.ndarray  # (m,) -1 for one that the log does not know
    markov: bool  # it reads no earlier row
    by_state: ByState | None = None
    values: np.ndarray | None = None  # (m, A) finite: what it expects of each action
    priorities: np.ndarray | None = None  # (m, A) what it ranks the cases by, if it has to keep to limits
    substituted: int = 0  # rows with one possible action, which stands in for the rule's
    stand_ins: np.ndarray | None = None  # those actions
    mixture: Mixture | None = None  # where it gives a distribution, of which `action` is a typical draw
    amounts: np.ndarray | None = None  # (m,) as stated, of which `action` is only the nearest on the grid

    def decides_as(self, other: "Target") -> bool:
        if self.mixture is None or other.mixture is None:
            exact = self.amounts is not None or other.amounts is not None
            ours, theirs = (np.asarray(each.amounts if exact else each.action) for each in (self, other))
            return self.mixture is other.mixture and np.array_equal(ours, theirs)
        return all(
            np.array_equal(vars(self.mixture)[n], vars(other.mixture)[n]) for n in ("candidates", "shares")
        )
