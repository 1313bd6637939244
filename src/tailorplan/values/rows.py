"""A log's rows with their history, as the learners that read history need them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.history import History
from tailorplan.data.schema import Schema
from tailorplan.data.situations import Situations


@dataclass(frozen=True, eq=False)
class LoggedRows:
    """m rows of n episodes, sorted by episode and step."""

    schema: Schema
    history: History
    episodes: Episodes
    at: Situations
    x: np.ndarray  # (m, f) the history

    @classmethod
    def of(cls, schema: Schema, episodes: Episodes, history: History) -> "LoggedRows":
        at, past = schema.situations(episodes)
        x = history.features(at, past)
        return cls(schema, history, episodes, replace(at, history=x), x)

    def take(self, chosen: np.ndarray) -> "LoggedRows":
        """The episodes picked by a mask or by positions."""
        at = self.at.take(self.episodes.rows(chosen))
        return replace(self, episodes=self.episodes.take(chosen), at=at, x=at.features)

    @cached_property
    def weight(self) -> np.ndarray:
        """(m,) sampling weights."""
        episodes = self.episodes
        return np.ones(len(self.x)) if episodes.weight is None else episodes.weight[episodes.case]

    @cached_property
    def by_step(self) -> list[np.ndarray]:
        """The rows at each step, at least up to the horizon."""
        return self.episodes.by_step(self.history.horizon)

    @cached_property
    def followed(self) -> np.ndarray:
        """(m,) bool: the next row is the same episode's."""
        return self.episodes.followed

    @cached_property
    def final(self) -> np.ndarray:
        """(m,) bool: at the horizon, where nothing that follows counts."""
        return (self.episodes.step == self.history.horizon - 1) & (not self.schema.ongoing)

    @cached_property
    def ended(self) -> np.ndarray:
        """(m,) bool: the episode ended here, before the horizon."""
        return ~self.followed & ~self.final & ~self.episodes.censored[self.episodes.case]

    @property
    def lost(self) -> np.ndarray:
        """(m,) bool: the episode went on, unobserved."""
        return ~self.followed & ~self.final & ~self.ended


def action_columns(n_actions: int) -> np.ndarray:
    """(A, any) each action as inputs: its indicators, and its place in case the actions lie along a scale."""
    indicators = np.eye(n_actions, dtype=np.float32)
    if n_actions <= 2:
        return indicators[:, 1:]
    return np.column_stack([indicators, np.linspace(-1, 1, n_actions, dtype=np.float32)])


def dense_inputs(history: History) -> tuple[np.ndarray, np.ndarray]:
    """In a table of the history and `action_columns`: the present features, and the actions' indicators."""
    indicators = history.n_actions - (history.n_actions <= 2)
    return np.flatnonzero(history.present), history.width + np.arange(indicators)


def action_relevance(n_actions: int) -> np.ndarray:
    """How likely each of `action_columns` is to matter; they sum to 1."""
    return np.ones(n_actions - 1) if n_actions <= 2 else np.append(np.full(n_actions, 0.7 / n_actions), 0.3)
