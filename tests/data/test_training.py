"""A policy knows its training rows again, however they were saved, and knows their ranges."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tailorplan as tp
from tailorplan.data import sketch
from tailorplan.data.ranges import Tails
from tailorplan.data.sketch import pearson_moments
from tailorplan.data.training import Training


def rows(seed, n=300, steps=2, discrete=False, ages=None):
    rng = np.random.default_rng(seed)
    if ages is None:
        ages = rng.integers(3, size=n) if discrete else rng.uniform(20, 80, n)
    action = rng.integers(2, size=n * steps)
    reward = 1.0 * (rng.random(n * steps) < 0.3 + 0.4 * action) if discrete else rng.normal(action, 0.5)
    frame = {"episode": np.repeat(range(n), steps), "step": np.tile(range(steps), n)}
    return pd.DataFrame(frame | {"age": np.repeat(ages, steps), "action": action, "reward": reward})


def trained_on(frame, **options):
    """A function that says how many of another frame's episodes this one has."""
    log = tp.read_log(frame, "age", **options)
    training = Training.of(log.schema, log.episodes)
    return lambda other: training.shared_with(tp.read_log(other, "age", **options).episodes_in(log.schema))


def renumbered(frame):
    ids = np.random.default_rng(0).permutation(frame.episode.max() + 1) + 5000
    return frame.assign(episode=ids[frame.episode]).sample(frac=1, random_state=0)


@pytest.mark.parametrize("digits", [0, 1, 2, 4])
def test_the_same_log_is_found_with_fewer_digits_and_other_ids(digits):
    assert trained_on(rows(0))(renumbered(rows(0).round(digits))) > 200


def test_a_renumbered_part_is_found():
    frame = rows(0, 1000)
    assert trained_on(frame)(renumbered(frame[frame.episode < 150].round(3))) > 100


def test_discrete_logs_are_told_apart():
    shared = trained_on(rows(0, discrete=True))
    assert shared(renumbered(rows(0, discrete=True))) == 300
    assert not any(shared(rows(seed, n, discrete=True)) for seed in range(1, 11) for n in (20, 300))


@pytest.mark.parametrize("n", [100, 300])
def test_a_renumbered_log_with_only_four_kinds_of_row_is_found(n):
    frames = [rows(seed, n, steps=1, discrete=True, ages=np.zeros(n)) for seed in range(8)]
    shared = trained_on(frames[0])
    assert shared(renumbered(frames[0])) == n
    assert not any(map(shared, frames[1:]))


@pytest.mark.parametrize("ages", [np.arange(300) % 4, np.linspace(20, 80, 300)], ids=["grid", "distinct"])
def test_new_rows_of_the_same_cases_are_new(ages):
    shared = trained_on(rows(0, steps=1, discrete=True, ages=ages))
    assert shared(rows(0, steps=1, discrete=True, ages=ages)) == 300
    assert not any(shared(rows(seed, steps=1, discrete=True, ages=ages)) for seed in range(1, 6))


def test_later_weeks_are_new_and_overlapping_weeks_are_not():
    log = tp.read_log(rows(0, steps=4, discrete=True, ages=np.linspace(20, 80, 300)), "age")
    first = replace(log.episodes, when=1.0 * log.episodes.step)
    training = Training.of(replace(log.schema, ongoing=True), first)
    assert training.shared_with(first) == 300
    assert training.shared_with(replace(first, when=first.when + 4)) == 0
    slid = {name: np.roll(getattr(first, name), -1) for name in ("action", "reward")}
    assert training.shared_with(replace(first, when=first.when + 1, **slid)) > 100


def test_the_moments_of_pearsons_statistic_are_exact():
    totals = np.array([1, 2, 3, 4])
    items = np.repeat(range(4), totals)
    tables = np.array([np.bincount(picked, minlength=4) for picked in itertools.combinations(items, 3)])
    statistic = ((tables - 0.3 * totals) ** 2 / (0.21 * totals)).sum(1)
    assert pearson_moments(totals, np.array([3, 7])) == pytest.approx((statistic.mean(), statistic.var()))


@pytest.mark.parametrize("law", ["normal", "uniform", "exponential", "lognormal", "poisson"])
def test_fresh_values_are_seldom_far_outside(law):
    draw = getattr(np.random.default_rng(0), law)
    x, fresh = 1.0 * draw(size=(500, 20)), draw(size=(2000, 20))
    low, high = Tails.of(x, x).fences()
    assert np.mean((fresh < low) | (fresh > high)) < 1e-3


def test_a_column_in_other_units_is_flagged():
    policy, ages = tp.fit(tp.read_log(rows(0), "age")), np.arange(20.5, 80)
    assert not any(policy.decide({"age": ages}).flags)
    for factor in (12, 1 / 100):
        assert set(policy.decide({"age": ages * factor}).flags) == {"outside the training range: age"}
        assert all(policy.explore({"age": ages * factor, "episode": range(60)}).flags)


def test_a_sketch_is_the_same_whatever_its_blocks(monkeypatch):
    episodes = tp.problem("tutoring").log(100).episodes
    whole = sketch.Sketch.of(episodes, timed=False)
    monkeypatch.setattr(sketch, "_BLOCK", 7)
    np.testing.assert_array_equal(sketch.Sketch.of(episodes, timed=False).counts, whole.counts)
