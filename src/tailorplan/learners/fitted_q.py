"""Boosted fitted Q-iteration (Tosatto and others, 2017): trees are added while the Bellman targets move.

A shorter effective horizon than the true one trades bias for variance (Jiang and others, 2015). The horizon
grows in stages, and each stage goes on from the trees of the one before, so all cost little more than one.
"""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.observations import Observations
from tailorplan.data.tags import saveable
from tailorplan.data.transitions import Transitions
from tailorplan.learners.action_inputs import action_columns
from tailorplan.learners.protocol import QFunction
from tailorplan.learners.shared_nuisances import nuisances_of
from tailorplan.regression.boosting import Forest, Grower


@saveable("boosted-q")
@dataclass(frozen=True, eq=False)
class BoostedQ(QFunction):
    shared: Forest  # of the history and then `action_columns`
    own: tuple[Forest, ...]  # for each action, of the history
    intercept: float

    def q(self, obs: Observations) -> np.ndarray:
        shared = self.shared.predict_each(obs.features, action_columns(len(self.own))).astype(float)
        return self.intercept + shared + np.column_stack([each.predict(obs.features) for each in self.own])


@dataclass(frozen=True)
class Boosting:
    """A round adds trees that the actions share, and a small one for each action that needs it."""

    stages: tuple[tuple[float, int], ...] = ((0.0, 12), (0.8, 14), (1.0, 16))  # foresight, and rounds
    further_rounds: int = 40  # for a block of a long log, times its share of the rows so far
    rate: float = 0.15
    shrinkage: float = 10.0  # in rows, for a leaf
    shared_trees: int = 2
    shared_evidence: float = 1.0  # low, since an interaction shows only below a split that gains little
    sampled: float = 0.6  # of the rows and of the inputs, for a shared tree
    own_leaves: int = 4
    own_evidence: float = 6.0


@dataclass(frozen=True)
class FittedQ:
    name: str
    foresight: float  # multiplies the discount: 0 is myopic. It is one of the stages'.
    boosting: Boosting = Boosting()
    family: str = "boosting"

    def fit(self, rows: Transitions, seed: int) -> BoostedQ:
        return rows.shared(_Iteration, self.boosting, seed).up_to(self.foresight)

    def continuation(self, fit: BoostedQ, rows: Transitions, seed: int) -> "_FurtherRounds":
        return _FurtherRounds(self, fit, len(rows), seed)


@dataclass
class _FurtherRounds:
    """Stochastic gradient boosting (Friedman, 2002), with each block as the next sample.

    A block's rounds follow its share of the rows so far, so the trees grow far more slowly than the log.
    """

    learner: FittedQ
    fit: BoostedQ
    seen: int
    seed: int

    def add(self, rows: Transitions) -> None:
        config, self.seen = self.learner.boosting, self.seen + len(rows)
        if rounds := round(config.further_rounds * len(rows) / self.seen):
            self.fit = _Iteration(rows, config, self.seed).after(self.fit, self.learner.foresight, rounds)

    def result(self) -> BoostedQ:
        return self.fit


class _Iteration:
    """One run on some rows, taken only as far as it is asked."""

    def __init__(self, rows: Transitions, config: Boosting, seed: int) -> None:
        history, nuisances = rows.history, nuisances_of(rows, seed)
        self.rows, self.config, self.censoring_weight = rows, config, nuisances.censoring_weight
        self.x, self.actions = np.asfortranarray(rows.x), action_columns(history.n_actions)
        self.bias = np.asfortranarray(nuisances.open - nuisances.practice.penalty, np.float32)
        relevance = np.where(history.present, history.relevance.max(), history.relevance)
        self.grower = Grower(
            np.hstack([rows.x, self.actions[rows.episodes.action]]),
            np.append(relevance, np.full(self.actions.shape[1], relevance.max())),
            config.shared_evidence,
            seed,
            lambda_l2=config.shrinkage,
            bagging_fraction=config.sampled,
            bagging_freq=1,
            feature_fraction=config.sampled,
        )
        self.places = [np.flatnonzero(rows.episodes.action == a) for a in range(history.n_actions)]
        small = {"num_leaves": config.own_leaves, "lambda_l2": config.shrinkage}
        self.growers = [
            Grower(rows.x[own], relevance, config.own_evidence, seed, **small) for own in self.places
        ]
        self.q, self.intercept = np.zeros(self.bias.shape, np.float32, "F"), 0.0
        self.shared, self.own = list[Forest](), [list[Forest]() for _ in self.places]
        self.done: dict[float, BoostedQ] = {}

    def up_to(self, foresight: float) -> BoostedQ:
        with self.rows.lock(self):
            for stage, rounds in self.config.stages:
                if stage <= foresight and stage not in self.done:
                    for _ in range(rounds):
                        self._round(stage)
                    self.done[stage] = self._so_far()
        return self.done[foresight]

    def after(self, fit: BoostedQ, foresight: float, rounds: int) -> BoostedQ:
        """Go on from a fit to other rows."""
        self.q[:], self.intercept = fit.q(self.rows.obs) - fit.intercept, fit.intercept
        self.shared, self.own = [fit.shared], [[each] for each in fit.own]
        for _ in range(rounds):
            self._round(foresight)
        return self._so_far()

    def _so_far(self) -> BoostedQ:
        return BoostedQ(Forest.joined(self.shared), tuple(map(Forest.joined, self.own)), self.intercept)

    def _round(self, foresight: float) -> None:
        rows, q, each = self.rows, self.q, np.arange(len(self.q))
        weight = rows.weight * (self.censoring_weight if foresight and self.censoring_weight.any() else 1)
        weight /= weight.mean()
        ahead = np.roll(q[each, (q + self.bias).argmax(1)].astype(float) + self.intercept, -1)
        target = rows.episodes.reward + foresight * rows.schema.discount * rows.followed * ahead

        def errors() -> np.ndarray:
            return self.intercept - target + q[each, rows.episodes.action]

        self.intercept -= float(np.mean(weight * errors()))
        if not (spread := float(np.sqrt(np.mean(weight * errors() ** 2)))):
            return
        for _ in range(self.config.shared_trees):
            self.shared.append(
                self.grower.grow(weight * errors() / spread, weight, self.config.rate * spread)
            )
            q += self.shared[-1].predict_each(self.x, self.actions)
        slope = weight * errors() / spread
        for a, (grower, own) in enumerate(zip(self.growers, self.places, strict=True)):
            if len(tree := grower.grow(slope[own], weight[own], self.config.rate * spread)):
                self.own[a].append(tree)
                q[:, a] += tree.predict(self.x)
