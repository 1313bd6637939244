"""The log is the record: it gives each case's past, holds the limits, and stays whole and readable."""

import asyncio
import shutil
import sqlite3
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run
from served import visits

import tailorplan as tp
from tailorplan.service import answering, case_records
from tailorplan.service.case_records import Conflict
from tailorplan.service.decision_log import DecisionLog
from tailorplan.service.log_file import Unwritable
from tailorplan.service.reloading import PolicyFile, Served
from tailorplan.service.standing_limits import StandingLimits

OLD = {"age": 79, "site": "n"}
LONG = visits(60)


def fitted(frame, context="age", **options):
    return tp.fit(tp.read_log(frame, context, **options), learner="myopic")


@contextmanager
def service(policy, path, capacity=None):
    def decide(*cases, **options):
        question = answering.Question(Served(policy, "0"), 0, {"cases": list(cases), **options})
        return [each["action"] for each in asyncio.run(log.durably(question.logged_reply))["decisions"]]

    def pay(*outcomes):
        return asyncio.run(log.durably(answering.outcomes(policy._schema, {"outcomes": list(outcomes)})))

    with DecisionLog(path, StandingLimits.of(capacity, capacity and "7d", True)) as log:
        log.describe(policy._schema)
        yield decide, pay, log


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


@pytest.fixture(scope="module")
def once():
    return fitted(visits(200), at_most={"pill": 1})


@pytest.fixture(scope="module")
def one_step():
    return fitted(visits(200).query("step == 0"))


def test_the_log_gives_the_past_and_a_contradiction_is_refused(once, tmp_path):
    with service(once, tmp_path / "log") as (decide, pay, _):
        assert decide({"episode": "a", "step": 0} | OLD) == ["pill"]
        with pytest.raises(Conflict, match="'pill', not 'rest'"):
            decide({"episode": "a", "step": 0, "action": "rest"}, {"episode": "a", "step": 1})
        assert decide({"episode": "a", "step": 1}) == ["rest"]
        assert decide(*({"episode": "b", "step": step} | OLD for step in (0, 1))) == ["pill", "rest"]
        decide({"episode": "c", "step": 0} | OLD)
        pay({"episode": "c", "reward": 0, "ended": True})
        assert decide({"episode": "c", "step": 1}) == [None]


def test_a_log_of_the_release_opens_whole_and_its_server_goes_on(once, tmp_path):
    shutil.copy(Path(__file__).with_name("log-0.2.0.db"), path := tmp_path / "log")
    before = query(path, "select * from decisions")
    assert np.nansum(tp.read_log(path, "age").episodes.reward) == 3.5
    with service(once, path) as (decide, _, log):
        assert log.awaiting == 1 and decide({"episode": "c", "step": 0} | OLD) == ["rest"]
        assert decide({"episode": "a", "step": 1}, {"episode": "c", "step": 1}) == ["rest", "pill"]
    assert query(path, "select * from decisions")[:4] == before and len(query(path, "select * from log")) == 6
    assert query(path, "pragma journal_mode") == [("delete",)]  # so it can be read from a read-only folder


def test_a_limit_holds_across_requests_and_restarts_for_its_time(one_step, tmp_path, monkeypatch):
    given = []
    for first in (0, 2):
        with service(one_step, tmp_path / "log", {"pill": 3}) as (decide, _, _):
            for case in (first, first, first + 1):
                given += decide({"episode": case} | OLD)
            late = (
                decide(*({"episode": f"x{case}"} | OLD for case in range(9)), explore=True) if first else []
            )
    assert given == ["pill"] * 5 + ["rest"] and set(late) == {"rest"}
    monkeypatch.setattr(case_records, "since", lambda seconds: "9999")
    with service(one_step, tmp_path / "log", {"pill": 3}) as (decide, _, _):
        assert decide({"episode": "later"} | OLD) == ["pill"]


def test_a_customer_returns_and_orders_add_up(one_step, tmp_path):
    with service(one_step, path := tmp_path / "log") as (decide, pay, log):
        assert decide({"episode": "a", "age": 79}) == ["pill"]
        orders = [{"episode": "a", "event_id": order, "reward": 10 * order} for order in (1, 2, 1)]
        assert pay(*orders) == {"recorded": 2, "repeated": 1}
        for _ in range(2):
            assert decide({"episode": "a", "step": "2030-01-05", "age": 21}) == ["rest"]
        assert log.awaiting == 1
        assert pay(orders[0], {"episode": "a", "event_id": 3, "reward": 5})["recorded"] == 1
        assert log.awaiting == 0
    assert tp.read_log(path, "age").episodes.reward.tolist() == [30, 5]


