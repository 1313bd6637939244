"""Limits as users give them, in `fit`, `act`, `decide` and `explore`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import tailorplan as tp

CASES = pd.DataFrame({"episode": range(60), "need": np.linspace(-1.5, 1.5, 60), "phone": True})
CASES["region"] = np.array(["north", "south"])[CASES.episode % 2]


@cache
def log():
    """A call pays twice the need, and a text pays the need."""
    rng = np.random.default_rng(0)
    need, action = rng.normal(size=900), rng.integers(3, size=900)
    rows = {"need": need, "phone": [True] * 900, "action": np.array(["none", "text", "call"])[action]}
    rows["reward"] = need * action + rng.normal(0, 0.3, 900)
    return tp.read_log(rows, "need", episode=None, eligible={"call": "phone"})


@cache
def policy():
    return tp.fit(log())


def test_the_neediest_eligible_cases_get_the_calls_and_the_next_the_texts():
    found = policy().decide(CASES.assign(phone=CASES.episode != 59), capacity={"call": 3, "text": 5})
    assert found.actions.tolist() == ["none"] * 52 + ["text"] * 4 + ["call"] * 3 + ["text"]
    assert found.priority[58] == pytest.approx(2 * CASES.need[58], abs=0.2)
    assert found.next_best[[58, 51]].tolist() == ["text", "text"]


def test_limits_that_do_not_bind_change_nothing():
    assert policy().act(CASES, capacity={"call": 50}).tolist() == policy().act(CASES).tolist()
    assert policy().act(CASES, capacity={}).tolist() == policy().act(CASES).tolist()
    assert len(policy().decide(CASES[:0], capacity={"call": 5}).actions) == 0


def test_limits_by_group_hold_beside_a_budget():
    by_region = tp.Capacity({"call": {"north": 1, "south": 4, "east": 9}}, by="region")
    money = tp.Capacity(budget=5.6, costs={"call": 1, "text": 0.2})
    actions = policy().act(CASES, capacity=[by_region, money])
    assert (1.0 * (actions == "call") + 0.2 * (actions == "text")).sum() == pytest.approx(5.6)
    calls = policy().act(CASES, capacity=by_region) == "call"
    assert CASES.episode[calls].tolist() == [53, 55, 57, 58, 59]


def test_exploring_keeps_to_the_limit_whatever_the_order_of_the_rows():
    draws = [policy().explore(CASES, seed=seed, capacity={"call": 9, "text": 4}) for seed in range(6)]
    assert all((draw.actions == "call").sum() == 9 and (draw.propensities > 0).all() for draw in draws)
    backward = policy().explore(CASES[::-1], capacity={"call": 9, "text": 4})
    assert backward.actions[::-1].tolist() == draws[0].actions.tolist()


def test_a_first_batch_shares_a_limited_action_at_random():
    first = tp.start(tp.Space(["in"], ["call", "none"], 1))
    drawn = first.explore({"episode": range(100)}, capacity={"call": 10})
    assert (drawn.actions == "call").sum() == 10 and np.allclose(drawn.probabilities, [0.1, 0.9])


def test_a_fitted_price_keeps_to_the_share_and_is_saved(tmp_path):
    tp.fit(log(), capacity={"call": 0.1}).save(tmp_path / "p")
    priced, cases = tp.load(tmp_path / "p"), {"need": log().episodes.contexts[:, 0], "phone": [True] * 900}
    assert 0.09 <= (priced.act(cases) == "call").mean() <= 0.1
    assert (priced.act(cases, capacity={"call": 200}) == "call").sum() == 200
    assert np.allclose(priced.action_values(CASES), policy().action_values(CASES))


@pytest.mark.parametrize(
    ("capacity", "message"),
    [
        ({"cal": 3}, "unknown action 'cal'. Did you mean 'call'"),
        ({"call": -1}, "Found -1 as the capacity for 'call'"),
        ({"call": 0.05}, "Shares are for `fit`"),
        ({"call": float("nan")}, "whole number"),
        (200, "must be {action: count}"),
        ({"call": {"north": 1}}, "by='region'"),
        (tp.Capacity({"call": {"north": 1}}, by="region"), "found 'south'.*with 0 if"),
        (tp.Capacity({"call": 1}, by="regio"), "Did you mean 'region'"),
        (tp.Capacity({"call": 1}, by=["region", "need"]), "one column"),
        (tp.Capacity({"call": 1}, by=""), "one column"),
        (tp.Capacity(budget=3), "go together"),
        (tp.Capacity(budget=3, costs={"call": -1}), "the cost of 'call'"),
        ({"call": 9, "text": 9, "none": 9}, "No assignment"),
    ],
)
def test_bad_limits_are_refused(capacity, message):
    with pytest.raises(tp.InputError, match=message):
        policy().act(CASES, capacity=capacity)


@pytest.mark.parametrize(
    ("capacity", "message"),
    [({"call": 200}, "Counts are for deciding"), ({"call": 0.3, "text": 0.3, "none": 0.3}, "No policy")],
)
def test_bad_shares_are_refused(capacity, message):
    with pytest.raises(tp.InputError, match=message):
        tp.fit(log(), capacity=capacity)
