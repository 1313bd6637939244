"""A log's episodes with a reward on every row, for learners and estimators that take no gaps."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import Schema
from tailorplan.data.spells import EVENT
from tailorplan.data.transitions import Transitions
from tailorplan.off_policy.behaviour import FOLDS
from tailorplan.off_policy.censored_times import CAUSES, CensoredTimes
from tailorplan.off_policy.missing_outcomes import Missingness
from tailorplan.off_policy.overlap import SELDOM_STAYS
from tailorplan.regression.folds import group_kfold


@dataclass(frozen=True, eq=False)
class Completion:
    """Missing rewards and censored times become pseudo-outcomes. An ongoing log gives only its paid rows."""

    schema: Schema
    given: Episodes
    seed: int

    @cached_property
    def episodes(self) -> Episodes:
        """`given` itself, if nothing is missing."""
        if self.schema.follow_up is not None and self.given.spell is not None:
            return self._with_times(self.schema.follow_up)
        return self._with_rewards() if self.given.unpaid.any() else self.given

    def for_learning(self) -> Episodes:
        """Pseudo-outcomes are noisier, so unpaid rows are left out where the history does not tell which."""
        if not self.given.unpaid.any():
            return self.episodes
        if self.schema.ongoing or not self._missingness.is_predictable:
            return self.given.without_last(self.given.unpaid)
        return self.episodes.without_last(self.given.unpaid & self._missingness.unseen[self.given.last])

    @cached_property
    def times(self) -> CensoredTimes:
        return CensoredTimes(self._rows, self._fold, self.seed)

    def outcome(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(m,) the pseudo-outcomes of another outcome (m,) with gaps, and (m,) the rows that are unseen."""
        if (known := ~np.isnan(column)).all():
            return column, np.zeros(len(column))
        missingness = Missingness(self._rows, known, self._fold, self.seed)
        return missingness.completed(column), missingness.unseen * 1.0

    def paying(self, reward: np.ndarray) -> Episodes:
        """`episodes` with another `reward` (m,), of which a policy is shown none."""
        episodes, zero = self.episodes, np.zeros(len(reward))
        whole = np.column_stack([zero, zero, zero + 1, self._rows.going_on, zero])
        completion = (
            whole if episodes.completion is None else np.column_stack([zero, episodes.completion[:, 1:]])
        )
        return replace(episodes, reward=reward, completion=completion, carried=None)

    @cached_property
    def _rows(self) -> Transitions:
        return Transitions(self.schema, replace(self.given, reward=np.nan_to_num(self.given.reward)))

    @cached_property
    def _fold(self) -> np.ndarray:
        return group_kfold(self.given.groups, FOLDS, np.random.default_rng(self.seed))

    @cached_property
    def _missingness(self) -> Missingness:
        return Missingness(self._rows, ~np.isnan(self.given.reward), self._fold, self.seed)

    def _with_rewards(self) -> Episodes:
        rows, missingness = self._rows, self._missingness
        going_on = (rows.followed | rows.lost) * 1.0
        if rows.ended.any():  # an unpaid row may have been its episode's last
            going_on = missingness.completed(going_on) * ~rows.final
        censoring = [
            ~missingness.known,
            missingness.probability.clip(SELDOM_STAYS),
            going_on,
            missingness.unseen,
        ]
        reward = missingness.completed(self.given.reward)
        return replace(self.given, reward=reward, completion=np.column_stack([self.given.reward, *censoring]))

    def _with_times(self, limit: float) -> Episodes:
        """The first row pays the whole follow-up, and each row loses what an event in it would cut off.

        A competing event never counts in a policy's favour: it ends a time that should be long, and not a
        short one.
        """
        given, sign = self.given, self.schema.sign
        lost, unseen = self.times.time_lost(limit, CAUSES if sign > 0 else (EVENT,))
        completion = np.column_stack([given.reward, self._rows.lost, *self.times.continuation(), unseen])
        weight = given.weight
        if (sampling := self.times.sampling()) is not None:
            weight = sampling * (1 if weight is None else weight)
            weight /= weight.mean()
        reward = sign * (limit * (given.step == 0) - lost)
        return replace(given, reward=reward, completion=completion, weight=weight)
