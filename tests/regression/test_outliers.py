"""Outliers that nothing explains decide nothing; real rare events stay."""

import numpy as np
import pytest

from tailorplan.regression.outliers import clipped

RNG = np.random.default_rng(0)
Y, X, ARM = RNG.normal(size=2000), RNG.normal(size=(2000, 3)), np.arange(2000) % 2


def with_values(rows, value):
    y = Y.copy()
    y[rows] = value
    return y


@pytest.mark.parametrize("y", [Y, np.exp(Y), 1.0 * (Y > 3.2), np.zeros(2000)])
def test_ordinary_outcomes_and_rare_successes_come_back_as_they_are(y):
    assert clipped(y, [ARM], X) is y


@pytest.mark.parametrize("value", [9999, -999, 1e200])
def test_a_lone_wild_value_is_clipped(value):
    found = clipped(with_values([5], value), [ARM], X)
    assert np.array_equal(np.delete(found, 5), np.delete(Y, 5)) and Y.min() <= found[5] <= Y.max()


def test_scattered_wild_values_count_in_the_mean_but_favour_no_arm():
    y = with_values([1, 2, 3, 4, 7], 9999)
    found = clipped(y, [ARM], X)
    assert found.mean() == pytest.approx(y.mean())
    assert abs(found[ARM == 1].mean() - found[ARM == 0].mean()) < 0.1


@pytest.mark.parametrize(
    "rows", [[1, 3, 5], np.flatnonzero((X[:, 1] > 0) == ARM)[:20]], ids=["one arm", "arm and feature"]
)
def test_disasters_that_keep_to_some_rows_stay(rows):
    y = with_values(rows, -500)
    assert np.array_equal(clipped(y, [ARM], X), y)


@pytest.mark.parametrize("cost", [0.1, np.abs(Y) / 10], ids=["a number", "a column"])
def test_rare_purchases_stay_when_they_are_net_of_costs(cost):
    y = np.where(np.arange(2000) % 133 == 0, 100, 0) - cost * ARM
    assert clipped(y, [ARM], X) is y


def test_a_wild_value_among_real_jackpots_is_cut_to_their_size():
    y = with_values([1, 3, 5, 7, 9, 11], 500)
    y[13] = 99999
    assert np.array_equal(clipped(y, [ARM], X), y.clip(max=500))
