"""`tailorplan decide` gives the library's answers, however a case's rows and a limit span its blocks."""

import numpy as np
import pandas as pd
import pytest
from commands import run
from served import visits

import tailorplan as tp
from tailorplan.batch import blocks
from tailorplan.batch.file_decisions import decide_file

CASES = visits(60, 1).query("step == 0")[["episode", "age", "site"]].reset_index(drop=True)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(blocks, "_BLOCK_CASES", 25)
    monkeypatch.chdir(tmp_path)


def rows_so_far():
    """Each case's first row with its outcome, and its second without, in no order."""
    frame = visits(60, 2).assign(propensity=0.5)
    frame.loc[frame.step == 1, ["action", "reward", "propensity"]] = None
    return frame.sample(frac=1, random_state=0, ignore_index=True)


def decided(policy, frame, *options, folder=False):
    if folder:
        for k in range(3):
            frame.iloc[k * 50 : (k + 1) * 50].assign(part=k).to_parquet(
                "in", partition_cols=["part"], index=False
            )
        run("decide", policy, "in", "-o", "out", *options)
        return pd.read_parquet("out").drop(columns="part")
    frame.to_csv("in.csv", index=False)
    run("decide", policy, "in.csv", "-o", "out.csv", *options)
    return pd.read_csv("out.csv")


@pytest.mark.parametrize("folder", [False, True])
def test_a_cases_rows_may_lie_anywhere_and_only_open_ones_are_filled(remembering, folder):
    frame = rows_so_far()
    out, newest = decided(remembering, frame, folder=folder), frame.step == 1
    assert out.action[newest].tolist() == tp.load(remembering).act(frame)[newest].tolist()
    pd.testing.assert_frame_equal(out[~newest][frame.columns], frame[~newest], check_dtype=False)
    assert (out.action == "pill").groupby(out.episode).sum().max() == 1
    assert "pill" in set(out.action[newest])


def test_exploring_fills_the_propensities_of_open_rows_only(remembering):
    frame = rows_so_far()
    out, expected = decided(remembering, frame, "--explore"), tp.load(remembering).explore(frame)
    np.testing.assert_allclose(out.propensity, np.where(frame.step == 1, expected.propensities, 0.5))


def test_propensities_stay_with_their_own_actions(saved):
    log = visits(20, 3).assign(propensity=0.5)
    assert "propensity" not in decided(saved, log, "--overwrite")
    assert (decided(saved, log, "--overwrite", "--explore").propensity != 0.5).any()
    beside = decided(saved, log, "--overwrite", "--explore", "--column", "next")
    assert (beside.propensity == 0.5).all() and (beside.next_propensity != 0.5).any()


@pytest.mark.parametrize("folder", [False, True])
def test_capacity_holds_over_all_blocks_and_files(policy, saved, folder):
    out = decided(saved, CASES, "--capacity", "pill=7", folder=folder)
    expected = policy.decide(CASES, capacity={"pill": 7})
    assert out.action.tolist() == expected.actions.tolist() and (out.action == "pill").sum() == 7
    assert out.next_best.tolist() == expected.next_best.tolist()
    np.testing.assert_allclose(out.priority, expected.priority, atol=1e-5)


def test_the_library_decides_a_file_and_keeps_its_input(policy):
    CASES.to_csv("in.csv", index=False, sep=":")
    summary = decide_file(policy, "in.csv", "out.parquet", capacity={"pill": 7}, delimiter=":")
    assert summary.actions == {"pill": 7, "rest": 53}
    expected = policy.decide(CASES, capacity={"pill": 7}).actions
    assert pd.read_parquet("out.parquet").action.tolist() == expected.tolist()
    with pytest.raises(tp.InputError, match="is the input"):
        decide_file(policy, "in.csv", "in.csv", delimiter=":")


def test_a_users_own_column_is_not_taken_for_ours(saved):
    frame = rows_so_far().assign(priority="urgent", propensity=0.5)
    out = decided(saved, frame, "--capacity", "pill=3")
    assert (out.priority == "urgent").all() and (out.action_priority.notna() == (out.step == 1)).all()
    assert (out.propensity == np.where(out.step == 1, 1, 0.5)).all()


def test_replaced_actions_take_their_priorities_and_explanations_with_them(saved):
    limit = ["--capacity", "pill=3"]
    for own in (CASES, CASES.assign(priority="urgent")):
        earlier = decided(saved, own, *limit, "--explain")
        for options in ([], limit, ["--explain"]):
            again = decided(saved, earlier, "--overwrite", *options)
            pd.testing.assert_frame_equal(again, decided(saved, own, *options))
        assert set(earlier) < set(decided(saved, earlier, "--overwrite", "--column", "other"))


