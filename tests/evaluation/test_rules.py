"""Rules of every kind, and their comparison."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import run
from judged_logs import QUICK
from sklearn.linear_model import LogisticRegression, Ridge

import tailorplan as tp
from benchmarks.verdicts import read_ward, ward


def clinic(n=500):
    """At each of two steps, `pill` pays 1 over age 50, and `rest` pays 1 under it."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"episode": np.arange(2 * n) // 2, "step": np.arange(2 * n) % 2 + 1})
    table["age"], table["action"] = np.linspace(20, 80, n).repeat(2), rng.choice(["pill", "rest"], 2 * n)
    table["state"], table["ward"] = (
        np.where(table.step == 1, "new", "seen"),
        np.where(table.age > 50, "B", None),
    )
    return table.assign(reward=rng.normal((table.action == "pill") == (table.age > 50), 0.3), propensity=0.5)


@pytest.fixture(scope="module")
def log():
    return tp.read_log(clinic(), ["age", "ward"])


def by_age(rows):
    return np.where(rows["age"] > 50, "pill", "rest")


def test_every_way_to_write_one_rule_gives_one_estimate(log):
    ways = [
        ["pill", "rest"],
        {"new": "pill", "seen": "rest"},
        lambda rows: np.where(rows["step"] == 1, "pill", "rest"),
        tp.SqlRule("CASE state WHEN 'new' THEN 'pill' ELSE 'rest' END"),
    ]
    first, *others = (tp.evaluate(way, log, **QUICK).worth for way in ways)
    assert others == [first] * 3 and first.low < 1 < first.high


def test_a_function_of_the_columns_has_its_true_value(log):
    estimate = tp.evaluate(by_age, log, **QUICK)
    assert estimate.low < 2 < estimate.high and estimate.outcome == "gain"
    assert tp.evaluate(tp.SqlRule("if(ward IS NULL, 'rest', 'pill')"), log, **QUICK).worth == estimate.worth


def test_a_window_that_ranks_the_cases_gives_each_its_own_action(log):
    rule = tp.SqlRule("if(rank() OVER (ORDER BY age DESC) <= 250, 'pill', 'rest')")
    found = tp.evaluate(rule, log, **QUICK)
    assert found.low < 2 < found.high < 2.2


def test_the_row_before_can_be_read_with_get(log):
    rules = {
        np.int64(1): lambda rows: np.where(rows["previous_action"] == "rest", "pill", "rest"),
        ("by", "get"): lambda rows: np.where(rows.get("previous_action") == "rest", "pill", "rest"),
    }
    first, second = json.loads(tp.compare(rules, log, **QUICK).to_json())["estimates"].values()
    assert first == second


def test_rows_with_times_of_their_own_are_not_shown_one_by_one():
    table, calls = clinic(100), []
    table["step"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * table.step + table.age / 100, "D")
    log = tp.read_log(table, "age", ongoing=True, discount=0.5)
    tp.evaluate(lambda rows: calls.append(rows["episode"]) or "pill", log, **QUICK)
    assert [len(set(cases)) for cases in calls] == [100, 100]


def test_a_rule_sees_one_step_at_a_time_and_nothing_later():
    table, calls = ward(300, np.random.default_rng(0)), []

    def rule(rows):
        calls.append((dict(rows), rows["previous_action"], rows["previous_sick"]))
        return 1

    tp.evaluate(rule, read_ward(table), **QUICK)
    assert [set(rows["step"]) for rows, _, _ in calls] == [{0}, {1}, {2}]
    assert set(calls[1][0]) == {"episode", "step", "state", "woman", "age", "sick"}
    assert np.isnan(calls[0][1]).all() and (calls[1][1] == table["action"][:300]).all()
    assert (calls[2][2] == table["sick"][300:600]).all()


def test_a_rule_that_reads_the_past_is_not_judged_by_the_state(log):
    rule = tp.SqlRule("CASE WHEN step = 1 THEN 'pill' WHEN previous_reward > 0.5 THEN 'pill' ELSE 'rest' END")
    estimate = tp.evaluate(rule, log, **QUICK)
    assert not estimate.diagnostics.markov and estimate.low < 0.5 + 0.952 < estimate.high


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda rows: rows["reward"], "'reward', which was not known"),
        (lambda rows: "pil", "Did you mean 'pill'"),
        (lambda rows: ["pill"] * 3, "gave 3 actions for 500 rows"),
        ({"new": "pill"}, "no action for episode 0 in state 'seen'"),
        ({"old": "pill"}, "unknown state 'old'"),
        (pd.Series({"seen": "pill", "new": "rest"}), "may be states or steps"),
        (lambda rows: pd.DataFrame(rows)["previous_action"], "before you make a frame"),
        (tp.SqlRule("lag(age) OVER (PARTITION BY episode ORDER BY step)"), "'previous_action'"),
        (tp.SqlRule("*"), "several columns"),
        (tp.SqlRule("action"), "only what was known"),
        (tp.SqlRule("CASE WHEN age > 50 THEN 'pill' END"), "names no action"),
        (tp.SqlRule("'pill'; DROP TABLE cases"), "one SQL expression"),
    ],
)
def test_a_bad_rule_is_named(log, rule, message):
    with pytest.raises(tp.InputError, match=message):
        tp.evaluate(rule, log, **QUICK)


