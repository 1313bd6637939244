"""A tree's SQL decides as the tree does, on real engines. `make sql` adds PostgreSQL."""

import json
import os
import re
import sqlite3
import subprocess
import unicodedata
from datetime import datetime, timedelta
from functools import cache, partial

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from whims import policy_of

import tailorplan as tp

ODD = 'dose "mg"; --'
ACTIONS = ["it's\\", "x'); DROP TABLE cases; --", "Überweisung %s"]
TOWNS = ["O'Hare", "Évry", "north", "a\\b"]


def visits(n, seed, steps=3):
    rng, m = np.random.default_rng(seed), n * steps
    cases = pd.DataFrame(
        {
            "episode": range(n),
            "age": rng.integers(20, 80, n),
            ODD: np.where(rng.random(n) < 0.2, np.nan, rng.normal(0, 0.01, n).round(4)),
            "town": rng.choice(np.array([*TOWNS, None], object), n),
            "smoker": rng.random(n) < 0.4,
            "fit": rng.integers(2, size=n),
        }
    )
    return (
        cases.loc[cases.index.repeat(steps)]
        .assign(
            step=np.tile(np.arange(steps), n),
            state=rng.choice(["low", "mid", "hi'gh"], m),
            bp=np.where(rng.random(m) < 0.2, np.nan, rng.normal(130, 20, m).round()),
            ward=rng.choice([1, 2, 7], m),
            may=rng.choice(["yes", "no"], m),
            action=rng.choice(ACTIONS, m),
            reward=rng.normal(size=m),
        )
        .reset_index(drop=True)
    )


def wide(rows):
    table = rows.pivot(index=["episode", "age"], columns="step", values=["action", "bp", "reward"])
    table.columns = [f"{name}{step}" for name, step in table.columns]
    return table.reset_index().infer_objects()


def awaiting(table):
    """Each case has had from none to two of its actions."""
    had = table.episode % 3
    return table.assign(**{f"action{k}": table[f"action{k}"].where(had > k) for k in range(3)})


def strange(rows):
    """Gaps where the log had none, an unseen category, and other spellings."""
    town = rows.town.mask(rows.episode % 7 == 0, "Atlantis").replace("north", " NORTH")
    return rows.assign(age=rows.age.where(rows.episode % 5 > 0), town=town)


def same(rows):
    return rows


def numbers(c, name):
    return np.nan_to_num(np.array(c[name], float), nan=1e3)


LAYOUTS = {
    "context": (
        same,
        strange,
        {"context": ["age", ODD, "town", "smoker"], "state": None},
        lambda c: (
            1.0 * (c["age"] > 50) + c["smoker"],
            1.6 * (numbers(c, ODD) > 0.003),
            1.8 * np.isin(c["town"], TOWNS[:3:2]),
        ),
    ),
    "measurements": (
        same,
        same,
        {"context": [], "measurements": ["bp", "ward"], "categorical": "ward"},
        lambda c: (
            1.0 * (c["step"] > 0),
            1.5 * (c["ward"] == 7) * (c["state"] == "mid"),
            2.0 * (numbers(c, "bp") > 150),
        ),
    ),
    "rules": (
        lambda rows: rows.assign(action=rows.action.mask(rows.state == "mid", ACTIONS[2])),
        same,
        {
            "context": "age",
            "allowed": {"low": ACTIONS[1:]},
            "eligible": {ACTIONS[0]: "fit", ACTIONS[1]: "may"},
            "at_most": {ACTIONS[0]: 1},
            "no_repeat": [ACTIONS[1]],
        },
        lambda c: (2.0 * (c["age"] > 50) - 0.5, 1, 0),
    ),
    "bins": (
        lambda rows: rows.assign(action=rows.action.mask((rows.bp >= 140) & (rows.ward == 2), ACTIONS[2])),
        lambda rows: rows.drop(columns="state"),
        {"context": "age", "state": ["bp", "ward"], "bins": {"bp": [120, 140]}},
        lambda c: (2.0 * (numbers(c, "bp") >= 140), c["age"] / 50, 1),
    ),
    "named visits": (
        lambda rows: rows.assign(step=np.array(["V1", "V2", "V10"])[rows.step], action=rows.episode % 3),
        None,
        {"context": "age", "state": None},
        lambda c: (1.0 * (c["step"] == "V2"), c["age"] / 60, 0.7),
    ),
    "dates": (
        lambda rows: rows.assign(
            step=[f"2024-0{1 + 2 * k + i % 3}-15" for i, k in zip(rows.episode, rows.step, strict=True)]
        ),
        None,
        {"context": "age", "state": None},
        lambda c: (1.0 * (c["step"] == 1), c["age"] / 60, 0.7),
    ),
    "wide": (
        wide,
        lambda rows: awaiting(wide(rows)),
        {
            "context": "age",
            "wide": {name: [f"{name}{k}" for k in range(3)] for name in ("action", "bp", "reward")},
            "no_repeat": [ACTIONS[1]],
        },
        lambda c: (1.5 * (c["step"] == 2), 2.0 * (numbers(c, "bp") > 130), c["age"] / 50),
    ),
}


