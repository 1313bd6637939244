"""Trees grown on value, against rules that are known."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from commands import run
from hypothesis import given, settings
from hypothesis import strategies as st
from small_logs import switch_log
from whims import policy_of

import tailorplan as tp
from tailorplan.explaining import growing
from tailorplan.explaining.questions import _roundest
from tailorplan.explaining.tree import Tree
from tailorplan.explaining.tree_search import Menu, best_tree


def one_step(worth, n=2000, leaves=8, **columns):
    table = {"action": np.resize(["a", "b"], n), "reward": np.zeros(n), **columns}
    return policy_of(tp.read_log(table, list(columns), episode=None), worth).approximate(leaves=leaves)


def rules(tree):
    return {" and ".join(rule.conditions): rule.action for rule in tree.rules}


def test_no_weighted_case_is_both_grown_on_and_held_out(monkeypatch):
    parts, of = [], growing._Sample.of
    monkeypatch.setattr(
        growing._Sample,
        "of",
        lambda values, obs, w: parts.append(set(obs.contexts[:, 0])) or of(values, obs, w),
    )
    x = np.arange(200.0)
    table = {"action": np.resize(["a", "b"], 200), "reward": 0 * x, "x": x, "w": 1 + x % 7}
    table["episode"] = ["first", *range(199)]
    policy_of(tp.read_log(table, "x", weight="w"), lambda c: (c["x"], 100)).approximate()
    grown, held = parts[:2]
    assert grown.isdisjoint(held) and len(held) == len(grown | held) // 4


def test_a_leaf_goes_to_what_is_worth_most_and_not_to_what_is_commonest():
    x, y = np.random.default_rng(0).uniform(0, 100, (2, 2000))
    tree = one_step(lambda c: (0, np.where(c["x"] > 90, 50, np.sign(c["y"] - 50) - 0.5)), leaves=2, x=x, y=y)
    assert rules(tree) == {"x <= 90": "a", "x > 90": "b"}
    assert tree.loss == pytest.approx(0.9 * 0.5 * 0.5, abs=0.03) and tree.agreement < 0.6


def test_questions_that_pay_only_together_are_found():
    x, y, z = np.random.default_rng(0).normal(size=(3, 2000))
    tree = one_step(lambda c: (0, c["x"] * c["y"]), leaves=4, x=x, y=y, z=z)
    assert tree.agreement > 0.97 and len(tree.rules) == 4


def test_thresholds_are_round_in_the_users_units_and_idle_leaves_are_left_out():
    salary, idle = np.random.default_rng(0).lognormal(10.5, 0.5, (2, 2000))
    tree = one_step(lambda c: (0, np.log(c["salary"] / 40_317)), salary=salary, idle=idle)
    assert rules(tree) == {"salary <= 40000": "a", "salary > 40000": "b"}
    assert "A missing value counts as: salary <= 40000." in repr(tree)


@pytest.mark.parametrize(
    ("gap", "above", "expected"),
    [
        (1, 1, {"bp <= 140": "a", "(bp > 140 or missing)": "b"}),
        (-1, 1, {"(bp <= 140 or missing)": "a", "bp > 140": "b"}),
        (1, -1, {"bp is known": "a", "bp is missing": "b"}),
    ],
)
def test_missing_values_go_where_they_gain(gap, above, expected):
    rng = np.random.default_rng(0)
    bp = np.where(rng.random(2000) < 0.2, np.nan, rng.normal(130, 20, 2000))
    tree = one_step(lambda c: (0, np.select([np.isnan(c["bp"]), c["bp"] > 140], [gap, above], -1)), bp=bp)
    assert rules(tree) == expected
    assert tree.act({"bp": [None]})[0] == ("b" if gap > 0 else "a")


def test_one_question_parts_many_categories():
    towns = np.array([f"town {k}" for k in range(20)])
    chosen = towns[[1, 4, 5, 11, 17]]
    tree = one_step(lambda c: (0.5, np.isin(c["town"], chosen)), leaves=2, town=np.repeat(towns, 100))
    assert np.array_equal(tree.act({"town": towns}) == "b", np.isin(towns, chosen))


def test_a_rule_names_the_action_for_those_who_may_not_get_its_first():
    age = np.arange(400) % 60 + 20
    table = {
        "age": age,
        "fit": np.arange(400) % 7 > 0,
        "action": np.resize(["a", "b"], 400),
        "reward": 0 * age,
    }
    log = tp.read_log(table, "age", episode=None, eligible={"b": "fit"})
    tree = policy_of(log, lambda c: (0, c["age"] - 50.5)).approximate()
    assert "age > 50   b, else a" in repr(tree) and tree.agreement == 1


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999))
def test_a_stump_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    gains, says_yes = rng.normal(size=(60, 3)), np.arange(5) > np.arange(4)[:, None]
    menus = [Menu(rng.integers(5, size=60), says_yes, np.zeros(4)) for _ in range(3)]

    def value(menu, j):
        said = menus[menu].says_yes[j][menus[menu].bins]
        return gains[said].sum(0).max() + gains[~said].sum(0).max()

    found = best_tree(menus, gains, 2, 3)
    best = max(value(*question) for question in product(range(3), range(4)))
    assert (value(*found.question) if found else gains.sum(0).max()) >= best - 0.002 * 60


@given(st.floats(-1e12, 1e12), st.floats(-1e12, 1e12))
@settings(max_examples=100, deadline=None, derandomize=True)
def test_a_rounded_threshold_parts_the_same_values(a, b):
    assert a == b or min(a, b) <= _roundest(min(a, b), max(a, b))[0] < max(a, b)


@pytest.fixture(scope="module")
def policy():
    return tp.fit(switch_log(600))


def test_a_tree_is_a_policy(policy, tmp_path):
    tree, x = policy.approximate(leaves=2), np.array([[0.8, 0.0], [-0.8, 0.0]])
    tree.save(tmp_path / "tree")
    loaded = tp.load(tmp_path / "tree")
    assert isinstance(loaded, Tree) and isinstance(loaded, tp.Policy)
    assert (repr(loaded), loaded.to_sql(), loaded.rules) == (repr(tree), tree.to_sql(), tree.rules)
    assert (
        loaded.act(x).tolist()
        == loaded.decide(x).actions.tolist()
        == loaded.explain(x).actions.tolist()
        == [1, 0]
    )
    assert loaded.action_table(x)[:, 0, 0].tolist() == [1, 0]
    assert tp.evaluate(loaded, switch_log(400, seed=1), folds=2, repeats=1).outcome == "gain"
    assert loaded._drift_baseline() is not None
    with pytest.raises(tp.InputError, match="train"):
        tp.evaluate(loaded, policy.log)


def test_first_rows_alone_are_refused_where_later_ones_cannot_be_foreseen():
    log = tp.problem("wound").log(30)
    first_rows = pd.DataFrame(log.columns()).query("step == 0")
    with pytest.raises(tp.InputError, match="Give `approximate` a log"):
        policy_of(log, lambda c: (0, 1, 2, 3)).approximate(first_rows)


def test_the_command_prints_and_saves_a_tree(policy, tmp_path):
    saved, log, output = (tmp_path / name for name in ("policy.tplan", "log.csv", "tree.tplan"))
    policy.save(saved), policy.log.save(log)
    assert "x0 > " in run("tree", saved, log, "--leaves", 2, "-o", output)
    assert run("tree", output, "--sql").strip() == policy.approximate(leaves=2).to_sql()
    assert "Give a LOG" in run("tree", saved, code=2)
    assert "is the input" in run("tree", saved, log, "-o", saved, code=2)


def test_states_and_steps_are_named_once_and_in_short():
    rng = np.random.default_rng(0)
    table = {
        "episode": np.repeat(range(500), 4),
        "step": np.tile([1, 2, 3, 4], 500),
        "reward": np.zeros(2000),
    }
    log = tp.read_log(
        table | {"state": rng.integers(10, size=2000), "action": rng.choice(["a", "b"], 2000)}, []
    )
    tree = policy_of(log, lambda c: (0.5, np.isin(c["state"], [2, 7]) & (c["step"] > 1))).approximate()
    conditions = {condition for rule in tree.rules for condition in rule.conditions}
    assert conditions == {"state is one of 2, 7", "state is none of 2, 7", "step is 1", "step is 2 to 4"}
