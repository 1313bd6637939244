"""Explanations, the approximating tree, printing, and the commands that show them."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import run
from judged_logs import QUICK, TRICKY, table, tricky_log
from small_logs import switch_log
from typer.testing import CliRunner

import tailorplan as tp
from tailorplan.cli import app


@pytest.fixture(scope="module")
def policy():
    return tp.fit(switch_log(1500))


@pytest.fixture(scope="module")
def costly():
    return tp.fit(tricky_log())


def test_an_explanation_matches_the_decision_and_the_truth(policy):
    x = np.array([[0.8, 0.0], [-0.8, 0.0], [0.0, 0.0], [0.5, 9.0]])
    why, visits = policy.explain(x, 1, 1), policy.log.episodes.visits((3, 2, 2))
    assert why.actions.tolist() == policy.act(x, 1, 1).tolist() and why.runner_up[:2].tolist() == [0, 1]
    assert why.values == pytest.approx(policy.action_values(x, 1, 1))
    assert why.now[:3] == pytest.approx(1, abs=0.05) and why.now + why.later == pytest.approx(why.values)
    assert why.margin[:2] == pytest.approx(0.64, abs=0.15)  # 0.8 times x0
    assert (why.margin[:2] > 3 * why.margin_sd[:2]).all() and 0 < abs(why.margin[2]) < 3 * why.margin_sd[2]
    assert why.rows[0].tolist() == visits[:, 1].sum(0).tolist() and why.rows_at_step[0, 1] == visits[1, 1, 1]
    assert [why.out_of_range(case) for case in range(4)] == ["", "", "", "x1"]
    assert why.drivers(0).startswith("x0 (+0.") and abs(why.effects[0, 1]) < 0.05
    assert "a clear choice" in repr(why) and "And 1 more" in repr(why)


def test_costs_are_explained_as_costs(costly):
    why = costly.explain([[1.5, 0]], "seen", 1)
    assert why.actions[0] == TRICKY[2] and why.margin[0] > 1
    assert why.columns()["cost_now"][0] == pytest.approx(3, abs=0.5) == why.values.min()


def test_categories_and_eligibility():
    rng = np.random.default_rng(0)
    action, town = rng.integers(2, size=(600, 1)), rng.choice(["north", "south", "west"], 600)
    frame = table(np.empty((600, 0)), action, (action == (town == "south")[:, None]) * 1.0)
    frame = frame.assign(town=town, fit=(frame.action == 1) | (frame.episode % 4 > 0))
    policy = tp.fit(tp.read_log(frame, context=["town", "fit"], eligible={1: "fit"}))
    why = policy.explain({"town": ["south", "east", "south"], "fit": [True, True, False]})
    assert [why.out_of_range(case) for case in range(3)] == ["", "town", ""]
    assert why.drivers(0).startswith("town") and why.runner_up[2] is None and np.isnan(why.margin[2])
    tree = policy.approximate()
    assert tree.agreement == 1 and tree.loss == pytest.approx(0)
    assert any("town is 'south'" in rule.conditions and rule.action == 1 for rule in tree.rules)


def test_the_tree_recovers_the_rule(policy):
    tree = policy.approximate(leaves=2)
    assert [rule.action for rule in tree.rules] == [0, 1]
    assert float(tree.rules[1].conditions[0].removeprefix("x0 > ")) == pytest.approx(0, abs=0.15)
    assert tree.agreement > 0.66 and abs(tree.loss) < 0.02  # nothing depends on the last step's action
    assert sum(rule.share for rule in tree.rules) == pytest.approx(1)


def test_the_trees_loss_is_near_its_true_loss():
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=(2000, 2)), rng.integers(2, size=(2000, 1))
    policy = tp.fit(tp.read_log(table(x, action, action * x.sum(1, keepdims=True)), context="x*"))
    stump = policy.approximate(rng.normal(size=(4000, 2)), leaves=2)
    assert stump.agreement == pytest.approx(0.75, abs=0.04)
    assert stump.loss == pytest.approx((2**0.5 - 1) / (2 * np.pi) ** 0.5, abs=0.04)


def test_everything_prints_with_labels_as_text(costly):
    estimate = tp.evaluate([TRICKY[0], TRICKY[1]], costly.log, **QUICK)
    for shown in (costly, estimate, costly.explain([[0, 0]]), costly.approximate()):
        page = shown._repr_html_()
        assert "<table>" in page and "<img" not in page and "<script" not in page and "<i>" not in page
        assert "\x07" not in repr(shown)
    assert "minimises cost" in repr(costly)
    assert all(family.family in repr(costly) for family in costly.report.rewards)


def test_the_report_leads_with_the_verdict_and_is_the_same_every_time(costly, tmp_path):
    estimate = tp.cross_validate(costly.log.take(np.arange(200)), **QUICK)
    for name in ("a.html", "b.html"):
        tp.write_report(estimate, tmp_path / name)
    page = (tmp_path / "a.html").read_text("utf-8")
    assert page == (tmp_path / "b.html").read_text("utf-8")
    assert page.index("<h1>No evidence of gain.") < page.index("<img")
    assert "<script" not in page and "<img src=x" not in page and "&lt;img src=x" in page


def test_evaluate_command(policy, tmp_path):
    saved, old, new, report = (
        tmp_path / name for name in ("policy.tplan", "old.csv", "new.csv", "report.html")
    )
    policy.save(saved), policy.log.save(old), switch_log(400, seed=1).save(new)
    quick = "--context", "x*", "--folds", 2, "--repeats", 1
    words = "evaluate", new, "--policy", saved, "--json", "--report", report, *quick
    result = CliRunner().invoke(app, list(map(str, words)))  # the JSON must be alone on standard output
    expected = tp.evaluate(policy, tp.read_log(new, context="x*"), folds=2, repeats=1)
    assert json.loads(result.stdout)["value"] == pytest.approx(expected.value)
    assert "<h1>Better than logged practice." in report.read_text("utf-8")
    assert "the fixed regime 0, 1, 1" in " ".join(run("evaluate", new, "--regime", "0,1,1", *quick).split())
    for arguments, message in [
        ([old, "--policy", saved], "leave out --policy"),
        ([new, "--report", new], "is the input"),
        ([new, "--policy", saved, "--split", "time"], "is for cross-validation"),
    ]:
        assert message in run("evaluate", *arguments, *quick, code=2)


def test_decide_explain(policy, tmp_path):
    cases = pd.DataFrame({"episode": [1, 2], "x0": [0.8, -0.8], "x1": [0, 5]})
    saved, source, output = (tmp_path / name for name in ("policy.tplan", "cases.csv", "out.csv"))
    policy.save(saved), cases.to_csv(source, index=False)
    run("decide", saved, source, "-o", output, "--explain")
    found = pd.read_csv(output, keep_default_na=False)
    assert found[["value_0", "value_1"]].to_numpy() == pytest.approx(policy.action_values(cases))
    assert found.action.tolist() == [1, 0] and found.outside_training_range.tolist() == ["", "x1"]
    run("decide", saved, source, "-o", output, "--explain", "--explore")
    assert pd.read_csv(output).best_guess.tolist() == [1, 0]
