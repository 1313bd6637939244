"""Fit an estimator to all steps, states and actions at once, and keep as much of it as validates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailorplan.learners.tabular.adapter.features import MAX_NUMBERS, Features
from tailorplan.learners.tabular.adapter.parts import Correction, Outputs, Rewards, Transitions, corrected
from tailorplan.learners.tabular.adapter.shrunk_tables import context_free_counts, context_free_rewards
from tailorplan.learners.tabular.model import Part
from tailorplan.learners.tabular.oracle import CONTEXT_FREE, Fitted, Rows, Validation
from tailorplan.regression.estimator import check_estimator, check_regressor, is_classifier, name_of, stages
from tailorplan.regression.folds import group_kfold

_MIN_ROWS = 20
_ENOUGH_HELD_OUT = 5_000
_RESAMPLES = 4
_SHARES = np.arange(21) / 20

Loss = Callable[[np.ndarray, np.ndarray, float], np.ndarray]
"""Each held-out row's loss, given their mask, the estimator's outputs for them and its share."""
Task = Callable[[np.ndarray], tuple[np.ndarray, Loss]]
"""From the rows' weights in a fit, the estimator's targets (m, K) and the loss of that fit."""


@dataclass(frozen=True, eq=False)
class EstimatorOracle:
    """A scikit-learn regressor, or for transitions a classifier. Every fit starts afresh."""

    estimator: Any

    def __post_init__(self) -> None:
        check_estimator(self.estimator)

    def fit_transitions(self, rows: Rows, seed: int, warm: Part | None = None) -> Fitted:
        outcome, classifies = rows.outcomes(), is_classifier(self.estimator)
        taken = outcome[rows.edge]

        def task(weight: np.ndarray) -> tuple[np.ndarray, Loss]:
            context_free = Transitions(rows.support, context_free_counts(rows, weight), outcome)
            base = context_free.context_free_outcomes[rows.step, rows.pair]
            within = context_free.context_free[rows.step, rows.edge] / base[np.arange(len(base)), taken]

            def loss(held: np.ndarray, outputs: np.ndarray, share: float) -> np.ndarray:
                probabilities = corrected(base[held], outputs, share, classifies)
                return -np.log(
                    within[held]
                    * probabilities[np.arange(len(probabilities)), taken[held]]
                    / probabilities.sum(1)
                )

            return np.eye(base.shape[1])[taken] - (0 if classifies else base), loss

        part = Transitions(rows.support, context_free_counts(rows, rows.weight), outcome)
        correction, validation = self._correct(rows, seed, task)
        return Fitted(replace(part, correction=correction), validation)

    def fit_rewards(self, rows: Rows, seed: int, warm: Part | None = None) -> Fitted:
        check_regressor(self.estimator)
        means, fitted = context_free_rewards(rows, rows.weight)
        # Targets in units of the noise let one set of an estimator's settings suit any unit of reward.
        noise = float(np.std(rows.reward - fitted)) if len(fitted) else 0.0
        unit = noise or 1.0

        def task(weight: np.ndarray) -> tuple[np.ndarray, Loss]:
            left = rows.reward - context_free_rewards(rows, weight)[1]

            def loss(held: np.ndarray, outputs: np.ndarray, share: float) -> np.ndarray:
                return (left[held] - share * unit * outputs[:, 0]) ** 2

            return left[:, None] / unit, loss

        correction, validation = self._correct(rows, seed, task)
        count = np.bincount(rows.pair, minlength=len(rows.support.offsets) - 1)
        spread = (float(np.std(rows.reward)) if len(fitted) else 0.0) or 1.0
        error = np.sqrt(spread**2 + count * noise**2) / (count + 1)
        correction = correction and replace(correction, share=correction.share * unit)
        return Fitted(Rewards(rows.support, means, error, correction), validation)

    def _correct(self, rows: Rows, seed: int, task: Task) -> tuple[Correction | None, tuple[Validation, ...]]:
        """Choose the features and the share on held-out folds, then fit to all rows and to resamples.

        Rows too many for memory are fitted in batches, whose fits are averaged. The first batch serves for
        choosing and for resampling.
        """
        if len(rows.case) < _MIN_ROWS or np.ptp(rows.fold[rows.case]) == 0:
            return None, ()
        features = Features.of(rows)
        variants = features.variants(len(rows.case)) if _is_linear(self.estimator) else [features]
        cell, batch = features.cells[2][rows.step, rows.pair], _batches(len(rows.case), features.width, seed)
        first_batch = batch == 0

        def fit(variant: Features, targets: np.ndarray, weight: np.ndarray, k: int = 0) -> Outputs | None:
            used = (batch == k) & (weight > 0)
            classes = np.count_nonzero(targets[used].any(0))
            if not used.any() or (is_classifier(self.estimator) and classes < 2):
                return None
            x = variant.table(rows.contexts[rows.case[used]], cell[used])
            return Outputs.fit(self.estimator, x, targets[used], weight[used], seed)

        losses, total = np.zeros((len(variants), len(_SHARES))), 0.0
        for fold in _held_out(rows.fold[rows.case], first_batch):
            weight, held = rows.weight * ~fold, fold & first_batch
            targets, loss = task(weight)
            total += rows.weight[held].sum()
            for row, variant in zip(losses, variants, strict=True):
                outputs = fit(variant, targets, weight)
                x = variant.table(rows.contexts[rows.case[held]], cell[held])
                found = outputs.predict(x) if outputs else np.zeros_like(targets[held])
                row += [rows.weight[held] @ loss(held, found, share) for share in _SHARES]

        best, at = np.unravel_index(losses.argmin(), losses.shape)
        share, name = float(_SHARES[at]), name_of(self.estimator)
        validation = [Validation(CONTEXT_FREE, float(losses[0, 0] / total), 1 - share)] + [
            Validation(
                f"{name}, by state" if variant.detailed else name,
                float(row[-1] / total),
                share if i == best else 0.0,
            )
            for i, (variant, row) in enumerate(zip(variants, losses, strict=True))
        ]
        targets = task(rows.weight)[0]
        if (outputs := fit(variants[best], targets, rows.weight)) is None:
            return None, tuple(validation)
        resampled = [fit(variants[best], targets, weight) for weight in _resamples(rows, seed) if share]
        others = [fit(variants[best], targets, rows.weight, k) for k in range(1, batch.max() + 1) if share]
        draws, averaged = (tuple(filter(None, fits)) for fits in (resampled, others))
        return Correction(variants[best], outputs, draws, share, averaged), tuple(validation)


def _batches(n_rows: int, width: int, seed: int) -> np.ndarray:
    """(m,) each row's batch, from 0: as few random ones as keep the features of each within memory."""
    return group_kfold(
        np.arange(n_rows), -(-n_rows // max(MAX_NUMBERS // width, _MIN_ROWS)), np.random.default_rng(seed)
    )


def _held_out(fold: np.ndarray, first_batch: np.ndarray) -> Iterator[np.ndarray]:
    """Masks (m,) of one fold after another, until they hold enough rows to judge by."""
    for k in np.unique(fold[first_batch]):
        if np.count_nonzero(fold[first_batch] < k) < _ENOUGH_HELD_OUT:
            yield fold == k


def _resamples(rows: Rows, seed: int) -> Iterator[np.ndarray]:
    """The rows' weights (m,) in bootstrap samples of whole episodes."""
    rng = np.random.default_rng(seed)
    cases, case = np.unique(rows.case, return_inverse=True)
    for _ in range(_RESAMPLES):
        yield rows.weight * np.bincount(rng.integers(len(cases), size=len(cases)), minlength=len(cases))[case]


def _is_linear(estimator: Any) -> bool:
    *before, last = stages(estimator)
    scaled = all(type(stage).__name__.endswith("Scaler") for stage in before)
    return scaled and type(last).__module__.startswith("sklearn.linear_model.")
