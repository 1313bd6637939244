"""`inspect` settles only what is declared, and lists the right column among the candidates for the rest."""

import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from clinic import assert_same_log, clinic, refusal
from commands import run
from hypothesis import given, settings
from hypothesis import strategies as st

import tailorplan as tp
from tailorplan.inspection.first_look import inspect
from tailorplan.inspection.notation import as_toml, options_in

LONG = clinic(60).drop(columns=["state", "next_state", "propensity"])
RNG = np.random.default_rng(0)
WIDE = pd.DataFrame(
    {
        "Patient ID": [f"P{i:03}" for i in range(60)],
        "Age\n(years)": RNG.normal(50, 9, 60).round(1),
        "site, at entry": RNG.choice(["north", "south"], 60),
        **{name: RNG.choice(["diet", "drug"], 60) for name in ("A1", "A2")},
        **{name: RNG.normal(30, 4, 60).round(1) for name in ("bmi0", "bmi4", "y_1", "y_2")},
    }
)
NAMES = {"episode": "who", "step": "k", "action": "given", "reward": "z"}
DATES = pd.Timestamp("2024-01-20") + pd.to_timedelta(LONG.episode + 7 * LONG.step, "D")
FEATURES = ["Age\n(years)", "site, at entry"]

# A table, what the user says of it, and what `read_log` needs in place of that.
TABLES = {
    "default names": (clinic(60), {"context": "x_*"}, {}),
    "own names": (LONG.rename(columns=NAMES)[::-1], {"context": ["x_age"], **NAMES}, {}),
    "no step": (LONG.drop(columns="step"), {"context": [], "step": None, "cost": "reward"}, {}),
    "dates": (LONG.assign(step=DATES.dt.strftime("%d/%m/%Y")), {"context": []}, {"date_format": "%d/%m/%Y"}),
    "one step": (LONG.iloc[:, 2:], {"context": "x_*"}, {"episode": None}),
    "rules": (
        clinic(60),
        {"context": [], "state": "x_age", "bins": {"x_age": [0]}, "at_most": {"drug": 2}, "event": None},
        {},
    ),
    "a space": (LONG, {"context": [], "space": tp.Space([0], ["wait", "drug", "call"], 2)}, {}),
    "wide": (
        WIDE,
        {"context": FEATURES, "action": "A1,A2", "cost": "y_*", "wide": {"bmi": [None, "bmi4"]}},
        {"episode": None, "action": "action", "cost": "cost"}
        | {"wide": {"bmi": [None, "bmi4"], "action": ["A1", "A2"], "cost": ["y_1", "y_2"]}},
    ),
}


def suggested(printed):
    (line,) = (line for line in printed.splitlines() if line.startswith("tailorplan fit "))
    return shlex.split(line)[1:]


def log_of(*words):
    """The log that a `fit` command reads."""
    logs = []

    def stop(log, **_):
        logs.append(log)
        raise tp.InputError("read")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tp, "fit", stop)
        printed = run(*words, code=2)
    assert logs, printed
    return logs[0]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", TABLES)
def test_the_keywords_the_command_and_the_spec_read_the_table_as_it_is_meant(kind):
    frame, said, needed = TABLES[kind]
    frame.to_csv("the log.csv", index=False)
    meant, found = tp.read_log(frame, **said | needed), inspect("the log.csv", **said)
    assert (found.blanks, found.refusal) == ([], "")
    assert inspect(frame, **said).keywords == found.keywords
    found.save("spec.toml")
    assert_same_log(tp.read_log(frame, **found.keywords), meant)
    assert_same_log(log_of(*suggested(str(found))), meant)
    assert_same_log(log_of("fit", "the log.csv", "--spec", "spec.toml", "-o", "p.tplan"), meant)
    if "space" not in said:
        assert_same_log(tp.read_log(frame, **tomllib.loads(Path("spec.toml").read_text("utf-8"))), meant)


@pytest.mark.parametrize("seed", range(4))
def test_names_that_say_nothing_leave_blanks_and_the_structure_ranks_the_candidates(seed):
    frame = clinic(60, seed).drop(columns=["state", "next_state"]).rename(columns=NAMES | {"propensity": "p"})
    frame = frame.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    found = inspect(frame)
    assert found.keywords == {} and found.blanks == ["episode", "action", "reward", "context"]
    assert list(found.candidates["episode"])[:2] == ["", "who"]
    assert [next(iter(found.candidates[part])) for part in ("step", "action")] == ["k", "given"]
    found = inspect(frame, episode="who", step="k", action="given")
    assert next(iter(found.candidates["reward"])) == "z"
    assert set(found.candidates["context"]) == {"x_age", "x_site"}
    assert list(found.candidates["propensity"]) == ["p"]
    assert "reward=___, context=___)" in str(found)


def test_no_column_enters_the_context_unasked_and_likely_outcomes_are_marked():
    visit, noise = RNG.random(2000) < 0.2, RNG.normal(size=2000)
    bought = visit & (RNG.random(2000) < 0.3)
    frame = pd.DataFrame({"recency": noise, "action": RNG.integers(3, size=2000), "reward": 1 * bought})
    frame = frame.assign(visit=1 * visit, spend=bought * RNG.exponential(size=2000), z=bought + noise / 99)
    frame.to_csv("log.csv", index=False)
    assert " ".join(suggested(run("inspect", "log.csv"))).endswith("--context ___ -o policy.tplan")
    reasons = inspect(frame).candidates["context"]
    assert [name for name in reasons if "outcome" in reasons[name][-1]] == ["visit", "spend", "z"]


