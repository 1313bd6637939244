"""One policy's scores on one log, from the nuisance estimates that suit both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailorplan.data.transitions import Transitions
from tailorplan.deciding.capacity import Resource
from tailorplan.evaluation.cross_fitting import CrossFitting
from tailorplan.evaluation.nuisances.fitted_q_evaluation import FittedQ
from tailorplan.evaluation.nuisances.tabular import Forecast, TabularEstimates
from tailorplan.evaluation.targets.limited import within_limits
from tailorplan.evaluation.targets.target import Target
from tailorplan.off_policy.doubly_robust import Scorer, Scores, logged_scores
from tailorplan.off_policy.history_test import HistoryTest, check_history
from tailorplan.off_policy.intervals import Contrast, Interval, paired
from tailorplan.off_policy.nuisances import Nuisances
from tailorplan.off_policy.trace import Scored, score


@dataclass(frozen=True, eq=False)
class PolicyEvaluation:
    """The state is assumed Markov, where it may be, unless earlier rows predict the TD residuals."""

    cross_fitting: CrossFitting
    unlimited: list[Target]  # for each repeat, or one for all
    tables: list[TabularEstimates] | None  # for each repeat
    limited: Sequence[Resource] = ()
    learned: bool = False  # inside the folds

    @property
    def rows(self) -> Transitions:
        return self.cross_fitting.rows

    @cached_property
    def targets(self) -> list[Target]:
        """For each repeat."""
        found = [self._within_limits(target) for target in self.unlimited]
        return found * (len(self.cross_fitting.splits) // len(found))

    @cached_property
    def history(self) -> tuple[HistoryTest, ...]:
        """The tests of the Markov property; none if it was never assumed."""
        return check_history(self._markov_scorers[0]) if self._may_be_markov else ()

    @property
    def markov(self) -> bool:
        return self._may_be_markov and not any(test.matters for test in self.history)

    @cached_property
    def policy(self) -> Scored:
        return score(
            self._markov_scorers if self.markov else self._scorers(self._fitted, self.targets), self.learned
        )

    @property
    def marginal(self) -> Scores:
        """By marginal weights, and by the state alone even if the Markov test rejected it."""
        if self.markov or not self._may_be_markov:
            return self.policy.marginal
        scorer = self._markov_scorers[0]
        return scorer.scores(scorer.weights(0.0))[0]

    @cached_property
    def logged(self) -> list[Scores]:
        """The behaviour policy's scores, for each repeat."""
        if not (self._tabular and self.rows.lost.any()):
            return [self._logged(self._reward, split)[0] for split in self.cross_fitting.splits]
        return [self._of_behaviour(each.behaviour)[0] for each in self._tabular]

    @cached_property
    def context_free(self) -> Scored:
        """The best policy that ignores the context, learned out of fold and under the same limits."""
        if self._tabular:
            return score(
                [Scorer(self.cross_fitting.behaviour, each.context_free) for each in self._tabular], True
            )
        targets = [
            self._within_limits(self._fitted.context_free(split)) for split in self.cross_fitting.splits
        ]
        return score(self._scorers(self._fitted, targets), True)

    @property
    def forecast(self) -> Forecast:
        if self._tabular:
            return self._tabular[0].forecast
        return Forecast(self._fitted.at_logged)

    @cached_property
    def possible(self) -> tuple[float, float]:
        """The least and the most that a case can earn."""
        schema = self.cross_fitting.canonical.source.schema
        if schema.follow_up is not None:
            return min(0, schema.sign * schema.follow_up), max(0, schema.sign * schema.follow_up)
        declared = schema.space.reward_range and sorted(
            schema.sign * each for each in schema.space.reward_range
        )
        return possible_sums(self.rows, self.rows.episodes.raw_reward, declared)

    def reported(self, scores: Contrast, among: np.ndarray) -> Interval:
        """A value in the user's units."""
        found = scores.interval(among).within(*self.possible)
        return found.moved(found.value + self.cross_fitting.canonical.offset).signed(self.rows.schema.sign)

    def difference(
        self, ours: Scored, theirs: Sequence[Scores], among: np.ndarray, alpha: float, dependence: float = 0.0
    ) -> Interval:
        """The gain of one policy over another, each of which is held within the possible returns."""
        first, second = (
            each.interval(among).within(*self.possible) for each in (ours.unpaired, Contrast.of(theirs))
        )
        return paired(first, second, ours.against(theirs, dependence).interval(among, alpha), self.possible)

    def other(self, outcome: np.ndarray) -> tuple[list[Scores], list[Scores]]:
        """The policy's and the behaviour's scores for other outcomes (m, J), with the reward's weights."""
        main, split = self.policy.scores[0], self.cross_fitting.splits[0]
        scorer = Scorer(
            self.cross_fitting.behaviour, self._fitted.nuisances(self.targets[0], split, outcome), main.scorer
        )
        return scorer.scores(main.weights), self._logged(outcome, split)

    def under(self, limited: Sequence[Resource]) -> "PolicyEvaluation":
        """The same policy under other limits."""
        return replace(self, limited=limited)

    @property
    def _may_be_markov(self) -> bool:
        return self.rows.has_only_states and self.unlimited[0].markov and not self.rows.schema.follow_up

    @property
    def _tabular(self) -> list[TabularEstimates] | None:
        return self.tables if self.markov else None

    @property
    def _fitted(self) -> FittedQ:
        return self.cross_fitting.by_present if self.markov else self.cross_fitting.by_history

    @property
    def _reward(self) -> np.ndarray:
        return self.rows.episodes.reward[:, None]

    @cached_property
    def _markov_scorers(self) -> list[Scorer]:
        if self.tables is None:
            return self._scorers(self.cross_fitting.by_present, self.targets)
        return [Scorer(self.cross_fitting.behaviour, each.target) for each in self.tables]

    def _scorers(self, source: FittedQ, targets: Sequence[Target]) -> list[Scorer]:
        return [
            Scorer(self.cross_fitting.behaviour, source.nuisances(target, split, self._reward))
            for target, split in zip(targets, self.cross_fitting.splits, strict=False)
        ]

    def _logged(self, outcome: np.ndarray, split: np.ndarray) -> list[Scores]:
        if not self.rows.lost.any():
            return logged_scores(self.cross_fitting.behaviour, outcome)
        return self._of_behaviour(self._fitted.nuisances(None, split, outcome))

    def _of_behaviour(self, nuisances: Nuisances) -> list[Scores]:
        scorer = Scorer(self.cross_fitting.behaviour, nuisances)
        return scorer.scores(scorer.weights(0.0 if self.rows.schema.ongoing else 1.0))

    def _within_limits(self, target: Target) -> Target:
        def flow(candidate: Target) -> np.ndarray:
            source = self.cross_fitting.by_present if self._may_be_markov else self.cross_fitting.by_history
            return self._scorers(source, [candidate])[0].weights(0.0).arriving

        return within_limits(target, self.limited, self.rows, flow) if self.limited else target


def possible_sums(
    rows: Transitions, outcome: np.ndarray, declared: Sequence[float] | None = None
) -> tuple[float, float]:
    """The range of an episode's discounted sum of `outcome` (m,), from each step's as declared or seen."""
    discount, early = rows.schema.discount, ~rows.followed & ~rows.lost
    known = ~np.isnan(outcome)
    seen = [outcome[stage[known[stage]]] if known[stage].any() else outcome[known] for stage in rows.stages]
    ranges = np.array([declared or (each.min(), each.max()) for each in seen])
    if rows.schema.ongoing:
        sums = np.array([ranges[0] / (1 - discount), ranges[0]])[: 1 + early.any()]
    else:
        sums = np.cumsum(ranges * discount ** np.arange(len(ranges))[:, None], axis=0)
        sums = sums[rows.episodes.step[early].min(initial=len(sums) - 1) :]
    return float(sums.min()), float(sums.max())
