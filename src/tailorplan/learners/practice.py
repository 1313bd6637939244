"""What the log shows of each action: the behaviour policy, its support, and how far a policy may leave it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailorplan.data.history import History
from tailorplan.data.observations import Observations, Past
from tailorplan.data.tags import saveable
from tailorplan.data.transitions import Transitions
from tailorplan.learners.action_values import masked
from tailorplan.off_policy.behaviour import BehaviourPolicy
from tailorplan.off_policy.probabilities import among_open
from tailorplan.regression.classifier import Classifier

CLEAR = 3.0
"""The odds by which practice must favour one action over all the others, for that to be a clear choice."""
_DUE = 8  # rows that a step should have had of an action, before its absence is significant
_RARE = 0.004  # a behaviour probability below which a case is not shown to get an action,
_RARE_SHARE = 0.03  # if it is also below this share of the action's overall rate
_SELDOM = 0.3  # of an even share


def clear_favourite(probabilities: np.ndarray) -> np.ndarray:
    """(m,) the one of several open actions that practice clearly favours, or -1."""
    first = probabilities.max(1)
    clear = (first > CLEAR * (1 - first)) & (np.count_nonzero(probabilities, axis=1) > 1)
    return np.where(clear, probabilities.argmax(1), -1)


@saveable("precedent")
@dataclass(frozen=True, eq=False)
class Practice:
    visits: np.ndarray  # (H, S, A) training rows
    behaviour: BehaviourPolicy | Classifier  # format 2 has a classifier of the history
    spread: float  # of the rewards
    chances: np.ndarray | None = None  # (H + S, A) the rows where each action was open, by step and state
    reach: float | None = None  # the longest odds of practice that a policy may go against, if cautious
    margin: float = 0.0  # by which the actions within reach are taken to beat the others
    rarest: float = 0.0  # the least probability of an action within reach

    @classmethod
    def of(cls, rows: Transitions, behaviour: BehaviourPolicy) -> "Practice":
        episodes, (horizon, n_states, _) = rows.episodes, rows.schema.space.shape
        chances = [
            np.r_[
                np.bincount(episodes.step[open_], None, horizon),
                np.bincount(episodes.state[open_], None, n_states),
            ]
            for open_ in rows.bare.permitted.T
        ]
        visits = episodes.visits(rows.schema.space.shape)
        return cls(visits, behaviour, float(rows.history.rewards.spread[0]), np.array(chances).T)

    @cached_property
    def totals(self) -> np.ndarray:
        """(A,) training rows."""
        return self.visits.sum((0, 1))

    @property
    def penalty(self) -> np.ndarray:
        """(A,) a small-sample penalty, so that the noise in a few rows does not decide."""
        return self.spread * (2 + 20 / self.totals.clip(1)) / self.totals.clip(1)

    def counts(self, obs: Observations) -> tuple[np.ndarray, np.ndarray]:
        return self.visits.sum(0)[obs.state], self.visits[
            np.minimum(obs.step, len(self.visits) - 1), obs.state
        ]

    def probabilities(self, obs: Observations) -> np.ndarray:
        """(m, A) under the behaviour policy."""
        if isinstance(self.behaviour, BehaviourPolicy):
            return self.behaviour.probabilities(obs)
        return self.behaviour.probabilities(obs.features)[:, : self.visits.shape[2]]

    def offered(self, obs: Observations) -> np.ndarray:
        """(m, A) false for an action that the row's step or state lacks beyond chance, as stages do."""
        by_step, by_state = self._lacking
        return ~(by_step.take(obs.step, 0, mode="clip") | by_state[obs.state])

    def shown(self, obs: Observations, probabilities: np.ndarray | None = None) -> np.ndarray:
        """(m, A) whether the log shows each action for such a row. Give its `probabilities`, if at hand."""
        probabilities = self.probabilities(obs) if probabilities is None else probabilities
        return self.offered(obs) & self.supported(probabilities)

    def supported(self, probabilities: np.ndarray) -> np.ndarray:
        """(m, A) false where practice all but never takes an action that it takes elsewhere."""
        return probabilities >= np.where(
            self._shares > 0, np.minimum(_RARE, _RARE_SHARE * self._shares), np.inf
        )

    def open(self, obs: Observations, probabilities: np.ndarray | None = None) -> np.ndarray:
        """(m, A) what to add to action values before the best is taken: 0, or -inf."""
        return masked(np.zeros(obs.permitted.shape), obs.permitted, self.shown(obs, probabilities))

    def within_reach(self, probabilities: np.ndarray) -> np.ndarray:
        """(m, A) the actions that the evidence lets the policy take.

        The usual ones, which are nearly as likely as the likeliest, always are. Against any other, the odds
        are those of the usual ones against the rest, or longer if it is among the rarest of the rest.
        """
        if self.reach is None:
            return np.ones(probabilities.shape, bool)
        first = probabilities.max(1, keepdims=True)
        others = np.count_nonzero(probabilities, axis=1)[:, None] - 1
        usual = probabilities * min(CLEAR, self.reach) >= first
        mass = (probabilities * usual).sum(1, keepdims=True)
        return usual | (
            (mass <= self.reach * (1 - mass).clip(1e-6))
            & (first <= self.reach * others * probabilities)
            & (probabilities >= self.rarest)
        )

    def restrained(self, penalised: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """(m, A) with the actions beyond reach put behind the best one within it. They stay as fallbacks."""
        within = self.within_reach(probabilities)
        best = np.where(within, penalised, -np.inf).max(1, keepdims=True)
        return np.where(within | np.isneginf(best), penalised, np.minimum(penalised, best) - self.margin)

    def favourite(self, probabilities: np.ndarray) -> np.ndarray:
        """(m,) as `clear_favourite`; -1 throughout for a policy with no caution."""
        return np.full(len(probabilities), -1) if self.reach is None else clear_favourite(probabilities)

    def unfamiliarity(self, probabilities: np.ndarray) -> np.ndarray:
        """(m, A) how far an action's standard error in such a row exceeds a usual one, in units of its own.

        It is 0 unless the action is seldom taken there.
        """
        usual = np.sqrt(self._shares / (_SELDOM / len(self._shares)))
        return (np.sqrt(self._shares / probabilities.clip(_RARE)) - np.maximum(usual, 1)).clip(0)

    def for_model(self, rows: Transitions) -> "TabularPractice | None":
        """None where practice has no clear favourite, and leaves every action within reach."""
        assert isinstance(self.behaviour, BehaviourPolicy)
        if self.behaviour.model.folds:
            return TabularPractice(self, rows.history, True)
        shares, state = self.behaviour.model.shares, np.flatnonzero(self.visits.any((0, 2)))
        allowed = rows.schema.allowed[state].repeat(shares.shape[1], 0)
        probabilities = among_open(shares[state].reshape(allowed.shape), allowed)
        restrains = bool((allowed & ~self.within_reach(probabilities)).any())
        favours = (clear_favourite(probabilities) >= 0).any()
        # The model has the visits, so only their totals are kept.
        brief = replace(self, visits=self.totals[None, None], chances=None)
        return TabularPractice(brief, None, restrains) if restrains or favours else None

    @cached_property
    def _shares(self) -> np.ndarray:
        return self.totals / self.totals.sum()

    @cached_property
    def _lacking(self) -> list[np.ndarray]:
        rows = np.vstack([self.visits.sum(1), self.visits.sum(0)])
        chances = rows.sum(1, keepdims=True) if self.chances is None else self.chances
        due = chances * self.totals / chances[: len(self.visits)].sum(0).clip(1)
        return np.split((rows == 0) & (due > _DUE), [len(self.visits)])


@saveable("tabular-practice")
@dataclass(frozen=True, eq=False)
class TabularPractice:
    """Practice for a model of states, which tells by itself what each step and state lacks."""

    practice: Practice
    history: History | None  # where practice depends on the context
    restrains: bool  # False if it changes no decision

    def probabilities(self, obs: Observations) -> np.ndarray:
        """(m, A)."""
        if self.history is not None:
            gaps = np.full((len(obs), len(self.history.measurements.knee)), np.nan)
            obs = replace(obs, measurements=obs.measurements if obs.measurements.size else gaps)
            obs = replace(obs, history=self.history.features(obs, Past.unknown(len(obs))))
        return self.practice.probabilities(obs)

    def favourite(self, obs: Observations) -> np.ndarray:
        return self.practice.favourite(self.probabilities(obs))

    def supported(self, obs: Observations) -> np.ndarray:
        """(m, A) false for an action that such a context all but never got."""
        return obs.permitted if self.history is None else self.practice.supported(self.probabilities(obs))

    def restrained(self, penalised: np.ndarray, obs: Observations) -> np.ndarray:
        probabilities = self.probabilities(obs)
        if self.history is not None:
            penalised = masked(penalised, np.isfinite(penalised), self.practice.supported(probabilities))
        return self.practice.restrained(penalised, probabilities)
