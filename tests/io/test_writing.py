"""The columns that only pass through a table come out as they went in."""

import csv
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from clinic import refusal

from tailorplan.io.files import Dialect, FileTable, open_file
from tailorplan.io.writing import Writer, write_columns

LONG = Decimal("1234567890123456789012345678901234567890.123456789")
TYPED = pa.table(
    {
        "wait": pa.array([26 * 3600 * 10**9 + 1, None], pa.duration("ns")),
        "sum": pa.array([LONG, None], pa.decimal256(60, 9)),
        "when": pa.array([datetime(2024, 1, 5, 9, tzinfo=ZoneInfo("Asia/Tokyo")), None]),
        "id": [2**62 + 1, None],
        "ID": pa.array(["=a", "b\r\nc"]).dictionary_encode(),
        "tags": [[1, 2], None],
        "none": [None, None],
    }
)


def passed_through(source, output, leave_out=(), **dialect):
    with open_file(source, Dialect(**dialect), []) as table, Writer(table) as writer:
        writer.append({"action": np.full(len(table), "go")})
        writer.write(output, leave_out)
    return output


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_parquet_keeps_its_types(tmp_path):
    pq.write_table(TYPED, tmp_path / "in.parquet")
    out = pq.read_table(passed_through(tmp_path / "in.parquet", tmp_path / "out.parquet"))
    assert out.drop_columns("action").equals(pq.read_table(tmp_path / "in.parquet"))


def test_parquets_own_intervals_stay_intervals(tmp_path):
    duckdb.sql("select interval 3 days as wait").write_parquet(str(tmp_path / "in.parquet"))
    out = passed_through(tmp_path / "in.parquet", tmp_path / "out.parquet")
    assert duckdb.read_parquet(str(out)).fetchall() == [(timedelta(3), "go")]


def test_types_become_text_without_loss(tmp_path):
    pq.write_table(TYPED, tmp_path / "in.parquet")
    assert rows(passed_through(tmp_path / "in.parquet", tmp_path / "out.csv")) == [
        [*TYPED.column_names, "action"],
        [
            "26:00:00.000000001",
            str(LONG),
            "2024-01-05 09:00:00.000000+0900",
            str(2**62 + 1),
            "'=a",
            "[1, 2]",
            "",
            "go",
        ],
        ["", "", "", "", "b\r\nc", "", "", "go"],
    ]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_keeps_its_cells_and_names(end, tmp_path):
    cells = [["# note", "NOTE", "note"], ["a\r\nb", 'c\n\n  \nd"', "e,\rf"], ["007", "'=x", "-1"]]
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator=end).writerows(cells)
        file.write('5" pipe,"g\r\nh",i\r\n')
    out = rows(passed_through(tmp_path / "in.csv", tmp_path / "out.csv"))
    assert [row[:3] for row in out] == [*cells, ['5" pipe', "g\r\nh", "i"]]
    out = pq.read_table(passed_through(tmp_path / "in.csv", tmp_path / "out.parquet"))
    assert (out.column_names[:3], out[0][0].as_py()) == (cells[0], "a\r\nb")


def test_text_becomes_numbers_in_parquet_only_where_nothing_is_lost(tmp_path):
    (tmp_path / "in.csv").write_text("a;b;c;d;e\n1;0.5;007;1.200;0.1234567890123456789\n;2;8;448;1\n")
    out = pq.read_table(passed_through(tmp_path / "in.csv", tmp_path / "out.parquet")).to_pylist()
    assert list(out[0].values()) == [1, 0.5, "007", "1.200", "0.1234567890123456789", "go"]


def test_value_labels_are_written_and_old_columns_can_be_left_out(tmp_path):
    frame = pd.DataFrame({"sex": [1, 2], "Propensity": 0.5, "age": [30, None]})
    pyreadstat.write_sav(frame, tmp_path / "in.sav", variable_value_labels={"sex": {1: "f", 2: "m"}})
    out = passed_through(tmp_path / "in.sav", tmp_path / "out.csv", leave_out=["propensity", "flag"])
    assert rows(out) == [["sex", "age", "action"], ["f", "30", "go"], ["m", "", "go"]]


def test_an_interrupted_write_leaves_nothing(tmp_path, monkeypatch):
    def interrupted(table, j, cells=FileTable.cells):
        if len(table):
            raise KeyboardInterrupt
        return cells(table, j)

    (tmp_path / "in.csv").write_text("a\n1\n")
    monkeypatch.setattr(FileTable, "cells", interrupted)
    with pytest.raises(KeyboardInterrupt):
        passed_through(tmp_path / "in.csv", tmp_path / "out.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize("name", ["out.xlsx", "out.dta", "out.jsonl.gz"])
def test_a_format_that_is_only_read_is_not_promised(name, tmp_path):
    assert ".csv, .tsv or .parquet" in refusal(write_columns, tmp_path / name, {"a": np.arange(2)})


@pytest.mark.parametrize(
    ("old", "new", "merged"),
    [
        ([7, None], [None, 2], [7, 2]),
        ([1, None], [np.nan, 0.25], [1.0, 0.25]),
        ([7, None], [None, "007"], ["7", "007"]),
        (pa.array(["a", None]).dictionary_encode(), [None, "b"], ["a", "b"]),
        ([None, None], [np.nan, 0.5], [None, 0.5]),
    ],
)
def test_a_merged_column_keeps_the_old_cells_in_its_gaps(old, new, merged, tmp_path):
    pq.write_table(pa.table({"A": old}), tmp_path / "in.parquet")
    with open_file(tmp_path / "in.parquet", Dialect(), []) as table, Writer(table) as writer:
        writer.append({"a": np.array(new)})
        writer.write(tmp_path / "out.parquet", merging=["a"])
    assert repr(pq.read_table(tmp_path / "out.parquet").to_pydict()) == repr({"A": merged})


def test_merged_text_keeps_its_spelling_and_its_decimal_mark(tmp_path):
    (tmp_path / "in.csv").write_text("id;a;p\n1;'+10%;0,50\n2;;\n")
    with open_file(tmp_path / "in.csv", Dialect(decimal=","), []) as table, Writer(table) as writer:
        writer.append({"a": np.array([None, "-5%"]), "p": np.array([np.nan, 0.25])})
        writer.write(tmp_path / "out.csv", merging=["a", "p"])
    assert (tmp_path / "out.csv").read_text() == "id;a;p\n1;'+10%;0,50\n2;'-5%;0,25\n"
