"""The convex fits' descent, against Newton's method."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import tailorplan as tp
from tailorplan.learners.tabular.hierarchical.descent import descended


@pytest.mark.parametrize("sample", ["none", "fair", "without the rare column"])
@pytest.mark.parametrize("curved", [False, True])
def test_a_few_descents_reach_the_minimum(curved, sample):
    rng, n = np.random.default_rng(0), 6000
    x = rng.standard_normal((n, 8)) + 0.5 * rng.standard_normal((n, 1))
    if sample == "without the rare column":
        x[:, -1] = 4.0 * (np.arange(n) % 20 == 1)
    mean = expit if curved else np.positive
    y = rng.random(n) < expit(x @ rng.uniform(-0.5, 0.5, 8))

    def gradient(at, stride=1):
        return stride * x[::stride].T @ (mean(x[::stride] @ at) - y[::stride]) + at

    def hessian(at):
        return x.T * (mean(x @ at) * (1 - mean(x @ at)) if curved else 1) @ x + np.eye(8)

    best = point = np.zeros(8)
    for _ in range(10):
        best = best - np.linalg.solve(hessian(best), gradient(best))
    rough = None if sample == "none" else lambda at: gradient(at, 20)
    for _ in range(3):
        point = descended(point, gradient, rough, 1 / hessian(point).diagonal(), curved)
    assert best @ hessian(best) @ best / 2 > 50  # nats to gain
    assert (point - best) @ hessian(best) @ (point - best) / 2 < 0.3


@pytest.mark.parametrize("seed", range(3))
def test_rare_categories_are_fitted_about_as_well_as_by_least_squares(seed):
    rng, n = np.random.default_rng(seed), 4000
    x = np.c_[rng.standard_normal((n, 2)), rng.random((n, 4)) < [0.003, 0.005, 0.01, 0.02]]
    action, means = rng.integers(2, size=n), x @ (rng.standard_normal((2, 6)) * [0.5, 0.5, 2, 2, 2, 2]).T
    reward = means[range(n), action] + rng.standard_normal(n)
    frame = pd.DataFrame(x).add_prefix("x").assign(episode=range(n), action=action, reward=reward)
    values = tp.fit(tp.read_log(frame, context="x*")).action_values(x)
    # Least squares errs by the root of its 14 parameters over the rows.
    assert np.sqrt(np.mean((values - means) ** 2)) < 1.5 * np.sqrt(14 / n)
