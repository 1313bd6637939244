"""Baselines, the answer on one screen, and tables and figures as files."""

import csv
import json
import re

import numpy as np
import pandas as pd
import pytest
from commands import run
from judged_logs import QUICK

import tailorplan as tp
from tailorplan.learners.outcome import Candidate, Outcome
from tailorplan.off_policy.intervals import Interval
from tailorplan.report.rounding import ranged

JARGON = r"per-decision|marginal|context-blind|dealt|folds|episodes|[Pp]ropensit|Markov|censored|would show"
LONG = "a name that goes on and on " * 4


def campaign(n=1500, seed=0):
    """Mail adds 4 x to spend: 2 if all get it, 4/3 as logged, and 0.72 if the top fifth do."""
    rng = np.random.default_rng(seed)
    x, mail = rng.random(n), rng.random(n) < 2 / 3
    rows = {"x": x, "action": np.where(mail, "mail", "none"), "spend": rng.normal(5 + 4 * x * mail, 0.5)}
    return pd.DataFrame(rows | {"harm": mail * (rng.random(n) < 0.3), "p": np.where(mail, 2 / 3, 1 / 3)})


def read(frame, **options):
    options = (
        {"outcomes": "harm", "propensity": "p"} | ({} if "cost" in options else {"reward": "spend"}) | options
    )
    return tp.read_log(frame, "x", episode=None, **options)


def top_fifth(rows):
    return np.where(rows["x"] > 0.8, "mail", "none")


def said(result):
    """What is printed, on one line, once it is seen to fit and to be plain."""
    lines = str(result).splitlines()
    assert len(lines) <= 20 and max(map(len, lines)) <= 90 and not re.search(JARGON, str(result))
    return " ".join(str(result).split())


@pytest.fixture(scope="module")
def log():
    return read(campaign())


@pytest.fixture(scope="module")
def over_none(log):
    return tp.evaluate(top_fifth, log, baseline="none", **QUICK)


class TestBaseline:
    def test_it_sets_the_gain_and_the_verdict(self, log, over_none):
        usual = tp.evaluate(top_fifth, log, baseline="practice", **QUICK)
        assert usual.outcome == "loss" and "lowers spend by 0." in said(usual) and "gain" not in said(usual)
        assert over_none.gain_over_logged == usual.gain_over_logged == usual.gain_over_baseline
        assert over_none.gain == pytest.approx(0.72, abs=0.1) and over_none.outcome == "gain"
        assert over_none.baseline.value == pytest.approx(5, abs=0.1)
        assert said(over_none).startswith("Better than always 'none'.")
        assert "The best single action is 'mail'" in said(over_none)
        assert over_none.best_single_action.worth.value == pytest.approx(7, abs=0.15)

    def test_it_holds_in_subgroups_and_other_outcomes(self, over_none):
        parts = list(over_none.by("x").values())
        assert [each.outcome for each in parts] == ["no evidence"] * 3 + ["gain"]
        assert over_none.other_outcomes["harm"].difference.value == pytest.approx(0.06, abs=0.025)
        assert over_none.projection("x")["x"].low > 0 and over_none.sensitivity > 1

    def test_a_rule_an_action_and_a_name_agree_with_the_paired_difference(self, log, over_none):
        by_rule = tp.evaluate(top_fifth, log, baseline=tp.SqlRule("'none'"), **QUICK)
        both = tp.compare({"top": top_fifth, "nobody": ["none"]}, log, baseline="nobody", **QUICK)
        gap = both.difference("top", "nobody").value
        assert [by_rule.gain, both["top"].gain, over_none.gain] == pytest.approx([gap] * 3)
        assert both["nobody"].gain == 0 and "Compared with 'nobody'" in said(both)

    def test_cross_validation_takes_one(self, log):
        found = tp.cross_validate(log, baseline="none", learner="tabular", folds=2, repeats=1)
        assert found.gain == pytest.approx(2, abs=0.2) and "spend" in said(found)

    def test_one_that_was_never_tried_cannot_be_told(self):
        frame = campaign().query("action == 'mail' or x < 0.5").drop(columns="p")
        found = tp.evaluate(["mail"], read(frame, propensity=None), baseline="none", **QUICK)
        assert found.outcome == "cannot tell" and "what always 'none' would do" in said(found)
        assert found.table()["difference"] == [None]

    def test_a_misspelt_one_is_named(self, log):
        with pytest.raises(tp.InputError, match=r"`baseline`.*'nnoe'"):
            tp.evaluate(top_fifth, log, baseline="nnoe")


