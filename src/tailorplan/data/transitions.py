"""A log's rows, as every learner and every estimate sees them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from tailorplan.data.episodes import GOING_ON, Episodes
from tailorplan.data.history import COUNT, FIRST, MEAN, SINCE, History
from tailorplan.data.observations import Observations, Past
from tailorplan.data.rules import actions_so_far
from tailorplan.data.sampling import scattered
from tailorplan.data.schema import Schema
from tailorplan.data.shared_actions import shares_actions
from tailorplan.data.units import independent_units

R = TypeVar("R")
_MOST_FEATURES = 96


@dataclass(frozen=True, eq=False)
class Features:
    """Columns of order 1 that were known before each row's action."""

    values: np.ndarray  # (m, f) float32
    relevance: np.ndarray  # (f,) how likely each is to matter; 2 for a column of the context
    past: np.ndarray | bool = False  # (f,) those that come from earlier rows
    columns: np.ndarray | None = None  # (f,) their positions in `Transitions.x`, if they are there

    @cached_property
    def condensed(self) -> "Features":
        """Few enough for a linear model: the principal components, where there are more."""
        if len(self.relevance) <= _MOST_FEATURES:
            return self
        from sklearn.utils.extmath import randomized_svd

        scaled = self.values * np.sqrt(self.relevance / 2, dtype=np.float32)
        sample = scaled[scattered(len(scaled), 5000)]
        axes = randomized_svd(sample - sample.mean(0), _MOST_FEATURES, n_iter=1, random_state=0)[2]
        return Features(scaled @ axes.T, np.full(len(axes), 2.0))