def ordered_by(as_step, **options):
    """Rules on the past and a question on the step, over rows in no order whose steps are written so."""

    def written(rows):
        steps = [as_step(case, step) for case, step in zip(rows.episode, rows.step, strict=True)]
        return rows.assign(step=steps).sample(frac=1, random_state=0)

    def worth(c):
        later = pd.factorize(c["step"], sort=True)[0] if "visits" not in options else c["step"] == "Week 4"
        return 1.5 * (later == 1), c["age"] / 50, 0.9

    rules = {"at_most": {ACTIONS[0]: 1}, "no_restart": [ACTIONS[1]]}
    return written, None, {"context": "age", "state": None, **rules, **options}, worth


def dated(form, hours=17 * 24, shared=False, **options):
    def as_step(case, step):
        moment = datetime(2023, 11, 1) + timedelta(hours=hours * (step + (0 if shared else case % 9)))
        return re.sub(r"(?<![\d:])0", "", f"{moment:{form}}") if case % 2 and options else f"{moment:{form}}"

    return ordered_by(as_step, **options)


def on_first_rows(rows):
    return rows.assign(**{name: rows[name].where(rows.step == 0) for name in ("age", ODD, "town", "fit")})


def coded(rows):
    return rows.assign(bp=rows.bp.fillna(999), age=rows.age.where(rows.episode % 4 > 0, -9))


def screened(rows):
    """Two rows before each case's first action, which alone have its age."""
    early = pd.concat(
        [rows[rows.step == k].assign(step=-1 - k, bp=lambda d: d.bp[::-1].values) for k in (0, 1)]
    )
    return pd.concat([early.assign(action=None, reward=np.nan), rows.assign(age=np.nan)], ignore_index=True)


def screened_on_dates(rows):
    rows = screened(rows)
    return rows.assign(step=(pd.Timestamp("2024-01-09") + pd.to_timedelta(rows.step, "D")).astype(str))


def closed(rows):
    """Some cases end after two steps, and have one more row."""
    over = (rows.episode % 3 == 0) & (rows.step == 2)
    return rows.assign(
        state=rows.state.mask(over & (rows.episode % 2 == 0), "gone"),
        left=(rows.episode % 3 == 0) & (rows.step > 0),
        action=rows.action.mask(over),
        reward=rows.reward.mask(over),
    )


def respelt(rows):
    forms = (str.upper, str.swapcase, partial(unicodedata.normalize, "NFD"), lambda x: x.replace(" ", "  "))
    return rows.assign(town=[forms[i % 4](town) for i, town in enumerate(abroad(rows).town)])


def abroad(rows):
    return rows.assign(town=np.array(ABROAD)[rows.episode % 5])