def test_a_cost_is_shown_in_its_own_direction():
    found = tp.evaluate(["mail"], read(campaign(), cost="spend"), **QUICK)
    assert found.gain < 0 and "raises spend by" in said(found) and found.best_single_action.action == "none"
    assert found.table()["difference"] == pytest.approx([-found.gain])


def test_a_guardrail_that_new_cases_break_is_in_the_headline():
    policy = tp.fit(read(campaign(600)), learner="tabular", guardrails={"harm": 0.15})
    later = campaign(600, seed=1)
    found = tp.evaluate(policy, read(later.assign(harm=later.action == "mail")), baseline="none", **QUICK)
    assert said(found).startswith("Better than always 'none', and it breaks a guardrail.")
    assert "'harm' at most 0.15, is broken" in said(found)


def test_many_long_names_fit_and_the_cut_is_stated(tmp_path):
    frame = campaign(400).rename(columns={"spend": LONG + "spend"}).replace({"mail": LONG + "mail"})
    others = [f"{LONG}{j} {LONG}".strip() for j in range(9)]
    frame = frame.assign(**dict.fromkeys(others, frame.harm), died=frame.x > 0.3)
    log = read(frame, reward=LONG + "spend", outcomes=others, event="died", follow_up=6)
    assert re.search(r"Not shown: \d+ of the outcomes", said(tp.evaluate([LONG + "mail"], log, **QUICK)))
    rules = {name: tp.Randomised({"none": j / 9, LONG + "mail": 1 - j / 9}) for j, name in enumerate(others)}
    comparison = tp.compare(rules, log, **QUICK)
    assert re.search(r"Not shown: \d+ of the strategies", said(comparison))
    shown = [line[:20] for line in str(comparison).split("---\n")[1].split("\n\n")[0].splitlines()]
    assert len(set(shown)) == len(shown) > 1
    assert len(comparison.table("differences")["strategy"]) == 36


def test_of_many_actions_only_twelve_are_worked_out():
    rng = np.random.default_rng(0)
    action = rng.integers(20, size=2000)
    log = tp.read_log({"action": action, "reward": rng.normal(3 * (action == 17))}, [], episode=None)
    found = tp.evaluate([3], log, **QUICK)
    assert len(found.action_use) == 12 and 3 in found.action_use and found.best_single_action is None
    hidden = min(set(range(20)) - set(found.action_use))
    assert found.action_use[hidden].logged.value == pytest.approx(np.mean(action == hidden))
    assert "12 of the 20 actions" in found.to_text(details=True) and said(found)


def test_a_comparison_has_every_strategy_in_its_report_and_tables(log, tmp_path):
    found = tp.compare({"=top": top_fifth, "all": ["mail"]}, log, **QUICK)
    tp.write_report(found, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<h2>=top</h2>" in page and "<h2>all</h2>" in page and page.count("Who gets which action?") == 2
    assert found.to_frame().set_index("strategy").difference.to_dict() == {
        n: e.gain for n, e in found.items()
    }
    found.to_csv(tmp_path / "t.csv", "subgroups", by="x")
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["strategy"] for row in rows] == ["all"] * 4 + ["'=top"] * 4
    assert float(rows[4]["difference"]) == pytest.approx(next(iter(found["=top"].by("x").values())).gain)


