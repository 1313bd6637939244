"""Workbooks, statistical formats, JSON Lines and SQLite read like the same table as a frame."""

import bz2
import json
import lzma
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from decimal import Decimal

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from clinic import assert_same_episodes, assert_same_log, clinic, refusal
from commands import run
from hypothesis import given, settings
from hypothesis import strategies as st

import tailorplan as tp
from tailorplan.io import spool
from tailorplan.io.files import Dialect, open_file

FRAME = clinic(12)
CLEAN = tp.read_log(FRAME, "x_*")


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
            book.sheets[name]["A1"] = "The trial, by episode"


def sqlite(frame, path):
    with closing(sqlite3.connect(path)) as connection:
        frame.to_sql("visits", connection, index=False)


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "xls": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "parquet": pd.DataFrame.to_parquet,
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "xlsx": lambda frame, path: workbook(path, notes=pd.DataFrame({"about": ["this"]}), data=frame),
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
    "db": sqlite,
}


@st.composite
def logs(draw):
    """A log in the long layout, with gaps in its context and episodes that stop early."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    labels = st.sampled_from([[1, 2, 10], [0.5, 1.5], ["café", "a, b", 'say "x"'], ["-10%", "@x", "none"]])
    ids = draw(st.sampled_from([np.arange(9), np.array([f"P{i:02}" for i in range(9)])]))
    lengths = np.append(3, rng.integers(1, 4, 8))
    case = np.repeat(np.arange(9), lengths)
    return pd.DataFrame(
        {
            "episode": ids[case],
            "step": np.concatenate([np.arange(length) for length in lengths]),
            "state": rng.choice(draw(labels), len(case)),
            "action": rng.choice(draw(labels), len(case)),
            "reward": rng.integers(-40, 40, len(case)) / 8,
            "x_age": np.where(rng.random(9) < 0.2, np.nan, rng.integers(80, 320, 9) / 4)[case],
            "x_land": np.array(["DE", "NA", "US", None], object)[np.arange(9) % 4][case],
        }
    ).sample(frac=1, random_state=0, ignore_index=True)


@settings(derandomize=True, deadline=None, database=None, max_examples=4)
@given(frame=logs())
def test_a_log_reads_as_the_same_episodes_in_each_format(frame, tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("formats"), {"context": "x_*", "short_episodes": "censored"}
    expected = tp.read_log(frame, **options)
    for suffix, write in WRITERS.items():
        write(frame, path := folder / f"log.{suffix}")
        found = (log := tp.read_log(path, **options)).schema
        assert_same_episodes(log.episodes, expected.episodes)
        assert list(map(str, found.space.actions)) == list(map(str, expected.schema.space.actions))
        assert found.encoder.meanings == expected.schema.encoder.meanings


def names_of(path, expected=(), **dialect):
    with open_file(path, Dialect(**dialect), expected) as table:
        return table.names


def test_a_sheet_is_chosen_by_name_where_several_would_do(tmp_path):
    workbook(path := tmp_path / "log.xlsx", **{"2023": FRAME[:4], "Final data": FRAME})
    assert "'2023', 'Final data'. Name one with `sheet`" in refusal(tp.read_log, path, "x_*")
    assert "Did you mean 'Final data'?" in refusal(names_of, path, sheet="final")
    assert names_of(path, sheet="final DATA") == names_of(path, sheet=2023) == tuple(FRAME)


def test_an_opendocument_workbook_reads_like_the_frame(tmp_path):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    lines = [["The trial"], FRAME.columns, *FRAME.itertuples(index=False)]
    rows = "".join(f"<table:table-row>{''.join(map(cell, line))}</table:table-row>" for line in lines)
    with zipfile.ZipFile(path := tmp_path / "log.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="data">{rows}</table:table>')
    assert_same_log(tp.read_log(path, "x_*"), CLEAN)


def test_a_workbooks_merged_ids_errors_and_rows_are_read_as_they_look(tmp_path):
    workbook(path := tmp_path / "log.xlsx", data=FRAME)
    sheet = (book := openpyxl.load_workbook(path)).active
    for top in range(4, 28, 2):
        sheet.merge_cells(f"B{top}:B{top + 1}")
    sheet["I5"] = "#N/A"
    book.save(path)
    assert_same_log(tp.read_log(path, "x_*"), CLEAN)
    sheet["F9"] = "tbc"
    book.save(path)
    assert "sheet 'data', column 'reward', row 6 (row 9 of the sheet)" in refusal(tp.read_log, path, "x_*")


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_name_labels_and_missing_codes_are_gaps(suffix, tmp_path):
    frame = FRAME.assign(x_age=(4 * FRAME.x_age).where(FRAME.episode > 1))
    labels = {
        "action": {1: "wait", 2: "drug"},
        "x_site": {7: "north", 3: "south"},
        "reward": {0: "failure", 1: "success"},
        "censored": {1: "yes", 2: "no"},
    }
    coded = frame.assign(censored="no", reward=frame.reward.astype(int))
    for name in ("action", "x_site", "censored"):
        coded[name] = coded[name].map({label: code for code, label in labels[name].items()})
    coded["x_age"] = coded.x_age.fillna(0).astype(int).astype(object)
    coded.loc[FRAME.episode <= 1, "x_age"] = "a" if suffix == "dta" else -9
    missing = (
        {"missing_user_values": {"x_age": ["a"]}} if suffix == "dta" else {"missing_ranges": {"x_age": [-9]}}
    )
    coded = coded if suffix == "dta" else coded.astype({"x_age": float})
    WRITERS[suffix](coded, path := tmp_path / f"log.{suffix}", variable_value_labels=labels, **missing)
    log = tp.read_log(path, "x_*")
    assert_same_log(log, tp.read_log(frame, "x_*"))
    assert log.schema.encoder.features[1].levels == ("north", "south")
    by_code = tp.read_log(path, [], space=tp.Space(["ill", "well"], [2, 1], 2))
    np.testing.assert_array_equal(by_code.episodes.action, log.episodes.action)


def test_no_word_in_a_value_label_changes_its_code(tmp_path):
    labels = {"score": {98: "Lost to follow-up", 99: "Refused"}}
    WRITERS["sav"](pd.DataFrame({"score": [3, 98, 99]}), tmp_path / "a.sav", variable_value_labels=labels)
    with open_file(tmp_path / "a.sav", Dialect(), ["score"]) as table:
        assert table.column("score").coded == {"Lost to follow-up": 98, "Refused": 99}


def test_json_lines_may_leave_keys_out_and_a_bad_line_is_named(tmp_path):
    records = [
        {k: v for k, v in r.items() if not (k == "x_age" and r["step"])} for r in FRAME.to_dict("records")
    ]
    records[5]["note"] = {"by": ["me"]}
    text = "\n\n".join(map(json.dumps, records))
    (path := tmp_path / "log.jsonl").write_text(text)
    assert_same_log(tp.read_log(path, "x_*"), CLEAN)
    for bad in ("[1]", '{"episode": '):
        path.write_text(f"{text}\n{bad}")
        assert "line 48" in refusal(tp.read_log, path, "x_*")


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "dta", "sav", "xpt", "db", "tsv.gz"])
def test_a_damaged_file_is_refused(suffix, tmp_path):
    WRITERS[suffix](FRAME, path := tmp_path / f"log.{suffix}")
    path.write_bytes(path.read_bytes()[:100])
    assert "Cannot read" in refusal(tp.read_log, path, "x_*")


def test_a_binary_file_is_named_by_its_format_and_text_by_its_encoding(tmp_path):
    saved = b"X\n\0\0\0\3\0\4\3\1\0\3\5\0\0\0\0\5UTF-8"  # how R starts a file
    for name, content in {
        "a.rds": saved,
        "b.rda": bz2.compress(saved),
        "c.rda": lzma.compress(saved),
    }.items():
        (tmp_path / name).write_bytes(content)
    for name in ("d.duckdb", "e.db"):
        duckdb.connect(tmp_path / name).execute("create table log (a int)").close()
    for path in tmp_path.iterdir():
        message = refusal(names_of, path).replace(str(path), "")
        assert f"format '{path.suffix.replace('.db', '.duckdb')}'" in message and "encoding" not in message
    for encoding in ("cp1252", "utf-16"):
        (path := tmp_path / "log.dat").write_text("café,b\n1,2\n", encoding)
        assert "name its `encoding`" in refusal(names_of, path)


@pytest.mark.parametrize(("suffix", "module"), [("xlsx", "python_calamine"), ("sav", "pyreadstat")])
def test_without_the_extra_the_message_gives_the_install_command(suffix, module, tmp_path, monkeypatch):
    WRITERS[suffix](FRAME, path := tmp_path / f"log.{suffix}")
    monkeypatch.setitem(sys.modules, module, None)
    assert "pip install 'tailorplan[files]'" in refusal(tp.read_log, path, "x_*")


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_numpys_text_files_are_read(delimiter, tmp_path):
    frame = FRAME[["episode", "step", "reward", "x_age"]].assign(action=1 * (FRAME.action == "drug"))
    np.savetxt(path := tmp_path / "log.txt", frame, delimiter=delimiter, header=delimiter.join(frame))
    assert_same_log(tp.read_log(path, "x_*"), tp.read_log(frame, "x_*"))
    assert names_of(path) == tuple(frame)


def test_a_name_may_start_like_a_comment(tmp_path):
    FRAME.rename(columns={"episode": "# id"}).to_csv(path := tmp_path / "log.csv", index=False)
    assert_same_log(tp.read_log(path, "x_*", episode="# id"), CLEAN)


@pytest.mark.parametrize(
    ("text", "in_doubt"),
    [
        ("x;y\n1.200;0.5\n448;1\n", True),
        ("x\ty\n1.200\t1\n448\t1\n", True),
        ("x;y\n45.123;1\n52.300;0\n", True),
        ("x;y\n45.123;0.5\n52.300;0\n", False),
        ("x;y\n1.200;1\n0.448;1\n", False),
        ("x,y\n1.200,1\n448,1\n", False),
    ],
)
def test_a_point_that_may_group_thousands_is_asked_about(text, in_doubt, tmp_path):
    def first(**dialect):
        with open_file(path, Dialect(**dialect), ["x"]) as table:
            return table.column("x", numeric=True).numbers()[0]

    (path := tmp_path / "log.csv").write_text(text)
    if in_doubt:
        assert "--decimal ," in refusal(first)
        assert first(decimal=",") == pytest.approx(1000 * first(decimal="."))
    else:
        assert first() == first(decimal=".")


@pytest.mark.parametrize(
    ("suffix", "kind"), [("csv", int), ("jsonl", int), ("parquet", int), ("parquet", Decimal)]
)
def test_long_ids_and_codes_keep_every_digit(suffix, kind, tmp_path):
    long = [1234567890123456000 + i for i in range(4)]
    cells = list(map(kind, long))
    frame = pd.DataFrame(
        {"episode": cells, "x": pd.Series([*cells[:3], None], dtype=object), "action": 0, "reward": 0}
    )
    WRITERS[suffix](frame, path := tmp_path / f"log.{suffix}")
    log = tp.read_log(path, "x")
    assert log.episodes.ids.tolist() == long
    assert list(map(int, log.schema.encoder.features[0].levels)) == long[:3]


def test_seven_thousand_columns_are_read(tmp_path):
    genes = np.random.default_rng(0).integers(100, size=(2, 7000))
    header = "action,reward," + ",".join(f"gene{j}" for j in range(7000))
    np.savetxt(path := tmp_path / "log.csv", np.c_[np.eye(2), genes], "%d", ",", header=header)
    np.testing.assert_array_equal(tp.read_log(path, "gene*", episode=None).episodes.contexts, genes)


def test_rows_that_wait_on_disk_are_in_no_named_file(tmp_path, monkeypatch):
    FRAME.to_csv(tmp_path / "log.csv", index=False)
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(spool, "_IN_MEMORY", 1)
    with open_file(tmp_path / "log.csv", Dialect(), ["episode"]) as table:
        assert table.column("episode").values.tolist() == FRAME.episode.tolist()
        assert not list(folder.iterdir())


def test_several_files_are_one_table_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_PIECE_ROWS", 2)
    pd.DataFrame({"n": [0, 1, 2]}).to_parquet(first := tmp_path / "a.parquet")
    pd.DataFrame({"note": ["u", "v"], "n": [3.5, 4]}).to_parquet(second := tmp_path / "b.parquet")
    with open_file([first, second], Dialect(), []) as table:
        block = table.reordered(np.array([4, 2, 3, 0, 1])).between(1, 4)
        assert (table.sizes, block.column("n").numbers().tolist()) == ([3, 2], [2, 3.5, 0])
        assert block.column("note").gaps().tolist() == [True, False, True]
        assert [block.place("n", row) for row in (0, 1)] == [
            f"{first}, column 'n', row 3",
            f"{second}, column 'n', row 1",
        ]


def test_durations_are_days_as_in_a_frame(tmp_path):
    frame = FRAME.assign(x_age=pd.to_timedelta(FRAME.x_age.where(FRAME.episode > 0), "D"))
    frame.to_parquet(tmp_path / "log.parquet")
    days = FRAME.assign(x_age=FRAME.x_age.where(FRAME.episode > 0))
    assert_same_log(tp.read_log(tmp_path / "log.parquet", "x_*"), tp.read_log(days, "x_*"))


def test_cases_are_decided_from_each_format(tmp_path):
    tp.fit(tp.read_log(clinic(60), "x_*")).save(tmp_path / "p.tplan")
    cases = pd.DataFrame({"x_age": [1.5, -1.5], "x_site": ["north", "south"], "note": ["a, b", None]})
    for suffix, write in WRITERS.items():
        write(cases, path := tmp_path / f"cases.{suffix}")
        run("decide", tmp_path / "p.tplan", path, "-o", tmp_path / "out.csv")
        pd.testing.assert_frame_equal(
            pd.read_csv(tmp_path / "out.csv"), cases.assign(action=["drug", "wait"])
        )
