"""A classifier that stacks our sparse one with boosted trees, as a super learner does.

The two fail differently: one is smooth and reads few inputs, and the other is piecewise constant. The trees
also read the sparse fit's log probabilities, and so can cut along its slanted and curved boundaries.
"""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan.data.sampling import scattered
from tailorplan.data.tags import saveable
from tailorplan.regression.boosting import Forest, Grower
from tailorplan.regression.classifier import Classifier, fit_classifier

_EVIDENCE = 4.0
_RATE, _MOST_ROUNDS = 0.3, 40
_LEAST_CURVATURE = 0.01
_LEAST_WEIGHT = 0.05
_POOLED_NUMBERS = 200_000


@saveable("stacked-classifier")
@dataclass(frozen=True, eq=False)
class Stacked:
    """A class's score is a weighted sum of its two log probabilities."""

    sparse: Classifier
    base: np.ndarray  # (K,) the scores that the trees add to
    forests: tuple[Forest, ...]  # for each class; none where trees did not help
    weights: tuple[float, ...] = (0.5, 0.5)

    def members(self, x: np.ndarray) -> np.ndarray:
        """(2, n, K) each one's log probabilities for rows (n, f)."""
        sparse, boosted = self._scores(x)
        return np.array([sparse.T, log_shares(boosted, 0).T], np.float32)

    def scores(self, x: np.ndarray) -> np.ndarray:
        """(n, K) log probabilities, but for a number for each row."""
        sparse, boosted = self._scores(x)
        return (self.weights[0] * sparse + self.weights[1] * boosted).T

    def _scores(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(K, n) twice. Classes come first, since sums over a short last axis are slow."""
        sparse = _sparse_scores(self.sparse, x, len(self.base)).T
        boosted = np.repeat(self.base[:, None], len(x), 1)
        inputs = np.hstack([x, sparse.T]) if self.forests else x
        for k, forest in enumerate(self.forests):
            boosted[k] += forest.predict(inputs)
        return sparse, boosted

    def weighed(self, weights: np.ndarray) -> "Stacked":
        return replace(self, forests=self.forests if weights[1] else (), weights=tuple(weights.tolist()))


def fit_stacked(
    x: np.ndarray, label: np.ndarray, classes: int, relevance: np.ndarray, rounds: int, seed: int
) -> Stacked:
    """Fit both members to labels (n,). Their weights come from `pooling`, on held-out rows."""
    sparse = fit_classifier(x, label, classes, relevance=relevance, rounds=rounds, seed=seed)
    counts = np.bincount(label, minlength=classes)
    base = np.log((counts + 0.01) / (len(label) + 0.01 * classes))
    if np.count_nonzero(counts) < 2:
        return Stacked(sparse, base, ())
    inputs = np.asfortranarray(np.hstack([x, _sparse_scores(sparse, x, classes)]))
    grower = Grower(inputs, np.append(relevance, np.full(classes, relevance.max() / 3)), _EVIDENCE, seed)
    scores, trees = np.tile(base, (len(x), 1)), [list[Forest]() for _ in base]
    growing = np.flatnonzero(counts).tolist()[classes == 2 :]
    for _ in range(_MOST_ROUNDS):
        shares = np.exp(log_shares(scores)).T if growing else scores
        for k in growing.copy():
            tree = grower.grow(
                shares[k] - (label == k), shares[k] * (1 - shares[k]) + _LEAST_CURVATURE, _RATE
            )
            trees[k].append(tree)
            scores[:, k] += tree.predict(inputs)
            if not len(tree):
                growing.remove(k)
    return Stacked(sparse, base, tuple(map(Forest.joined, trees)))


def pooling(members: np.ndarray, label: np.ndarray, open_: np.ndarray) -> np.ndarray:
    """(2,) the weights of least log loss, for held-out `members` (2, n, K) and the classes `open_` (n, K)."""
    from scipy.optimize import minimize

    rows = scattered(len(label), max(_POOLED_NUMBERS // members.shape[2], 2_000))
    members, closed = members[:, rows].astype(float), np.where(open_[rows], 0, -1e3)
    chosen, usual = members[:, np.arange(len(closed)), label[rows]].sum(1), np.array([1.0, 0.0])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """With a unit normal prior, so that a few rows leave the sparse fit as it is."""
        scores = log_shares(np.tensordot(weights, members, 1) + closed)
        away = weights - usual
        slope = np.tensordot(members, np.exp(scores), 2) - chosen + away
        return away @ away / 2 - scores[np.arange(len(scores)), label[rows]].sum(), slope

    weights = minimize(loss, usual, jac=True, bounds=[(0, None)] * 2, options={"ftol": 1e-7}).x
    return weights * (weights >= _LEAST_WEIGHT)


def log_shares(scores: np.ndarray, axis: int = 1) -> np.ndarray:
    """The logarithm of the softmax."""
    scores = scores - scores.max(axis, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis, keepdims=True))


def _sparse_scores(sparse: Classifier, x: np.ndarray, classes: int) -> np.ndarray:
    return np.log(sparse.probabilities(x)[:, :classes] + 1e-6).astype(np.float32)