def test_sql_cannot_read_a_file(log, tmp_path):
    (file := tmp_path / "answer.txt").write_text("pill")
    with pytest.raises(tp.InputError, match="disabled"):
        tp.evaluate(tp.SqlRule(f"(SELECT content FROM read_text('{file}'))"), log, **QUICK)


@pytest.mark.parametrize("told_by", ["state", "measurements"])
def test_a_regime_embedded_in_a_trial(told_by):
    """Responders can only continue. B adds 1, and so does `add`; responding adds 2."""
    rng, n = np.random.default_rng(0), 1500
    first, responds = rng.choice(["A", "B"], n), rng.random(n) < 0.4
    second = np.where(responds, "continue", rng.choice(["add", "switch"], n))
    paid = rng.normal(2.0 * responds + (first == "B") + (second == "add"), 0.5)
    table = {"episode": np.tile(range(n), 2), "action": np.r_[first, second], "reward": np.r_[0 * paid, paid]}
    log = tp.read_log(table | {"responds": np.r_[[False] * n, responds]}, [], **{told_by: "responds"})
    estimate = tp.evaluate(["A", "add"], log, **QUICK)
    assert estimate.low < 1.4 < estimate.high < estimate.low + 0.5
    assert estimate.diagnostics.substituted == responds.sum()
    assert tp.evaluate(["A", "continue"], log, **QUICK).outcome == "cannot tell"


def test_an_action_that_a_starting_state_never_got_is_no_trial_design():
    rng = np.random.default_rng(0)
    severe = rng.integers(2, size=600)
    table = {"state": severe, "action": severe * rng.integers(2, size=600), "reward": rng.normal(size=600)}
    assert tp.evaluate([1], tp.read_log(table, [], episode=None), **QUICK).outcome == "cannot tell"


def test_the_users_classifier_gives_the_propensities():
    log = read_ward(ward(1000, np.random.default_rng(0)))
    ours, theirs = (
        tp.evaluate([0] * 3, log, **QUICK, propensity=each) for each in (None, LogisticRegression())
    )
    assert theirs.outcome == "no evidence" and 0 < abs(ours.value - theirs.value) < 0.2
    with pytest.raises(tp.InputError, match="classifier"):
        tp.evaluate([0] * 3, log, propensity=Ridge())


class TestCompare:
    def test_differences_are_paired_and_signed(self, log):
        rules = {"by age": by_age, "at 55": lambda rows: np.where(rows["age"] > 55, "pill", "rest")}
        comparison = tp.compare(rules, log, **QUICK)
        gap = comparison.difference("by age", "at 55")
        assert comparison["by age"].worth == tp.evaluate(by_age, log, **QUICK).worth
        assert 0 < gap.low < 1 / 6 < gap.high and comparison.difference("at 55", "by age") == gap.signed(-1)
        assert comparison.ranking == list(rules) and comparison.verdict.startswith("'by age' is the best.")
        costly = tp.read_log(clinic().assign(reward=lambda d: -d.reward), ["age", "ward"], cost="reward")
        assert tp.compare(rules, costly, **QUICK).difference(*rules).value == pytest.approx(gap.value)
        with pytest.raises(tp.InputError, match="Nothing called 'other'"):
            comparison.difference("by age", "other")

    def test_more_rules_widen_the_intervals(self, log):
        rules = {a + b: [a, b] for a in ("pill", "rest") for b in ("pill", "rest")}
        few, many = (tp.compare(dict([*rules.items()][:k]), log, **QUICK) for k in (2, 4))
        narrow, wide = (each.difference("pillpill", "pillrest") for each in (few, many))
        assert (wide.high - wide.low) / (narrow.high - narrow.low) == pytest.approx(2.638 / 1.96, rel=0.02)
        assert many["pillpill"].gain_low < few["pillpill"].gain_low


def test_the_command_judges_and_compares_rules(tmp_path):
    clinic().to_csv(file := tmp_path / "log.csv", index=False)
    rule = "CASE WHEN age > 50 THEN 'pill' ELSE 'rest' END"
    words = "evaluate", file, "--context", "age", "--rule", rule, "--by", "age", "--folds", 2, "--repeats", 1
    found = json.loads(run(*words, "--json"))
    assert found["low"] < 2 < found["high"] and found["sensitivity"] > 2 and len(found["by"]["age"]) == 4
    shown = run(*words, "--regime", "pill,pill", "--report", report := tmp_path / "report.html")
    assert "It is better than 'pill,pill'" in " ".join(shown.split())
    assert "Which is better?" in report.read_text("utf-8")
    (other := tmp_path / "other.csv").write_text("keep,me\n")
    assert "no HTML page" in " ".join(run(*words, "--report", other, code=2).split())
    assert other.read_text() == "keep,me\n"
