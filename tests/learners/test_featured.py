"""Values of actions that have features, against known responses and hand-solved returns."""

from itertools import product

import numpy as np
import pytest

from tailorplan.data.tags import CLASSES
from tailorplan.learners.featured.caution import AmountCaution
from tailorplan.learners.featured.iteration import Iteration, Steps, lambda_returns
from tailorplan.learners.featured.response import shapes
from tailorplan.learners.featured.surface import fit_surface
from tailorplan.off_policy.amount_density import fit_amount_density
from tailorplan.persistence import archive

GRID = np.linspace(0, 100, 101)


def best_dose(x):
    return 50 + 20 * x[:, 0] + 15 * x[:, 1] * x[:, 2]


@pytest.fixture(scope="module")
def dosed():
    rng = np.random.default_rng(0)
    x, dose = rng.uniform(-1, 1, (600, 5)), rng.uniform(0, 100, 600)
    y = 1e4 + 3 * np.sin(3 * x[:, 3]) - np.abs(dose - best_dose(x)) / 5 + rng.normal(size=600)
    return x, dose, fit_surface(x, dose[:, None], y)


def test_it_finds_a_sharp_peak_that_moves_with_the_case(dosed):
    new = np.random.default_rng(1).uniform(-1, 1, (300, 5))
    chosen = GRID[dosed[2].q(new, GRID[:, None]).argmax(1)]
    assert np.abs(chosen - best_dose(new)).mean() < 2


def test_all_candidates_at_once_have_the_values_of_each_alone(dosed):
    x, dose, surface = dosed
    assert np.diag(surface.q(x[:50], dose[:50, None])) == pytest.approx(
        surface.at(x[:50], dose[:50, None]), abs=5e-3
    )


def test_the_shapes_have_the_stated_derivatives():
    u = np.random.default_rng(0).normal(size=50)
    assert (shapes(u + 1e-6)[0] - shapes(u - 1e-6)[0]) / 2e-6 == pytest.approx(shapes(u)[1], abs=1e-4)


def test_draws_spread_about_as_far_as_the_errors(dosed):
    x, rng, pair = dosed[0], np.random.default_rng(0), np.array([[40.0], [60.0]])
    truth = np.diff(-np.abs(pair.T - best_dose(x)[:, None]) / 5)
    error = np.sqrt(np.mean((np.diff(dosed[2].q(x, pair)) - truth) ** 2))
    spread = np.std([np.diff(dosed[2].drawn(rng).q(x, pair)) for _ in range(40)], axis=0).mean()
    assert 0.4 < spread / error < 2.5


def test_the_fits_come_back_from_a_file(dosed, tmp_path):
    x, dose, surface = dosed
    archive.write(tmp_path / "fits", (surface, practice := fit_amount_density(x, dose.clip(10))))
    again, same = archive.read(tmp_path / "fits", CLASSES.get, lambda *_: None)
    assert again.q(x, GRID[:, None]) == pytest.approx(surface.q(x, GRID[:, None]), abs=1e-9)
    assert same.density(x, GRID) == pytest.approx(practice.density(x, GRID))


def test_it_ranks_items_that_the_log_never_had():
    rng = np.random.default_rng(0)
    x, items, new = rng.normal(size=(800, 4)), rng.normal(size=(800, 3)), rng.normal(size=(30, 3))
    y = x[:, 0] * items[:, 0] - x[:, 1] * items[:, 2] + rng.normal(size=800)
    truth = np.outer(x[:, 0], new[:, 0]) - np.outer(x[:, 1], new[:, 2])
    chosen = fit_surface(x, items, y).q(x, new).argmax(1)
    assert np.mean(truth.max(1) - truth[np.arange(800), chosen]) < 0.03


def test_parts_share_strength_with_a_combination_that_was_never_taken():
    rng, parts = np.random.default_rng(0), np.array(list(product((0.0, 1.0), repeat=3)))
    x, taken = rng.normal(size=(600, 2)), parts[rng.integers(7, size=600)]
    y = taken @ [1, 2, 0] + taken[:, 2] * x[:, 0] + 0.3 * rng.normal(size=600)
    found = fit_surface(x, taken, y).q(np.array([[1.0, 0.0], [-1.0, 0.0]]), parts[7:])
    assert found[:, 0] == pytest.approx([4, 2], abs=0.2)