def test_with_only_the_orders_posted_the_reader_asks_what_no_outcome_means(one_step, tmp_path):
    with service(one_step, path := tmp_path / "log") as (decide, pay, _):
        decide(*({"episode": case} | OLD for case in range(20)))
        pay({"episode": 15, "reward": 20})
    with pytest.raises(tp.InputError, match="missing_reward"):
        tp.read_log(path, "age")
    assert tp.read_log(path, "age", missing_reward=0).episodes.reward.mean() == 1


def test_a_renamed_log_is_whole_and_a_deleted_one_is_restored(once, tmp_path):
    now, old = tmp_path / "now.db", tmp_path / "old.db"
    with service(once, now, {"pill": 2}) as (decide, pay, _):
        assert decide({"episode": "a", "step": 0} | OLD, {"episode": "b", "step": 0} | OLD) == ["pill"] * 2
        pay({"episode": "a", "reward": 1})
        now.rename(old)
        assert decide({"episode": "a", "step": 1}, {"episode": "c", "step": 0} | OLD) == ["rest"] * 2
        now.unlink()
        pay(
            {"episode": "a", "step": 1, "reward": 2},
            {"episode": "b", "reward": 4},
            {"episode": "c", "reward": 8},
        )
    assert len(query(old, "select * from decisions")) == 2 and set(tmp_path.iterdir()) == {now, old}
    assert sorted(tp.read_log([old, now], "age").episodes.returns) == [3, 4, 8]


def test_a_full_disk_is_a_fault_until_there_is_room(once, tmp_path):
    with service(once, tmp_path / "log") as (decide, _, log):
        decide({"episode": "a"} | OLD)
        log._file.database.execute("pragma max_page_count = 1")
        with pytest.raises(Unwritable):
            decide(*({"episode": case} | OLD for case in range(500)))
        assert decide({"episode": "a"} | OLD) == ["pill"] and log.fault
        log._file.database.execute("pragma max_page_count = 100000")
        log.maintain()
        assert log.fault is None


def test_a_policy_waits_until_requests_have_its_columns(once, tmp_path):
    once.save(path := tmp_path / "policy.tplan")
    file = PolicyFile(path, False, lambda schema: None)
    fitted(LONG, ["age", "site"]).save(path)
    assert file.refresh() and "'site'" in file.fault
    file.columns_sent = {"age", "site"}
    assert file.refresh() and file.fault is None


def test_a_wide_policys_override_is_kept(tmp_path):
    wide = pd.DataFrame(
        {"age": LONG.age, "A1": LONG.action, "A2": LONG.action[::-1].tolist(), "y": LONG.reward}
    )
    with service(fitted(wide, wide={"action": ["A1", "A2"]}, reward="y"), tmp_path / "log") as (
        decide,
        pay,
        _,
    ):
        other = ({"pill", "rest"} - set(decide({"episode": 1, "age": 70}))).pop()
        pay({"episode": 1, "A1": other})
    assert query(tmp_path / "log", "select action, propensity from log") == [(other, None)]


DATES = [["2024-01-05", "2024/01/05", "5 Jan 2024"], ["2024-02-07T10:00", "Feb 2024"], [20240309], [2024]]
DATED = LONG.assign(
    step=[f"2024-0{1 + s}-{10 + e % 9}" for e, s in zip(LONG.episode, LONG.step, strict=True)]
)
STATED = LONG.assign(state=np.where(LONG.reward > 0.5, "up", "down"))
KINDS = {
    "states": (STATED, {}, [[0, "0"], [1, 1.0], [2]]),
    "final": (LONG.assign(reward=LONG.reward.where(LONG.step == 1)), {}, [[0], [1]]),
    "dates": (DATED.assign(left=0), {"ended": "left"}, DATES),
    "ongoing": (DATED, {"ongoing": True, "discount": 0.9}, DATES),
}