ABROAD = ["Évry", "Нижний Новгород", "Gießen 100%", "Οδός", "every"]
VISITS = ["Baseline", "Week 4", "Week 12"]
BEFORE = "bp before the first action"
SCREENED = {"context": "age", "measurements": "bp", "state": None, "no_repeat": [ACTIONS[1]]}
LAYOUTS |= {
    "visits in no order": ordered_by(lambda case, step: VISITS[step], visits=VISITS),
    "numbers as text": ordered_by(lambda case, step: str(step + 9)),
    "times": ordered_by(lambda case, step: str(case % 7 - 3 + 4.5 * step), timed=True),
    "years": ordered_by(lambda case, step: 2019 + step, timed=True),
    "ISO": dated("%Y-%m-%dT%H:%M", 7),
    "shared dates": dated("%Y-%m-%d", shared=True),
    "shared day-first dates": dated("%d.%m.%Y", shared=True, date_format="%d.%m.%Y"),
    **{form: dated(form, date_format=form) for form in ("%d/%m/%Y", "%d-%b-%y", "%d%m%Y", "%B %d, %Y")},
    "hours": dated("%m/%d/%Y %I:%M:%S %p", 7, date_format="%m/%d/%Y %I:%M:%S %p"),
    "context on first rows": (
        same,
        lambda rows: on_first_rows(rows).sample(frac=1, random_state=0),
        LAYOUTS["context"][2] | {"eligible": {ACTIONS[0]: "fit"}},
        LAYOUTS["context"][3],
    ),
    "gaps in any row": (
        same,
        lambda rows: rows.assign(
            age=rows.age.where(rows.ward > 1), episode=rows.episode.where(rows.age > 25)
        ),
        *LAYOUTS["rules"][2:],
    ),
    "no steps": (
        lambda rows: on_first_rows(rows).drop(columns="step"),
        None,
        LAYOUTS["context"][2],
        LAYOUTS["context"][3],
    ),
    "codes for gaps": (
        coded,
        None,
        {"context": "age", "measurements": "bp", "missing": {"bp": [999], "age": [-9]}},
        lambda c: (2.0 * (c["bp"] > 140), 1.5 * (numbers(c, "age") > 50), 1),
    ),
    "before the first action": (
        screened,
        None,
        SCREENED,
        lambda c: (2.0 * (numbers(c, BEFORE) > 140), c["age"] / 50, 1),
    ),
    "dates before the first action": (
        lambda rows: screened_on_dates(rows.assign(bp=130.0)),
        None,
        SCREENED,
        LAYOUTS["dates"][3],
    ),
    "endings": (closed, None, {"context": "age", "ended": "left"}, LAYOUTS["dates"][3]),
    "letters": (
        abroad,
        respelt,
        {"context": "town", "state": None},
        lambda c: (2.0 * np.isin(c["town"], ABROAD[:2]), 2.0 * np.isin(c["town"], ABROAD[2:4]), 1),
    ),
    "unseen part of a state": (
        LAYOUTS["bins"][0],
        lambda rows: rows.drop(columns="state").replace({"ward": {7: 8}}),
        *LAYOUTS["bins"][2:],
    ),
    "a terminal state": (
        lambda rows: closed(rows).query("episode % 6 != 3"),
        None,
        {"context": "age", "space": tp.Space(["low", "mid", "hi'gh", "gone"], ACTIONS, 3, ["gone"])},
        LAYOUTS["dates"][3],
    ),
    "a programme": (
        lambda rows: rows.assign(step=rows.step + 8).sample(frac=1, random_state=0),
        None,
        {"context": "age", "ongoing": True, "discount": 0.5, "no_repeat": [ACTIONS[1]]},
        lambda c: (1.0 * (c["state"] == "mid"), c["age"] / 60, 0.7),
    ),
    "visits before the first action": (
        lambda rows: screened(rows.assign(bp=130.0)).replace(
            {"step": dict(enumerate(["a", "b", *VISITS], -2))}
        ),
        None,
        SCREENED | {"visits": ["a", "b", *VISITS]},
        lambda c: (1.0 * (c["step"] == "Week 4"), c["age"] / 60, 0.7),
    ),
    "wide with codes for gaps": (
        lambda rows: wide(coded(rows)).assign(may1=lambda d: d.episode % 2),
        lambda rows: awaiting(wide(coded(rows))).assign(may1=lambda d: d.episode % 2),
        {
            "context": "age",
            "wide": LAYOUTS["wide"][2]["wide"] | {"may": [None, "may1", None]},
            "eligible": {ACTIONS[1]: "may"},
            "missing": {"bp*": [999], "age": [-9]},
        },
        lambda c: (1.5 * (c["step"] == 2), 2.0 * (c["bp"] > 130), 1),
    ),
    "wide with a skipped action": (
        wide,
        lambda rows: wide(rows).assign(action0=lambda d: d.action0.where(d.age > 40), action2=None),
        *LAYOUTS["wide"][2:],
    ),
}


@cache
def grown(layout):
    as_logged, as_asked, options, worth = LAYOUTS[layout]
    tree = policy_of(tp.read_log(as_logged(visits(300, 0)), **options), worth).approximate(leaves=10)
    return tree, (as_asked or as_logged)(visits(200, 1))


def in_sqlite(rows, query):
    with sqlite3.connect(":memory:") as database:
        rows.to_sql("cases", database, index=False)
        return [action for (action,) in database.execute(query)]


def in_duckdb(cases, query):
    return [action for (action,) in duckdb.connect().execute(query).fetchall()]


