"""What every way to get action values must do, and what a `Policy` then gives for nothing."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import tailorplan as tp
from tailorplan.data.tags import CLASSES, TAGS, saveable
from tailorplan.learners.action_values import ActionValues


@dataclass(frozen=True)
class ByAge(ActionValues):
    """The least that a way must have."""

    threshold: float = 50.0

    def values(self, obs, untried=False):
        gain = np.tanh((obs.contexts[:, :1] - self.threshold) / 5) / 2
        return np.where(obs.permitted, (2 - obs.step[:, None]) - 0.5 + gain * [1, -1], -np.inf)

    def draws(self, count, seed):
        return [ByAge(each) for each in np.random.default_rng(seed).normal(self.threshold, 2, count)]


def table(n, seed):
    """At both steps 'pill' pays 1 over age 50 and 'rest' under it. A tenth may not have the pill."""
    rng = np.random.default_rng(seed)
    age, may = np.repeat(rng.uniform(20, 80, n), 2), np.repeat(rng.random(n) > 0.1, 2)
    action = np.where(may & (rng.random(2 * n) < 0.5), "pill", "rest")
    reward = ((action == "pill") == (age > 50)) + rng.normal(0, 0.3, 2 * n)
    cells = {
        "episode": np.arange(2 * n) // 2 + seed * 10_000,
        "step": np.arange(2 * n) % 2,
        "age": age,
        "may": may,
    }
    return pd.DataFrame(cells | {"pulse": rng.normal(70, 9, 2 * n), "action": action, "reward": reward})


def read(n, seed, way):
    measured = ["pulse"] if way in ("simulated", "backward", "blend") else []
    return tp.read_log(table(n, seed), "age", measurements=measured, eligible={"pill": "may"})


@cache
def policy_of(way):
    if way in ("tabular", "blend"):
        return tp.fit(read(600, 0, way))
    if way == "few lines":
        return replace(policy_of("tabular"), _learned=ByAge(), report=None, _posterior_regret=None)
    blend = policy_of("blend")
    (member,) = (each for each in blend._learned.members if TAGS[type(each)] == way)
    return replace(blend, _learned=replace(blend._learned, members=(member,), weights=np.ones(1)))


ROWS = table(100, 1)
CLEAR = (ROWS.may & (abs(ROWS.age - 50) > 8)).to_numpy()


@pytest.fixture(params=["tabular", "simulated", "backward", "blend", "few lines"])
def way(request):
    return request.param


@pytest.fixture
def policy(way):
    return policy_of(way)


def test_it_decides_rightly_and_keeps_to_the_rules(policy):
    actions = policy.act(ROWS)
    assert np.array_equal(actions[CLEAR], np.where(ROWS.age > 50, "pill", "rest")[CLEAR])
    assert set(actions[~ROWS.may]) == {"rest"}
    assert np.array_equal(policy.decide(ROWS).actions, actions)


def test_its_values_are_the_returns_still_to_come(policy):
    values = policy.action_values(ROWS)
    assert np.array_equal(np.isfinite(values), np.column_stack([ROWS.may, np.ones(len(ROWS), bool)]))
    assert np.abs(values.max(1) - (2 - ROWS.step))[CLEAR].mean() < 0.2


def test_a_case_gets_the_same_answer_alone_and_in_any_order(policy):
    values, shuffled = policy.action_values(ROWS), ROWS.sample(frac=1, random_state=0)
    assert policy.action_values(ROWS[:2]) == pytest.approx(values[:2], abs=1e-4)
    assert policy.action_values(shuffled) == pytest.approx(values[shuffled.index], abs=1e-4)


def test_its_draws_vary_a_little_and_repeat(policy):
    at = policy._ask(ROWS[ROWS.may]).obs
    first, again = (np.array([draw.values(at) for draw in policy._learned.draws(8, 3)]) for _ in range(2))
    assert np.array_equal(first, again)
    assert 0 < first.std(0).mean() < 0.2


def test_it_explores_with_true_probabilities(policy):
    explored = policy.explore(ROWS, cap=0.3)
    taken = np.searchsorted(policy.actions, explored.actions.astype(str))
    assert np.allclose(explored.probabilities.sum(1), 1)
    assert np.array_equal(explored.propensities, explored.probabilities[np.arange(len(ROWS)), taken])
    assert explored.probabilities.max(1).min() >= 0.7 - 1e-9
    assert not explored.probabilities[~ROWS.may, 0].any()


def test_it_is_explained(policy):
    explanation = policy.explain(ROWS)
    assert np.array_equal(explanation.actions, policy.act(ROWS))
    assert np.mean([explanation.drivers(row).startswith("age") for row in np.flatnonzero(CLEAR)]) > 0.45


def test_it_shares_out_a_limited_action(policy):
    first = ROWS[ROWS.step == 0]
    given = policy.act(first, capacity={"pill": 10}) == "pill"
    assert given.sum() == 10
    assert first.age[given].min() > 50


def test_it_is_judged(policy, way):
    estimate = tp.evaluate(policy, read(500, 2, way), folds=2, repeats=1)
    assert estimate.outcome == "gain"
    assert abs(estimate.value - 1.9) < 0.2  # the twentieth who need the pill and may not have it earn nothing


def test_it_survives_saving(policy, tmp_path, monkeypatch):
    monkeypatch.setitem(CLASSES, "by-age", ByAge)
    monkeypatch.setitem(TAGS, ByAge, "by-age")
    saveable("by-age")(ByAge)
    policy.save(tmp_path / "policy.tplan")
    loaded = tp.load(tmp_path / "policy.tplan")
    assert np.array_equal(loaded.action_values(ROWS), policy.action_values(ROWS))
    assert loaded.regret_bound() == policy.regret_bound() < 0.5
