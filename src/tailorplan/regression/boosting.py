"""Gradient-boosted trees: grown by LightGBM, and kept as plain arrays that predict without it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan._runtime.compiling import kernel
from tailorplan.data.sampling import scattered
from tailorplan.data.tags import saveable

LEAVES = 16
_LEAF_ROWS = 10
_MOST_ROWS, _MOST_TREES, _RATE, _EVIDENCE = 60_000, 40, 0.25, 8.0  # for `fit_forest`
_BLOCK = 512
_PRIOR = 0.2  # the power of an input's relevance that scales its gains
_ALL = 2**LEAVES - 1
_MODULUS = 19  # the powers of 2 below 2**LEAVES leave distinct remainders
_PLACES = 2 ** np.arange(LEAVES) % _MODULUS


@saveable("forest")
@dataclass(frozen=True, eq=False)
class Forest:
    """The sum of T trees. A row's leaf is the one that no split rules out, as in QuickScorer.

    So all rows meet the same splits, with no branch to mispredict (Lucchese and others, 2015).
    """

    feature: np.ndarray  # (T, LEAVES - 1)
    threshold: np.ndarray  # (T, LEAVES - 1) float32
    # (T, LEAVES - 1, 2) uint16: a bit for each leaf that a value at most the threshold leaves, and any other
    remaining: np.ndarray
    values: np.ndarray  # (T, LEAVES)

    @classmethod
    def joined(cls, parts: Sequence["Forest"]) -> "Forest":
        """Their sum."""
        parts = [_forest([]), *parts]
        feature, threshold, remaining, values = (
            np.concatenate([getattr(part, name) for part in parts]) for name in cls.__dataclass_fields__
        )
        return cls(feature, threshold, remaining, values)

    def __len__(self) -> int:
        return len(self.values)

    def predict(self, x: np.ndarray) -> np.ndarray:
        """(m,) for rows (m, f)."""
        return self.predict_each(x, np.empty((1, 0), np.float32))[:, 0]

    def predict_each(self, x: np.ndarray, more: np.ndarray) -> np.ndarray:
        """(m, K) for rows (m, f), each with each of K sets of further inputs (K, g). Fastest in "F" order."""
        if self.feature.max(initial=-1) >= x.shape[1] + more.shape[1]:
            raise ValueError("a tree reads an input that is not there")
        if not len(self):
            return np.zeros((len(x), len(more)), np.float32)
        read, feature = self._inputs
        own = read < x.shape[1]
        columns = x.T[read[own]] if x.flags.f_contiguous else _columns(np.ascontiguousarray(x), read[own])
        columns = np.ascontiguousarray(columns, np.float32)
        further = np.ascontiguousarray(more.T[read[~own] - x.shape[1]], np.float32)
        return _sum_leaves(columns, further, feature, self.threshold, self.remaining, self._by_remainder).T

    def check_saved(self, schema: Any) -> None:
        splits = (len(self), LEAVES - 1)
        found = self.feature.shape, self.threshold.shape, self.remaining.shape, self.values.shape
        if found != (splits, splits, (*splits, 2), (len(self), LEAVES)) or self.feature.min(initial=0) < 0:
            raise ValueError("a forest's arrays do not fit together")

    @cached_property
    def _inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs that it reads, and `feature` as positions among them."""
        read, places = np.unique(self.feature, return_inverse=True)
        return read, places.reshape(self.feature.shape)

    @cached_property
    def _by_remainder(self) -> np.ndarray:
        table = np.zeros((len(self), _MODULUS), np.float32)
        table[:, _PLACES] = self.values
        return table


