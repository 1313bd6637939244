"""Discounted values, logs with no horizon, and limited capacity."""

import numpy as np
import pandas as pd
import pytest
from judged_logs import QUICK

import tailorplan as tp
from tailorplan.evaluation.time_split import earlier_and_later

LIFETIME = 1 / (1 - 0.9 * 0.95)


def covers(interval, truth, width):
    return interval.low <= truth <= interval.high < interval.low + width


def members(n=1500, weeks=12, seed=0):
    """A twentieth leave each week. A call pays `need` less a quarter, and need is uniform from 0 to 1."""
    rng = np.random.default_rng(seed)
    episode, week = np.indices((n, weeks)).reshape(2, -1)
    joins = rng.integers(-8, weeks, n).clip(0)[episode]
    leaves, need = joins + rng.geometric(0.05, n)[episode] - 1, rng.random(n)[episode]
    call = rng.integers(2, size=len(week))
    table = pd.DataFrame({"episode": episode, "week": week, "need": need, "left": week == leaves})
    table["action"], table["reward"] = np.where(call, "call", "wait"), rng.normal(call * (need - 0.25), 0.2)
    return table[(week >= joins) & (week <= leaves)]


def read(table):
    return tp.read_log(table, "need", step="week", ended="left", ongoing=True, discount=0.9)


@pytest.fixture(scope="module")
def limited():
    """A policy from the first weeks, judged on the later weeks of the same cases."""
    table = members()
    policy = tp.fit(read(table[table.week < 6]), capacity={"call": 0.2})
    return tp.evaluate(policy, read(table[table.week >= 6]), folds=2)


def worth(share):
    """Of calling this share with the most need, at every week."""
    return LIFETIME * share * (0.75 - share / 2)


@pytest.mark.parametrize("model", [QUICK, {"folds": 2}])
def test_the_discount_with_a_horizon(model):
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=3000)
    table = {"episode": np.arange(3000) // 3, "action": action, "reward": rng.normal(1 + action, 0.3)}
    estimate = tp.evaluate([1, 1, 1], tp.read_log(table, [], discount=0.5), **model)
    assert covers(estimate.worth, 3.5, 0.2)
    assert estimate.logged.value == pytest.approx(table["reward"].reshape(-1, 3).mean(0) @ [1, 0.5, 0.25])
    assert covers(estimate.curve("reward")[2].policy, 2, 0.2)


def test_a_rule_is_judged_far_beyond_the_export():
    estimate = tp.evaluate(["call"], read(members(weeks=5)), folds=2)
    assert covers(estimate.worth, worth(1), 0.8) and covers(estimate.logged, worth(1) / 2, 0.4)
    assert covers(estimate.action_use["call"].policy, LIFETIME, 2)


def test_a_policy_is_judged_under_its_own_limits(limited):
    assert covers(limited.worth, worth(0.2), 0.5)
    use = limited.action_use
    assert use["call"].policy.value / sum(each.policy.value for each in use.values()) == pytest.approx(
        0.2, abs=0.02
    )
    assert covers(limited.blind, LIFETIME * 0.2 * 0.25, 0.4)  # the same calls, made at random


def test_the_gain_against_capacity(limited, tmp_path):
    (curve,) = limited.capacity_curves
    assert curve.amounts == pytest.approx([0, 0.1, 0.2, 0.3, 0.4, 0.8])
    for share, gain in zip(curve.amounts, curve.gains, strict=True):
        assert gain.value == pytest.approx(worth(share) - worth(1) / 2, abs=0.2)
    assert covers(curve.slope, (worth(0.3) - worth(0.1)) / 0.2, 3)
    wider = tp.evaluate(limited.policy, limited.log, capacity={"call": 0.4}, folds=2)
    assert wider.gain == pytest.approx(curve.gains[4].value)
    tp.write_report(limited, tmp_path / "report.html")
    assert "What would more capacity buy?" in (tmp_path / "report.html").read_text("utf-8")


def test_a_rule_takes_no_capacity():
    with pytest.raises(tp.InputError, match="needs a policy"):
        tp.evaluate(["call"], read(members(50)), capacity={"call": 0.1})


def test_a_split_by_time_is_that_of_two_exports():
    table = members(400)
    halves = earlier_and_later(read(table))
    cut = halves[1].episodes.when.min()
    for found, part in zip(halves, (table[table.week < cut], table[table.week >= cut]), strict=True):
        expected = read(part).episodes
        for name in ("ids", "lengths", "step", "reward", "censored"):
            assert (getattr(found.episodes, name) == getattr(expected, name)).all(), name
    estimate = tp.cross_validate(read(table), split="time", folds=2, repeats=1)
    assert covers(estimate.worth, worth(0.75), 1.5) and "earlier half" in estimate.verdict