def test_a_titled_wide_workbook_reaches_a_policy():
    with pd.ExcelWriter("trial.xlsx") as book:
        WIDE.to_excel(book, sheet_name="data", index=False, startrow=2)
        book.sheets["data"]["A1"] = "The trial"
    assert "--action A1,A2" in run("inspect", "trial.xlsx")
    printed = run("inspect", "trial.xlsx", "--action", "A1,A2", "--reward", "y_2", "--context", "Age*")
    assert "bmi0,bmi4" in printed
    run(*suggested(printed))
    assert tp.load("policy.tplan").actions == ["diet", "drug"]


def test_decimal_commas_are_noticed_and_ambiguous_dates_left_blank():
    LONG.to_csv("log.csv", index=False, sep=";", decimal=",")
    assert_same_log(log_of(*suggested(run("inspect log.csv --context x_*"))), tp.read_log(LONG, "x_*"))
    found = inspect(LONG.assign(step=np.where(LONG.step, "02/01/2024", "01/02/2024")), context=[])
    assert found.blanks == ["date_format"] and {"%d/%m/%Y", "%m/%d/%Y"} <= set(
        found.candidates["date_format"]
    )


def test_columns_are_described():
    frame = LONG.assign(x_age=LONG.x_age.where(LONG.episode > 2), blank=None)
    frame.assign(mass=(50 + LONG.episode % 30).astype(str) + " kg").to_csv("log.csv", index=False)
    printed = run("inspect", "log.csv")
    lines = {" ".join(line.split()) for line in printed.splitlines()}
    assert {"x_age numbers 6 4 -1.5 to 1.5", "blank empty 120 0", "step whole numbers 0 2 step 0, 1"} <= lines
    assert f"'drug': {(LONG.action == 'drug').sum()}" in printed and "no unit" in printed
    assert "Did you mean" in run("inspect", "log.csv", "--action", "acton", code=2)


def test_a_refusal_is_foretold_and_its_options_can_be_pasted():
    LONG[(LONG.step == 0) | (LONG.episode % 3 > 0)].to_csv("log.csv", index=False)
    found = inspect("log.csv", context=[])
    assert "short_episodes" not in found.keywords and "\n  --short-episodes censored\n" in str(found)
    for option in ("--short-episodes ended", "--short-episodes censored"):
        assert option in options_in(found.refusal)
        assert len(log_of(*suggested(str(found)), *shlex.split(option))) == 60
    said = "Pass timed=True (--timed), step=None, list them in `visits` (--visits) or give (--no-ongoing)."
    assert options_in(said) == ["--timed", "--step ''", "--visits ___", "--no-ongoing"]


@pytest.mark.parametrize("text", ["a\n1\n", "a,b\n,x\n", "id,a1,a2\n1,,\n1,,\n", "a,b\nx,y\nx,z\n"])
def test_a_table_that_is_no_log_is_still_described(text):
    Path("log.csv").write_text(text)
    assert "--action ___ --reward ___" in run("inspect", "log.csv")


def test_a_spec_has_its_blanks_as_comments_and_replaces_no_file():
    LONG.rename(columns={"action": "given\nx = 1"}).to_csv("log.csv", index=False)
    run("inspect log.csv --discount 0.9 --spec spec.toml")
    text = Path("spec.toml").read_text("utf-8")
    assert tomllib.loads(text) == {"discount": 0.9} and "\n# action =\n" in text
    for name in ("spec.toml", "log.csv"):
        before = Path(name).read_bytes()
        assert "was not replaced" in refusal(inspect("log.csv").save, name)
        assert Path(name).read_bytes() == before


def test_options_override_a_spec_but_drop_none_of_its_rules():
    LONG.to_csv("log.csv", index=False)
    Path("s.toml").write_text(
        'context = "x_*"\ncost = "x_age"\ntimed = true\n[at_most]\ndrug = 2\n', "utf-8-sig"
    )
    log = log_of(
        "fit log.csv --spec s.toml -o p --context x_site --reward reward --no-timed --at-most wait=2"
    )
    meant = tp.read_log(LONG, "x_site", at_most={"drug": 2, "wait": 2})
    assert log.schema.reading == meant.schema.reading


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('acton = "a"', "Did you mean 'action'"),
        ("action = a", "line 1"),
        ("", "context ="),
        ("sheet = 1", "quotes"),
    ],
)
def test_a_bad_spec_is_refused(text, said):
    Path("s.toml").write_text(text)
    assert said in run("evaluate log.csv --spec s.toml", code=2)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.dictionaries(st.text(), st.text() | st.booleans() | st.lists(st.floats(-1e30, 1e30) | st.integers()))
)
def test_toml_reads_back_what_was_written(value):
    assert tomllib.loads(f"value = {as_toml(value)}") == {"value": value}
