"""A tree's SQL decides as the tree does, on real engines. `make sql` adds PostgreSQL."""

import json
import os
import sqlite3
import subprocess
from functools import cache

import duckdb
import numpy as np
import pandas as pd
import pytest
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
    assert len(set(expected)) == 3 and tree.loss < 0.15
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