def in_postgresql(rows, query):
    if not (socket := os.environ.get("TEST_POSTGRES")):
        pytest.skip("`make sql` starts PostgreSQL")
    types = {"b": "boolean", "i": "integer", "f": "double precision"}
    columns = [
        f'"{n.replace(chr(34), 2 * chr(34))}" {types.get(x.dtype.kind, "text")}' for n, x in rows.items()
    ]
    script = (
        f"CREATE TEMP TABLE cases ({', '.join(columns)});\nCOPY cases FROM STDIN (FORMAT csv);\n"
        f"{rows.to_csv(index=False, header=False)}\\.\nSELECT to_json(ARRAY({query}));"
    )
    command = [
        "psql",
        "-XqAt",
        "-v",
        "ON_ERROR_STOP=1",
        f"host={socket} port=5432 user=tests dbname=postgres",
    ]
    return json.loads(
        subprocess.run(command, input=script.encode(), stdout=subprocess.PIPE, check=True).stdout
    )


def decided(engine, tree, rows):
    return engine(rows.assign(place=range(len(rows))), f"SELECT {tree.to_sql()} FROM cases ORDER BY place")


@pytest.mark.parametrize("engine", [in_sqlite, in_duckdb, in_postgresql])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_sql_decides_as_the_tree_does(layout, engine):
    tree, rows = grown(layout)
    expected = tree.act(rows).tolist()
    assert len(set(expected) - {None}) == 3 and tree.loss < 0.15
    assert decided(engine, tree, rows) == expected


def test_nan_is_a_missing_value_too():
    tree, rows = grown("measurements")
    query = f"SELECT {tree.to_sql()} FROM (SELECT * REPLACE (COALESCE(bp, 'NaN') AS bp) FROM cases)"
    assert in_duckdb(rows, query) == tree.act(rows).tolist()


@pytest.mark.parametrize("engine", [in_sqlite, in_duckdb, in_postgresql])
def test_a_tree_of_one_leaf_is_a_case_expression_too(engine):
    rows = visits(20, 0, steps=1)
    tree = policy_of(tp.read_log(rows, "age", state=None), lambda c: (0, 1, 0)).approximate()
    assert tree.to_sql().startswith("CASE") and set(decided(engine, tree, rows)) == {tree.actions[1]}


@cache
def typed():
    """A tree on a fraction, a truth, a numbered category and a rule, with cases at its thresholds."""
    rng, n = np.random.default_rng(0), 600
    rows = visits(n, 0, steps=1).assign(
        level=rng.integers(0, 9, n) / 10,
        dose=rng.choice([0.1, 2.5, 10], n),
        smoker=rng.choice([0, 1, np.nan], n),
        depth=rng.choice([5.6, 5.7, 5.8], n),
    )[["episode", "level", "dose", "smoker", "depth", "fit", "action", "reward"]]
    options = {"state": "depth", "bins": {"depth": [5.7]}, "eligible": {ACTIONS[0]: "fit"}}
    log = tp.read_log(rows, ["level", "dose", "smoker"], categorical="dose", **options)

    def worth(c):
        return (
            3.0 * (c["level"] > 0.35) * (c["depth"] > 5.65),
            1.0 * (c["smoker"] != 0) + (c["dose"] == 0.1),
            0.5,
        )

    return policy_of(log, worth).approximate(leaves=12), rows.drop(columns=["action", "reward"])


FRACTIONS = [
    "CAST({} AS DOUBLE PRECISION)",
    "CAST({} AS DECIMAL(9, 3))",
    "CAST({} AS REAL)",
    "CAST({} AS TEXT)",
]
FRACTIONS += ["CAST(CAST({} AS REAL) AS DOUBLE PRECISION)", "COALESCE({}, CAST('NaN' AS DOUBLE PRECISION))"]
TRUTHS = [
    *FRACTIONS,
    "{} = 1",
    "CAST({} AS INTEGER)",
    "CASE {} WHEN 1 THEN 'Yes' WHEN 0 THEN 'n' ELSE 'NA' END",
]
TYPES = dict.fromkeys(["level", "dose", "depth"], FRACTIONS) | dict.fromkeys(["smoker", "fit"], TRUTHS)


