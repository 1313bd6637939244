"""The `fit` and `decide` commands."""

import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from clinic import clinic
from commands import run

import tailorplan as tp
from tailorplan.batch import blocks

FRAME = clinic().replace({"drug": "+10%"})
CASES = 'id,x_age,x_site,note\n007,1.50,north,"a, ""b"""\n008,-1.5,south,=1+1\n009,+2e0,north,\n'


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    FRAME.to_csv(folder / "log.csv", index=False)
    assert "300 episodes" in run("fit", folder / "log.csv", "--context", "x_*", "-o", folder / "p.tplan")
    return folder / "p.tplan"


@pytest.fixture
def cases(tmp_path):
    (tmp_path / "cases.csv").write_text(CASES)
    return tmp_path / "cases.csv"


def test_decide_keeps_the_cases_and_guards_formulas(policy, cases, tmp_path):
    assert "start state, 'ill'" in run("decide", policy, cases, "-o", tmp_path / "out.csv")
    assert rows(tmp_path / "out.csv") == [
        ["id", "x_age", "x_site", "note", "action"],
        ["007", "1.50", "north", 'a, "b"', "'+10%"],
        ["008", "-1.5", "south", "'=1+1", "wait"],
        ["009", "+2e0", "north", "", "'+10%"],
    ]
    again = tp.read_log(tmp_path / "out.csv", [], episode="id", reward="x_age")
    assert again.schema.space.actions == ("+10%", "wait")


@pytest.mark.parametrize("given", ["csv", "parquet"])
@pytest.mark.parametrize("written", ["csv", "parquet"])
def test_blocks_decide_like_the_library(policy, given, written, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_CASES", 250)
    frame = FRAME.drop(columns="action").sample(frac=1, random_state=0, ignore_index=True)
    getattr(frame, f"to_{given}")(tmp_path / f"cases.{given}", index=False)
    run("decide", policy, tmp_path / f"cases.{given}", "-o", tmp_path / f"out.{written}")
    out = getattr(pd, f"read_{written}")(tmp_path / f"out.{written}")
    pd.testing.assert_frame_equal(out.drop(columns="action"), frame)
    expected = tp.fit(tp.read_log(FRAME, "x_*")).act(frame, frame.state, frame.step)
    assert out.action.str.lstrip("'").tolist() == expected.tolist()


def test_flags_are_counted_and_written(policy, cases, tmp_path):
    cases.write_text("x_age,x_site\n1.5,east\n,\n1.5,north\n")
    assert "is on 1 of the rows" in run("decide", policy, cases, "-o", tmp_path / "out.csv")
    assert [row[3] for row in rows(tmp_path / "out.csv")] == [
        "action_flag",
        "unseen category",
        "missing value",
        "",
    ]


def test_nothing_is_overwritten_unasked(policy, cases, tmp_path):
    out = tmp_path / "out.csv"
    (tmp_path / "link.csv").symlink_to(cases)
    for target in (cases, tmp_path / "link.csv", policy):
        assert "is the input" in run("decide", policy, cases, "-o", target, code=2)
    assert cases.read_text() == CASES
    cases.write_text("x_age,Action,x_site\n-1.5,old,north\n")
    assert "--overwrite" in run("decide", policy, cases, "-o", out, code=2)
    assert not out.exists()
    run("decide", policy, cases, "-o", out, "--column", "next")
    assert rows(out)[1] == ["-1.5", "old", "north", "wait"]
    run("decide", policy, cases, "-o", cases, "--overwrite")
    assert rows(cases) == [["x_age", "Action", "x_site"], ["-1.5", "wait", "north"]]


def test_a_bad_case_in_a_late_block_is_named_and_loses_nothing(policy, cases, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_CASES", 2)
    cases.write_text("x_age,x_site,state\n" + "1,north,ill\n" * 4 + "1,north,[wel]\n")
    (tmp_path / "out.csv").write_text("earlier")
    message = run("decide", policy, cases, "-o", tmp_path / "out.csv", code=2)
    assert "cases.csv, column 'state', row 5 (line 6): unknown state '[wel]'. Did you mean 'well'?" in message
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_a_damaged_policy_is_refused(policy, cases, tmp_path):
    (tmp_path / "cut.tplan").write_bytes(policy.read_bytes()[:-40])
    for bad in (tmp_path / "cut.tplan", cases):
        assert "damaged or not a tailorplan policy" in run(
            "decide", bad, cases, "-o", tmp_path / "o.csv", code=2
        )


def test_options_carry_the_logs_names_and_rules(tmp_path):
    frame = clinic().assign(week=lambda f: f.step + 1, bp=lambda f: 100 + 50 * (f.state == "ill"), ok=True)
    frame = frame.drop(columns=["step", "state", "next_state"]).rename(
        columns={"episode": "who", "action": "dose"}
    )
    frame.to_csv(tmp_path / "log.csv", index=False, sep=";", decimal=",")
    options = "--episode who --step week --action dose --state bp --bins bp=120.0 --allowed bp<120=wait"
    options += " --eligible drug=ok --decimal , --context x_age,x_site"
    run("fit", tmp_path / "log.csv", *options.split(), "-o", tmp_path / "p")
    (tmp_path / "cases.csv").write_text(
        "x_age;x_site;week;bp;ok\n1,5;north;2;150;1\n1,5;north;2;99,5;1\n1,5;north;2;150;0\n"
    )
    run("decide", tmp_path / "p", tmp_path / "cases.csv", "-o", tmp_path / "out.csv", "--decimal", ",")
    assert pd.read_csv(tmp_path / "out.csv", sep=";").action.tolist() == ["drug", "wait", "wait"]


def test_a_space_is_declared_in_json_or_by_a_policy(policy, tmp_path):
    log, space = (
        policy.with_name("log.csv"),
        '{"states": ["well", "ill"], "actions": ["wait", "+10%", "new"], "horizon": 2}',
    )
    run("fit", log, "--context", "", "--space", space, "--allowed", "well=wait", "-o", tmp_path / "a")
    run(
        "fit",
        log,
        "--context",
        "",
        "--space",
        tmp_path / "a",
        "--allowed",
        "ill=wait,+10%",
        "-o",
        tmp_path / "b",
    )
    schema = tp.load(tmp_path / "b")._schema
    assert schema.space.actions == ("wait", "+10%", "new")
    assert schema.allowed.tolist() == [[True, False, False], [True, True, False]]
    assert "--context" in run("fit", log, "-o", tmp_path / "c", code=2)


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "tailorplan", *map(str, arguments)]
    trace = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in trace.splitlines()}


