"""`inspect` describes a table, and the command that it suggests reads the table as it was meant."""

import shlex
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from clinic import assert_same_episodes, clinic
from commands import run

import tailorplan as tp

LONG = clinic(60).drop(columns=["state", "next_state", "propensity"])
RNG = np.random.default_rng(0)
BMI = RNG.normal(30, 4, 60)[:, None].round(1) + RNG.normal(0, 1, (60, 3)).round(1)
WIDE = pd.DataFrame(
    {
        "Patient ID": [f"P{i:03}" for i in range(60)],
        "Age\n(years)": RNG.integers(20, 80, 60),
        "site, at entry": RNG.choice(["north", "south"], 60),
        **{f"x{j}": RNG.normal(size=60) for j in (1, 2, 3)},
        "bmi0": BMI[:, 0],
        "A1": RNG.choice(["diet", "drug"], 60),
        "bmi4": BMI[:, 1],
        "responder2": RNG.choice(["yes", "no"], 60),
        "A2": RNG.choice(["diet", "drug"], 60),
        "bmi12": BMI[:, 2],
        "outcome": RNG.normal(size=60).round(2),
    }
)
AS_WIDE = {
    "context": list(WIDE)[1:6],
    "episode": "Patient ID",
    "wide": {"action": ["A1", "A2"], "bmi": ["bmi0", "bmi4"], "responder": [None, "responder2"]},
    "reward": "outcome",
}
DATES = pd.Timestamp("2024-01-20") + pd.to_timedelta(LONG.episode + 7 * LONG.step, "D")
RENAMED = {"episode": "customer_id", "step": "week", "action": "offer", "reward": "profit"}
SHORT = LONG[(LONG.step == 0) | (LONG.episode % 3 > 0)]

# A table, and the keywords that read it as it is meant.
TABLES = {
    "usual names": (clinic(60), {"context": "x_*"}),
    "own names, newest first": (
        LONG.rename(columns=RENAMED)[::-1].assign(row_id=range(120), bp=RNG.normal(130, 9, 120)),
        {"context": "x_*", "measurements": "bp", **RENAMED},
    ),
    "names that say little": (
        LONG.rename(columns={"episode": "who", "step": "visit", "action": "given", "reward": "z"})[
            ["who", "visit", "x_age", "x_site", "given", "z"]
        ].assign(visit=lambda f: "V" + (f.visit + 1).astype(str)),
        {"context": "x_*", "episode": "who", "step": "visit", "action": "given", "reward": "z"},
    ),
    "no steps, and a cost": (
        LONG.drop(columns="step").rename(columns={"reward": "total cost"}),
        {"context": "x_*", "cost": "total cost"},
    ),
    "dates": (
        LONG.assign(step=DATES.dt.strftime("%d/%m/%Y")).rename(columns={"step": "seen"}),
        {"context": "x_*", "step": "seen", "date_format": "%d/%m/%Y"},
    ),
    "repeated outcome": (
        LONG.assign(reward=LONG.groupby("episode").reward.transform("sum")),
        {"context": "x_*", "outcome_at_end": True},
    ),
    "short episodes": (SHORT, {"context": "x_*", "short_episodes": "ended"}),
    "marked ends": (
        SHORT.assign(left=SHORT.episode % 6 == 0).assign(
            left=lambda f: f.left | (f.step + f.episode % 6 == 6)
        ),
        {"context": "x_*", "ended": "left"},
    ),
    "one step, and a total": (
        pd.concat([LONG.iloc[:, 2:], pd.DataFrame({"action": ["Total"], "reward": [LONG.reward.sum()]})]),
        {"context": "x_*", "episode": None},
    ),
    "wide": (WIDE, AS_WIDE),
    "wide, and some stop early": (
        WIDE.assign(A2=WIDE.A2[15:], bmi4=WIDE.bmi4[15:], responder2=WIDE.responder2[15:]),
        AS_WIDE,
    ),
    "wide, with rewards and no id": (
        pd.DataFrame({"age": BMI[:, 0], "trt_1": WIDE.A1, "y_1": WIDE.x1, "trt_2": WIDE.A2, "y_2": WIDE.x2}),
        {"context": "age", "episode": None, "wide": {"action": ["trt_1", "trt_2"], "reward": ["y_1", "y_2"]}},
    ),
}