@dataclass(frozen=True, eq=False)
class Transitions:
    """n episodes with m rows, sorted by episode and step.

    A row's features are `x`, and its action and reward are those of `episodes`. It ends in one of four ways:
    it is `followed` by the next row, is `final`, has `ended`, or is `lost`.

    A *stage* holds the rows that share their weights' calibration and their model of the future: those of
    one step, or all rows of an ongoing log.
    """

    schema: Schema
    episodes: Episodes
    scales: History | None = None  # by default learned from these rows
    whole: "Transitions | None" = None  # the rows that these are a training fold of
    places: np.ndarray | None = None  # (m,) their positions there
    _fits: dict[Any, Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.episodes.step)

    def take(self, chosen: np.ndarray) -> "Transitions":
        """The episodes picked by a mask or by positions, as a training fold of these."""
        return Transitions(
            self.schema, self.episodes.take(chosen), self.history, self, self.episodes.rows(chosen)
        )

    def shared(self, fit: Callable[..., R], *arguments: Any) -> R:
        """`fit(self, *arguments)`, done once for all the learners and threads that ask."""
        with self.lock(key := (fit, *arguments)):
            if key not in self._fits:
                self._fits[key] = fit(self, *arguments)
        return self._fits[key]

    def lock(self, key: Any) -> Lock:
        """One for each key."""
        return self._fits.setdefault((Lock, key), Lock())

    @cached_property
    def history(self) -> History:
        return self.scales or History.learn(self.schema, self.episodes)

    @cached_property
    def bare(self) -> Observations:
        """The rows without the features of their past."""
        return self.schema.situations(self.episodes)[0]

    @cached_property
    def past(self) -> Past:
        previous = np.where(np.roll(self.followed, 1), np.arange(len(self)) - 1, -1)
        return Past(previous, self.episodes.action, self.episodes.shown_reward, self.episodes.amount)

    @cached_property
    def obs(self) -> Observations:
        """The rows, with `x` as their features."""
        if self.whole is not None and self.places is not None:
            return self.whole.obs.take(self.places)
        return replace(self.bare, history=self.history.features(self.bare, self.past))

    @property
    def x(self) -> np.ndarray:
        """(m, f) what was known before each row's action."""
        return self.obs.features

    @cached_property
    def unit(self) -> np.ndarray:
        """(n,) codes from 0 of the units that are independent of each other."""
        return independent_units(self.episodes)

    @cached_property
    def case_weight(self) -> np.ndarray:
        """(n,) the sampling weights, with mean 1."""
        weight = self.episodes.weight
        return np.ones(len(self.episodes)) if weight is None else weight / weight.mean()

    @cached_property
    def weight(self) -> np.ndarray:
        """(m,) the same, by row."""
        return self.case_weight[self.episodes.case]

    @cached_property
    def by_step(self) -> list[np.ndarray]:
        """The rows of each step, or of each age in an ongoing log."""
        return self.episodes.by_step(self.schema.space.horizon)

    @cached_property
    def stages(self) -> list[np.ndarray]:
        return [np.arange(len(self))] if self.schema.ongoing else self.by_step

    @cached_property
    def stage(self) -> np.ndarray:
        """(m,) each row's stage."""
        return self.episodes.step * (not self.schema.ongoing)

    @cached_property
    def followed(self) -> np.ndarray:
        """(m,) bool: the next row is the same episode's."""
        return self.episodes.followed

    @cached_property
    def final(self) -> np.ndarray:
        """(m,) bool: at the horizon, where nothing that follows counts."""
        return (self.episodes.step == self.schema.space.horizon - 1) & (not self.schema.ongoing)

    @cached_property
    def ended(self) -> np.ndarray:
        """(m,) bool: the episode ended here, before the horizon."""
        return ~self.followed & ~self.final & ~self.lost

    @cached_property
    def lost(self) -> np.ndarray:
        """(m,) bool: the episode went on, unobserved."""
        episodes, space = self.episodes, self.schema.space
        over = np.append(space.is_terminal, [False, True])[episodes.next_state]  # UNKNOWN, then ENDED
        return ~self.followed & ~over & episodes.censored[episodes.case] & ~self.final

    @cached_property
    def going_on(self) -> np.ndarray:
        """(m,) 1 where the episode goes on, observed or not; or a pseudo-outcome of that."""
        completion = self.episodes.completion
        return (self.followed | self.lost) * 1.0 if completion is None else completion[:, GOING_ON]

    @cached_property
    def moment(self) -> np.ndarray:
        """(m,) what puts the rows of all cases in order: the step, or the calendar of an ongoing log."""
        when = self.episodes.when
        return when if self.schema.ongoing and when is not None else self.episodes.step

    @cached_property
    def followed_up(self) -> np.ndarray:
        """(m,) bool: false for an ongoing log's last period, of which nobody's sequel is known."""
        return (self.moment < self.moment.max()) | (not self.schema.ongoing)

    @cached_property
    def menu(self) -> np.ndarray:
        """(m,) codes of the actions that the rules on the past have left open."""
        if not self.schema.past_rules:
            return np.zeros(len(self), np.int64)
        open_ = self.schema.open_after(*actions_so_far(self.past, len(self.schema.space.actions)))
        return np.unique(np.packbits(open_, axis=1), axis=0, return_inverse=True)[1].ravel()

    def reachable(self, agrees: np.ndarray) -> np.ndarray:
        """(m,) bool: a policy can bring a case to such a `menu`, given the rows (m,) that took its action."""
        size = int(self.menu.max(initial=0)) + 1
        if size == 1:
            return np.ones(len(self), bool)
        kind, going = self.stage * size + self.menu, np.flatnonzero(agrees & self.followed)
        moves, reached = (
            np.unique([kind[going], kind[going + 1]], axis=1),
            np.unique(kind[self.episodes.first]),
        )
        while len(more := np.setdiff1d(moves[1, np.isin(moves[0], reached)], reached)):
            reached = np.append(reached, more)
        return np.isin(kind, reached)

    @cached_property
    def shared_by(self) -> tuple[str, np.ndarray] | None:
        """A column whose groups got their actions at once, and those groups (m,): the coarsest such."""
        episodes, schema = self.episodes, self.schema
        columns = chain(  # one at a time, since each is as long as the log
            (
                (name, cells[episodes.case])
                for name, cells in _codes(schema.encoder.decode(episodes.contexts))
            ),
            _codes(schema.measured.decode(episodes.measurements)),
            _codes({schema.names.step: self.moment if episodes.when is None else episodes.when}),
        )
        rows = np.arange(len(self))
        if episodes.cluster is None:  # an episode's copies share its actions too, and already count as one
            rows = episodes.rows(np.unique(self.unit, return_index=True)[1])
        action, stage = episodes.action[rows], self.stage[rows]
        found = (each for each in columns if shares_actions(each[1][rows], action, stage))
        return min(found, key=lambda each: each[1].max(), default=None)

    @cached_property
    def contexts(self) -> Features:
        """By episode, not by row."""
        x = standardised(self.episodes.contexts).astype(np.float32)
        return Features(x, np.full(x.shape[1], 2.0))

    @cached_property
    def known(self) -> Features:
        """All that was known. An ongoing log's leave out what depends on a case's age."""
        return self._features(np.ones(self.history.width, bool))

    @cached_property
    def present(self) -> Features:
        """What was known, but for the earlier rows."""
        return self._features(self.history.present)

    @property
    def has_only_states(self) -> bool:
        """Whether the state and the context may tell all: nothing is measured, and no rule reads the past."""
        return not (self.schema.measured.width or self.schema.past_rules or self.schema.space.features)

    def at_next_row(self, column: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`column` (m, any) at the next row of each of `rows`; 0 where there is none."""
        after = np.minimum(np.arange(1, len(self) + 1)[rows], len(self) - 1)
        return column[after] * self.followed[rows, None]

    def _features(self, wanted: np.ndarray) -> Features:
        history, wanted = self.history, wanted.copy()
        if self.schema.ongoing:
            aging = np.r_[
                history.actions[:, [COUNT, SINCE]].ravel(), history.series[:, [MEAN, FIRST]].ravel()
            ]
            wanted[[history.fixed, *aging[aging >= 0]]] = False
        values = history.features(self.bare, self.past)
        wanted &= np.ptp(values, axis=0) > 0
        columns = np.flatnonzero(wanted & (history.relevance > 0))
        return Features(values[:, columns], history.relevance[columns], ~history.present[columns], columns)


def _codes(columns: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Each column's name, and codes in the order of its values."""
    for name, cells in columns.items():
        yield name, np.unique(cells.astype(str) if cells.dtype == object else cells, return_inverse=True)[1]


def standardised(features: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and variance 1, cut at four deviations so that no outlier dominates."""
    centred = features - features.mean(0)
    varies = np.ptp(features, axis=0) > 1e-6 * np.abs(features).max(0)
    return np.clip(centred / np.where(varies, centred.std(0), np.inf), -4, 4)
