"""Timelines solved by hand, their counts and refusals, and the command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run

import tailorplan as tp


def events(*rows):
    dated = [(case, pd.Timestamp("2024-01-01") + pd.Timedelta(days=day), x) for case, day, x in rows]
    return pd.DataFrame(dated, columns=["id", "at", "x"])


OFFERS = events(("a", 10, "mail"), ("a", 20, "call"), ("b", 15, "mail"), ("b", 55, "call"))
ORDERS = events(("a", 2, 5), ("a", 12, 7), ("a", 22, 20), ("a", 40, 100), ("b", 56, 9), ("z", 12, 1))
CASES = pd.DataFrame({"id": ["a", "b"], "age": [30, 60]})


def made(cases=CASES, **changes):
    usual = {"case": "id", "time": "at", "until": "2024-03-01", "action": tp.Events(OFFERS, "x")}
    return tp.timeline(cases, **usual | {"reward": tp.Events(ORDERS, "x", within="14d")} | changes)


def rows(table, *names):
    return pd.DataFrame(table)[list(names)].astype(object).fillna("").values.tolist()


def test_each_event_pays_one_decision_or_is_counted():
    table = made(start="2024-01-05")
    assert rows(table, "reward", "censored") == [[7, False], [20, False], [0, False], ["", True]]
    reasons = ["before the case's start", "after the window had closed", "in a window that is still open"]
    assert table.summary["reward"] == {"used": 2, "of an unknown case": 1, **dict.fromkeys(reasons, 1)}
    assert "reward: 2 of 6 rows used\n  1 of an unknown case" in str(table)


def test_an_outcome_before_its_periods_action_pays_nothing():
    cases = {"id": ["a"], "at": ["2024-01-01"]}
    table = made(cases, every="7d", steps=4, action=tp.Events(events(("a", 13, "mail")), "x"))
    assert rows(table, "action", "reward") == [["none", 5], ["mail", 0], ["none", 0], ["none", 20]]
    assert table.summary["reward"]["before the period's action"] == 1


def test_a_monthly_grid_comes_back_to_the_31st():
    table = made({"id": ["a"], "at": ["2023-12-31"]}, every="1mo", until="2024-04-05")
    assert table["at"].astype("M8[D]").astype(str)[2:].tolist() == ["2024-02-29", "2024-03-31"]


def test_entry_ending_and_loss_come_from_events():
    marks = events(("a", 15, "in"), ("a", 23, "died"), ("b", 0, "in"), ("b", 20, "moved"))
    start, end, lost = (tp.Events(marks, where={"x": mark}) for mark in ("in", "died", "moved"))
    table = made(start=start, end=end, lost=lost)
    assert rows(table, "action", "reward", "censored") == [["call", 20, False], ["mail", "", True]]
    assert table.summary["action"] == {"used": 2, "before the case's start": 1, "after the case was lost": 1}


def test_times_may_be_numbers_and_values_labels():
    labs = {"id": [1, 1, 1], "at": [0.5, 3, 4], "x": ["low", "high", "NA"]}
    measured = {"level": tp.Events(labs, "x"), "ago": tp.Events(labs, how="since")}
    doses = tp.Events({"id": [1], "at": [2.5], "mg": [10]}, "mg")
    table = made(
        {"id": [1]}, action=doses, reward=tp.Events(labs), measurements=measured, every=2, start=0, until=6
    )
    assert rows(table, "at", "level", "ago", "action", "reward") == [
        [0, "", "", 0, 1],
        [2, "low", 1.5, 10, 1],
        [4, "high", 1, 0, 1],
    ]


def test_an_empty_table_of_events_sums_to_nothing():
    table = made(
        measurements={"spent": tp.Events(ORDERS[:0], "x", "sum"), "last": tp.Events(ORDERS[:0], "x")}
    )
    assert rows(table, "spent", "last") == [[0, ""]] * 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": tp.Events(ORDERS.assign(at=ORDERS["at"].dt.tz_localize("UTC")))}, "zones are mixed"),
        ({"reward": tp.Events(ORDERS.assign(at=range(6)))}, "all the times as numbers"),
        ({"reward": tp.Events(ORDERS.assign(at="05/01/24"))}, "row 1: expected a time.*date_format"),
        ({"reward": tp.Events(ORDERS.assign(id=2.0**60))}, "lost digits"),
        ({"reward": tp.Events(OFFERS, "x")}, "column 'x', row 1: expected a number"),
        ({"reward": tp.Events(ORDERS, "y")}, "no column 'y'"),
        ({"reward": tp.Events(ORDERS, within="3m")}, "`within` of `reward` must be a length"),
        ({"reward": tp.Events(ORDERS, within=14)}, "needs a unit"),
        ({"reward": tp.Events(ORDERS, where="x >")}, "`where` of `reward` cannot be run"),
        ({"action": tp.Events(OFFERS.assign(id="z"), "x")}, "(?s)no decision.*4 of an unknown case"),
        ({"cases": pd.concat([CASES, CASES])}, "row 3: the id a is repeated"),
        ({"measurements": {"age": tp.Events(ORDERS)}}, "'age' twice"),
        ({"every": "1s", "until": "2124-01-01"}, "at most 100,000,000"),
        ({"until": "soon"}, "`until`: expected a time"),
        ({"timezone": "Rome"}, "`timezone` must be"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(tp.InputError, match=message):
        made(**changes)


def test_a_policy_learns_from_a_timeline_and_decides_its_rows():
    rng, n = np.random.default_rng(0), 600
    cases = pd.DataFrame({"id": range(n), "age": rng.integers(2, size=n)})
    offers = events(*zip(range(n), rng.integers(55, size=n), rng.choice(["mail", "call"], n), strict=True))
    orders = offers[(offers.x == "call") == (cases.age == 1)].assign(x=1.0)
    parts = {"action": tp.Events(offers, "x"), "reward": tp.Events(orders, "x", within="14d"), "steps": 1}
    table = made(cases, **parts)
    assert table["censored"].any()
    policy = tp.fit(tp.read_log(table, "age"), learner="myopic")
    today = made(cases, **parts, at="2024-01-01")
    assert today["due"].all() and (policy.act(today) == np.where(cases.age, "call", "mail")).all()


def test_the_command_reads_a_recipe_from_another_folder(tmp_path):
    for name, frame in {"cases": CASES, "offers": OFFERS, "orders": ORDERS}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    text = """
        cases = "cases.csv"
        case = "id"
        time = "at"
        until = 2024-03-01
        action = {source = "offers.csv", column = "x"}
        reward = {source = "orders.csv", column = "x", within = "14d"}
    """
    (recipe := tmp_path / "recipe.toml").write_text(text)
    printed = run("timeline", recipe, "-o", out := tmp_path / "log.parquet")
    assert "1 of an unknown case" in printed
    pd.testing.assert_frame_equal(pd.read_parquet(out), pd.DataFrame(made()))
    run("timeline", recipe, "-o", out := tmp_path / "today.csv", "--at", "2024-01-14")
    assert rows(pd.read_csv(out), "episode", "action", "reward", "due") == [
        ["a", "mail", 7, False],
        ["a", "", "", True],
        ["b", "", "", True],
    ]
    assert "is the input" in run("timeline", recipe, "-o", tmp_path / "orders.csv", code=2)
    Path(recipe).write_text(text.replace("within", "witin"))
    assert "Did you mean 'within'" in run("timeline", recipe, "-o", out, code=2)


def test_a_period_with_no_action_counts_for_as_long_as_those_with_one():
    """The actions come on days 2 and 4, so of c's orders none, half and all count."""
    offers, orders = events(("a", 2, "mail"), ("b", 4, "mail")), events(("c", 1, 8), ("c", 3, 4), ("c", 4, 1))
    given = {"action": tp.Events(offers, "x"), "reward": tp.Events(orders, "x")}
    table = made({"id": list("abc")}, start="2024-01-01", every="7d", steps=1, **given)
    assert rows(table, "reward") == [[0], [0], [13]]
    assert tp.read_log(table, []).episodes.reward == pytest.approx([0, 0, 3])