@pytest.mark.parametrize(("rows", "width", "noise"), list(product((1, 3, 40), (0, 2, 60), (0, 1))))
def test_scant_or_constant_logs_give_finite_values(rows, width, noise):
    rng = np.random.default_rng(rows)
    x, y = rng.normal(size=(rows, width)), 5 + noise * rng.normal(size=rows)
    found = fit_surface(x, rng.uniform(0, 100, (rows, 1)), y).drawn(rng).q(x, GRID[:, None])
    assert np.abs(found - 5).max() < (30 if noise else 0.1)


def test_lambda_returns_by_hand():
    followed, lost = np.array([1, 1, 0, 1, 0], bool), np.array([0, 0, 0, 0, 1], bool)
    rows = Steps(None, None, np.array([1.0, 2, 4, 8, 16]), None, followed, lost, None, discount=0.5)
    best, taken = np.array([0.0, 10, 6, 0, 20]), np.array([0.0, 7, 5, 0, 11])
    assert lambda_returns(rows, best, taken, 0)[:4] == pytest.approx([6, 5, 4, 18])
    assert lambda_returns(rows, best, taken, 1)[:4] == pytest.approx([1 + (10 + 4.5 - 7) / 2, 4.5, 4, 18])


@pytest.mark.parametrize("ongoing", [False, True])
def test_it_pays_now_for_what_a_later_step_earns(ongoing):
    """An amount a costs a**2 and pays 2a at the next step, so the best is the discount, and 0 at the end."""
    rng, step = np.random.default_rng(0), np.tile(np.arange(3), 200)
    amount = rng.uniform(0, 1.5, 600)
    before = np.where(step > 0, np.roll(amount, 1), rng.uniform(0, 1.5, 600))
    x, stage = np.column_stack([before, step * (not ongoing)]), step * (not ongoing)
    reward, grid = 2 * before - amount**2 + 0.1 * rng.normal(size=600), np.linspace(0, 1.5, 31)[:, None]
    rows = Steps(x, amount[:, None], reward, stage, step < 2, (step == 2) & ongoing, np.ones(600), 0.8)
    q = Iteration().fit(rows, grid).q(x, grid)
    assert np.abs(grid[q.argmax(1), 0] - np.where(stage < 2, 0.8, 0)).mean() < 0.12
    if ongoing:
        assert np.mean(q.max(1) - 2 * before) == pytest.approx(0.64 / 0.2, abs=0.2)


@pytest.mark.parametrize("slope", [0, 0.3])
def test_a_tight_practice_is_left_only_on_evidence_and_within_its_support(slope):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (500, 3))
    dose = 50 + 40 * x[:, 0] + 3 * rng.normal(size=500)
    surface = fit_surface(x, dose[:, None], x[:, 0] + slope * dose + rng.normal(size=500))
    penalties = AmountCaution().penalties(surface, fit_amount_density(x, dose), x, GRID)
    moved = GRID[(surface.q(x, GRID[:, None]) - penalties).argmax(1)] - 50 - 40 * x[:, 0]
    assert 4 < moved.mean() < 9 if slope else np.abs(moved).mean() < 1


def test_it_follows_a_response_with_two_peaks():
    rng = np.random.default_rng(0)
    x, dose = rng.uniform(-1, 1, (800, 3)), rng.uniform(0, 100, 800)
    low, high = (np.exp(-(((dose - peak) / 15) ** 2)) for peak in (20, 70))
    y = 3 * low * (1 + x[:, 0]) + 3 * high * (1 - x[:, 0]) + rng.normal(size=800)
    grid = np.linspace(0, 100, 101)
    best = grid[
        fit_surface(x, dose[:, None], y).q(np.array([[0.6, 0, 0], [-0.6, 0, 0]]), grid[:, None]).argmax(1)
    ]
    assert best == pytest.approx([20, 70], abs=4)
