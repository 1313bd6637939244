"""Our regressor, classifier and network, against functions that are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

from tailorplan.regression import averaging
from tailorplan.regression.classifier import fit_classifier
from tailorplan.regression.folds import group_kfold
from tailorplan.regression.network import Network
from tailorplan.regression.regressor import fit_regression

X, FRESH = np.random.default_rng(0).normal(size=(2, 3000, 30))
NOISE, DICE = np.random.default_rng(1).normal(size=3000), np.random.default_rng(2).random(3000)
TRUTHS = {
    "nothing": lambda x: 0 * x[:, 0],
    "line": lambda x: x[:, 0] - 0.5 * x[:, 1],
    "product with no main effect": lambda x: x[:, 2] * x[:, 3],
    "wave": lambda x: 2 * np.sin(x[:, 4]),
    "threshold": lambda x: 2 * np.maximum(x[:, 5] - 0.5, 0) * x[:, 6],
}


@pytest.mark.parametrize("name", TRUTHS)
def test_it_finds_a_sparse_truth_among_idle_inputs(name):
    truth = TRUTHS[name]
    fit = fit_regression(X, truth(X) + NOISE)
    # Least squares on all 30 inputs would have an error of 0.01 even where the truth is a line.
    assert np.mean((fit.predict(FRESH) - truth(FRESH)) ** 2) < (
        0.004 if name in ("nothing", "line") else 0.02
    )


def test_an_exact_rule_is_fitted_exactly_on_a_long_table():
    rng = np.random.default_rng(3)
    x = np.column_stack([rng.integers(2, size=(40_000, 2)), rng.uniform(-1, 1, (40_000, 3))])
    y = 20 * (1 - x[:, 0]) * (1 + x[:, 2]) - 6 * x[:, 1]
    assert np.abs(fit_regression(x, y).predict(x) - y).max() < 0.05


def test_probabilities_come_true():
    truth = softmax(np.column_stack([X[:, 0], -X[:, 0], X[:, 1] * X[:, 2]]), axis=1)
    fit = fit_classifier(X, (truth.cumsum(1) < DICE[:, None]).sum(1), 4)
    found = fit.probabilities(X)
    assert np.abs(found[:, :3] - truth).mean() < 0.035
    assert found[:, 3].max() < 1e-3
    assert np.allclose(found.sum(1), 1)


def test_a_rule_that_separates_the_classes_gives_sure_answers():
    found = expit(fit_regression(X, X[:, 0] > 1, logistic=True).predict(FRESH))
    assert found[FRESH[:, 0] < 0.5].max() < 1e-3
    assert found[FRESH[:, 0] > 1.5].min() > 0.99


def test_a_weight_of_zero_leaves_a_row_out_and_others_set_the_mean():
    y, weight = np.where(DICE < 0.5, 1.0, 5.0), np.where(DICE < 0.5, 3.0, 1.0)
    assert fit_regression(X[:, :0], y, weight).intercept == pytest.approx(np.average(y, weights=weight))
    assert fit_regression(X, y, DICE < 0.5).predict(FRESH) == pytest.approx(1)


def test_gated_terms_vanish_with_their_gate():
    x = np.column_stack([X[:, :5], (DICE < 0.5) - 0.5])
    fit = fit_regression(x, x[:, 5] * (1 + x[:, 0]) + NOISE / 2, gates=np.arange(6) == 5)
    assert fit.holding(5, 0.0).predict(FRESH[:, :5]) == pytest.approx(0)
    assert np.abs(fit.holding(5, 1.0).predict(FRESH[:, :5]) - 1 - FRESH[:, 0]).mean() < 0.05


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(0, 60),
    st.integers(0, 4),
    st.sampled_from([1e-6, 1.0, 1e6]),
    st.booleans(),
    st.integers(0, 99),
)
def test_any_small_table_gives_a_finite_fit_that_repeats(rows, inputs, scale, logistic, seed):
    rng = np.random.default_rng(seed)
    x = scale * rng.integers(1 + seed % 5, size=(rows, inputs))
    y = rng.random(rows) < 0.5 if logistic else scale * rng.normal(size=rows)
    first, second = (fit_regression(x, y, logistic=logistic, seed=seed).predict(x) for _ in range(2))
    assert np.isfinite(first).all()
    assert np.array_equal(first, second)


def test_the_sampler_gives_the_posterior_that_enumeration_does():
    x, y = X[:40, :2] + X[:40, 2:3], 0.3 * X[:40, 0] + NOISE[:40]
    models = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    kernels = [np.eye(40) + 0.2 * x * on @ x.T for on in models]
    evidence = softmax([-np.linalg.slogdet(k)[1] / 2 - y @ np.linalg.solve(k, y) / 2 for k in kernels])
    table, dice = np.column_stack([x, y]), np.random.default_rng(0).random((20_000, 2, 2))
    variances, _ = averaging.sample(
        table.T @ table, np.array([[0, 0.2]] * 2), np.zeros(2), np.zeros(2, np.int64), 0.0, dice
    )
    assert (variances > 0).mean(0) == pytest.approx(evidence @ models, abs=0.015)


def test_the_network_distils_a_curved_function_at_any_level():
    rng, x = np.random.default_rng(0), np.column_stack([X[:, :3], np.ones(3000)]).astype(np.float32)
    y = 1e6 + np.abs(x[:, :1] + x[:, 1:2]).astype(float) * np.tanh(x[:, 2:3])
    assert np.std(Network.random(3, 1, rng).fit(x, y, 600, rng).predict(x) - y) < 0.1 * y.std()


def test_folds_are_even_and_keep_groups_together():
    group = np.repeat(np.arange(50), 3)
    fold = group_kfold(group, 5, np.random.default_rng(0))
    assert np.bincount(fold).tolist() == [30] * 5
    assert (fold.reshape(-1, 3) == fold[::3, None]).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [2.0**-80, 2.0**90])
def test_the_units_may_be_far_from_1(unit):
    x, y, dense = X[:500, :6], X[:500, 0] + NOISE[:500], (np.arange(5), np.array([5]))
    plain, scaled = (fit_regression(x * u, y * u, dense=dense).predict(x * u) / u for u in (1, unit))
    np.testing.assert_allclose(scaled, plain, atol=0.05)


def test_an_interaction_is_found_beside_a_column_that_repeats_with_the_steps():
    """A sample of every other row would never see the last step, and take its terms for the best."""
    x = np.random.default_rng(0).normal(size=(3000, 40))
    x[:, 0] = np.arange(3000) % 6 == 5
    label = x[:, 1] * x[:, 2] > 0.3
    relevance = np.r_[np.full(4, 3.0), np.ones(36)]
    assert (
        np.mean((fit_regression(x, label, logistic=True, relevance=relevance).predict(x) > 0) == label) > 0.97
    )


@pytest.mark.parametrize("logistic", [False, True])
def test_rows_beyond_the_sample_count_in_the_coefficients(logistic, monkeypatch):
    monkeypatch.setattr("tailorplan.regression.regressor._SAMPLE_ROWS", 9_000)
    rng = np.random.default_rng(0)
    x, weight = rng.integers(2, size=(200_000, 1)), rng.random(200_000)
    y = 1.0 * (rng.random(len(x)) < 0.2 + 0.5 * x[:, 0])
    means = np.bincount(x[:, 0], weight * y) / np.bincount(x[:, 0], weight)
    found = fit_regression(x, y, weight, logistic=logistic).predict(np.array([[0], [1]]))
    assert (1 / (1 + np.exp(-found)) if logistic else found) == pytest.approx(means, abs=7e-4)