@pytest.mark.parametrize("within", [None, 3])
def test_an_action_with_no_effect_earns_what_doing_nothing_does(within):
    rng, n = np.random.default_rng(0), 10_000
    case, week = np.nonzero(rng.random((n, 2)) < 0.5)
    offers = {"id": case, "at": 7 * (week + rng.random(len(case)))}
    orders = {"id": rng.integers(n, size=6 * n), "at": rng.uniform(0, 14, 6 * n)}
    given = {"action": tp.Events(offers), "reward": tp.Events(orders, within=within)}
    log = tp.read_log(made({"id": range(n)}, start=0, until=14, every=7, steps=2, **given), []).episodes
    assert log.reward[log.action == 0].mean() == pytest.approx(log.reward[log.action == 1].mean(), rel=0.04)


def test_what_comes_before_an_action_pays_the_decision_before_it():
    """Both second actions come on day 10, and c's order on day 8 is before its pseudo-time."""
    offers = events(("a", 0, "mail"), ("a", 10, "mail"), ("b", 10, "mail"))
    orders = events(("a", 1, 1), ("a", 9, 2), ("a", 11, 4), ("c", 8, 8), ("c", 12, 16))
    given = {"action": tp.Events(offers, "x"), "reward": tp.Events(orders, "x")}
    table = made({"id": list("abc")}, start="2024-01-01", every="7d", steps=2, **given)
    assert table["reward"].tolist() == [1, 4, 0, 0, 0, 24]
    episodes = tp.read_log(table, []).episodes
    assert episodes.reward == pytest.approx([3, 4, 0, 0, 8, 16])
    assert episodes.shown_reward == pytest.approx([1, 4, 0, 0, 0, 16])


