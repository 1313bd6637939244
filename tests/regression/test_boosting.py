"""Our arrays of trees against LightGBM's own predictions, and the stacked classifier."""

import numpy as np
import pytest

from tailorplan.regression.boosting import Forest, Grower
from tailorplan.regression.stacked import fit_stacked, log_shares, pooling


@pytest.mark.parametrize("seed", range(4))
def test_a_forest_predicts_as_lightgbm_does(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.normal(size=(700, 4)), rng.integers(3, size=700)]).astype(np.float32)
    y, fitted, trees = np.sin(2 * x[:, 0]) * x[:, 4] + (x[:, 2] > 0), np.zeros(700), []
    grower = Grower(x, np.array([1, 0, 2, 1, 1]), 0.1 * 10**seed, seed)
    for _ in range(6):
        trees.append(grower.grow(fitted - y, np.ones(700), 1.0))
        fitted += trees[-1].predict(x)
    forest = Forest.joined(trees)
    assert len(forest) and 1 not in forest.feature
    assert forest.predict(x) == pytest.approx(grower._booster.predict(x[:, [0, 2, 3, 4]]), abs=1e-5)
    each = forest.predict_each(x[:, :4], np.arange(3.0)[:, None])
    assert each[np.arange(700), x[:, 4].astype(int)] == pytest.approx(fitted, abs=1e-5)


def test_nothing_grows_on_noise_or_on_constant_inputs():
    rng = np.random.default_rng(0)
    for x in (rng.normal(size=(500, 3)), np.ones((500, 3)), np.ones((5, 3))):
        assert not len(Grower(x, np.ones(3), 25, 0).grow(rng.normal(size=len(x)), np.ones(len(x)), 1))


def test_the_stack_follows_a_rule_with_slanted_and_square_edges():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 6)).astype(np.float32)
    rule = (x[:, 0] + x[:, 1] > 0) + 2 * ((x[:, 2] > 0.3) & (x[:, 3] < 0.5))
    label = np.where(rng.random(6000) < 0.04, rng.integers(4, size=6000), rule)
    stacked = fit_stacked(x[:3000], label[:3000], 4, np.ones(6), 4, 0)
    members = stacked.members(x[3000:])
    scores = log_shares(
        stacked.weighed(pooling(members, label[3000:], np.ones((3000, 4), bool))).scores(x[3000:])
    )
    losses = [-each[np.arange(3000), label[3000:]].mean() for each in (scores, *members)]
    assert np.mean(scores.argmax(1) == rule[3000:]) > 0.96 and losses[0] <= min(losses[1:]) + 1e-3
