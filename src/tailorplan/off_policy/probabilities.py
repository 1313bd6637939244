"""Estimate the probability of a logged choice: which action was taken, or whether a case stayed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import logit

from tailorplan.regression.classifier import Classifier, fit_classifier
from tailorplan.regression.estimator import FittedEstimator

ROUNDS = 4
"""Of our regressor's search, for nuisance models."""
_UNCALIBRATED_ROWS = 20  # what a row's own prediction is worth, against its block's rows
_SHRINKAGES = (0.5, 2.0, 8.0, 32.0, 128.0, 1024.0)


def least_probability(options: int) -> float:
    """Estimated probabilities are raised to this floor."""
    return min(0.01, 0.05 / options)


@dataclass(frozen=True, eq=False)
class Choices:
    """m choices among K options, each made in a cell (group, subgroup)."""

    shape: tuple[int, int, int]  # groups, subgroups, K
    group: np.ndarray  # (m,)
    subgroup: np.ndarray  # (m,)
    open: np.ndarray  # (m, K) bool
    made: np.ndarray  # (m,)
    fold: np.ndarray  # (m,)

    def shares(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(groups, subgroups, K) the options' shares in each cell, shrunk toward its group and the whole."""
        cells = np.ravel_multi_index((self.group[rows], self.subgroup[rows], self.made[rows]), self.shape)
        counts = np.bincount(cells, minlength=int(np.prod(self.shape))).reshape(self.shape)
        overall = (counts.sum((0, 1)) + 0.01) / (len(cells) + 0.01 * self.shape[2])
        return _shrunk(counts, _shrunk(counts.sum(1, keepdims=True), overall))

    def inputs(self, features: np.ndarray, relevance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`features` (m, f), the cell's log odds in other folds and what is open, with their relevance."""
        odds = np.empty(self.open.shape, np.float32)
        for k in np.unique(self.fold):
            held = self.fold == k
            odds[held] = logit(self.shares(~held)[self.group[held], self.subgroup[held]].clip(1e-4, 1 - 1e-4))
        more = np.column_stack([odds, self.open[:, ~self.open.all(0)]])
        weight = np.full(more.shape[1], max(relevance.sum(), 1) / more.shape[1])
        return np.column_stack([features, more]), np.append(relevance, weight)

    def fit(self, x: np.ndarray, relevance: np.ndarray, rows: np.ndarray, seed: int) -> Classifier:
        """Our classifier, on some rows of `inputs`."""
        return fit_classifier(
            x[rows], self.made[rows], self.shape[2], relevance=relevance, rounds=ROUNDS, seed=seed
        )

    def among_open(self, probabilities: np.ndarray) -> np.ndarray:
        """(m, K) given that a closed option is never chosen."""
        odds = (probabilities + 1e-9) * self.open
        return (odds / odds.sum(1, keepdims=True)).astype(np.float32)


def out_of_fold(
    choices: Choices, features: np.ndarray, relevance: np.ndarray, seed: int, classifier: Any = None
) -> np.ndarray:
    """(m, K) probabilities from the other folds, by the user's `classifier` or else by ours."""
    (x, relevance), options = choices.inputs(features, relevance), choices.shape[2]
    probabilities = np.empty(choices.open.shape, np.float32)
    for k in np.unique(choices.fold):
        held = choices.fold == k
        if classifier is None or len(np.unique(choices.made[~held])) < 2:
            probabilities[held] = choices.fit(x, relevance, ~held, seed).probabilities(x[held])
        else:
            fitted = FittedEstimator.fit(classifier, x[~held], choices.made[~held], seed)
            probabilities[held] = fitted.probabilities(x[held], options)
    probabilities = choices.among_open(probabilities)
    for k, rows in enumerate(choices.open.T):
        probabilities[rows, k] = _calibrated(probabilities[rows, k], choices.made[rows] == k)
    return choices.among_open(probabilities)


def _calibrated(predicted: np.ndarray, happened: np.ndarray) -> np.ndarray:
    """Isotonic calibration. It undoes a model's pull toward the middle, and sharpens a threshold."""
    if not len(predicted):
        return predicted
    _, value, counts = np.unique(predicted, return_inverse=True, return_counts=True)
    fit = isotonic_regression(np.bincount(value, happened) / counts, weights=counts)
    size = np.repeat(fit.weights, np.diff(fit.blocks))[value]
    return (size * fit.x[value] + _UNCALIBRATED_ROWS * predicted) / (size + _UNCALIBRATED_ROWS)


def _shrunk(counts: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """Shares on the last axis, shrunk toward `parent` by the amount that best predicts a left-out row."""
    totals, seen = counts.sum(-1, keepdims=True), counts > 0

    def fit(amount: float) -> float:
        others = np.broadcast_to(totals - 1 + amount, seen.shape)
        left_out = (counts - 1 + amount * parent)[seen] / others[seen]
        return float(counts[seen] @ np.log(left_out))

    amount = max(_SHRINKAGES, key=fit)
    return (counts + amount * parent) / (totals + amount)
