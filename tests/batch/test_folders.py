"""Folders with links and partitions, and who may read what `decide` writes."""

import os
from pathlib import Path

import pandas as pd
import pytest
from clinic import refusal
from served import visits

import tailorplan as tp

CASES = visits(60, 1).query("step == 0")[["episode", "age", "site"]].reset_index(drop=True)


@pytest.fixture(autouse=True)
def usual_umask(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return Path(path).stat().st_mode & 0o777


def partition(frame=CASES):
    frame.to_parquet("in", partition_cols=["site"], index=False)
    return min(Path("in").iterdir())


@pytest.mark.parametrize("limited", [False, True])
def test_partitions_are_columns_and_links_are_followed_once(policy, limited):
    part = partition()
    part.symlink_to(part.rename("elsewhere").absolute())
    Path("elsewhere/loop").symlink_to(Path("in").absolute())
    Path("in/latest").symlink_to(max(Path("in").iterdir()).absolute())
    Path("in/more.csv").touch()
    options = {"capacity": {"pill": 5}} if limited else {}
    summary = tp.decide_file(policy, "in", "out", **options)
    out = pd.read_parquet("out").sort_values("episode")
    assert out.site.tolist() == CASES.site.tolist()
    assert out.action.tolist() == policy.decide(CASES, **options).actions.tolist()
    assert all(any(name in note for note in summary.notes) for name in ("loop", "latest", "more.csv"))
    assert "inside the cases' folder" in refusal(tp.decide_file, policy, "in", "elsewhere/out")
    assert "partitioned by 'site'" in refusal(
        tp.decide_file, policy, "in", "b", column="site", overwrite=True
    )


def test_one_partition_may_be_decided_by_itself_and_its_value_may_be_escaped_or_null(policy):
    site = CASES.site[0]
    for value, meant in ((f"%{ord(site[0]):X}{site[1:]}", site), ("__HIVE_DEFAULT_PARTITION__", None)):
        (folder := Path(f"in/site={value}")).mkdir(parents=True)
        CASES[["age"]].to_parquet(folder / "part.parquet")
        tp.decide_file(policy, folder, "out")
        expected = policy.decide(CASES.assign(site=meant))
        assert pd.read_parquet("out").action_flag.fillna("").tolist() == expected.flags.tolist()


def test_a_broken_link_is_refused(policy):
    partition()
    Path("in/site=east").symlink_to("gone")
    assert "site=east" in refusal(tp.decide_file, policy, "in", "out")


@pytest.mark.parametrize(
    ("given", "written"), [(0o600, 0o600), (0o440, 0o640), (0o644, 0o644), (0o777, 0o644)]
)
@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_an_output_is_closed_to_those_who_may_not_read_the_cases(policy, given, written, output):
    CASES.to_csv("in.csv", index=False)
    Path("in.csv").chmod(given)
    for _ in ("new", "over an open one"):
        tp.decide_file(policy, "in.csv", output)
        assert mode(output) == written
        Path(output).chmod(0o644)


def test_a_folders_output_is_as_private_as_each_file_and_its_folders(policy):
    closed = partition()
    closed.chmod(0o700)
    next(max(Path("in").iterdir()).iterdir()).chmod(0o640)
    Path("in").chmod(0o750)
    tp.decide_file(policy, "in", "out")
    assert (mode("out"), mode(Path("out", closed.name))) == (0o750, 0o700)
    files = sorted(Path("out").rglob("*.parquet"))
    assert (mode(files[0]), mode(files[-1])) == (0o600, 0o640)