@pytest.mark.parametrize(("kind", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_a_figure_is_saved_in_the_format_of_its_name(over_none, tmp_path, kind, start):
    figure = over_none.plot("gain", tmp_path / f"gain.{kind}")
    assert (tmp_path / f"gain.{kind}").read_bytes().startswith(start) and "spend" in figure.axes[
        0
    ].get_xlabel()


def test_a_bound_that_decides_the_verdict_is_not_rounded_to_zero():
    assert ranged(Interval(-1.37, -2.72, -0.023), "") == "-1.37 (-2.72 to -0.02)"
    assert ranged(Interval(-1.37, -2.72, 0.023), "") == "-1.4 (-2.7 to 0.0)"


def test_a_fit_report_calls_a_loss_worse():
    tried = Outcome((Candidate("myopic", -0.5, 0.1, 1.0),), -0.5, 0.1, False, 0.0, 0.0)
    table = tried.parts[0].text()
    assert "worse by 0.5 ± 0.2" in table and " gain" not in table


def test_a_comparison_names_the_outcome_whole_where_there_is_room():
    log = read(campaign(300).rename(columns={"spend": "spend_in_two_weeks"}), reward="spend_in_two_weeks")
    assert "Per case spend_in_two_weeks" in said(tp.compare({"all": ["mail"], "no": ["none"]}, log, **QUICK))


def test_what_a_result_lacks_is_refused(over_none):
    for call in (over_none.plot, over_none.table):
        with pytest.raises(tp.InputError, match="nothing for"):
            call("capacity")


class TestCommands:
    @pytest.fixture
    def words(self, tmp_path):
        campaign(600).assign(died=lambda d: d.x > 0.2).to_csv(file := tmp_path / "values.csv", index=False)
        return file, *[
            "--context",
            "x",
            "--episode",
            "",
            "--reward",
            "spend",
            "--outcomes",
            "harm",
            "--propensity",
            "p",
        ]

    def judge(self, *words, code=0):
        return run("evaluate", *words, "--folds", 2, "--repeats", 1, code=code)

    def test_shifts_draws_and_baselines(self, words):
        rules = "--shift", "if(x > 0.5, 'mail', usual)", "--randomised", "{'mail': 0.25, 'none': 0.75}"
        for baseline in ("none", "if(x < 0, 'mail', 'none')"):
            found = json.loads(self.judge(*words, *rules, "--baseline", baseline, "--json"))["estimates"]
            assert [each["gain"] for each in found.values()] == pytest.approx([1.5 + 1 / 3, 0.5], abs=0.2)
        assert "unknown action 'nnoe'" in self.judge(*words, "--baseline", "nnoe", code=2)

    def test_details_risks_and_export(self, words, tmp_path):
        study = *words, "--regime", "mail", "--event", "died", "--follow-up", 6
        shown = self.judge(*study, "--details", "--risk", 5.25, "--export", tmp_path / "out")
        assert "Effective" in shown and "\n5.25 " in shown
        assert {"values.csv", "risks.csv", "risks.png"} <= {
            file.name for file in (tmp_path / "out").iterdir()
        }
        assert "is the input" in self.judge(*study, "--export", tmp_path, code=2)
        assert "no event" in self.judge(*words, "--risk", 3, code=2)

    def test_guardrails_and_a_trees_sql(self, words, tmp_path):
        guarded, saved = (*words, "--learner", "tabular", "--guardrail"), tmp_path / "p.tplan"
        assert "It keeps 'harm' at most 0.15" in run("fit", *guarded, "harm=0.15", "-o", saved)
        assert "once for each outcome" in " ".join(run("fit", *guarded, "harm", "-o", saved, code=2).split())
        assert "'harm' at least 0.05, holds" in " ".join(self.judge(*guarded, "harm>=0.05").split())
        run("tree", saved, words[0], "-o", tree := tmp_path / "t.tplan")
        assert run("tree", tree, "--sql", "--alone").strip().endswith(tp.load(tree).to_sql(alone=True))
        assert "Give --sql too" in run("tree", tree, "--alone", code=2)
