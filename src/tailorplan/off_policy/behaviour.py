"""The behaviour policy behind a log: the probabilities of its actions, and of staying under observation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.data import propensities
from tailorplan.data.episodes import CUT, STAY
from tailorplan.data.observations import Observations
from tailorplan.data.tags import saveable
from tailorplan.data.transitions import Transitions, standardised
from tailorplan.off_policy.probabilities import MOST_ROWS, ChoiceModel, Choices, among_open, least_probability
from tailorplan.regression.columns import indicators
from tailorplan.regression.folds import group_kfold
from tailorplan.regression.stacked import log_shares

FOLDS = 3
_MOST_LABELS = 12
_QUICK_ROWS = 8_000  # in one fit
_MARKOV_ROWS = 4000  # or one for each episode


@saveable("behaviour-policy")
@dataclass(frozen=True, eq=False)
class BehaviourPolicy:
    """What practice would do at any row."""

    model: ChoiceModel  # its cells are states and stages
    columns: np.ndarray  # the history's features that it reads

    def probabilities(self, obs: Observations) -> np.ndarray:
        """(m, A)."""
        x = obs.features[:, self.columns] if len(self.columns) else obs.contexts[:, :0]
        return self.model.probabilities(
            x, obs.state, obs.step.clip(max=self.model.shares.shape[1] - 1), obs.permitted
        )


@dataclass(frozen=True, eq=False)
class MarkovBehaviour:
    """The behaviour policy given only the step, state and context: a cell's odds times a case's."""

    by_cell: np.ndarray  # (H, S, A) logarithms, float32
    by_case: np.ndarray  # (n, A) likewise

    def table(self, cases: np.ndarray, permitted: np.ndarray) -> np.ndarray:
        """(H, S, A, k) probabilities for k cases, with `permitted` (S, A, k or 1)."""
        tilt = np.where(permitted, self.by_case[cases].T, np.float32(-100))
        return np.exp(log_shares(self.by_cell[..., None] + tilt, axis=2))


@dataclass(frozen=True, eq=False)
class Behaviour:
    """Logged propensities are used. Missing ones, and the censoring, are estimated out of `fold`."""

    rows: Transitions
    fold: np.ndarray  # (n,)
    seed: int
    classifier: Any = None  # the user's, for the propensities
    quick: bool = False  # fit to fewer rows, and only to the cells' shares if a quick fit does no better

    @classmethod
    def of(cls, rows: Transitions, seed: int) -> "Behaviour":
        """A quick one, with folds of its own."""
        return cls(
            rows, group_kfold(rows.episodes.groups, FOLDS, np.random.default_rng(seed)), seed, quick=True
        )

    @cached_property
    def treatment(self) -> int | None:
        """The action whose probability the log's column holds, in place of the logged action's."""
        return propensities.treatment_of(self.rows.episodes)

    @cached_property
    def contradicted(self) -> bool:
        """Whether the logged propensities cannot be true, and are replaced."""
        return not self._by_complement and (
            self.treatment is not None or propensities.contradicted(self.rows.episodes)
        )

    @cached_property
    def estimated(self) -> np.ndarray:
        """(m,) bool: the propensity is an estimate."""
        return np.isnan(self.rows.episodes.propensity) | self.contradicted

    @property
    def _by_complement(self) -> bool:
        """With two actions, the treatment's probability tells the other's."""
        return self.treatment is not None and len(self.rows.schema.space.actions) == 2

    @cached_property
    def fitted(self) -> tuple[BehaviourPolicy, np.ndarray]:
        """Our model of the actions, and its probabilities (m, A) out of fold."""
        known = self.rows.known
        model, probabilities = self._cross_fit(self._actions, known.values, known.relevance)
        return BehaviourPolicy(model, np.asarray(known.columns)[: None if model.folds else 0]), probabilities

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(m, A) each action's estimated probability."""
        rows, actions = self.rows, self._actions
        if self.estimated.any() or not rows.has_only_states:
            found = self.fitted[1]
            if self.classifier is not None:
                theirs = actions.by_classifier(rows.known.values, self.classifier, self.seed)
                found = actions.stacked(theirs, found)
            return actions.calibrated(found)
        scores = (
            self.markov.by_cell[rows.stage, rows.episodes.state] + self.markov.by_case[rows.episodes.case]
        )
        return among_open(np.exp(log_shares(scores)), actions.open)

    @cached_property
    def propensity(self) -> np.ndarray:
        """(m,) the logged action's probability, logged or else estimated."""
        return self.propensity_by(self.probabilities)

    def propensity_by(self, probabilities: np.ndarray) -> np.ndarray:
        """(m,) the same, with the estimates from `probabilities` (m, A)."""
        episodes = self.rows.episodes
        guess = np.maximum(probabilities[np.arange(len(probabilities)), episodes.action], self.floor)
        given = episodes.propensity
        if self._by_complement:
            given = np.where(episodes.action == self.treatment, given, (1 - given).clip(self.floor))
        return np.where(self.estimated, guess, given)

    @cached_property
    def plateaus(self) -> tuple[float, float]:
        """For a rule with exceptions: the probability of an exception, and that of the rule's action."""
        ranked = np.sort(self.probabilities, axis=1)
        return float(np.median(ranked[:, -2:][:, 0])), float(np.median(ranked[:, -1]))

    @property
    def floor(self) -> float:
        return least_probability(len(self.rows.schema.space.actions))

    def probability_of(self, action: np.ndarray) -> np.ndarray:
        """(m,) the estimated probability of each row's `action`; 0 for -1."""
        return self.probabilities[np.arange(len(action)), action] * (action >= 0)

    @cached_property
    def markov(self) -> MarkovBehaviour:
        contexts, actions = self.rows.contexts, self._actions
        by_case = np.zeros((len(contexts.values), actions.shape[2]), np.float32)
        if width := len(contexts.relevance):
            x, relevance = actions.inputs(contexts.values[self.rows.episodes.case], contexts.relevance)
            in_a_typical_cell = np.tile(x[:, width:].mean(0), (len(by_case), 1))
            sample = np.random.default_rng(0).permutation(len(x))[: max(len(by_case), _MARKOV_ROWS)]
            fit = actions.fit(x, relevance, sample, self.seed)
            tilted = fit.probabilities(np.column_stack([contexts.values, in_a_typical_cell])) + 1e-9
            by_case[:] = np.log(tilted / tilted.mean(0))
        return MarkovBehaviour(np.log(actions.shares()).swapaxes(0, 1).astype(np.float32), by_case)

    @cached_property
    def stay(self) -> np.ndarray:
        """(m,) the probability that an episode which goes on is still observed at its next step."""
        rows, episodes = self.rows, self.rows.episodes
        stay, whole = np.ones(len(rows)), rows.followed_up
        if episodes.completion is not None:  # first it must not be censored within the row
            stay, whole = episodes.completion[:, STAY].copy(), episodes.completion[:, CUT] == 0
        going = np.flatnonzero((rows.followed | rows.lost) & whole)
        if not rows.lost[going].any():
            return stay
        latest = episodes.next_state if (episodes.next_state[going] >= 0).all() else episodes.state
        choices = Choices(
            (len(rows.stages), len(rows.schema.space.states), 2),
            rows.stage[going],
            latest[going],
            np.ones((len(going), 2), bool),
            rows.followed[going].astype(int),
            self.fold[episodes.case[going]],
        )
        known = rows.present if rows.schema.ongoing else rows.known  # a history would leak the date
        taken, paid = indicators(episodes.action[going], _MOST_LABELS), episodes.shown_reward[going, None]
        x = np.column_stack([known.values[going], taken, standardised(paid)]).astype(np.float32)
        relevance = np.append(known.relevance, np.full(taken.shape[1] + 1, 2.0))
        stay[going] *= choices.calibrated(self._cross_fit(choices, x, relevance)[1])[:, 1]
        return np.maximum(stay, least_probability(2))

    @cached_property
    def observed(self) -> np.ndarray:
        """(m,) weights that make the rows whose next row is known stand for all."""
        return ~self.rows.lost * self.rows.followed_up / np.where(self.rows.followed, self.stay, 1)

    def _cross_fit(
        self, choices: Choices, x: np.ndarray, relevance: np.ndarray
    ) -> tuple[ChoiceModel, np.ndarray]:
        if self.quick and not choices.depend_on(x, relevance, self.seed):
            return choices.by_cell()
        return choices.cross_fit(x, relevance, self.seed, _QUICK_ROWS if self.quick else MOST_ROWS)

    @cached_property
    def _actions(self) -> Choices:
        rows, episodes = self.rows, self.rows.episodes
        _, n_states, n_actions = rows.schema.space.shape
        open_ = rows.bare.permitted | (episodes.action[:, None] == np.arange(n_actions))
        shape = n_states, len(rows.stages), n_actions
        return Choices(shape, episodes.state, rows.stage, open_, episodes.action, self.fold[episodes.case])