def test_commands_import_only_what_they_use(policy, cases, tmp_path):
    assert not imported_by("--help") & {"numpy", "numba", "duckdb"}
    assert not imported_by("decide", policy, cases, "-o", tmp_path / "out.csv") & {
        "sklearn",
        "pandas",
        "polars",
    }


def test_evaluate_reads_a_log_like_the_policys_own(tmp_path):
    def write(name, seed):
        frame = clinic(120, seed).rename(columns={"episode": "id", "action": "arm", "propensity": "p"})
        frame = frame.assign(pain=1 - frame.pop("reward"), ward=frame.id // 6, fit=frame.id % 7 > 0)
        frame = frame.assign(bp=np.where(frame.pop("state") == "ill", 150, 110) + frame.id % 9)
        frame.replace({"north": "01", "south": "1"}).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    names = "--context x_* --episode id --action arm --cost pain --propensity p --cluster ward"
    options = f"{names} --state bp --bins bp=130.0 --categorical x_site --eligible drug=fit".split()
    run("fit", write("log.csv", 0), *options, "-o", tmp_path / "p.tplan")
    judge = "evaluate", write("held.csv", 1), "--policy", tmp_path / "p.tplan", "--folds", 2, "--repeats", 1
    assert run(*judge, "--json") == run(*judge, *options, "--json")


def test_a_space_from_a_policy_brings_its_column_names(tmp_path):
    start, log = tmp_path / "start.tplan", tmp_path / "log.csv"
    declared = ["--states", "ill,well", "--actions", "+10%,wait", "--horizon", 2]
    run("start", *declared, "--episode", "id", "--step", "week", "-o", start)
    FRAME.rename(columns={"episode": "id", "step": "week"})[::-1].to_csv(log, index=False)
    assert "300 episodes" in run("fit", log, "--context", "x_*", "--space", start, "-o", tmp_path / "p.tplan")
    assert tp.load(tmp_path / "p.tplan")._schema.names.step == "week"
