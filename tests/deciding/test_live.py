import hashlib

import numpy as np
import pandas as pd
import pytest
from commands import run
from hypothesis import given, settings
from hypothesis import strategies as st
from small_logs import chance_of_high, switch_log

import tailorplan as tp
from benchmarks import live

CASES = np.random.default_rng(1).uniform(-1, 1, (200, 2))
IDS = np.arange(len(CASES))


@pytest.fixture(scope="module")
def policy():
    return tp.fit(switch_log(600))


def assert_frequencies_match(probabilities, happened):
    """Within four standard errors, which independent draws miss once in 16,000 times."""
    probabilities = np.asarray(probabilities)
    assert (
        abs(np.sum(happened) - probabilities.sum())
        <= 4 * np.sqrt(np.sum(probabilities * (1 - probabilities))) + 1e-6
    )


def test_the_first_batch_is_uniform_over_what_each_case_may_get(tmp_path):
    space = tp.Space(["well", "ill"], ["wait", "drug", "surgery"], horizon=2)
    tp.start(space, allowed={"well": ["wait", "drug"]}, eligible={"drug": "adult"}).save(tmp_path / "p")
    cases = {"age": [30, 40, 9, 8], "adult": [True, True, False, False]}
    chosen = tp.load(tmp_path / "p").explore(cases, ["ill", "well"] * 2, 0, list("abcd"))
    np.testing.assert_allclose(chosen.probabilities, [[1 / 3] * 3, [0.5, 0.5, 0], [0.5, 0, 0.5], [1, 0, 0]])
    np.testing.assert_allclose(chosen.propensities, [1 / 3, 0.5, 0.5, 1])


def test_the_random_numbers_are_the_documented_hash():
    digests = [hashlib.blake2b(f'[5, "{i}", 1]'.encode(), digest_size=8).digest() for i in IDS]
    chosen = tp.start(tp.Space(1, 4, 2)).explore(CASES, 0, 1, IDS, seed=5)
    assert chosen.actions.tolist() == [digest[-1] // 64 for digest in digests]


def test_steps_seeds_and_neighbouring_ids_are_independent():
    ids, first = np.arange(4000), tp.start(tp.Space(1, 2, 2))
    base = first.explore(None, 0, 0, ids).actions
    for other in ((0, ids + 1, 0), (1, ids, 0), (0, ids, 1)):
        assert_frequencies_match(np.full(len(ids), 0.5), base == first.explore(None, 0, *other).actions)


def test_one_case_gets_each_action_as_often_as_stated(policy):
    chosen = policy.explore([0.05, 0.0], 0, 0, np.arange(4000))
    assert 0.05 < chosen.probabilities[0, 1] < 0.95
    assert_frequencies_match(chosen.probabilities[:, 1], chosen.actions == 1)
    np.testing.assert_array_equal(chosen.propensities, chosen.probabilities[0, chosen.actions])


def test_an_answer_survives_reordering_respelling_and_saving(policy, tmp_path):
    steps = IDS % 3
    whole = policy.explore(CASES, 1, steps, IDS, seed=3)
    policy.save(tmp_path / "p")
    for rows, spell in ((IDS[::-1], float), (IDS[5::7], str), (IDS[:1], int)):
        part = tp.load(tmp_path / "p").explore(CASES[rows], 1, steps[rows], list(map(spell, rows)), seed=3)
        np.testing.assert_array_equal(part.actions, whole.actions[rows])
        np.testing.assert_allclose(part.propensities, whole.propensities[rows], atol=1e-4)


def test_clear_cases_mostly_get_the_best_action_and_close_ones_either(policy):
    probabilities = policy.explore([[0.9, 0], [-0.9, 0], [0, 0]], 0, 0, [1, 2, 3]).probabilities[:, 1]
    assert probabilities[0] > 0.85 and probabilities[1] < 0.15 and 0.1 < probabilities[2] < 0.9


@settings(max_examples=8, deadline=None, derandomize=True)
@given(cap=st.floats(0, 1))
def test_the_cap_bounds_each_chance_of_departing(policy, cap):
    chosen = policy.explore(CASES, 0, 0, IDS, cap=cap)
    assert (1 - chosen.probabilities[IDS, policy.act(CASES, 0, 0)] <= cap + 1e-12).all()
    assert (chosen.probabilities >= 0).all() and (chosen.propensities > 0).all()
    np.testing.assert_allclose(chosen.probabilities.sum(1), 1)


def test_states_and_actions_missing_from_the_log_get_tried():
    log = tp.read_log(switch_log(150).columns(), "x*", space=tp.Space(3, 3, 3))
    policy = tp.fit(log)
    assert (policy.explore(CASES, 0, 0, IDS).probabilities[:, 2] >= 1 / 3 - 1e-9).all()
    np.testing.assert_allclose(policy.explore(CASES, 2, 1, IDS).probabilities, 1 / 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episode": None}, "no column 'episode'"),
        ({"episode": 7}, "2 cases and 1 in `episode`"),
        ({"episode": [7, None]}, "row 2.*a case's id"),
        ({"episode": [7, 7]}, "both episode '7'"),
        ({"cap": 20}, "from 0 to 1"),
        ({"cap": float("nan")}, "from 0 to 1"),
        ({"seed": 0.5}, "whole number"),
    ],
)
def test_bad_arguments_are_refused(policy, options, message):
    with pytest.raises(tp.InputError, match=message):
        policy.explore(CASES[:2], 0, 0, **{"episode": [1, 2]} | options)