@pytest.mark.parametrize("engine", [in_sqlite, in_duckdb, in_postgresql])
@settings(max_examples=15, deadline=None, derandomize=True)
@given(types=st.fixed_dictionaries({name: st.sampled_from(kinds) for name, kinds in TYPES.items()}))
def test_a_columns_type_changes_no_decision(engine, types):
    tree, rows = typed()
    expected, stored = tree.act(rows).tolist(), rows
    if engine is in_sqlite:  # it has neither NaN nor single precision, so a program widens what it stores
        stored = rows.astype({name: "float32" for name, kind in types.items() if "REAL" in kind})
        types = {name: "{}" if "NaN" in kind else kind for name, kind in types.items()}
    columns = ", ".join(f"{kind.format(name)} AS {name}" for name, kind in types.items())
    query = f"SELECT {tree.to_sql()} FROM (SELECT episode, {columns} FROM cases) AS typed ORDER BY episode"
    assert engine(stored, query) == expected


@pytest.mark.parametrize("engine", [in_sqlite, in_duckdb, in_postgresql])
def test_a_double_beside_a_threshold_keeps_its_side(engine):
    tree, rows = typed()
    for way in (-np.inf, np.inf):
        near = rows.assign(level=np.nextafter(rows.level, way), depth=np.nextafter(rows.depth, way))
        assert decided(engine, tree, near) == tree.act(near).tolist()


@pytest.mark.parametrize("engine", [in_duckdb, in_postgresql])
def test_the_engines_own_dates_stand_for_formatted_ones(engine):
    tree, rows = grown("%d/%m/%Y")
    dates = rows.assign(step=pd.to_datetime(rows.step, format="%d/%m/%Y").astype(str), place=range(len(rows)))
    table = "SELECT episode, age, action, place, CAST(step AS DATE) AS step FROM cases"
    query = f"SELECT {tree.to_sql()} FROM ({table}) AS dated ORDER BY place"
    assert engine(dates, query) == tree.act(rows).tolist()


@pytest.mark.parametrize("engine", [in_sqlite, in_duckdb, in_postgresql])
def test_cases_that_come_alone_need_no_ids(engine):
    tree, rows = grown("context")
    rows = rows[rows.step == 0].drop(columns="episode").assign(place=range(200))
    query = f"SELECT {tree.to_sql(alone=True)} FROM cases ORDER BY place"
    assert engine(rows, query) == tree.act(rows).tolist()


@pytest.mark.parametrize("engine", [in_sqlite, in_duckdb, in_postgresql])
def test_value_labels_and_their_codes_decide_alike(engine, tmp_path):
    rng, labels = np.random.default_rng(0), {"ward": {1: "east", 2: "west", 7: "annex"}, "pain": {9: "worst"}}
    rows = visits(400, 0, steps=1)[["ward", "action", "reward"]].assign(pain=rng.integers(10, size=400))
    rows.to_stata(tmp_path / "log.dta", write_index=False, value_labels=labels, version=118)
    log = tp.read_log(tmp_path / "log.dta", ["ward", "pain"], episode=None, at_most={ACTIONS[2]: 0})
    tree = policy_of(log, lambda c: (2.0 * (c["ward"] == "west") * (c["pain"] > 4), 1, 3)).approximate()
    expected = np.where((rows.ward == 2) & (rows.pain > 4), *ACTIONS[:2]).tolist()
    for cases in (rows, rows.replace(labels).astype(str)):
        assert decided(engine, tree, cases) == tree.act(cases).tolist() == expected


def test_what_cannot_be_read_gets_no_action():
    tree, rows = grown("ISO")
    for unreadable in (rows.drop(columns="age"), rows.assign(age="4,5"), rows.assign(step="5 Jan 2024")):
        assert set(decided(in_sqlite, tree, unreadable)) == {None}
    zones = rows[rows.episode == 0].assign(step=[f"2024-01-05T09:00+0{k}:00" for k in range(3)])
    assert set(decided(in_sqlite, tree, zones)) == {None}


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        (dated("%d %b %Y"), "cannot sort"),
        ((lambda rows: rows.drop(columns="step"), *LAYOUTS["rules"][1:]), "no column of steps"),
        (dated("%Y %j", date_format="%Y %j"), "cannot sort dates"),
        ((same, None, LAYOUTS["rules"][2] | {"step": None}, LAYOUTS["rules"][3]), "no column of steps"),
        ((screened_on_dates, *LAYOUTS["before the first action"][1:]), BEFORE),
    ],
)
def test_sql_that_cannot_be_right_is_refused(layout, cause):
    as_logged, _, options, worth = layout
    tree = policy_of(tp.read_log(as_logged(visits(100, 0)), **options), worth).approximate()
    with pytest.raises(tp.InputError, match=cause):
        tree.to_sql()
