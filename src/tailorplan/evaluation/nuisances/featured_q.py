"""Fitted Q evaluation where actions are amounts or items: the forecasts are functions of their features."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailorplan._runtime.blas import one_blas_thread
from tailorplan._runtime.compiling import in_threads
from tailorplan.data.sampling import scattered
from tailorplan.evaluation.nuisances.fitted_q_evaluation import FittedQ
from tailorplan.evaluation.targets.target import Target
from tailorplan.learners.featured.surface import Surface, fit_surface
from tailorplan.off_policy.featured_behaviour import AmountBehaviour, FeaturedBehaviour
from tailorplan.off_policy.nuisances import Nuisances
from tailorplan.regression.columns import commonest

_MOST_FEATURES, _MOST_CANDIDATES, _SAMPLE = 16, 200, 500


@dataclass(frozen=True, eq=False)
class FeaturedQ(FittedQ):
    behaviour: FeaturedBehaviour

    def nuisances(self, target: Target | None, fold: np.ndarray, outcome: np.ndarray) -> Nuisances:
        if target is not None and target.mixture is None:
            behaviour, whole = self.behaviour, np.ones((len(target.action), 1))
            if isinstance(behaviour, AmountBehaviour) and target.amounts is not None:
                mixture = behaviour.stated(target.amounts[:, None], whole)
            else:
                mixture = behaviour.mixture(behaviour.of_positions(target.action)[:, None], whole)
            target = replace(target, mixture=mixture)
        return super().nuisances(target, fold, outcome)

    def context_free(self, fold: np.ndarray) -> Target:
        """At each stage, the one of the commonest actions whose forecast return is the best on average."""
        rows, x = self.behaviour.rows, self.features.values
        candidates, action = commonest(rows.episodes.action, _MOST_CANDIDATES), np.empty(len(rows), np.int64)
        priorities = (
            np.full(rows.bare.permitted.shape, -np.inf) if len(rows.schema.space.actions) <= 2000 else None
        )
        for held, fits in self._surfaces:
            for stage in filter(len, rows.stages):
                sample = stage[scattered(len(stage), _SAMPLE)]
                means = fits[-1].q(x[sample], self.behaviour.features.values[candidates]).mean(0)
                own = stage[held[stage]]
                values = np.where(rows.bare.permitted[np.ix_(own, candidates)], means, -np.inf)
                action[own] = candidates[values.argmax(1)]
                if priorities is not None:
                    priorities[np.ix_(own, candidates)] = values
        return Target(action, False, priorities=priorities)

    @cached_property
    def _surfaces(self) -> list[tuple[np.ndarray, list[Surface]]]:
        """For each fold, its rows, and the other folds' fits of the reward and of any return."""
        rows, x, taken = self.behaviour.rows, self.features.values, self.behaviour.features_of(self._logged)
        outcomes = [rows.episodes.reward, self._returns()] if rows.followed.any() else [rows.episodes.reward]
        fold, options = self.behaviour.fold[rows.episodes.case], self.features.relevance

        def fit(held: np.ndarray) -> tuple[np.ndarray, list[Surface]]:
            weight = rows.weight * ~held
            return held, [
                fit_surface(x, taken, y, weight, relevance=options, seed=self.behaviour.seed)
                for y in outcomes
            ]

        with one_blas_thread():
            return list(in_threads(fit, [fold == k for k in np.unique(fold)]))

    @cached_property
    def _named(self) -> np.ndarray:
        return np.arange(min(self.behaviour.features.values.shape[1], _MOST_FEATURES))

    @property
    def _logged(self) -> np.ndarray:
        return self.behaviour.logged

    @property
    def _under_practice(self) -> np.ndarray:
        return self._inputs(None, self.behaviour.usual)[:, : -len(self._named)]

    def _inputs(self, target: Target | None, action: np.ndarray) -> np.ndarray:
        features = self.behaviour.features_of(action)
        found = np.empty((len(action), len(self._surfaces[0][1])))
        for held, fits in self._surfaces:
            found[held] = np.column_stack(
                [fit.at(self.features.values[held], features[held]) for fit in fits]
            )
        return np.hstack([found, features[:, self._named]])