@pytest.mark.parametrize("kind", KINDS)
def test_whatever_is_accepted_is_readable(kind, tmp_path):
    frame, options, steps = KINDS[kind]
    policy, rng = fitted(frame, **options), np.random.default_rng(0)

    def any_of(*choices):
        return choices[rng.integers(len(choices))]

    def row(case):
        told = {"reward": any_of(0, 1, "2.5"), "action": any_of("pill", "Rest"), "ended": any_of(0, 0, 1)}
        told |= {"next_state": any_of("up", "down", "gone", -1), "event_id": any_of(1, 2)}
        known = {"episode": case, "step": any_of(*any_of(*steps)), "age": any_of(70, "70", 70.0, True)}
        return (
            known
            | {"state": any_of("up", "UP", "down")}
            | {k: v for k, v in told.items() if rng.random() < 0.4}
        )

    with service(policy, path := tmp_path / "log") as (decide, pay, log):
        for case in rng.integers(12, size=150).tolist():
            with suppress(tp.InputError):
                any_of(decide, pay)(*(row(case) for _ in range(any_of(1, 1, 2))))
        counted = log.awaiting
        log.describe(policy._schema)
        assert log.awaiting == counted and log.fault is None
    shown, out, kept = (
        len(query(path, f"select * from {name}")) for name in ("log", "left_out", "decisions")
    )
    assert shown + out == kept > 12
    schema = policy._schema
    read = tp.read_log(path, **schema.declarations | schema.reading | {"missing_reward": 0})
    assert len(read.episodes.step) == shown


def test_several_logs_keep_cases_apart_and_together():
    first, second = visits(30), visits(20, 1)
    assert len(tp.read_log([first, second], "age")) == 50
    assert len(tp.read_log([first, first[20:]], "age")) == 30
    waves = [first[first.step == 0].assign(censored=1), first[first.step == 1].assign(censored=0)]
    np.testing.assert_allclose(
        np.sort(tp.read_log(waves, "age").episodes.returns),
        np.sort(tp.read_log(first, "age").episodes.returns),
    )


def test_an_unexplored_log_does_not_replace_a_policy(once, tmp_path):
    once.save(path := tmp_path / "policy.tplan")
    visits(200).to_csv(old := tmp_path / "old.csv", index=False)
    visits(300, 1).assign(propensity=1).to_csv(new := tmp_path / "new.csv", index=False)
    options = "--context", "age", "--learner", "myopic", "-o", path
    assert "explored" in run("fit", new, *options, code=2)
    assert "500 episodes" in run("fit", old, new, *options)


def test_what_was_measured_before_the_first_action_reaches_the_log(tmp_path):
    earlier = LONG[LONG.step == 0].assign(step=-1, action=None, reward=np.nan)
    frame = pd.concat([earlier, LONG]).assign(bp=np.arange(180.0)).sort_values(["episode", "step"])
    with service(fitted(frame, measurements="bp"), path := tmp_path / "log") as (decide, _, _):
        rows = [{"episode": 1, "step": step, "age": 70, "bp": bp} for step, bp in ((-1, 7), (0, 8), (1, 9))]
        assert decide(*rows[:2])[0] is None and decide(rows[2]) != [None]
    assert query(path, 'select bp, "bp before the first action" from log') == [(8, 7), (9, 7)]


def test_a_policy_fitted_with_a_capacity_keeps_its_price(tmp_path):
    frame = visits(400).query("step == 0")
    frame = frame.assign(reward=(frame.action == "pill") * frame.age / 10)
    policy = tp.fit(tp.read_log(frame, "age"), learner="myopic", capacity={"pill": 0.2})
    with service(policy, tmp_path / "log", {"pill": 10}) as (decide, _, _):
        assert decide({"episode": 1, "age": 30}) + decide({"episode": 2, "age": 79}) == ["rest", "pill"]


def lifetimes(n=150):
    """Decisions at times 0 and 4, in rows with a start and a stop."""
    rng = np.random.default_rng(0)
    cases = pd.DataFrame({"episode": range(n), "age": rng.uniform(20, 80, n), "end": rng.uniform(0, 8, n)})
    rows = pd.concat([cases.assign(t0=0), cases[cases.end > 4].assign(t0=4)], ignore_index=True)
    rows = rows.assign(time=np.minimum(rows.end, rows.t0 + 4), action=rng.choice(["a", "b"], len(rows)))
    died = (rows.time == rows.end) & (rows.episode % 3 > 0)
    return rows.assign(died=died * 1, CNSR=~died * (1 + rows.episode % 2))


