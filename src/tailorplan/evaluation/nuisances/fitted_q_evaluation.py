"""Nuisance estimates by fitted Q evaluation, for a log whose state is not Markov.

Our regressor, or the user's, fits the nonlinear part once: each action's reward, and its return under the
behaviour policy. Those predictions, a judged policy's own values and the features then enter a ridge
regression for each stage, last stage first. So one more policy costs only linear algebra.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from tailorplan._runtime.blas import one_blas_thread
from tailorplan._runtime.compiling import in_threads
from tailorplan.data.transitions import Features
from tailorplan.evaluation.targets.target import Target
from tailorplan.off_policy.behaviour import Behaviour
from tailorplan.off_policy.nuisances import Mixture, Nuisances
from tailorplan.off_policy.probabilities import ROUNDS
from tailorplan.regression.boosting import fit_forest
from tailorplan.regression.columns import commonest
from tailorplan.regression.estimator import FittedEstimator
from tailorplan.regression.regressor import fit_regression

_MOST_ACTIONS = 32
_RIDGE = 30.0  # in rows, for a feature of relevance 1
_LIGHTER = np.array([1, 0.1, 0.01])
_IMPROVEMENTS = 3


@dataclass(frozen=True, eq=False)
class FittedQ:
    behaviour: Behaviour
    features: Features
    regressor: Any = None  # the user's

    @cached_property
    def forecasts(self) -> np.ndarray:
        """(m, A, 1 or 2) out of fold: each action's reward, and any return if the behaviour policy follows.

        Boosted trees fit what the smooth model leaves, and count as far as they lower the held-out loss.
        """
        rows, seed = self.behaviour.rows, self.behaviour.seed
        episodes, width = rows.episodes, len(self.features.relevance)
        x = np.column_stack([self.features.values, episodes.action[:, None] == self._named])
        relevance = np.append(
            self.features.relevance, np.full(len(self._named), max(width, 1) / 2 / len(self._named))
        )
        fold = self.behaviour.fold[episodes.case]
        outcomes = [episodes.reward, self._returns()] if rows.followed.any() else [episodes.reward]
        forecasts = np.empty((*rows.bare.permitted.shape, len(outcomes), 2), np.float32)
        actions, more = (
            (np.arange(forecasts.shape[1])[:, None] == self._named).astype(np.float32),
            self._usual,
        )

        def fit(job: tuple[np.ndarray, int]) -> None:
            held, j = job
            train, test, y = x[~held], x[held], outcomes[j][~held]
            smooth: Any = (
                fit_regression(train, y, relevance=relevance, rounds=ROUNDS, seed=seed)
                if self.regressor is None
                else FittedEstimator.fit(self.regressor, train, y, seed)
            )
            for action, columns in enumerate(actions):
                test[:, width:] = columns
                forecasts[held, action, j, 0] = smooth.predict(test)
            inputs = np.hstack([more[~held], train])
            trees = fit_forest(
                inputs,
                y - smooth.predict(train),
                np.append(np.full(more.shape[1], relevance.max()), relevance),
                seed,
            )
            forecasts[held, :, j, 1] = trees.predict_each(np.hstack([more[held], test[:, :width]]), actions)

        jobs = [(fold == k, j) for k in np.unique(fold) for j in range(len(outcomes))]
        with one_blas_thread():
            list((in_threads if self.regressor is None else map)(fit, jobs))
        smooth, added = forecasts[..., 0], forecasts[..., 1]
        taken = np.arange(len(x)), episodes.action
        left = np.column_stack(outcomes) - smooth[taken]
        weights = ((left * added[taken]).sum(0) / ((added[taken] ** 2).sum(0, float) + 1e-300)).clip(0, 1)
        return smooth + added * weights.astype(np.float32)

    @property
    def _usual(self) -> np.ndarray:
        """(m, any) practice's probabilities. Where it follows a rule, that may mark a jump in the outcome."""
        return self.behaviour.probabilities[:, self._named]

    def nuisances(self, target: Target | None, fold: np.ndarray, outcome: np.ndarray) -> Nuisances:
        """For `outcome` (m, J) under a target, or with None the behaviour policy, out of `fold` (n,)."""
        mixture = None if target is None else target.mixture
        inputs = partial(self._inputs, target)
        if target is None:
            taken = chosen = self._under_practice
        else:
            taken = inputs(self._logged if mixture is None or mixture.logged is None else mixture.logged)
            chosen = inputs(target.action) if mixture is None else _averaged(inputs, mixture)
        before = chosen
        if mixture is not None and mixture.natural is not None:
            chosen = inputs(mixture.natural)
        value, expected, ahead, prior = np.zeros((4, *outcome.shape))
        for rows in filter(len, reversed(self.behaviour.rows.stages)):
            stage = _Stage(self, rows, fold, taken[rows])
            ahead[rows] = stage.ahead(value, outcome)
            fits = stage.fit(outcome, value, ahead, chosen[rows])
            expected[rows], value[rows] = (stage.predict(fits, each[rows]) for each in (taken, chosen))
            prior[rows] = 0 if before is chosen else stage.predict(fits, before[rows])
        action = None if target is None or mixture else target.action
        summaries = before[:, : before.shape[1] - len(self._named) * (target is not None)]
        return Nuisances(
            action,
            outcome,
            value,
            expected,
            ahead,
            np.ones(len(outcome)),
            summaries,
            self.features.condensed,
            mixture,
            None if before is chosen else prior[:, 0],
        )

    @property
    def at_logged(self) -> np.ndarray:
        """(m,) the forecast of each row's reward."""
        return self._inputs(None, self._logged)[:, 0]

    @property
    def _logged(self) -> np.ndarray:
        return self.behaviour.rows.episodes.action

    @property
    def _under_practice(self) -> np.ndarray:
        return np.einsum("ma,mak->mk", self.behaviour.probabilities, self.forecasts)

    def _inputs(self, target: Target | None, action: np.ndarray) -> np.ndarray:
        """(m, any) what a stage's regression reads of each row's `action`. Its name comes last."""
        found = self._of(self.forecasts, action)
        if target is None or target.values is None:
            return found
        return np.insert(
            found, self.forecasts.shape[2], target.values[np.arange(len(action)), action], axis=1
        )

    def context_free(self, fold: np.ndarray) -> Target:
        """By values by stage and state alone, each from the other folds' rewards."""
        all_rows, n_actions = self.behaviour.rows, self.forecasts.shape[1]
        episodes, outcome = all_rows.episodes, all_rows.episodes.reward[:, None]
        penalised, value = np.zeros((len(all_rows), n_actions)), np.zeros(outcome.shape)
        for rows in filter(len, reversed(all_rows.stages)):
            of = partial(self._of, self.forecasts[rows])
            stage, action = _Stage(self, rows, fold, of(episodes.action[rows])), episodes.action[rows]
            state = np.unique(episodes.state[rows], return_inverse=True)[1]
            sizes, tried = np.bincount(state), np.zeros((state.max() + 1, n_actions), bool)
            tried[state, action] = True
            means = np.array(
                [
                    [np.bincount(state, column) / sizes for column in of(np.full(len(rows), a)).T]
                    for a in range(n_actions)
                ]
            )
            ahead = np.zeros(outcome.shape)
            ahead[rows] = stage.ahead(value, outcome)
            for _ in range(_IMPROVEMENTS if all_rows.schema.ongoing else 1):
                fits = stage.fit(outcome, value, ahead, of(action))
                by_state = np.einsum("aks,fk->fsa", means, stage.slopes(fits)[..., 0])
                found = by_state[stage.fold, state]
                found -= ~tried[state] * (np.ptp(found) + 1)
                penalised[rows] = np.where(all_rows.bare.permitted[rows], found, -np.inf)
                action = penalised[rows].argmax(1)
            value[rows] = stage.predict(fits, of(action))
        return Target(penalised.argmax(1), True, priorities=penalised)

    @cached_property
    def _named(self) -> np.ndarray:
        return commonest(self.behaviour.rows.episodes.action, _MOST_ACTIONS)

    def _of(self, predictions: np.ndarray, action: np.ndarray) -> np.ndarray:
        """(m, any) the predictions (m, A, any) of each row's `action`, and which action it is."""
        return np.column_stack([predictions[np.arange(len(action)), action], action[:, None] == self._named])

    def _returns(self) -> np.ndarray:
        """(m,) the logged return from each row on, with a typical one for what was not observed."""
        rows, discount = self.behaviour.rows, self.behaviour.rows.schema.discount
        returns, typical = rows.episodes.reward.copy(), 0.0
        if rows.schema.ongoing:
            typical = returns.mean() / (1 - discount * np.mean(rows.followed | rows.lost))
        for step in filter(len, reversed(rows.by_step)):
            later = returns[np.minimum(step + 1, len(rows) - 1)]
            returns[step] += discount * (rows.followed[step] * later + rows.lost[step] * typical)
            typical = typical if rows.schema.ongoing else returns[step].mean()
        return returns


