"""Learn where a simulator opens each action, from the masks that it has shown."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from tailorplan.data.masks import Mask, extended, features_of
from tailorplan.data.observations import Observations

_MOST_ROWS = 20_000
_SMALLEST_LEAVES = (_MOST_ROWS, 200, 20, 1)  # the simplest tree comes first, and wins a tie
_WRONGLY_OPEN = 10  # times as bad as wrongly closed


def learn_masks(obs: Observations, shown: np.ndarray, case: np.ndarray) -> tuple[Mask, ...]:
    """A `Mask` for each action that was withheld at a row which `obs` permits it.

    `shown` (m, A) are the rows' masks, and `case` (m,) their episodes.
    """
    withheld = np.flatnonzero((obs.permitted & ~shown).any(0)).tolist()
    return tuple(_best(action, obs, shown[:, action], case) for action in withheld)


def _best(action: int, obs: Observations, is_open: np.ndarray, case: np.ndarray) -> Mask:
    """Held-out cases choose what the tree reads and how fine it is, so that chance is not learned."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(obs.permitted[:, action]))[:_MOST_ROWS]
    obs, is_open, held = obs.take(rows), is_open[rows], case[rows] % 3 == 0
    inputs, costs = {True: obs.contexts, False: features_of(obs)}, {(False, 1): np.inf}
    if held.any() and not held.all():
        for by_case, x in inputs.items():
            masks = _trees(action, by_case, x[~held], is_open[~held], _SMALLEST_LEAVES)
            for key, mask in zip(product([by_case], _SMALLEST_LEAVES), masks, strict=True):
                wrong = mask.opens(x[held]) != is_open[held]
                costs[key] = wrong @ np.where(is_open[held], 1, _WRONGLY_OPEN)
    # One wrong row at a boundary must not make a tree lose to one that reads more.
    by_case, leaf = min(costs, key=lambda key: costs[key] - _WRONGLY_OPEN * key[0])
    return next(_trees(action, by_case, inputs[by_case], is_open, (leaf,)))


def _trees(
    action: int, by_case: bool, features: np.ndarray, is_open: np.ndarray, leaves: tuple[int, ...]
) -> Iterator[Mask]:
    from sklearn.linear_model import LogisticRegression
    from sklearn.tree import DecisionTreeRegressor

    direction, scale = np.zeros(features.shape[1]), features.std(0) + 1e-12
    if len(direction) > 1 and is_open.any() and not is_open.all():
        linear = LogisticRegression(C=100, solver="newton-cg")
        direction = linear.fit((features - features.mean(0)) / scale, is_open).coef_[0] / scale
    x = extended(features, direction)
    for leaf in leaves:
        fitted = DecisionTreeRegressor(min_samples_leaf=leaf, max_leaf_nodes=256, random_state=0)
        tree, visited = fitted.fit(x, is_open).tree_, fitted.decision_path(x).tocsc()
        children = np.column_stack([tree.children_left, tree.children_right])
        share, threshold = tree.value[:, 0, 0], tree.threshold.copy()
        for node in np.flatnonzero(children[:, 0] >= 0):  # the gap between the two sides counts as closed
            side = share[children[node]].argmax()
            seen = x[visited[:, children[node, side]].indices, tree.feature[node]]
            threshold[node] = np.nextafter(seen.min(), -np.inf) if side else seen.max()
        opened = share > _WRONGLY_OPEN / (_WRONGLY_OPEN + 1)
        yield Mask(action, by_case, direction, tree.feature.copy(), threshold, children, opened)
