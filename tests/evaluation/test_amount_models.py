"""The density of practice's amounts, and a shift's density ratios, against exact ones."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from tailorplan.errors import InputError
from tailorplan.off_policy.amount_density import fit_amount_density
from tailorplan.off_policy.shift_ratios import shift_ratios

N = 3000
FOLD = np.arange(N) % 3


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_lump_at_zero_and_a_spread_that_varies(rng):
    x, grid = rng.uniform(-1, 1, (N, 3)), np.linspace(0, 40, 401)
    none, mean, spread = expit(2 * x[:, 2] - 1), 20 + 5 * x[:, 0], np.exp(0.5 + 0.5 * x[:, 1])
    practice = fit_amount_density(x, np.where(rng.random(N) < none, 0, rng.normal(mean, spread)))
    found, truth = (
        practice.density(x, grid),
        (1 - none[:, None]) * norm.pdf(grid, mean[:, None], spread[:, None]),
    )
    assert np.abs(found[:, 0] - none).mean() < 0.03
    assert np.abs(found - truth)[:, 1:].sum(1).mean() / 10 < 0.1
    assert practice.probability(x, np.zeros(N), np.full(N, 1e3)) == pytest.approx(1, abs=1e-3)
    supported, z = practice.supported(x, grid), np.abs(grid - mean[:, None]) / spread[:, None]
    assert supported[z < 1.5].mean() > 0.99 and supported[:, 0].all()
    assert not supported[:, 1:][z[:, 1:] > 4].any()
    assert (practice.usual(x)[none > 0.6] == 0).all()
    assert np.abs(practice.usual(x) - mean)[none < 0.4].mean() < 0.3


def test_the_gap_between_two_habits_has_no_support(rng):
    x = rng.normal(size=(N, 2))
    practice = fit_amount_density(x, rng.choice([10, 30], N) + rng.normal(size=N))
    assert (practice.supported(x, np.array([10.0, 20.0, 30.0])) == [True, False, True]).all()


def test_two_amounts_are_two_point_masses(rng):
    x = rng.normal(size=(N, 2))
    practice = fit_amount_density(x, rng.choice([1.0, 2.0], N, p=[0.3, 0.7]))
    assert practice.density(x, np.array([1, 1.5, 2])).mean(0) == pytest.approx([0.3, 0, 0.7], abs=0.03)


def test_a_practice_with_no_exceptions_supports_only_itself(rng):
    x, grid = rng.uniform(-1, 1, (N, 2)), np.linspace(-1, 1, 21)
    rows, amounts = np.nonzero(fit_amount_density(x, x[:, 0]).supported(x, grid))
    assert len(set(rows)) == N and np.abs(grid[amounts] - x[rows, 0]).max() < 0.06


def test_an_amount_that_never_varies_is_refused():
    with pytest.raises(InputError, match="is 5 in every row"):
        fit_amount_density(np.zeros((9, 1)), np.full(9, 5.0))


def test_the_ratios_of_a_normal_shift(rng):
    x = rng.normal(size=(N, 4))
    mean = 2 * x[:, 0] + np.abs(x[:, 1])
    amount = mean + rng.normal(size=N)
    ratios, at_shifted = shift_ratios(x, amount, amount + 0.5, FOLD)
    assert np.abs(ratios - np.exp(0.5 * (amount - mean) - 0.125)).mean() < 0.07
    assert np.abs(at_shifted - np.exp(0.5 * (amount - mean) + 0.125)).mean() < 0.1
    assert np.average(amount - mean, weights=ratios) == pytest.approx(0.5, abs=0.08)


def test_the_ratios_of_a_rule_that_changes_only_some_labels(rng):
    x, label = rng.integers(2, size=(N, 2)).astype(float), rng.integers(2, size=N)
    ratios = shift_ratios(x, label, np.maximum(label, x[:, 0]), FOLD)[0]
    assert np.abs(ratios - np.where(x[:, 0], 2 * label, 1)).mean() < 0.06


def test_no_shift_has_ratios_of_one(rng):
    amount = rng.normal(size=N)
    assert shift_ratios(rng.normal(size=(N, 2)), amount, amount, FOLD)[0] == pytest.approx(1)


def test_no_price_below_cost_has_support_where_practice_never_set_one(rng):
    x, grid = rng.normal(size=(N, 2)), np.linspace(5, 20, 151)
    cost = 10 + x[:, 0]
    practice = fit_amount_density(x, np.maximum(12 + 2 * rng.normal(size=N), cost + 0.1 + rng.random(N) / 5))
    supported = practice.supported(x, grid)
    assert not supported[grid < cost[:, None]].any()
    assert supported[(grid > cost[:, None] + 0.5) & (np.abs(grid - 12) < 1)].mean() > 0.95