def _averaged(inputs: Callable[[np.ndarray], np.ndarray], mixture: Mixture) -> np.ndarray:
    pairs = zip(mixture.candidates.T, mixture.shares.T, strict=True)
    return reduce(np.add, (share[:, None] * inputs(action) for action, share in pairs if share.any()))


class _Stage:
    """The ridge regressions of one stage's k rows, one without each fold."""

    def __init__(self, source: FittedQ, rows: np.ndarray, fold: np.ndarray, taken: np.ndarray) -> None:
        """taken (k, any): the inputs that depend on the action, at the logged one."""
        self.behaviour, self.all_rows, self.rows = source.behaviour, source.behaviour.rows, rows
        features = source.features.condensed
        self.fold, self.folds = fold[self.all_rows.episodes.case[rows]], int(fold.max()) + 1
        self.known = features.values[rows] - features.values[rows].mean(0)
        self.centre = taken.mean(0, dtype=float)
        self.scale = np.maximum(taken.std(0, dtype=float), 1e-5 * np.abs(self.centre)) + 1e-300
        self.scale[np.ptp(taken, axis=0) == 0] = np.inf
        self.ridge = np.r_[1e-6, _RIDGE / features.relevance, np.full(taken.shape[1], 2.0)]
        self.x = self._design(taken)

    def ahead(self, value: np.ndarray, outcome: np.ndarray) -> np.ndarray:
        """(k, J) the mean of `value` (m, J) at the next row of an episode that goes on."""
        rows, kept = self.all_rows, self.all_rows.followed[self.rows]
        later = rows.at_next_row(value, self.rows)
        if rows.schema.ongoing or not rows.lost[self.rows].any():
            return later
        return self._each(self._solved(self.x, later, kept * 1.0), self.x)

    def fit(
        self, outcome: np.ndarray, value: np.ndarray, ahead: np.ndarray, chosen: np.ndarray
    ) -> np.ndarray:
        """(folds, p, J) the coefficients of Q. In an ongoing log they are least-squares TD's fixed point."""
        rows, discount = self.all_rows, self.all_rows.schema.discount
        if rows.schema.ongoing:
            net = self.x - discount * rows.at_next_row(self._design(chosen))
            return self._solved(net, outcome, self.behaviour.observed, 1 - discount)
        later = (
            rows.at_next_row(value, self.rows)
            + (rows.going_on - rows.followed)[self.rows, None] * ahead[self.rows]
        )
        return self._solved(self.x, outcome[self.rows], np.ones(len(later))) + discount * self._later(later)

    def predict(self, fits: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """(k, J) out of fold, at the action with the inputs `chosen`."""
        return self._each(fits, self._design(chosen))

    def slopes(self, fits: np.ndarray) -> np.ndarray:
        """(folds, any, J) the coefficients of the inputs that depend on the action, on their own scales."""
        return fits[:, -len(self.scale) :] / self.scale[:, None]

    def _later(self, value: np.ndarray) -> np.ndarray:
        """The coefficients for the next row's `value` (k, J), with the penalty of least held-out error.

        It is mostly far less noisy than a reward, and what the penalty takes is lost again at each stage.
        """
        fits = self._solved(self.x, value, np.ones(len(value)), _LIGHTER[:, None, None, None])
        return min(fits, key=lambda fit: np.sum((self._each(fit, self.x) - value)[:, 0] ** 2))

    def _design(self, by_action: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(by_action)), self.known, (by_action - self.centre) / self.scale])

    def _solved(self, net: np.ndarray, y: np.ndarray, weight: np.ndarray, shrink: Any = 1.0) -> np.ndarray:
        def without_each_fold(right: np.ndarray) -> np.ndarray:
            parts = np.array([(self.x[k].T * weight[k]) @ right[k] for k in self._members])
            return parts.sum(0) - parts

        return np.linalg.solve(without_each_fold(net) + shrink * np.diag(self.ridge), without_each_fold(y))

    def _each(self, fits: np.ndarray, x: np.ndarray) -> np.ndarray:
        fitted = np.empty((len(x), fits.shape[2]))
        for members, fit in zip(self._members, fits, strict=True):
            fitted[members] = x[members] @ fit
        return fitted

    @cached_property
    def _members(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.fold == k) for k in range(self.folds)]