def suggested(printed):
    (line,) = (line for line in printed.splitlines() if line.startswith("tailorplan fit "))
    return shlex.split(line)[1:]


def log_of(command, monkeypatch):
    """The log that a `fit` command reads."""
    logs, unsaved = [], SimpleNamespace(save=lambda path: None, report=SimpleNamespace(outcome=None))
    with monkeypatch.context() as patch:
        patch.setattr(tp, "fit", lambda log, **_: logs.append(log) or unsaved)
        run(*command)
    return logs[0]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", TABLES)
def test_the_suggested_command_reads_the_table_as_it_is_meant(kind, monkeypatch):
    frame, keywords = TABLES[kind]
    frame.to_csv("the log.csv", index=False)
    printed = run("inspect", "the log.csv")
    assert "would refuse" not in printed
    assert_same_episodes(
        log_of(suggested(printed), monkeypatch).episodes, tp.read_log(frame, **keywords).episodes
    )


def test_a_titled_wide_workbook_reaches_a_policy_in_two_commands():
    with pd.ExcelWriter("trial.xlsx") as book:
        WIDE.to_excel(book, sheet_name="data", index=False, startrow=2)
        book.sheets["data"]["A1"] = "The trial"
    printed = run("inspect", "trial.xlsx")
    assert "Layout: wide" in printed
    assert "'bmi12' looks like something known only afterwards" in printed
    run(*suggested(printed))
    assert tp.load("policy.tplan").actions == ["diet", "drug"]


def test_decimal_commas_are_noticed(monkeypatch):
    LONG.to_csv("log.csv", index=False, sep=";", decimal=",")
    log = log_of(suggested(run("inspect", "log.csv")), monkeypatch)
    assert_same_episodes(log.episodes, tp.read_log(LONG, "x_*").episodes)


def test_columns_are_described_and_doubtful_ones_left_out():
    total = LONG.groupby("episode").reward.transform("sum")
    frame = LONG.assign(
        x_age=LONG.x_age.where(LONG.episode > 2),
        mail=LONG.episode.astype(str) + "@example.org",
        z=3 * total + RNG.normal(0, 0.1, 60)[LONG.episode],
        discharged_to=np.where(LONG.episode % 2, "home", "ward"),
        born="1/5/84",
        mass=(50 + LONG.episode % 30).astype(str) + " kg",
        blank=None,
    )
    frame.loc[frame.episode > 9, "born"] = "2/5/84"
    frame.to_csv("log.csv", index=False)
    printed = run("inspect", "log.csv")
    lines = {" ".join(line.split()) for line in printed.splitlines()}
    counts = pd.crosstab(LONG.step, LONG.action)
    assert {"x_age numbers 6 fixed context -1.5 to 1.5", "blank empty 120 fixed empty"} <= lines
    assert {"Step drug wait", f"1 {counts.drug[1]} {counts.wait[1]}"} <= lines
    for name, why in {
        "mail": "an id",
        "z": "afterwards",
        "discharged_to": "afterwards",
        "born": "dates",
        "mass": "unit",
    }.items():
        assert any(line.startswith(f"- {name!r}") and why in line for line in lines)
    assert suggested(printed) == ["fit", "log.csv", "--context", "x_age,x_site", "-o", "policy.tplan"]


def test_a_guess_can_be_corrected_and_a_refusal_is_foretold():
    WIDE.rename(columns={"A1": "induction", "A2": "maintenance"}).to_csv("log.csv", index=False)
    words = suggested(run("inspect", "log.csv", "--action", "induction,maintenance", "--cost", "bmi12"))
    assert {"action=induction,maintenance", "bmi=bmi0,bmi4", "bmi12"} <= set(words)
    LONG.assign(propensity=50).to_csv("log.csv", index=False)
    assert "divide by 100" in run("inspect", "log.csv")
    assert "Did you mean" in run("inspect", "log.csv", "--action", "acton", code=2)


@pytest.mark.parametrize("text", ["a\n1\n", "a,b\n,x\n", "id,a1,a2\n1,,\n1,,\n", "a,b\nx,y\nx,z\n"])
def test_a_table_that_is_no_log_is_still_described(text, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    assert "would refuse" in run("inspect", "log.csv")
