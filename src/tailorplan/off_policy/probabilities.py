"""Estimate the probability of a logged choice: which action was taken, or whether a case stayed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan.data.sampling import scattered
from tailorplan.data.tags import saveable
from tailorplan.regression.classifier import Classifier, fit_classifier
from tailorplan.regression.estimator import FittedEstimator
from tailorplan.regression.stacked import Stacked, fit_stacked, log_shares, pooling

ROUNDS = 4
"""Of our regressor's search, for nuisance models."""
MOST_ROWS = 60_000
"""In one fit of a nuisance model."""
_UNCALIBRATED_ROWS = 20  # what a row's own prediction is worth, against its block's rows
_SHRINKAGES = (0.5, 2.0, 8.0, 32.0, 128.0, 1024.0)
_SCREEN_ROWS = 3_000


def least_probability(options: int) -> float:
    """Estimated probabilities are raised to this floor."""
    return min(0.01, 0.05 / options)


@saveable("choice-model")
@dataclass(frozen=True, eq=False)
class ChoiceModel:
    """The probabilities of K options: the geometric mean of the folds' fits, or else the cells' shares."""

    shares: np.ndarray  # (groups, subgroups, K) float32
    closable: np.ndarray  # the options that were not always open
    folds: tuple[Stacked, ...] = ()

    def probabilities(
        self, features: np.ndarray, group: np.ndarray, subgroup: np.ndarray, open_: np.ndarray
    ) -> np.ndarray:
        """(m, K) for the arrays that `Choices` has."""
        found = self.shares[group, subgroup]
        if self.folds:
            x = np.hstack([features, _log_odds(found), open_[:, self.closable]], dtype=np.float32)
            found = np.exp(log_shares(np.mean([fit.scores(x) for fit in self.folds], 0)))
        return among_open(found, open_)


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
        more = np.column_stack([_log_odds(self.held_out_shares), self.open[:, ~self.open.all(0)]])
        weight = np.full(more.shape[1], max(relevance.sum(), 1) / more.shape[1])
        return np.hstack([features, more], dtype=np.float32), np.append(relevance, weight)

    @cached_property
    def held_out_shares(self) -> np.ndarray:
        """(m, K) the shares of each row's cell in the other folds."""
        shares = np.empty(self.open.shape, np.float32)
        for held in self.folds:
            shares[held] = self.shares(~held)[self.group[held], self.subgroup[held]]
        return shares

    @cached_property
    def folds(self) -> list[np.ndarray]:
        """Masks (m,)."""
        return [self.fold == k for k in np.unique(self.fold)]

    def fit(
        self, x: np.ndarray, relevance: np.ndarray, rows: np.ndarray, seed: int, rounds: int = ROUNDS
    ) -> Classifier:
        """Our classifier, on some rows of `inputs`."""
        return fit_classifier(
            x[rows], self.made[rows], self.shape[2], relevance=relevance, rounds=rounds, seed=seed
        )

    def by_cell(self) -> tuple[ChoiceModel, np.ndarray]:
        """As `cross_fit`, from the cells' shares alone."""
        model = ChoiceModel(self.shares().astype(np.float32), np.flatnonzero(~self.open.all(0)))
        return model, among_open(self.held_out_shares, self.open)

    def depend_on(self, features: np.ndarray, relevance: np.ndarray, seed: int) -> bool:
        """Whether a quick fit that reads `features` predicts a held-out fold better than the cells do."""
        if not len(relevance) or len(self.folds) < 2:
            return False
        x, relevance = self.inputs(features, relevance)
        train, test = (_some(rows, _SCREEN_ROWS) for rows in (~self.folds[0], self.folds[0]))
        fit = self.fit(x, relevance, train, seed, rounds=1)
        with_, without = (
            among_open(each[:, : self.shape[2]], self.open[test])[np.arange(len(test)), self.made[test]]
            for each in (fit.probabilities(x[test]), self.held_out_shares[test])
        )
        gain = np.log(with_ / without)
        return bool((fit.inputs < features.shape[1]).any() and gain.sum() > np.linalg.norm(gain))

    def cross_fit(
        self, features: np.ndarray, relevance: np.ndarray, seed: int, most: int
    ) -> tuple[ChoiceModel, np.ndarray]:
        """The model, and probabilities (m, K) from the other folds. A fit sees at most `most` rows."""
        (x, relevance), options = self.inputs(features, relevance), self.shape[2]

        def fit(held: np.ndarray) -> tuple[Stacked, np.ndarray]:
            rows = _some(~held, most)
            stacked = fit_stacked(x[rows], self.made[rows], options, relevance, ROUNDS, seed)
            return stacked, stacked.members(x[held])

        fits, members = in_threads(fit, self.folds), np.empty((2, *self.open.shape), np.float32)
        for held, (_, own) in zip(self.folds, fits, strict=True):
            members[:, held] = own
        weights = pooling(members, self.made, self.open)
        model = replace(self.by_cell()[0], folds=tuple(each.weighed(weights) for each, _ in fits))
        return model, self._pooled(members, weights)

    def by_classifier(self, features: np.ndarray, classifier: Any, seed: int) -> np.ndarray:
        """(m, K) probabilities from the other folds, by the user's `classifier`."""
        x, probabilities = self.inputs(features, np.ones(features.shape[1]))[0], self.held_out_shares.copy()
        for held in self.folds:
            if len(np.unique(self.made[~held])) > 1:
                fitted = FittedEstimator.fit(classifier, x[~held], self.made[~held], seed)
                probabilities[held] = fitted.probabilities(x[held], self.shape[2])
        return among_open(probabilities, self.open)

    def stacked(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Two models' out-of-fold probabilities (m, K), pooled by their log loss. A tie favours the first."""
        members = np.log(np.array([first, second]) + 1e-9)
        return self._pooled(members, pooling(members, self.made, self.open))

    def _pooled(self, members: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return among_open(np.exp(log_shares(np.tensordot(weights, members, 1))), self.open)

    def calibrated(self, probabilities: np.ndarray) -> np.ndarray:
        """(m, K) out-of-fold `probabilities`, made to agree with how often each option was chosen."""
        probabilities = probabilities.copy()
        for k, rows in enumerate(self.open.T):
            probabilities[rows, k] = calibrated(probabilities[rows, k], self.made[rows] == k)
        return among_open(probabilities, self.open)


def among_open(probabilities: np.ndarray, open_: np.ndarray) -> np.ndarray:
    """(m, K) given that a closed option is never chosen."""
    odds = (probabilities + 1e-9) * open_
    return (odds / odds.sum(1, keepdims=True).clip(1e-30)).astype(np.float32)


def _some(rows: np.ndarray, most: int) -> np.ndarray:
    """The positions of up to `most` of the rows in a mask."""
    return np.flatnonzero(rows)[scattered(int(rows.sum()), most)]


def _log_odds(shares: np.ndarray) -> np.ndarray:
    shares = shares.clip(1e-4, 1 - 1e-4)
    return np.log(shares / (1 - shares))


def calibrated(predicted: np.ndarray, happened: np.ndarray) -> np.ndarray:
    """Isotonic calibration. It undoes a model's shrinkage toward the mean, and sharpens a threshold."""
    from scipy.optimize import isotonic_regression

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