def test_the_command_line_refuses_what_it_cannot_randomise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("start --actions 5,10 --horizon 1 --episode patient -o start.tplan")
    assert tp.load("start.tplan").actions == [5, 10]
    pd.DataFrame({"id": [1, 2], "age": [30, 40]}).to_csv("cases.csv", index=False)
    assert "no column 'patient'" in run("decide start.tplan cases.csv --explore -o out.csv", code=2)
    assert "Add --explore" in run("decide start.tplan cases.csv --cap 0.1 -o out.csv", code=2)
    assert not (tmp_path / "out.csv").exists()


def test_ten_batches_through_the_command_line(tmp_path, monkeypatch):
    """Each week 60 cases join, and all open cases take a step. Its reward comes in a week later."""
    monkeypatch.chdir(tmp_path)
    rng, log, open_ = np.random.default_rng(0), pd.DataFrame(), pd.DataFrame()
    run("start --states low,high --actions a,b,c --horizon 3 --allowed high=a,b -o start.tplan")
    current = "start.tplan"
    for week in range(10):
        ids = [f"case-{week}-{i}" for i in range(60)]
        joining = pd.DataFrame({"episode": ids, "x": rng.uniform(-1, 1, 60), "state": "low", "step": 0})
        pd.concat([open_, joining]).to_csv("cases.csv", index=False)
        run(f"decide {current} cases.csv --explore --seed 4 -o decided.csv")
        decided = pd.read_csv("decided.csv")
        pd.concat([log, decided.assign(reward=np.nan)]).to_csv("log.csv", index=False)
        truth = tp.load(current).explore(decided[["episode", "x", "state", "step"]], seed=4)
        np.testing.assert_allclose(decided.propensity, truth.propensities, atol=1e-4)
        if week:
            current = "policy.tplan"
            run(f"fit log.csv --context x --space start.tplan --short-episodes censored -o {current}")
        high = rng.random(len(decided)) < np.where(
            decided.action == "c", 0.1, chance_of_high(decided[["x"]].to_numpy(), decided.action == "b")
        )
        probabilities = dict(zip(["pa", "pb", "pc"], truth.probabilities.T, strict=True))
        log = pd.concat([log, decided.assign(reward=high.astype(float), week=week, **probabilities)])
        moved = decided.assign(state=np.where(high, "high", "low"), step=decided.step + 1)
        open_ = moved.loc[moved.step < 3, list(joining)]

    assert not ((log.state == "high") & (log.action == "c")).any()
    for action in "abc":
        for _, rows in log.groupby((log["p" + action] * 4).astype(int)):
            assert_frequencies_match(rows["p" + action], rows.action == action)
    late = log[log.week >= 7]
    assert (late.action == np.where(late.x > 0, "b", "a")).mean() > 0.7
    assert tp.load(current).act({"x": [-0.6, 0.6]}, "low", 0).tolist() == ["a", "b"]


def test_live_batches_lose_less_on_the_way_than_a_trial():
    problem = tp.problem("tutoring")
    assert live.live(problem, 3, 150, seed=0)[0] < live.trial(problem, 450, seed=0)[0]
