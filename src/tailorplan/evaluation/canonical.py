"""A log in a form that depends on neither the order of its rows nor a constant in its rewards."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailorplan.data.fingerprints import hashed
from tailorplan.data.transitions import Transitions
from tailorplan.ingest.log import Log
from tailorplan.off_policy.completion import Completion

_FAR = 100  # times the rewards' range, from which their level would cost single precision its digits


@dataclass(frozen=True, eq=False)
class Canonical:
    given: Log
    order: np.ndarray  # (n,) each episode's position in `given`
    offsets: np.ndarray  # by stage, what was taken off each reward
    source: Log  # in that order, and less the offsets
    seed: int

    @classmethod
    def of(cls, given: Log, seed: int) -> "Canonical":
        """Episodes are sorted by content, and then shuffled, so that any stretch of them is a fair sample."""
        episodes, offsets = given.episodes, _offsets(rows := Transitions(given.schema, given.episodes))
        spells = () if episodes.spell is None else episodes.spell[episodes.last].T
        by_row = hashed(np.zeros(len(rows), np.uint64), episodes.step, episodes.state, episodes.action)
        by_row = hashed(by_row, *np.nan_to_num(episodes.measurements).T)
        content = hashed(np.add.reduceat(by_row, episodes.first), *episodes.contexts.T, episodes.censored)
        keys = (
            rows.case_weight,
            *spells,
            episodes.groups * (episodes.cluster is not None),
            episodes.reward[episodes.last],
        )
        order = np.random.default_rng(0).permutation(np.lexsort((*keys, episodes.returns, content)))
        log = given
        if offsets.any():
            schema = replace(given.schema, space=replace(given.schema.space, reward_range=None))
            log = replace(
                given, schema=schema, episodes=replace(episodes, reward=episodes.reward - offsets[rows.stage])
            )
        return cls(given, order, offsets, _clustered(log.take(order), rows, order), seed)

    @cached_property
    def completion(self) -> Completion:
        return Completion(self.source.schema, self.source.episodes, self.seed)

    @cached_property
    def log(self) -> Log:
        """With pseudo-outcomes for what was censored, which may lie outside a declared range."""
        source, episodes = self.source, self.completion.episodes
        if episodes is source.episodes:
            return source
        schema = replace(source.schema, space=replace(source.schema.space, reward_range=None))
        return replace(source, schema=schema, episodes=episodes)

    @property
    def offset(self) -> float:
        """What was taken off a return."""
        discount = self.log.schema.discount
        if self.log.schema.ongoing:
            return float(self.offsets[0] / (1 - discount))
        return float(self.offsets @ discount ** np.arange(len(self.offsets)))

    @property
    def rewards(self) -> np.ndarray:
        """(m,) as they were given, in the order of `log`."""
        return self.given.episodes.reward[self.given.episodes.rows(self.order)]

    def restored(self, by_episode: np.ndarray) -> np.ndarray:
        """(n,) in the order of `given`."""
        return by_episode[self.order.argsort()]


def _clustered(log: Log, given: Transitions, order: np.ndarray) -> Log:
    """Episodes that got their actions together also share a fold, or a model would fit their shared noise."""
    if given.episodes.cluster is not None or not given.shared_by:
        return log
    group, episodes = given.shared_by[1], given.episodes
    if (group != group[episodes.first][episodes.case]).any():
        return log
    return replace(log, episodes=replace(log.episodes, cluster=group[episodes.first][order]))


def _offsets(rows: Transitions) -> np.ndarray:
    """Where episodes end early, a constant reward favours longer ones, so none is taken off."""
    paid = [each[~np.isnan(each)] for each in (rows.episodes.reward[stage] for stage in rows.stages)]
    if rows.ended.any() or rows.schema.follow_up or not all(map(len, paid)):
        return np.zeros(len(paid))
    levels = np.array([np.median(each) for each in paid])
    return levels * (np.abs(levels) > _FAR * max(map(np.ptp, paid)))
