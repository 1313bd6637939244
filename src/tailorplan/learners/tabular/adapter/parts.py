"""The parts that an estimator yields: a context-free table, and a correction for each context."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.data.tags import saveable
from tailorplan.learners.tabular.adapter.features import Features
from tailorplan.learners.tabular.adapter.shrunk_tables import normalised
from tailorplan.planning.mdps import Steps, Support
from tailorplan.regression.estimator import FittedEstimator, is_classifier

_CHUNK_NUMBERS = 4_000_000
_FLOOR = 0.02  # a correction leaves an outcome at least this share of its context-free probability


@saveable("estimator-outputs")
@dataclass(frozen=True, eq=False)
class Outputs:
    """K numbers for each row: from a classifier, from one regressor, or from a regressor for each."""

    estimators: tuple[FittedEstimator, ...]
    size: int
    classifies: bool

    @classmethod
    def fit(cls, template: Any, x: np.ndarray, y: np.ndarray, weight: np.ndarray, seed: int) -> "Outputs":
        """y (m, K) is one-hot for a classifier."""
        if is_classifier(template):
            targets = [y.argmax(1)]
        elif y.shape[1] > 1 and _takes_many_targets(template):
            targets = [y]
        else:
            targets = list(y.T)
        fitted = tuple(FittedEstimator.fit(template, x, target, seed, weight) for target in targets)
        return cls(fitted, y.shape[1], is_classifier(template))

    def predict(self, x: np.ndarray) -> np.ndarray:
        """(m, K)."""
        if self.classifies:
            return self.estimators[0].probabilities(x, self.size)
        return np.column_stack([estimator.predict(x) for estimator in self.estimators])


@saveable("estimator-correction")
@dataclass(frozen=True, eq=False)
class Correction:
    features: Features
    outputs: Outputs
    resampled: tuple[Outputs, ...]  # fitted to bootstrap samples of the episodes
    share: float  # how much of it held up on held-out episodes; for rewards, times the outputs' unit
    others: tuple[Outputs, ...] = ()  # fitted to further batches of rows, and averaged with `outputs`

    def predict(self, contexts: np.ndarray) -> np.ndarray:
        """(C + 1, K, n) the outputs in each of the features' cells; zeros in the last."""
        n, count = len(contexts), len(self.features.cells[0])
        found = np.zeros(((count + 1) * n, self.outputs.size))
        chunk = max(1, _CHUNK_NUMBERS // self.features.width)
        for first in range(0, count * n, chunk):
            wanted = np.arange(first, min(first + chunk, count * n))
            x = self.features.table(contexts[wanted % n], wanted // n)
            found[wanted] = np.mean([each.predict(x) for each in (self.outputs, *self.others)], 0)
        return found.reshape(count + 1, n, self.outputs.size).transpose(0, 2, 1)

    def draw(self, rng: np.random.Generator) -> "Correction":
        if not self.resampled:
            return self
        return replace(self, outputs=self.resampled[rng.integers(len(self.resampled))], others=())


@saveable("estimator-transitions")
@dataclass(frozen=True, eq=False)
class Transitions:
    """The correction moves probability between K outcomes; an outcome's edges share it as the counts do."""

    support: Support
    counts: np.ndarray  # (H, E) Dirichlet parameters
    outcome: np.ndarray  # (E,) from 0 to K - 1
    correction: Correction | None = None
    tilt: np.ndarray | None = None  # (H, E) in a draw, what multiplies each probability

    @property
    def constant(self) -> bool:
        return self.correction is None and len(self.counts) == 1

    @cached_property
    def context_free(self) -> np.ndarray:
        """(H, E) each edge's context-free probability."""
        return normalised(self.support, self.counts[..., None])[..., 0]

    @cached_property
    def context_free_outcomes(self) -> np.ndarray:
        """(H, S * A, K) each outcome's context-free probability."""
        return self.support.per_pair(
            self.context_free[..., None] * np.eye(self.outcome.max() + 1)[self.outcome]
        )

    def predict(self, contexts: np.ndarray) -> Steps:
        pair, fix = self.support.pair, self.correction
        weights = (self.context_free if self.tilt is None else self.context_free * self.tilt)[..., None]
        if fix is None or fix.share == 0:
            return Steps.of(np.repeat(normalised(self.support, weights), len(contexts), -1), len(weights))
        cell = fix.features.cells[2][:, pair]
        base = self.context_free_outcomes[:, pair, self.outcome, None]
        moved = corrected(base, fix.predict(contexts)[cell, self.outcome], fix.share, fix.outputs.classifies)
        return Steps.of(normalised(self.support, weights / base * moved), len(weights))

    def draw(self, rng: np.random.Generator) -> "Transitions":
        """The bootstrap alone would be sure of a pair seen once or never, so the counts are drawn too."""
        tilt = np.maximum(rng.standard_gamma(self.counts) / self.counts, 1e-12)
        return replace(self, correction=self.correction and self.correction.draw(rng), tilt=tilt)


@saveable("estimator-rewards")
@dataclass(frozen=True, eq=False)
class Rewards:
    """The correction is the same on all edges of a pair, since planning needs only their mean."""

    support: Support
    means: np.ndarray  # (H, E)
    error: np.ndarray  # (S * A,) the standard error of each pair's mean
    correction: Correction | None = None

    @property
    def constant(self) -> bool:
        return self.correction is None and len(self.means) == 1

    def predict(self, contexts: np.ndarray) -> Steps:
        tables, fix = np.repeat(self.means[..., None], len(contexts), -1), self.correction
        if fix is not None and fix.share > 0:
            tables += fix.share * fix.predict(contexts)[fix.features.cells[2][:, self.support.pair], 0]
        return Steps.of(tables, len(tables))

    def draw(self, rng: np.random.Generator) -> "Rewards":
        means = self.means + rng.normal(0, self.error)[self.support.pair]
        return replace(self, means=means, correction=self.correction and self.correction.draw(rng))


def corrected(base: np.ndarray, outputs: np.ndarray, share: float, classifies: bool) -> np.ndarray:
    """Outcomes' probabilities, not yet normalised. A regressor's outputs are differences from `base`."""
    return np.maximum(base + share * (outputs - base if classifies else outputs), _FLOOR * base) * (base > 0)


def _takes_many_targets(template: Any) -> bool:
    from sklearn.utils import get_tags

    # A pipeline's or a search's tags speak only for its last estimator, and a selector may come before it.
    simple = not any(hasattr(value, "fit") for value in template.get_params().values())
    own = type(template).__module__.startswith("sklearn.")
    return simple and own and get_tags(template).target_tags.multi_output
