"""Every kind of source gives the same timeline. `make sql` adds PostgreSQL."""

import os
import sqlite3
from contextlib import closing

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

import tailorplan as tp

ODD = 'amount "€"; --'
ROWS = pd.DataFrame(
    [
        (1, "2024-01-02 10:00", "it's an order", 5.5),
        (1, "2024-01-10 10:00", "mail", None),
        (2, "2024-01-11 10:00", "call", None),
        (1, "2024-01-12 10:00", "it's an order", 7.25),
        (3, "2024-01-12 10:00", "it's an order", 1.0),
    ],
    columns=["id", "at", "what", ODD],
).astype({"at": "datetime64[ns]"})


def check(source, column=ODD, **options):
    orders = tp.Events(source, column, "sum", within="14d", where={"what": "it's an order"}, **options)
    action = tp.Events(source, "what", where="what in ('mail', 'call')", **options)
    keys = {"case": "id", "time": "at", "until": "2024-03-01"}
    table = tp.timeline({"id": [2, 1]}, **keys, action=action, measurements={"spent": orders}, reward=orders)
    found = pd.DataFrame(table)[["episode", "spent", "action", "reward"]].values.tolist()
    assert found == [[1, 5.5, "mail", 7.25], [2, 0, "call", 0]]
    assert table.summary["reward"]["of an unknown case"] == 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: rows.set_index("id"),
        lambda rows: rows.astype({"id": float, "what": "category"}),
        lambda rows: rows.astype({"id": str, "at": object}),
        lambda rows: rows.assign(at=rows["at"].dt.tz_localize("Asia/Tokyo")),
        lambda rows: rows.to_dict("list"),
        pl.from_pandas,
        lambda rows: pl.from_pandas(rows).lazy(),
        pa.table,
    ],
)
def test_frames(convert):
    check(convert(ROWS))


def test_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("a.csv.gz", index=False)
    ROWS.to_parquet("a[1].parquet")
    ROWS.to_json("a.jsonl", orient="records", lines=True, date_format="iso")
    ROWS.to_excel("a.xlsx", index=False)
    for name in ("a.csv.gz", "a[1].parquet", "a.jsonl", "a.xlsx"):
        check(name)
    pyreadstat.write_sav(ROWS.rename(columns={ODD: "amount"}), "a.sav")
    check("a.sav", "amount")
    ROWS.to_csv("b.csv", sep=";", decimal=",", encoding="cp1252", date_format="%d.%m.%Y %H:%M", index=False)
    check("b.csv", decimal=",", encoding="cp1252", date_format="%d.%m.%Y %H:%M")
    with pytest.raises(tp.InputError, match=r"'at', row 1 \(line 2\): expected a time.*date_format"):
        check("b.csv", decimal=",", encoding="cp1252")


@pytest.mark.parametrize("engine", [sqlite3, duckdb])
def test_database_files_and_connections(engine, tmp_path):
    with closing(engine.connect(path := str(tmp_path / "shop.db"))) as connection:
        if engine is duckdb:
            connection.from_df(ROWS).create("sales")
        else:
            ROWS.to_sql("sales", connection, index=False)
        connection.execute("create table other (a int)")
        check(connection, query="select * from sales")
        with pytest.raises(tp.InputError, match=r"Cannot read The table of `action`.*absent"):
            check(connection, table="absent")
    check(path, table="sales")
    check(path, query="select * from sales where id < 9")
    with pytest.raises(tp.InputError, match=r"Give `table` or `query`.*'sales'"):
        check(path)


@pytest.mark.skipif("TEST_POSTGRES" not in os.environ, reason="`make sql` starts PostgreSQL")
def test_a_query_on_postgresql():
    import psycopg

    address = f"postgresql:///postgres?host={os.environ['TEST_POSTGRES']}&port=5432&user=tests"
    with psycopg.connect(address) as connection:
        connection.execute("create table sales (id bigint, at timestamptz, what text, amount numeric(9, 2))")
        rows = ROWS.astype(object).where(ROWS.notna(), None).values.tolist()
        connection.cursor().executemany("insert into sales values (%s, %s, %s, %s)", rows)
        check(connection, "amount", query="select * from sales where what like '%'")
        connection.commit()
        check(address, "amount", table="sales")
        with pytest.raises(tp.InputError, match='relation "absent" does not exist'):
            check(address, "amount", table="absent")
