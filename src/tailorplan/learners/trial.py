"""Try candidates on episodes that they have not seen, and set their stacking weights and the caution."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from tailorplan.data.transitions import Transitions
from tailorplan.learners.baselines import FixedAction, Imitation
from tailorplan.learners.critic import Critic, Gain
from tailorplan.learners.jobs import Jobs
from tailorplan.learners.outcome import Candidate, Outcome
from tailorplan.learners.practice import CLEAR, Practice, clear_favourite
from tailorplan.learners.predictions import Predictions
from tailorplan.learners.protocol import Learner, QFunction
from tailorplan.learners.shared_nuisances import nuisances_of
from tailorplan.learners.stacking import Stacking
from tailorplan.learners.trial_folds import Fold, folds_of
from tailorplan.off_policy.probabilities import least_probability


@dataclass(frozen=True)
class Choosing:
    stacking: Stacking = field(default_factory=Stacking)
    trace: float = 0.5  # of the returns that compare candidates
    practice_trace: float = 0.2  # of those that compare a policy with practice
    significant: float = 3.0  # standard errors
    least_reach: float = 1.5  # odds so near to even that they need no evidence
    most_folds: int = 2

    def reach(self, evidence: float) -> float:
        """The longest odds that a policy may go against: 3 with no evidence, and 21 if significant."""
        return max(CLEAR * 7 ** min(evidence / self.significant, 2) ** 3, self.least_reach)


@dataclass(frozen=True, eq=False)
class Chosen:
    """What came of a trial of k candidates on m rows."""

    fits: dict[int, QFunction]  # of those that have a weight, to all the rows
    weights: np.ndarray  # (k,) they sum to 1
    practice: Practice  # with its reach
    predictions: Predictions
    outcome: Outcome


@dataclass(frozen=True, eq=False)
class Trial:
    learners: Sequence[Learner]
    rows: Transitions
    seed: int
    threaded: bool
    config: Choosing = Choosing()
    n_jobs: int | None = 1

    def run(self, cautious: bool) -> Chosen:
        """Without `cautious`, practice is no guide, and the policy takes its best guess."""
        critic = None
        if folds := folds_of(self.rows, self.seed)[: self.config.most_folds]:
            predictions = self._held_out(folds)
            fits, weights = self._stack(predictions)
            shrunk = weights / max(weights.sum(), 1)
            critic = predictions.critic(shrunk, False, self.config.practice_trace, self.seed)
        else:
            fits, weights = self._fits(self._prior), self._prior
            predictions = self._in_sample(fits, self.rows)
        weights, practice = weights / weights.sum(), predictions.nuisances.practice
        favourite = clear_favourite(predictions.nuisances.probabilities)
        evidence = critic.promised_gain(predictions.stacked(weights), favourite).z if critic else 0.0
        if cautious:
            margin = np.sqrt(
                np.mean(predictions.stacked(weights)[np.isfinite(predictions.nuisances.open)] ** 2)
            )
            practice = replace(
                practice, reach=self.config.reach(evidence), margin=float(margin or practice.spread)
            )
            practice = self._without_rare_actions(practice, predictions, weights, critic)
        return Chosen(
            {k: fit for k, fit in fits.items() if weights[k]},
            weights,
            practice,
            predictions,
            self._outcome(predictions, weights, practice, critic, evidence),
        )

    def _without_rare_actions(
        self, practice: Practice, predictions: Predictions, weights: np.ndarray, critic: Critic | None
    ) -> Practice:
        """Actions too rare for an estimate to judge need evidence of their own, against the next best."""
        restricted = replace(practice, rarest=2 * least_probability(len(practice.totals)))
        if critic is None:
            return restricted
        rare = predictions.nuisances.probabilities < restricted.rarest
        next_best = predictions.policy(weights, restricted)
        promised = np.where(
            rare | (np.arange(rare.shape[1]) == next_best[:, None]), predictions.stacked(weights), -np.inf
        )
        return (
            practice if critic.promised_gain(promised, next_best).z > self.config.significant else restricted
        )

    @property
    def _stackable(self) -> np.ndarray:
        """(k,) bool. Baselines are only compared with a lone learner, but imitation may join several."""
        learns = np.array([not isinstance(each, Imitation | FixedAction) for each in self.learners])
        if learns.sum() > 1:
            return np.array([not isinstance(each, FixedAction) for each in self.learners])
        return learns | ~learns.any()

    @property
    def _prior(self) -> np.ndarray:
        prior = np.array([getattr(each, "prior_weight", 0.0) for each in self.learners])
        prior = prior if prior.any() else self._stackable * 1.0
        return prior / prior.sum()

    def _held_out(self, folds: list[Fold]) -> Predictions:
        tested = np.any([fold.held_out for fold in folds], 0)
        rows, own = self.rows if tested.all() else self.rows.take(tested), dict[int, np.ndarray]()
        q = np.empty((len(self.learners), *nuisances_of(rows, self.seed).open.shape))
        for (k, fold), found in self._jobs.held_out(len(folds), self._stackable.sum() == 1).items():
            here = folds[cast(int, fold)].held_out[tested][rows.episodes.case]
            q[k, here] = found.q
            if found.actions is not None:
                own.setdefault(k, np.zeros(len(rows), np.int64))[here] = found.actions
        return Predictions(rows, nuisances_of(rows, self.seed), q, self._gives_returns, own)

    def _in_sample(self, fits: dict[int, QFunction], rows: Transitions) -> Predictions:
        """On rows that they were fitted to. A candidate with no fit has none."""
        nuisances = nuisances_of(rows, self.seed)
        q = np.zeros((len(self.learners), *nuisances.open.shape))
        for k, fit in fits.items():
            q[k] = fit.q(fit.situate(rows.obs, rows.past))
        return Predictions(rows, nuisances, q, self._gives_returns, {})

    @property
    def _gives_returns(self) -> np.ndarray:
        return np.array([getattr(each, "foresight", 1) == 1 for each in self.learners])

    def _stack(self, predictions: Predictions) -> tuple[dict[int, QFunction], np.ndarray]:
        """The stacking weights, unless one candidate's own policy clearly beats the ensemble's.

        Returns add back later regrets, which depend on the weights, so the stacking is done twice. A
        candidate with no prior weight stays only if it improves the held-out policy. The fits to all the
        rows are new ones, so their extrapolation errors are then charged too.
        """
        config, weights, several = self.config, self._prior, self._stackable.sum() > 1
        extrapolation, alone = config.stacking.extrapolation(predictions), np.eye(len(weights))
        for _ in range(1 + several):
            critic = predictions.critic(weights / max(weights.sum(), 1), True, config.trace, self.seed)
            weights = config.stacking.weights(
                critic, predictions, extrapolation, self._prior, self._stackable
            )
        for k in np.argsort(weights)[:-1]:
            if weights[k] and not self._prior[k] and np.count_nonzero(weights) > 1:
                without = config.stacking.weights(
                    critic, predictions, extrapolation, self._prior, (weights > 0) & (alone[k] == 0)
                )
                if critic.gain(predictions.policy(weights), predictions.policy(without)).value <= 0:
                    weights = without
        stacked = predictions.policy(weights)
        evidence = [critic.gain(predictions.policy(each), stacked).z for each in alone]
        weights = alone[np.argmax(evidence)] if max(evidence) > config.significant else weights
        fits = self._fits(weights)
        for k, fit in fits.items():
            if getattr(fit, "epsilon_soft", False):  # the true gaps are nearly 0, so others add only noise
                return fits, alone[k]
        if len(fits) > 1:
            extrapolation = np.maximum(
                extrapolation, config.stacking.extrapolation(self._in_sample(fits, predictions.rows))
            )
            weights = config.stacking.weights(critic, predictions, extrapolation, self._prior, weights > 0)
        return fits, weights

    def _fits(self, weights: np.ndarray) -> dict[int, QFunction]:
        return self._jobs.fits(np.flatnonzero(weights).tolist())

    @property
    def _jobs(self) -> Jobs:
        return Jobs(self.learners, self.rows, self.seed, self.threaded, self.n_jobs)

    def _outcome(
        self,
        predictions: Predictions,
        weights: np.ndarray,
        practice: Practice,
        critic: Critic | None,
        evidence: float,
    ) -> Outcome:
        """A gain is evident only if departures paid.

        Just following a model of practice has a cost that no log shows: where it errs, its action is not
        taken.
        """
        free, actions = predictions.policy(weights), predictions.policy(weights, practice)
        gains = [Gain(np.nan, np.inf)] * (len(weights) + 1)
        if critic is not None:
            policies = [*map(predictions.policy, np.eye(len(weights))), actions]
            usual_gain = critic.gain(predictions.usual)
            gains = [critic.gain(each, predictions.usual) + usual_gain for each in policies]
        evident = bool(evidence > self.config.significant and gains[-1].z > 2)
        candidates = (
            Candidate(each.name, gain.value, gain.error, weight)
            for each, gain, weight in zip(self.learners, gains, weights.tolist(), strict=False)
        )
        departs, restrained = (
            float(np.average(actions != each, weights=predictions.rows.weight))
            for each in (predictions.usual, free)
        )
        return Outcome(tuple(candidates), gains[-1].value, gains[-1].error, evident, departs, restrained)
