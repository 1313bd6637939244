"""Action values that read a case's rows so far: a weighted mean of several learners'."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from tailorplan._runtime.blas import one_blas_thread
from tailorplan._runtime.compiling import in_threads
from tailorplan.data.history import History
from tailorplan.data.observations import Observations, Past
from tailorplan.data.schema import Schema
from tailorplan.data.tags import saveable
from tailorplan.data.transitions import Transitions
from tailorplan.learners.action_inputs import action_columns
from tailorplan.learners.action_values import ActionValues, Choice, masked
from tailorplan.learners.model_based.oracles import Oracles
from tailorplan.learners.model_based.step_model import fit_dynamics
from tailorplan.learners.model_based.value_iteration import THOROUGH, plan
from tailorplan.learners.practice import Practice
from tailorplan.learners.protocol import QFunction
from tailorplan.regression.regressor import Regression

_BLOCK = 8192
_CAUTION = 1.5  # standard errors


@saveable("member")
@dataclass(frozen=True, eq=False)
class Wrapped(QFunction):
    """Any action values as a member."""

    learned: ActionValues

    def q(self, obs: Observations) -> np.ndarray:
        values = self.learned.values(obs, untried=True)
        return np.where(obs.permitted, values, self._best(values)[:, None])

    def level(self, obs: Observations) -> np.ndarray:
        return self._best(self.learned.values(obs))

    def _best(self, values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(values.max(1), neginf=0)


@saveable("blend", practice="precedent")
@dataclass(frozen=True, eq=False)
class Ensemble(ActionValues):
    """Its members give the values, and `practice` says which actions the log supports."""

    history: History
    practice: Practice
    members: tuple[QFunction, ...]
    weights: np.ndarray  # (members,) they sum to 1
    reward: Regression  # of the history and then `action_columns`
    errors: np.ndarray  # (A, 1 + present features) the standard errors of a linear fit to each action's value
    tilt: np.ndarray | None = None  # in a draw, the normal errors that were drawn with those scales
    prices: np.ndarray | None = None
    foresight: tuple[QFunction, QFunction] | None = None  # a plan that expects later prices, and one without
    value: Regression | None = None  # of the history, where some member's values are no returns

    @property
    def uses_history(self) -> bool:
        return self.history.remembers

    @property
    def history_features(self) -> History:
        return self.history

    @property
    def by_state(self) -> Any:
        return next((each.learned.table_model for each in self.members if isinstance(each, Wrapped)), None)

    def situate(self, obs: Observations, past: Past) -> Observations:
        obs = replace(obs, history=self.history.features(obs, past))
        for member in self.members:
            obs = member.situate(obs, past)
        return obs

    def values(self, obs: Observations, untried: bool = False) -> np.ndarray:
        def work(part: Observations) -> np.ndarray:
            return self._values(part, self._advantages(part), self.practice.shown(part), untried)

        return _in_blocks(work, obs)

    def penalised(self, obs: Observations) -> np.ndarray:
        def work(part: Observations) -> np.ndarray:
            probabilities = self.practice.probabilities(part)
            values = self._values(part, self._advantages(part), self.practice.shown(part, probabilities))
            return self._penalised(part, values, probabilities)

        return _in_blocks(work, obs)

    def choose(self, obs: Observations) -> Choice:
        def work(part: Observations) -> np.ndarray:
            probabilities = self.practice.probabilities(part)
            shown = self.practice.shown(part, probabilities)
            values = masked(self._advantages(part) + self._drawn_error(part), part.permitted, shown)
            action = self._penalised(part, values, probabilities).argmax(1)
            return np.column_stack(
                [action, shown[np.arange(len(part)), action], self.practice.favourite(probabilities)]
            )

        actions, shown, favourite = _in_blocks(work, obs).T
        return Choice(actions, {"untried action": shown == 0}, favourite)

    def flagged(self, obs: Observations, actions: np.ndarray) -> dict[str, np.ndarray]:
        return {"untried action": ~_in_blocks(self.practice.shown, obs)[np.arange(len(obs)), actions]}

    def favourite(self, obs: Observations) -> np.ndarray:
        return self.practice.favourite(_in_blocks(self.practice.probabilities, obs))

    def immediate(self, obs: Observations) -> np.ndarray:
        columns = action_columns(self.history.n_actions)
        return np.column_stack(
            [self.reward.predict(np.hstack([obs.features, np.tile(c, (len(obs), 1))])) for c in columns]
        )

    def counts(self, obs: Observations) -> tuple[np.ndarray, np.ndarray]:
        return self.practice.counts(obs)

    def offered(self, obs: Observations) -> np.ndarray:
        return np.isfinite(masked(np.zeros(obs.permitted.shape), obs.permitted, self.practice.offered(obs)))

    def drawn_penalised(self, obs: Observations) -> np.ndarray:
        """The draws share the members' work, and the level of the mean."""
        own = np.array([member.advantages(obs) for member in self.members])
        advantages = (self.weights[:, None, None] * own).sum(0)
        values = self._values(obs, advantages, self.practice.shown(obs), untried=True)
        own -= own.mean(2, keepdims=True)
        draws = cast(list[Ensemble], self.fixed_draws)
        moves = [np.tensordot(draw.weights - self.weights, own, 1) + draw._drawn_error(obs) for draw in draws]
        return values + moves - self.price(obs)

    def draws(self, count: int, seed: int) -> list["Ensemble"]:
        """Each has Dirichlet weights on the members, and the sampling error of a linear, model-free fit."""
        return [
            replace(self, weights=rng.dirichlet(2 * self.weights + 1e-3), tilt=rng.normal(0, self.errors))
            for rng in np.random.default_rng(seed).spawn(count)
        ]

    def replanner(self, transitions: Callable[..., Transitions], seed: int) -> Callable[..., "Ensemble"]:
        """The plans with and without prices use common random numbers, so their difference is smooth."""
        rows = transitions(history=self.history)
        with one_blas_thread():
            dynamics = fit_dynamics(rows, Oracles.of(None), seed)
            planned = partial(plan, dynamics, rows, self.practice, THOROUGH, seed)
            free = planned()

        def expecting(prices: np.ndarray) -> Ensemble:
            with one_blas_thread():
                return replace(self, foresight=(planned(prices=prices), free))

        return expecting

    def check_saved(self, schema: Schema) -> None:
        shapes = self.practice.visits.shape, self.weights.shape, self.errors.shape
        if shapes != (
            schema.space.shape,
            (len(self.members),),
            (self.history.n_actions, 1 + self.history.present.sum()),
        ):
            raise ValueError("its ensemble does not match its steps, states and actions")

    @property
    def _weighted(self) -> list[tuple[float, QFunction]]:
        """The members that count. A tabular one is kept with no weight, for `by_state`."""
        return [(w, member) for w, member in zip(self.weights, self.members, strict=True) if w]

    def _advantages(self, obs: Observations) -> np.ndarray:
        return np.sum([w * member.advantages(obs) for w, member in self._weighted], 0)

    def _values(
        self, obs: Observations, advantages: np.ndarray, shown: np.ndarray, untried: bool = False
    ) -> np.ndarray:
        """(m, A) the advantages, shifted so that the best of those `shown` has the members' level."""
        known = masked(advantages, obs.permitted, shown)
        level = (
            self.value.predict(obs.features)
            if self.value
            else sum(w * member.level(obs) for w, member in self._weighted)
        )
        shift = level - np.nan_to_num(known.max(1), neginf=0)
        kept = np.where(obs.permitted, advantages, -np.inf) if untried else known
        return kept + shift[:, None] + self._drawn_error(obs)

    def _penalised(self, obs: Observations, values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """(m, A) from `values`. A close call goes to what is usually done."""
        later = self.foresight[0].advantages(obs) - self.foresight[1].advantages(obs) if self.foresight else 0
        penalty = _CAUTION * self.errors[:, 0] * self.practice.unfamiliarity(probabilities)
        values = values + later - penalty - self.practice.penalty
        return self.practice.restrained(values, probabilities) - self.price(obs)

    def _drawn_error(self, obs: Observations) -> np.ndarray | float:
        if self.tilt is None:
            return 0.0
        return self.tilt[:, 0] + obs.features[:, self.history.present] @ self.tilt[:, 1:].T


def _in_blocks(work: Callable[[Observations], np.ndarray], obs: Observations) -> np.ndarray:
    blocks = [slice(first, first + _BLOCK) for first in range(0, max(len(obs), 1), _BLOCK)]
    return np.concatenate(in_threads(lambda block: work(obs.take(block)), blocks))