class Grower:
    """Grows one tree at a time on fixed inputs x (m, f), for any loss.

    A split must gain `evidence`, in twice the log-likelihood, so growth stops where only noise is left.
    The gain counts a little less for an input of low `relevance` (f,), and an input with none is not read.
    """

    def __init__(self, x: np.ndarray, relevance: np.ndarray, evidence: float, seed: int, **more: Any) -> None:
        import lightgbm  # here, so that deciding does not wait for it

        self._inputs, self._booster = np.flatnonzero(relevance).astype(np.int32), None
        relevance = relevance[self._inputs]
        if len(x) < 2 * _LEAF_ROWS or not len(relevance):
            return
        options = {
            "objective": "none",
            "learning_rate": 1.0,
            "num_leaves": LEAVES,
            "min_data_in_leaf": _LEAF_ROWS,
            "min_gain_to_split": evidence,
            "lambda_l2": 2.0,
            "max_bin": 63,
            "bin_construct_sample_cnt": 3_000,
            "enable_bundle": False,
            "is_enable_sparse": False,
            "feature_pre_filter": False,
            "feature_contri": ((relevance / relevance.max()) ** _PRIOR).tolist(),
            "force_col_wise": True,
            "deterministic": True,
            "num_threads": 1,
            "seed": seed % 2**31,
            "verbose": -1,
        } | more
        if np.ptp(x := x[:, self._inputs], axis=0).any():
            self._booster = lightgbm.Booster(options, lightgbm.Dataset(x, np.zeros(len(x)), params=options))

    def grow(self, slope: np.ndarray, curvature: np.ndarray, rate: float) -> Forest:
        """`rate` times Newton's step for a loss with these derivatives (m,). It may have no tree."""
        if self._booster is None:
            return _forest([])
        before = self._booster.current_iteration()
        if self._booster.update(fobj=lambda *_: (slope, curvature)):
            return _forest([])
        (tree,) = self._booster.dump_model(start_iteration=before, num_iteration=1)["tree_info"]
        found = _forest([tree["tree_structure"]], rate)
        return replace(found, feature=self._inputs[found.feature])


def fit_forest(x: np.ndarray, y: np.ndarray, relevance: np.ndarray, seed: int) -> Forest:
    """Least squares for y (m,) of mean about 0, until no split is significant. A long table is sampled."""
    rows = scattered(len(y), _MOST_ROWS)
    x, left, trees = np.asfortranarray(x[rows]), y[rows].astype(float), list[Forest]()
    grower = Grower(x, relevance, _EVIDENCE, seed)
    while len(trees) < _MOST_TREES and (spread := left.std()):
        if not len(tree := grower.grow(-left / spread, np.ones(len(left)), _RATE * spread)):
            break
        trees.append(tree)
        left -= tree.predict(x)
    return Forest.joined(trees)


def _forest(trees: list[dict], scale: float = 1.0) -> Forest:
    """From LightGBM's nested nodes."""
    feature, threshold = np.zeros((len(trees), LEAVES - 1), np.int32), np.zeros((len(trees), LEAVES - 1))
    remaining = np.full((*feature.shape, 2), _ALL, np.uint16)
    values = np.zeros((len(trees), LEAVES), np.float32)

    def leaves_under(node: dict, t: int) -> int:
        if "split_index" not in node:
            values[t, node["leaf_index"]] = scale * node["leaf_value"]
            return 1 << node["leaf_index"]
        left, right = leaves_under(node["left_child"], t), leaves_under(node["right_child"], t)
        split = t, node["split_index"]
        feature[split], threshold[split] = node["split_feature"], node["threshold"]
        remaining[split] = _ALL & ~right, _ALL & ~left
        return left | right

    for t, root in enumerate(trees):
        existing = leaves_under(root, t)
        remaining[t] &= existing
    return Forest(feature, threshold.astype(np.float32), remaining, values)


@kernel
def _columns(x: np.ndarray, read: np.ndarray) -> np.ndarray:
    """`x.T[read]`, a few rows at a time, so that each row comes from memory once."""
    columns = np.empty((len(read), len(x)), np.float32)
    for first in range(0, len(x), 64):
        rows = x[first : first + 64]
        for j in range(len(read)):
            column, source = columns[j, first : first + 64], np.uint64(read[j])
            for i in range(len(rows)):
                column[i] = rows[i, source]
    return columns


@kernel
def _sum_leaves(
    columns: np.ndarray,
    further: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    remaining: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    total = np.zeros((further.shape[1], columns.shape[1]), np.float32)
    of_rows, of_further = np.empty(_BLOCK, np.uint16), np.empty(len(total), np.uint16)
    for first in range(0, columns.shape[1], _BLOCK):
        size = min(_BLOCK, columns.shape[1] - first)
        for t in range(len(values)):
            of_rows[:], of_further[:] = _ALL, _ALL
            for split in range(feature.shape[1]):
                j, cut = feature[t, split], threshold[t, split]
                low, high = remaining[t, split, 0], remaining[t, split, 1]
                if low == high and split:  # the tree has fewer splits
                    break
                if j < len(columns):
                    inputs, leaves = columns[j, first : first + size], of_rows
                else:
                    inputs, leaves = further[j - len(columns)], of_further
                for i in range(len(inputs)):
                    leaves[i] &= low if inputs[i] <= cut else high
            for k in range(len(total)):
                sums, table, allowed = total[k, first : first + size], values[t], of_further[k]
                for i in range(size):
                    sums[i] += table[np.uint16(of_rows[i] & allowed) % np.uint16(_MODULUS)]
    return total
