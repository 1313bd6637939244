"""Amounts and catalogues, from `read_log` to decisions and estimates."""

import numpy as np
import pandas as pd
import pytest

import tailorplan as tp

ITEMS = pd.DataFrame({"action": list("abcdefgh"), "made_for": np.linspace(-1, 1, 8)})


def doses(n=600, seed=0):
    """The best dose is 5 + 2x. Practice gives about 4 + x, so it falls short by 1 + x."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n)
    dose = 4 + x + rng.normal(0, 1.5, n)
    return pd.DataFrame({"x": x, "action": dose, "reward": -((dose - 5 - 2 * x) ** 2) + rng.normal(size=n)})


def shown(n=800, seed=0):
    rng = np.random.default_rng(seed)
    x, item = rng.uniform(-1, 1, n), rng.integers(8, size=n)
    reward = -((x - ITEMS.made_for.to_numpy()[item]) ** 2) + rng.normal(0, 0.2, n)
    return pd.DataFrame({"x": x, "action": ITEMS.action.to_numpy()[item], "reward": reward})


def read(table, **options):
    return tp.read_log(
        table, "x", episode=None, **(options if "catalogue" in options else {"continuous": True, **options})
    )


@pytest.fixture(scope="module")
def dosing():
    return tp.fit(read(doses()))


@pytest.fixture(scope="module")
def recommender():
    return tp.fit(read(shown(), catalogue=ITEMS))


def test_it_finds_the_best_amount(dosing):
    assert dosing.act({"x": [-0.8, 0, 0.8]}) == pytest.approx([3.4, 5, 6.6], abs=0.25)


def test_amounts_keep_to_their_bounds_and_step():
    policy = tp.fit(read(doses(), action_range=(4, 6), action_step=0.5))
    assert policy.act({"x": [-0.9, 0, 0.3, 0.9]}).tolist() == [4, 5, 5.5, 6]


def test_a_lump_at_zero_is_chosen_exactly():
    table, rng = doses(), np.random.default_rng(1)
    none = rng.random(len(table)) < 0.3
    table = table.assign(
        action=table.action.clip(0.5) * ~none, reward=np.where(none, -6 * table.x, table.reward)
    )
    first, second = tp.fit(read(table)).act({"x": [-0.8, 0.8]})
    assert (first, second) == (0, pytest.approx(6.6, abs=0.5))


def test_no_amount_is_advised_beyond_those_of_such_cases():
    table = doses()
    table["action"] = 10 * table.x + np.random.default_rng(1).uniform(-1, 1, len(table))
    x = np.linspace(-0.8, 0.8, 9)
    ahead = tp.fit(read(table.assign(reward=table.action))).act({"x": x}) - 10 * x
    assert (ahead > 0).all()
    assert (ahead < 1.3).all()


def test_over_several_steps_it_keeps_to_the_largest_change():
    problem = tp.problem("thyroid")
    options = {"context": problem.context, "measurements": "marker", **problem.reading}
    assert problem.value(tp.fit(problem.log(300)), 500) > problem.behaviour_value + 2
    policy = tp.fit(tp.read_log(problem.table(300), **options, max_change=10))
    rows = pd.DataFrame(problem.table(30, seed=1))
    rows["action"] += np.random.default_rng(0).uniform(-2, 2, len(rows))
    change = policy.act(rows) - rows.groupby("episode").action.shift()
    assert 9.5 < change.abs().max() <= 10


def test_an_item_that_is_new_today_is_chosen_by_its_features(recommender):
    today = {"action": ["low", "middle", "high"], "made_for": [-0.7, 0, 0.7]}
    assert recommender.act({"x": [0.8, -0.8, 0]}, catalogue=today).tolist() == ["high", "low", "middle"]
    assert recommender.act({"x": [-1, 1]}).tolist() == ["a", "h"]


def test_only_what_a_row_is_offered_is_chosen():
    table = shown().assign(menu="")
    policy = tp.fit(read(table, catalogue=ITEMS, offered="menu"))
    assert policy.act({"x": [1, 1, 1], "menu": ["a|b", "c | f", ""]}).tolist() == ["b", "f", "h"]


def test_combinations_of_treatments_share_strength():
    parts = pd.DataFrame([(f"{k:03b}", *map(int, f"{k:03b}")) for k in range(8)], columns=["action", *"pqr"])
    parts["action"] = "c" + parts.action
    rng = np.random.default_rng(0)
    given, x = parts.iloc[rng.integers(7, size=700)], rng.uniform(-1, 1, 700)  # never all three
    table = given.assign(x=x, reward=given.p + given.q + x * given.r + rng.normal(0, 0.5, 700))
    assert tp.fit(read(table, catalogue=parts)).act({"x": [-0.9, 0.9]}).tolist() == ["c110", "c111"]


@pytest.mark.parametrize("kind", ["dosing", "recommender"])
def test_the_policy_is_saved_explained_explored_checked_and_approximated(kind, request, tmp_path):
    policy, cases = request.getfixturevalue(kind), {"x": np.linspace(-0.9, 0.9, 7)}
    actions, table = policy.act(cases).tolist(), (doses if kind == "dosing" else shown)(seed=1)
    policy.save(tmp_path / "policy.tplan")
    assert tp.load(tmp_path / "policy.tplan").act(cases).tolist() == actions
    assert policy.explain(cases).actions.tolist() == actions
    assert policy.explore(cases, episode=range(7)).probabilities.sum(1) == pytest.approx(1)
    assert not tp.check(policy, table).moved
    assert tp.check(policy, table.assign(reward=-table.reward)).outcomes
    assert 0 < policy.approximate(leaves=6).loss < policy.approximate(leaves=2).loss


def test_a_tree_gives_amounts_that_its_cases_were_seen_to_get():
    """Unsupported doses would lose more than the tree says."""
    thyroid = tp.problem("thyroid")
    policy = tp.fit(log := thyroid.log(1000))
    tree = policy.approximate(log)
    assert thyroid.value(policy, 500) - thyroid.value(tree, 500) == pytest.approx(tree.loss, abs=0.4)


def test_a_rule_far_between_a_few_logged_amounts_cannot_be_judged():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=2000), "action": rng.choice([0.0, 50, 100], 2000)})
    log = read(table.assign(reward=(table.action == 50) + rng.normal(size=2000)))
    found = [tp.evaluate(lambda rows, a=a: 0 * rows["x"] + a, log, folds=2, repeats=1) for a in (50, 28)]
    assert [each.outcome == "gain" for each in found] == [True, False]


def test_a_shift_is_estimated_near_its_truth():
    table = doses(1500)
    truth = np.mean(-2 * (table.action - 5 - 2 * table.x) - 1)  # what one more unit does to -(gap ** 2)
    found = tp.evaluate(tp.Shift(lambda rows, usual: usual + 1), read(table), repeats=1)
    assert found.gain == pytest.approx(truth, abs=0.1)
    assert found.gain_high - found.gain_low < 0.8


def test_a_shift_far_beyond_the_log_cannot_be_told():
    found = tp.evaluate(tp.Shift(lambda rows, usual: usual + 20), read(doses()), repeats=1)
    assert found.gain_low == -np.inf


def test_a_shift_must_take_the_usual_action():
    with pytest.raises(tp.InputError, match="the usual actions"):
        tp.Shift(lambda rows: 1)


def test_learned_policies_are_judged_near_their_truths(dosing, recommender):
    found = tp.evaluate(dosing, read(doses(1500, 1)), repeats=1)
    assert found.low < 0.1
    assert found.high > -0.2
    assert found.outcome == "gain"
    found = tp.evaluate(recommender, read(shown(seed=1), catalogue=ITEMS), repeats=1)
    assert -0.15 < found.low < -0.007 < found.high < 0.15


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (doses(40).assign(action=3), {}, "3 in every row"),
        (doses(40).assign(action=["two", *range(39)]), {}, "'two'"),
        (shown(40), {"catalogue": ITEMS[1:]}, "an item of the catalogue"),
        (shown(40), {"catalogue": pd.concat([ITEMS, ITEMS[:1]])}, "'a' is repeated"),
        (shown(40), {"catalogue": ITEMS[["action"]]}, "no features"),
        (shown(40).assign(menu="a|z"), {"catalogue": ITEMS, "offered": "menu"}, "lacks 'z'"),
    ],
)
def test_bad_actions_are_refused(table, options, message):
    with pytest.raises(tp.InputError, match=message):
        read(table, **options)


def test_a_learner_for_labels_says_that_it_cannot_take_amounts():
    with pytest.raises(tp.InputError, match="plain labels"):
        tp.fit(read(doses(60)), learner="tabular")
    with pytest.raises(tp.InputError, match="plain labels"):
        tp.fit(read(doses(60)), dynamics=np.ones((1, 5, 1)))


def test_the_response_curve_follows_the_truth_where_the_log_supports_it(tmp_path):
    found = tp.evaluate([5], read(doses(1500)), repeats=1)
    supported = {dose: point.value for dose, point in found.response().items() if point.support > 0.99}
    assert len(supported) >= 5
    for dose, value in supported.items():
        assert value.value == pytest.approx(-((dose - 5) ** 2) - 4 / 3, abs=value.high - value.low)
    assert found.amount_given.policy.value == pytest.approx(5, abs=0.1)
    assert found.table("response")["amount"] == list(found.response())
    assert found.table("actions")["value"] == [found.to_dict()["amount_given"]["policy"]["value"]]
    tp.write_report(found, tmp_path / "report.html")
    assert "judged as those within" in (tmp_path / "report.html").read_text("utf-8")


def test_a_budget_is_spent_by_the_amounts(dosing):
    given = dosing.act({"x": np.linspace(-0.5, 0.5, 10)}, capacity=tp.Capacity(budget=40))
    assert 39.5 < given.sum() <= 40 + 1e-9
    assert given == pytest.approx(4 + np.linspace(-1, 1, 10), abs=0.3)


def test_a_policy_is_judged_among_the_items_of_a_later_log(recommender):
    names = {"action": {"g": "new", "h": "newer"}}
    later = read(shown(seed=2).replace(names), catalogue=ITEMS.replace(names))
    assert tp.evaluate(recommender, later, repeats=1).value == pytest.approx(0, abs=0.08)


QUICK = {"folds": 2, "repeats": 1}


def test_a_rule_s_amount_is_judged_as_stated_whatever_a_policy_would_keep_to():
    log = read(doses(), action_range=(4, 6), action_step=1)
    rules = {"list": [2.5], "function": lambda rows: 2.5, "state": {0: 2.5}, "drawn": tp.Randomised({2.5: 1})}
    found = tp.compare(rules | {"beyond": [30]}, log, baseline=2.5, **QUICK)
    for name in rules:
        assert found[name].low < -(2.5**2) - 4 / 3 < found[name].high < -4
        assert found[name].gain == pytest.approx(0, abs=1e-6)
    assert found["beyond"].outcome == "cannot tell"


@pytest.mark.parametrize("capacity", [None, tp.Capacity(budget=4.9)])
def test_a_policy_is_judged_by_its_own_amounts_beside_one_with_other_bounds(dosing, capacity):
    low = tp.fit(read(doses(100), action_range=(2, 3), action_step=1), learner=["quick"])
    found = tp.compare({"low": low, "free": dosing}, read(doses(seed=1)), capacity=capacity, **QUICK)
    assert found["free"].value > -1 > found["low"].value


def test_limits_on_amounts_that_no_policy_could_give_are_refused(dosing):
    with pytest.raises(tp.InputError, match="unknown action 500"):
        dosing.act({"x": [0]}, capacity={500: 0})
    with pytest.raises(tp.InputError, match="unknown action 500"):
        read(doses(40), action_costs={500: 1})
    with pytest.raises(tp.InputError, match="all outside `action_range`"):
        read(doses(40), action_range=(200, 500))


def test_an_amount_without_support_is_flagged(dosing):
    only_the_most = np.array(dosing.actions) == max(dosing.actions)
    assert dosing.decide({"x": [-1]}, mask=only_the_most).flags.tolist() == ["untried action"]


def test_a_log_with_no_context_gives_one_amount():
    policy = tp.fit(tp.read_log(doses(), [], episode=None, continuous=True))
    assert policy.act({"x": [0]}) == pytest.approx([5.5], abs=1)


def test_a_budget_is_shared_among_many_cases_and_amounts(dosing):
    given = dosing.act({"x": (x := np.linspace(-0.5, 0.5, 500))}, capacity=tp.Capacity(budget=2000.01))
    assert 1999 < given.sum() <= 2000.01
    assert given == pytest.approx(4 + 2 * x, abs=0.4)


def test_a_short_list_is_judged_as_such(recommender):
    short, log = recommender.with_catalogue(ITEMS[:2]), read(shown(seed=1), catalogue=ITEMS)
    found = tp.evaluate(short, log, baseline=recommender, **QUICK)
    assert found.gain == pytest.approx(-0.83, abs=0.2)


def test_the_training_log_is_known_in_another_catalogue(recommender):
    longer = pd.concat([ITEMS[::-1], ITEMS[:1].assign(action="new")])
    with pytest.raises(tp.InputError, match="trained on"):
        tp.evaluate(recommender.with_catalogue(longer), read(shown(), catalogue=longer))


def test_a_limit_on_an_item_holds_in_another_catalogue():
    policy = tp.fit(read(shown(300), catalogue=ITEMS), capacity={"h": 0.0}, learner="quick")
    assert policy.act({"x": [0.9]}, catalogue=ITEMS[::-1]).tolist() == ["g"]


def test_a_withdrawn_item_can_come_back(tmp_path):
    policy = tp.fit(read(shown(300), catalogue=ITEMS, at_most={"a": 1}), learner="quick")
    policy.with_catalogue(ITEMS[:4]).save(tmp_path / "policy.tplan")
    without = tp.load(tmp_path / "policy.tplan")
    assert without.act({"x": [1]}).tolist() == ["d"]
    assert without.act({"x": [1]}, catalogue=ITEMS).tolist() == ["h"]


def test_items_keep_their_weight_where_practice_ignored_a_restriction():
    log = read(shown(), catalogue=ITEMS, allowed={0: ["a", "b"]})
    found = tp.evaluate(["b"], log, **QUICK)
    assert found.low < -(5**2) / 7**2 - 1 / 3 < found.high < -0.6


def test_a_small_amount_is_not_judged_as_the_lump_at_zero():
    rng = np.random.default_rng(0)
    dose = rng.uniform(0, 10, 600) * (rng.random(600) < 0.5)
    table = {"x": rng.random(600), "action": dose, "reward": rng.normal(0, 0.2, 600) - (dose > 0)}
    found = tp.evaluate([0.5], read(table), **QUICK)
    assert (found.value, found.outcome) == (pytest.approx(-1, abs=0.15), "loss")
