"""Try candidates on episodes that they have not seen, and settle their blend and its caution."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan.data.transitions import Transitions
from tailorplan.learners.baselines import FixedAction, Imitation
from tailorplan.learners.critic import Critic, Gain
from tailorplan.learners.ensemble import Wrapped
from tailorplan.learners.opinions import Opinions
from tailorplan.learners.outcome import Candidate, Outcome
from tailorplan.learners.practice import CLEAR, Practice, clear_favourite
from tailorplan.learners.protocol import Learner, QFunction, as_q_function
from tailorplan.learners.shared_nuisances import nuisances_of
from tailorplan.learners.stacking import Stacking
from tailorplan.learners.trial_folds import Fold, folds_of
from tailorplan.off_policy.probabilities import least_probability


@dataclass(frozen=True)
class Choosing:
    stacking: Stacking = field(default_factory=Stacking)
    trace: float = 0.5  # of the returns that compare candidates
    practice_trace: float = 0.2  # of those that compare a policy with practice
    convincing: float = 3.0  # standard errors
    least_reach: float = 1.5  # odds that are a toss-up, whatever the evidence

    def reach(self, evidence: float) -> float:
        """The longest odds that a policy may go against: 3 with no evidence, and 21 once it convinces."""
        return max(CLEAR * 7 ** min(evidence / self.convincing, 2) ** 3, self.least_reach)


@dataclass(frozen=True, eq=False)
class Chosen:
    """What came of a trial of k candidates on m rows."""

    fits: dict[int, QFunction]  # of those that have a weight, to all the rows
    weights: np.ndarray  # (k,) they sum to 1
    practice: Practice  # with its reach
    opinions: Opinions
    outcome: Outcome


@dataclass(frozen=True, eq=False)
class Trial:
    learners: Sequence[Learner]
    rows: Transitions
    seed: int
    threaded: bool
    config: Choosing = Choosing()

    def run(self, cautious: bool) -> Chosen:
        """Without `cautious`, practice is no guide, and the policy takes its best guess."""
        critic = None
        if folds := folds_of(self.rows, self.seed):
            opinions = self._held_out(folds)
            fits, weights = self._contest(opinions)
            borne_out = weights / max(weights.sum(), 1)
            critic = opinions.critic(borne_out, False, self.config.practice_trace, self.seed)
        else:
            fits, weights = self._fits(self._prior), self._prior
            opinions = self._opinions(fits, self.rows)
        weights, practice = weights / weights.sum(), opinions.nuisances.practice
        favourite = clear_favourite(opinions.nuisances.probabilities)
        evidence = critic.promised_gain(opinions.blended(weights), favourite).z if critic else 0.0
        if cautious:
            margin = np.sqrt(np.mean(opinions.blended(weights)[np.isfinite(opinions.nuisances.open)] ** 2))
            practice = replace(
                practice, reach=self.config.reach(evidence), margin=float(margin or practice.spread)
            )
            practice = self._without_rare_actions(practice, opinions, weights, critic)
        return Chosen(
            fits, weights, practice, opinions, self._outcome(opinions, weights, practice, critic, evidence)
        )

    def _without_rare_actions(
        self, practice: Practice, opinions: Opinions, weights: np.ndarray, critic: Critic | None
    ) -> Practice:
        """Actions too rare for an estimate to judge need evidence of their own, against the next best."""
        wary = replace(practice, rarest=2 * least_probability(len(practice.totals)))
        if critic is None:
            return wary
        rare = opinions.nuisances.probabilities < wary.rarest
        next_best = opinions.policy(weights, wary)
        promised = np.where(
            rare | (np.arange(rare.shape[1]) == next_best[:, None]), opinions.blended(weights), -np.inf
        )
        return practice if critic.promised_gain(promised, next_best).z > self.config.convincing else wary

    @property
    def _blendable(self) -> np.ndarray:
        """(k,) bool. The baselines are only rivals of the blend, unless there is nothing else."""
        found = np.array([not isinstance(each, Imitation | FixedAction) for each in self.learners])
        return found | ~found.any()

    @property
    def _prior(self) -> np.ndarray:
        prior = np.array([getattr(each, "prior_weight", 0.0) for each in self.learners])
        prior = prior if prior.any() else self._blendable * 1.0
        return prior / prior.sum()

    def _held_out(self, folds: list[Fold]) -> Opinions:
        tested = np.any([fold.held_out for fold in folds], 0)
        rows, own = self.rows if tested.all() else self.rows.take(tested), dict[int, np.ndarray]()
        q = np.empty((len(self.learners), *nuisances_of(rows, self.seed).open.shape))
        for learner in self.learners:
            getattr(learner, "prepare", lambda *_: None)(self.rows, self.seed)

        def work(job: tuple[int, Fold]) -> None:
            k, fold = job
            fit, here = self._fit(k, fold.training), fold.held_out[tested][rows.episodes.case]
            q[k, here] = fit.q(at := fit.situate(rows.obs, rows.past).take(here))
            if isinstance(fit, Wrapped) and self._blendable.sum() == 1:
                own.setdefault(k, np.zeros(len(rows), np.int64))[here] = fit.learned.choose(at).actions

        in_threads(work, [(k, fold) for k in range(len(self.learners)) for fold in folds], self.threaded)
        return Opinions(rows, nuisances_of(rows, self.seed), q, self._far_sighted, own)

    def _opinions(self, fits: dict[int, QFunction], rows: Transitions) -> Opinions:
        """On rows that they were fitted to. A candidate with no fit has none."""
        nuisances = nuisances_of(rows, self.seed)
        q = np.zeros((len(self.learners), *nuisances.open.shape))
        for k, fit in fits.items():
            q[k] = fit.q(fit.situate(rows.obs, rows.past))
        return Opinions(rows, nuisances, q, self._far_sighted, {})

    @property
    def _far_sighted(self) -> np.ndarray:
        return np.array([getattr(each, "foresight", 1) == 1 for each in self.learners])

    def _contest(self, opinions: Opinions) -> tuple[dict[int, QFunction], np.ndarray]:
        """The blend, unless one candidate's own policy does clearly better than the blend's.

        Returns add back later regrets, which depend on the weights, so the stacking is done twice. A
        newcomer, which nothing favoured beforehand, stays only if the policy is the better for it. A fit to
        all the rows is a new fit, so what it claims is then weighed too.
        """
        config, weights, several = self.config, self._prior, self._blendable.sum() > 1
        claims, alone = config.stacking.claims(opinions), np.eye(len(weights))
        for _ in range(1 + several):
            critic = opinions.critic(weights / max(weights.sum(), 1), True, config.trace, self.seed)
            weights = config.stacking.weights(critic, opinions, claims, self._prior, self._blendable)
        for k in np.argsort(weights)[:-1]:
            if weights[k] and not self._prior[k] and np.count_nonzero(weights) > 1:
                without = config.stacking.weights(
                    critic, opinions, claims, self._prior, (weights > 0) & (alone[k] == 0)
                )
                if critic.gain(opinions.policy(weights), opinions.policy(without)).value <= 0:
                    weights = without
        blended = opinions.policy(weights)
        evidence = [critic.gain(opinions.policy(each), blended).z for each in alone]
        weights = alone[np.argmax(evidence)] if max(evidence) > config.convincing else weights
        fits = self._fits(weights)
        for k, fit in fits.items():
            if getattr(fit, "epsilon_soft", False):  # the true gaps are nearly 0, so others add only noise
                return fits, alone[k]
        if len(fits) > 1:
            claims = np.maximum(claims, config.stacking.claims(self._opinions(fits, opinions.rows)))
            weights = config.stacking.weights(critic, opinions, claims, self._prior, weights > 0)
        return fits, weights

    def _fits(self, weights: np.ndarray) -> dict[int, QFunction]:
        used = np.flatnonzero(weights).tolist()
        fits = in_threads(lambda k: self._fit(k, self.rows), used, self.threaded)
        return dict(zip(used, fits, strict=True))

    def _fit(self, k: int, rows: Transitions) -> QFunction:
        return as_q_function(self.learners[k].fit(rows, self.seed), self.learners[k].name)

    def _outcome(
        self,
        opinions: Opinions,
        weights: np.ndarray,
        practice: Practice,
        critic: Critic | None,
        evidence: float,
    ) -> Outcome:
        """A gain is evident only if departures paid.

        Just following a model of practice has a cost that no log shows: where it errs, its action is not
        taken.
        """
        free, actions = opinions.policy(weights), opinions.policy(weights, practice)
        gains = [Gain(np.nan, np.inf)] * (len(weights) + 1)
        if critic is not None:
            policies = [*map(opinions.policy, np.eye(len(weights))), actions]
            by_habit = critic.gain(opinions.usual)
            gains = [critic.gain(each, opinions.usual) + by_habit for each in policies]
        evident = bool(evidence > self.config.convincing and gains[-1].z > 2)
        candidates = (
            Candidate(each.name, gain.value, gain.error, weight)
            for each, gain, weight in zip(self.learners, gains, weights.tolist(), strict=False)
        )
        departs, restrained = (
            float(np.average(actions != each, weights=opinions.rows.weight))
            for each in (opinions.usual, free)
        )
        return Outcome(tuple(candidates), gains[-1].value, gains[-1].error, evident, departs, restrained)