@pytest.mark.parametrize("keyword, mark", [("event", "died"), ("ended", "died"), ("censored", "CNSR")])
def test_a_served_time_to_an_event_reads_as_its_table_does(keyword, mark, tmp_path):
    rows, reading = lifetimes(), {"reward": "time", "start": "t0", "follow_up": 8, keyword: mark}
    policy = fitted(rows, **reading)
    assert not policy.decide({"age": [30], "t0": [0]}).flags[0]
    with service(policy, path := tmp_path / "log") as (decide, pay, _):
        for _, step in rows.groupby("t0"):
            decide(*step[["episode", "t0", "age"]].to_dict("records"))
            pay(*step[["episode", "t0", "action", "time", mark]].to_dict("records"))
        decide(*({"episode": "open", "t0": t0, "age": 50} for t0 in (0, 4)))
        for wrong in ({"time": 5}, {"time": 3, mark: 1}, {"time": 5, mark: "?"}):
            with pytest.raises(tp.InputError):
                pay({"episode": "open", "t0": 4} | wrong)
    served, table = (pd.DataFrame(tp.read_log(each, "age", **reading).columns()) for each in (path, rows))
    served = served.set_index(served.episode.astype(str))[["reward", "event"]]
    assert served.loc["open"].values.tolist() == [[4, 0], [4, 0]]
    assert np.allclose(served.loc[table.episode.astype(str).unique()], table[["reward", "event"]])


def test_survivors_with_no_time_are_not_censored_unasked(tmp_path):
    rows = lifetimes().query("t0 == 0").drop(columns="t0")
    with service(fitted(rows, reward="time", event="died"), path := tmp_path / "log") as (decide, pay, _):
        decide(*({"episode": case, "age": 50} for case in range(4)))
        pay(*({"episode": case, "time": 1 + case, "died": 1} for case in range(3)))
    with pytest.raises(tp.InputError, match="short_episodes"):
        tp.read_log(path, "age", reward="time", event="died")


def test_a_cost_comes_with_the_case_or_with_its_outcome(tmp_path):
    rows = visits(200).query("step == 0").assign(fee=lambda rows: 0.1 * (rows.action == "pill"))
    with service(fitted(rows, action_costs={"pill": "fee"}), path := tmp_path / "log") as (decide, pay, _):
        assert decide({"episode": "a", "fee": 2} | OLD, {"episode": "b"} | OLD) == ["pill"] * 2
        pay({"episode": "a", "reward": 10}, {"episode": "b", "reward": 10, "fee": 3})
    assert tp.read_log(path, "age", action_costs={"pill": "fee"}).episodes.reward.tolist() == [8, 7]


@pytest.mark.parametrize("costs, given", [({"pill": 0.1}, 3), (None, 1)])
def test_a_budget_holds_across_restarts_at_its_own_costs_or_the_policys(costs, given, tmp_path):
    policy, actions = fitted(visits(200).query("step == 0"), action_costs={"pill": 0.25}), []
    for case in range(5):
        with service(policy, tmp_path / "log", tp.Capacity(budget=0.35, costs=costs)) as (decide, _, _):
            actions += decide({"episode": case} | OLD)
    assert actions == ["pill"] * given + ["rest"] * (5 - given)


def test_a_skipped_step_keeps_the_past():
    rows = pd.concat([visits(200), visits(200).query("step == 1").assign(step=2)])
    found = fitted(rows, at_most={"pill": 1}).decide(
        {"episode": ["a", "a", "b"], "step": [0, 2, 2], "age": [79] * 3, "action": ["pill", None, None]}
    )
    assert found.actions[1:].tolist() == ["rest", "pill"] and found.flags[1] == "incomplete history"


def test_a_log_of_the_release_keeps_its_unpaid_episodes_with_no_server(tmp_path):
    shutil.copy(Path(__file__).with_name("log-0.2.0.db"), path := tmp_path / "log")
    before = path.read_bytes()
    assert tp.read_log(path, "age").episodes.ids.tolist() == ["a", "b", "c"] and path.read_bytes() == before
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("update decisions set outcome = '{}' where step = '0'")
    assert tp.read_log(path, "age", missing_reward=0).episodes.reward.tolist() == [0, 0, 2, 0]


def test_the_rows_that_are_left_out_of_a_served_log_are_counted(once, tmp_path):
    with service(once, path := tmp_path / "log") as (decide, pay, _):
        decide({"episode": "a", "step": 0} | OLD, {"episode": "b", "step": 1} | OLD)
        pay({"episode": "a", "reward": 1})
    assert "an earlier step is not in the log: 1 rows" in str(tp.read_log(path, "age"))


