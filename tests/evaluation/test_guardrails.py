"""Net profit and limits on other outcomes, on logs whose best policies are known."""

import numpy as np
import pandas as pd
import pytest
from clinic import refusal
from judged_logs import QUICK

import tailorplan as tp

CASES = pd.DataFrame({"x": np.linspace(0.005, 0.995, 100)})
QUICKLY = {"learner": "a-learning"}


def offers(n, steps=1, seed=0):
    """Action 1 pays 1, harms with a probability of x, and pleases with one of 1 - x."""
    rng, (episode, step) = np.random.default_rng(seed), np.divmod(np.arange(n * steps), steps)
    x, action = rng.random(n)[episode], rng.integers(2, size=n * steps)
    frame = pd.DataFrame({"episode": episode, "step": step, "x": x, "action": action})
    frame = frame.assign(
        reward=action + rng.normal(0, 0.5, n * steps), harm=action * (rng.random(n * steps) < x)
    )
    return frame.assign(unharmed=1 - frame.harm, used=action)


def read(frame, **options):
    return tp.read_log(frame, "x", outcomes=["harm", "unharmed", "used"], **options)


@pytest.fixture(scope="module")
def guarded():
    return tp.fit(read(offers(3000)), guardrails={"harm": 0.125}, **QUICKLY)


def test_the_least_harmed_are_treated_up_to_the_limit(guarded):
    treated = guarded.act(CASES)
    assert np.mean(treated * CASES.x) <= 0.125 and treated.mean() > 0.8 * 0.5
    np.testing.assert_allclose(np.diff(guarded.action_values(CASES)), 1, atol=0.15)


def test_the_trade_off_follows_the_true_frontier(guarded, tmp_path):
    points = guarded.report.trade_offs["harm"]
    assert sum(point.chosen for point in points) == 1
    for point in points:  # treating a share s harms s² / 2
        assert point.outcome.value == pytest.approx(point.value.value**2 / 2, abs=0.04)
    guarded.save(tmp_path / "p")
    loaded = tp.load(tmp_path / "p")
    assert loaded.report.trade_offs == guarded.report.trade_offs
    np.testing.assert_array_equal(loaded.act(CASES), guarded.act(CASES))
    tp.write_report(tp.evaluate(loaded, read(offers(300, seed=1)), **QUICK), tmp_path / "r.html")
    assert "Price of harm" in (tmp_path / "r.html").read_text("utf-8")


def test_a_guarded_policy_explores_explains_and_has_a_tree(guarded):
    np.testing.assert_array_equal(guarded.explain(CASES).actions, guarded.act(CASES))
    assert np.mean(guarded.explore(CASES, episode=range(100)).actions == guarded.act(CASES)) > 0.7
    assert np.mean(guarded.approximate(leaves=2).act(CASES) == guarded.act(CASES)) > 0.9


@pytest.mark.parametrize(
    ("guardrails", "share"),
    [
        ({"unharmed": ">= 0.875"}, 0.5),
        ({"harm": "practice"}, 0.5**0.5),
        ({"harm": 0.2, "used": 0.3}, 0.3),
        ({"harm": 0.9}, 1),
    ],
)
def test_a_limit_may_be_a_floor_practice_one_of_several_or_slack(guardrails, share):
    treated = tp.fit(read(offers(2000)), guardrails=guardrails, **QUICKLY).act(CASES).mean()
    assert 0.8 * share <= treated <= share + 0.01


def test_a_limit_holds_over_the_whole_episode():
    policy = tp.fit(read(offers(2000, 2)), guardrails={"harm": 0.25}, **QUICKLY)
    rows = offers(1000, 2, seed=1)
    assert 0.15 < 2 * np.mean(policy.act(rows) * rows.x) <= 0.26


def test_a_guardrail_that_cannot_be_met_is_refused():
    log = read(offers(300))
    assert "No policy can be shown to keep 'harm' at most -0.1" in refusal(
        tp.fit, log, guardrails={"harm": -0.1}, **QUICKLY
    )
    assert "`outcomes`" in refusal(tp.fit, log, guardrails={"nausea": 1})
    assert "upper limit" in refusal(tp.fit, log, guardrails={"harm": "low"})


@pytest.mark.parametrize("role", ["reward", "cost"])
def test_costs_come_off_a_reward_and_add_to_a_cost(role):
    frame = offers(20, 2).assign(y=lambda f: f.reward, fee=lambda f: f.action * f.x)
    log = tp.read_log(frame, [], action_costs={0: 0.5, 1: "fee"}, **{role: "y"})
    spent = np.where(frame.action, frame.fee, 0.5)
    np.testing.assert_allclose(log.columns()[role], frame.y + spent * (1 if role == "cost" else -1))
    assert log.schema.encoder.columns == () == log.schema.measured.columns  # the fee tells the action
    np.testing.assert_allclose(tp.read_log(frame, **log.schema.reading).episodes.reward, log.episodes.reward)
    assert "the action's cost" in refusal(tp.read_log, frame.assign(fee=np.nan), [], action_costs={1: "fee"})


def test_a_cost_that_is_quoted_beforehand_is_read_by_the_policy():
    frame = offers(1500).assign(price=lambda f: 2 * f.x)
    policy = tp.fit(tp.read_log(frame, [], action_costs={1: "price"}), **QUICKLY)
    assert policy.act({"price": [0.5, 1.5]}).tolist() == [1, 0]
