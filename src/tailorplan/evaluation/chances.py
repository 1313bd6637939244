"""Estimate the probability of a logged choice: which action was taken, or whether a case stayed."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

_MOST_ROWS = 50_000
_FOREST_ROWS = 300
_SHRINKAGES = (0.5, 2.0, 8.0, 32.0, 128.0, 1024.0)
_NEVER = -30.0


@dataclass(frozen=True, eq=False)
class Choices:
    """m choices among K options, each made in a cell (group, subgroup)."""

    shape: tuple[int, int, int]  # groups, subgroups, K
    group: np.ndarray  # (m,)
    subgroup: np.ndarray  # (m,)
    features: np.ndarray  # (m, d) standardised
    open: np.ndarray  # (m, K) bool
    made: np.ndarray  # (m,)


@dataclass(frozen=True, eq=False)
class Logit:
    """P(option) is proportional to exp(table[cell] + features @ slopes), over the open options."""

    table: np.ndarray  # (groups, subgroups, K)
    slopes: np.ndarray  # (d, K)

    def predict(self, choices: Choices, rows: np.ndarray) -> np.ndarray:
        """(rows, K) probabilities."""
        scores = (
            self.table[choices.group[rows], choices.subgroup[rows]] + choices.features[rows] @ self.slopes
        )
        return softmax(np.where(choices.open[rows], scores, 2 * _NEVER), axis=1)


def standardised(features: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and variance 1, cut at four deviations so that no outlier dominates."""
    centred = features - features.mean(0)
    return np.clip(centred / np.where(np.ptp(features, axis=0) > 0, centred.std(0), np.inf), -4, 4)


def fit_logit(choices: Choices, rows: np.ndarray) -> Logit:
    """Counts by cell, shrunk toward their group and the whole, with slopes where they beat AIC."""
    cells = np.ravel_multi_index(
        (choices.group[rows], choices.subgroup[rows], choices.made[rows]), choices.shape
    )
    counts = np.bincount(cells, minlength=int(np.prod(choices.shape))).reshape(choices.shape)
    shares = (counts.sum((0, 1)) + 0.01) / (len(rows) + 0.01 * choices.shape[2])
    table = np.log(_shrunk(counts, _shrunk(counts.sum(1, keepdims=True), shares)))
    flat = np.zeros((choices.features.shape[1], choices.shape[2]))
    if not flat.size or not len(rows):
        return Logit(table, flat)

    rows = _sample(rows)
    offset = np.where(choices.open[rows], table[choices.group[rows], choices.subgroup[rows]], 2 * _NEVER)
    x, made = choices.features[rows], (np.arange(len(rows)), choices.made[rows])
    x = np.column_stack([x, np.ones(len(x))])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(offset + x @ weights.reshape(x.shape[1], -1), axis=1)
        error = np.exp(logs)
        error[made] -= 1
        return weights @ weights / 2 - logs[made].sum(), (x.T @ error).ravel() + weights

    zero = np.zeros(flat.size + flat.shape[1])
    best = minimize(loss, zero, jac=True, method="L-BFGS-B", options={"maxiter": 60, "ftol": 1e-6})
    if loss(zero)[0] - best.fun <= flat.size:
        return Logit(table, flat)
    weights = best.x.reshape(x.shape[1], -1)
    return Logit(table + weights[-1], weights[:-1])


def out_of_fold(choices: Choices, fold: np.ndarray, seed: int) -> np.ndarray:
    """(m, K) probabilities from the other folds: a logit, blended with a forest where that fits better."""
    from sklearn.ensemble import RandomForestClassifier

    logit = np.zeros(choices.open.shape, np.float32)
    forest = np.zeros_like(logit)
    inputs = np.column_stack([choices.features, choices.group, choices.subgroup]).astype(np.float32)
    for k in np.unique(fold):
        train, test = np.flatnonzero(fold != k), np.flatnonzero(fold == k)
        forest[test] = logit[test] = fit_logit(choices, train).predict(choices, test)
        if len(train) >= _FOREST_ROWS:
            train = _sample(train)
            leaf = int(np.sqrt(len(train)))
            trees = RandomForestClassifier(24, min_samples_leaf=leaf, max_features=0.5, random_state=seed)
            trees.fit(inputs[train], choices.made[train])
            forest[test] *= 0.02
            forest[np.ix_(test, trees.classes_)] += trees.predict_proba(inputs[test])
    return _stacked(np.stack([logit, forest], -1), choices)


def _stacked(chances: np.ndarray, choices: Choices) -> np.ndarray:
    """The product of the best powers of two forecasts (m, K, 2).

    An average would keep a forest's pull toward the middle, and with it part of the confounding.
    """
    logs, rows = np.log(chances + 1e-12), _sample(np.arange(len(chances)))

    def blend(powers: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return log_softmax(np.where(choices.open[rows], logs[rows] @ powers, 4 * _NEVER), axis=1)

    def loss(powers: np.ndarray) -> float:
        return (
            -blend(powers, rows)[np.arange(len(rows)), choices.made[rows]].sum() + 5 * (powers.sum() - 1) ** 2
        )

    powers = minimize(loss, [0.5, 0.5], method="L-BFGS-B", bounds=[(0, 2)] * 2).x
    return np.exp(blend(powers, slice(None))).astype(np.float32)


def _shrunk(counts: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """Shares on the last axis, shrunk toward `parent` by the amount that best predicts a left-out row."""
    totals, seen = counts.sum(-1, keepdims=True), counts > 0

    def fit(amount: float) -> float:
        others = np.broadcast_to(totals - 1 + amount, seen.shape)
        left_out = (counts - 1 + amount * parent)[seen] / others[seen]
        return float(counts[seen] @ np.log(left_out))

    amount = max(_SHRINKAGES, key=fit)
    return (counts + amount * parent) / (totals + amount)


def _sample(rows: np.ndarray) -> np.ndarray:
    if len(rows) <= _MOST_ROWS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False))