def test_an_unseen_combination_of_states_joins_the_space_at_a_refit(tmp_path):
    rows = visits(200).query("step == 0 and (age > 50 or site == 's')")
    policy = fitted(rows, [], state=["age", "site"], bins={"age": [50]})
    with service(policy, path := tmp_path / "log") as (decide, pay, _):
        decide({"episode": "a", "age": 30, "site": "n"})
        pay({"episode": "a", "reward": 1})
    log = tp.read_log(path, [], **policy._schema.declarations)
    assert log.columns()["state"].tolist() == ["age<50 & site=n"] and len(log.schema.space.states) == 4


def test_a_code_that_the_policys_log_did_not_have_is_refused(tmp_path):
    rows = lifetimes().query("t0 == 0").drop(columns="t0").replace({"died": {0: "lebt", 1: "tot"}})
    with service(fitted(rows, reward="time", event="died", event_codes="tot"), tmp_path / "log") as (
        decide,
        pay,
        _,
    ):
        decide({"episode": "a", "age": 30})
        with pytest.raises(tp.InputError, match="not declared"):
            pay({"episode": "a", "time": 1, "died": "Tod"})


def test_a_budget_in_a_request_takes_the_policys_costs():
    policy = fitted(visits(200).query("step == 0"), action_costs={"pill": 0.25})
    assert policy.act({"age": [79] * 5}, capacity=tp.Capacity(budget=0.6)).tolist().count("pill") == 2


def test_an_amount_that_was_really_given_is_logged_exactly_and_limits_the_next(tmp_path):
    problem, path = tp.problem("thyroid"), tmp_path / "doses.db"
    options = {"context": problem.context, "measurements": "marker", "continuous": True}
    policy = tp.fit(tp.read_log(problem.table(150), **options, max_change=10))
    case = {"episode": 1, "age": 50, "weight": 90, "antacid": 1, "weak_heart": 0, "marker": 1.5}
    with service(policy, path) as (decide, pay, _):
        assert decide(case | {"step": 0})[0] > 120
        pay({"episode": 1, "step": 0, "reward": 1, "action": 100.37})
        assert 108 < (second := decide(case | {"step": 1})[0]) <= 110.37
        pay({"episode": 1, "step": 1, "reward": 1})
    assert tp.read_log(path, **options).columns()["action"].tolist() == [100.37, second]


def test_a_served_catalogue_is_refitted_from_its_log(tmp_path):
    problem, path = tp.problem("bookshop"), tmp_path / "books.db"
    policy, cases = (
        tp.fit(problem.log(300)),
        pd.DataFrame(problem.table(40, 1))[["episode", *problem.context]],
    )
    with service(policy, path) as (decide, pay, _):
        shown = decide(*cases.to_dict("records"), explore=True)
        pay(*({"episode": k, "reward": k % 2} for k in range(40)))
    log = tp.read_log(path, problem.context, **problem.reading)
    assert log.columns()["action"].tolist() == shown
    assert set(tp.fit(log).act(cases)) <= set(policy.actions)


def test_the_items_on_offer_are_obeyed_and_logged(tmp_path):
    items, size = {"action": list("abc"), "size": [0, 1, 2]}, np.arange(90) % 3
    table = {"age": np.arange(90), "action": np.array(list("abc"))[size], "reward": size, "menu": [""] * 90}
    options = {"catalogue": items, "offered": "menu"}
    policy = tp.fit(tp.read_log(table, "age", episode=None, **options), learner="quick")
    with service(policy, tmp_path / "log") as (decide, pay, _):
        cases = [{"episode": k, "age": 50, "menu": menu} for k, menu in enumerate(["a|b", None])]
        assert decide(*cases) == ["b", "c"]
        pay({"episode": 0, "reward": 1}, {"episode": 1, "reward": 2})
    assert tp.read_log(tmp_path / "log", "age", **options).episodes.offered.sum(1).tolist() == [2, 3]


def test_a_standing_budget_counts_the_amounts_that_were_really_given(tmp_path):
    dose = np.random.default_rng(0).uniform(0, 10, 100)
    table = {"age": np.arange(100), "action": dose, "reward": dose}
    policy = tp.fit(tp.read_log(table, "age", episode=None, continuous=True, action_step=1), learner="quick")
    with service(policy, tmp_path / "log", tp.Capacity(budget=15)) as (decide, pay, _):
        assert decide({"episode": 1, "age": 50}) == [9]
        pay({"episode": 1, "reward": 1, "action": 11.5})
        assert decide({"episode": 2, "age": 50}) == [3]