def test_rows_that_keep_their_action_use_none_of_the_budget(saved):
    out = decided(saved, rows_so_far(), "--budget", "64", "--cost", "pill=2", "--cost", "rest=1")
    assert (out.action[out.step == 1] == "pill").sum() == 4


def test_capacity_is_for_the_open_rows(remembering):
    out = decided(remembering, rows_so_far(), "--capacity", "pill=3")
    assert (out.action[out.step == 1] == "pill").sum() == 3 and out.priority[out.step == 0].isna().all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--capacity pill=4 --by site", {"n": 4, "s": 4}),
        ("--capacity pill=n:1,s:5 --by site", {"n": 1, "s": 5}),
        ("--budget 10 --cost pill=4 --by site", {"n": 2, "s": 2}),
        ("--capacity pill=n:0,s:9 --by site --total-capacity pill=6", {"s": 6}),
    ],
)
def test_limits_by_group_and_budgets(saved, options, expected):
    out = decided(saved, CASES, *options.split())
    assert out[out.action == "pill"].site.value_counts().to_dict() == expected


def test_exploring_keeps_to_capacity(policy, saved):
    out = decided(saved, CASES, "--capacity", "pill=7", "--explore")
    expected = policy.explore(CASES, capacity={"pill": 7})
    assert out.action.tolist() == expected.actions.tolist() and (out.action == "pill").sum() <= 7
    np.testing.assert_allclose(out.propensity, expected.propensities, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--capacity call=3", "'call'"),
        ("--capacity pill=-1", "-1"),
        ("--capacity pill=many", "'many'"),
        ("--capacity pill=1 --capacity rest=1", "limit"),
        ("--capacity pill=1 --by ward", "'ward'"),
        ("--capacity pill=n:1", "--by"),
        ("--budget 5", "--cost"),
        ("--capacity pill=n:3,n:4,s:1 --by site", "once for each name"),
    ],
)
def test_a_bad_limit_writes_nothing(saved, tmp_path, options, named):
    CASES.to_csv("in.csv", index=False)
    assert named in run("decide", saved, "in.csv", "-o", "out.csv", *options.split(), code=2)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_a_wide_table_is_written_back_wide(saved):
    frame = CASES.assign(A1=["rest", None] * 30, A2=["rest", None, None] * 20)
    frame.loc[frame.A1.isna(), "A2"] = None
    out = decided(saved, frame, "--wide", "action=A1,A2", "--explore", "--cap", "0")
    right, first = np.where(frame.age > 50, "pill", "rest"), frame.A1.isna()
    second, clear = ~first & frame.A2.isna(), (frame.age - 50).abs() > 5
    assert list(out) == [*frame, "A1_propensity", "A2_propensity"]
    assert (np.where(first, right, "rest") == out.A1)[clear].all() and out.A2[first].isna().all()
    assert (np.where(second, right, "rest") == out.A2)[clear & ~first].all()
    assert (out.A2_propensity.notna() == second).all()


def test_only_earlier_decisions_are_replaced_unasked(saved, tmp_path):
    decided(saved, CASES)
    assert len(decided(saved, CASES[:5])) == 5
    visits(5).to_csv("log.csv", index=False)
    (tmp_path / "notes.csv").write_text("keep,me\n")
    for other in (tmp_path / "log.csv", tmp_path / "notes.csv"):
        before = other.read_bytes()
        assert "--overwrite" in run("decide", saved, "in.csv", "-o", other, code=2)
        assert other.read_bytes() == before
        run("decide", saved, "in.csv", "-o", other, "--overwrite")


def test_a_row_after_a_cases_end_is_flagged_as_that_alone():
    log = visits(100).assign(left=0)
    policy = tp.fit(tp.read_log(log, ["age", "site"], ended="left"))
    rows = {"episode": 1, "step": [0, 1], "age": 7000, "site": "n", "action": ["rest", None], "left": [1, 0]}
    for decide in (policy.decide, policy.explore):
        for capacity in (None, {"pill": 1}):
            flags = decide(rows, capacity=capacity).flags.tolist()
            assert flags == ["outside the training range: age", "nothing to decide"]


@pytest.mark.parametrize("lacking", [[], ["reward"]])
def test_filling_a_log_in_place_twice_keeps_what_was_done(remembering, tmp_path, lacking):
    rows_so_far().drop(columns=lacking).to_csv(log := tmp_path / "log.csv", index=False)
    run("decide", remembering, log, "-o", log, "--overwrite")
    filled = log.read_bytes()
    assert "record of what was done" in run("decide", remembering, log, "-o", log, "--overwrite", code=2)
    assert log.read_bytes() == filled
