"""The default function class of the paper's methods."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import QuantileRegressor

from tailorplan.paper.curves import fit_curve
from tailorplan.paper.erm import Sample, looks_noisy


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_absolute_loss_matches_the_linear_programme_and_ignores_outliers(rng):
    x = rng.standard_normal((600, 3))
    y = x @ [1, -2, 0.5] + rng.exponential(1, 600) + 200 * (rng.random(600) < 0.05)
    least = np.abs(y - QuantileRegressor(alpha=0).fit(x, y).predict(x)).mean()
    errors = {
        loss: np.abs(y - fit_curve(x, y[:, None], loss, 1).predict(x)[:, 0]).mean()
        for loss in ("absolute", "squared")
    }
    assert errors["absolute"] < 1.001 * least < errors["squared"] / 1.2


@pytest.mark.parametrize(("loss", "level"), [("squared", 0.4), ("absolute", 0.0)])
def test_a_coin_is_fitted_by_its_mean_or_its_median(rng, loss, level):
    x, y = rng.standard_normal((3000, 2)), 1.0 * (rng.random((3000, 1)) < 0.4)
    assert fit_curve(x, y, loss, 1).predict(x).mean() == pytest.approx(level, abs=0.03)


@pytest.mark.parametrize("truth", [lambda x: x[:, 0] - x[:, 1], lambda x: expit(3 * x[:, 0]), np.prod])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_shapes_are_recovered_in_any_unit(rng, truth, unit):
    x = rng.standard_normal((1000, 2))
    mean = x.prod(1) if truth is np.prod else truth(x)
    y = unit * (5 + mean + 0.05 * rng.standard_normal(1000))
    fitted = fit_curve(x / unit, y[:, None], "squared", unit).predict(x / unit)[:, 0] / unit - 5
    assert np.mean((fitted - mean) ** 2) < 0.01 * mean.var()


def test_softmax_transitions_and_the_spread_of_their_draws(rng):
    x = rng.standard_normal((2000, 3))
    probabilities = softmax(x @ rng.standard_normal((3, 4)), 1)
    curve = fit_curve(x, rng.multinomial(1, probabilities).astype(float), "squared", 0.5)
    error = np.sqrt(np.mean((curve.predict(x) - probabilities) ** 2))
    spread = np.sqrt(np.var([curve.draw(rng).predict(x) for _ in range(30)], axis=0).mean())
    assert error < 0.03 and error / 2 < spread < 2 * error


def test_a_few_equal_labels_are_no_certainty_and_keep_no_context(rng):
    curve = fit_curve(np.array([[37.5]]), np.array([[1.0]]), "squared", 0.5)
    assert np.std([curve.draw(rng).predict(np.zeros((1, 1))) for _ in range(50)]) > 0.3
    assert not any(37.5 in np.ravel(value).tolist() for value in vars(curve).values())


def test_wide_contexts_keep_the_features_that_matter(rng):
    x = rng.standard_normal((900, 450))
    assert np.corrcoef(fit_curve(x, x[:, -1:], "squared", 1).predict(x)[:, 0], x[:, -1])[0, 1] > 0.99


def test_noise_is_told_from_a_steep_function(rng):
    x, zeros = rng.standard_normal((800, 5)), np.zeros(800, int)
    mean, scores = expit(2 * x[:, 0] + x[:, 1]), x[:, :4] * 2
    assert not looks_noisy(Sample(x, zeros, mean, scores.argmax(1)), transitions=False)
    assert not looks_noisy(Sample(x, zeros, mean, scores.argmax(1)), transitions=True)
    noisy = Sample(x, zeros, 1.0 * (rng.random(800) < mean), (scores + rng.gumbel(size=(800, 4))).argmax(1))
    assert looks_noisy(noisy, transitions=False) and looks_noisy(noisy, transitions=True)