def test_that_holds_too_where_every_period_has_an_action():
    given = {"action": tp.Events(events(("a", 0, "mail"), ("a", 10, "call")), "x")}
    given |= {"reward": tp.Events(events(("a", 1, 1), ("a", 9, 2), ("a", 14, 8), ("a", 11, 4)), "x")}
    table = made({"id": ["a"]}, start="2024-01-01", every="7d", steps=2, **given)
    assert tp.read_log(table, []).episodes.reward == pytest.approx([3, 4])


def test_a_lost_case_carries_what_the_others_do():
    offers, orders = events(("a", 10, "mail"), ("c", 10, "mail")), events(("a", 9, 2), ("c", 8, 4))
    given = {"action": tp.Events(offers, "x"), "reward": tp.Events(orders, "x")}
    given |= {"start": "2024-01-01", "every": "7d", "steps": 2, "lost": tp.Events(events(("b", 8, 1)))}
    episodes = tp.read_log(made({"id": list("abc")}, **given), []).episodes
    assert episodes.reward[episodes.first] == pytest.approx([2, 3, 4])


def test_a_case_that_ended_first_gets_the_action_of_those_still_waiting():
    """b ends on day 3. Only a was still waiting then, since c got its call on day 1."""
    offers, orders = events(("a", 5, "mail"), ("c", 1, "call")), events(("b", 2, 8))
    given = {"action": tp.Events(offers, "x"), "reward": tp.Events(orders, "x")}
    given |= {"start": "2024-01-01", "every": "10d", "steps": 1, "end": tp.Events(events(("b", 3, 1)))}
    table = made({"id": list("abc")}, **given)
    assert rows(table, "action", "action_censored") == [["mail", False], ["none", True], ["call", False]]
    log = tp.read_log(table, [])
    assert log.columns()["action"].tolist() == ["mail", "mail", "call"]
    assert log.episodes.reward == pytest.approx([0, 0, 0])
    assert "1 cases ended while an action could still have come" in str(log)


@pytest.mark.parametrize("within", [None, 0.3])
@pytest.mark.parametrize("confounding", [0, 2])
def test_an_action_with_no_effect_saves_no_lives(within, confounding):
    """Frail cases die sooner, and with confounding are treated more. Nobody is treated after death."""
    rng, n = np.random.default_rng(0), 40_000
    frail, due = rng.random(n) < 0.5, rng.random(n)
    death = rng.exponential(np.where(frail, 1, 3))
    treated = np.flatnonzero((rng.logistic(size=n) < confounding * (frail - 0.5)) & (due < death))
    deaths = {"id": range(n), "at": death}
    given = {"action": tp.Events({"id": treated, "at": due[treated]}), "end": tp.Events(deaths)}
    given |= {"reward": tp.Events(deaths, within=within), "outcomes": {"died": given["end"]}}
    table = made({"id": range(n), "frail": frail}, start=0, until=2, every=1, steps=1, **given)
    log = tp.read_log(table, "frail", outcomes="died")
    action, frail = log.episodes.action == 1, frail[log.episodes.ids]
    for outcome in (log.episodes.reward, log.outcomes["died"]):
        gaps = [outcome[action & kind].mean() - outcome[~action & kind].mean() for kind in (frail, ~frail)]
        assert np.mean(gaps) == pytest.approx(0, abs=0.015)
