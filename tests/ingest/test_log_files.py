"""A log means the same however it is stored, and a bad one is refused by file, column and row."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest
from clinic import assert_same_log, clinic, refusal

import tailorplan as tp

FRAME = clinic(12).replace("north", "nörd")
TEXT = FRAME.to_csv(index=False)
HEADER, BODY = TEXT.split("\n", 1)
CLEAN = tp.read_log(FRAME, "x_*")

WRITTEN = {
    "plain": TEXT,
    "tabs": TEXT.replace(",", "\t"),
    "semicolons": TEXT.replace(",", ";"),
    "byte-order mark": "\ufeff" + TEXT,
    "windows": TEXT.replace("\n", "\r\n"),
    "appended to windows": TEXT.replace("\n", "\r\n", 5),
    "empty rows": TEXT.replace("\n", "\n\n,,,,,,,,\n  \n", 3),
    "title": "Trial, by episode\n\n" + TEXT,
    "title from a spreadsheet": "Trial,,,,,,,,\n,,,,,,,,\n" + TEXT,
    "header retyped": HEADER.upper().replace("NEXT_", "Next ") + "\n" + BODY,
    "old mac": TEXT.replace("\n", "\r"),
    "header as a comment": "# " + TEXT,
    "comment about the header": f"# {HEADER}\n" + TEXT,
    "padded": TEXT.replace(",", ", "),
    "quoted": FRAME.to_csv(index=False, quoting=1),
    "with an index": FRAME.to_csv(),
    "shuffled": FRAME.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv(index=False),
}


@pytest.mark.parametrize("kind", WRITTEN)
def test_text_files_read_like_the_clean_frame(kind, tmp_path):
    path = tmp_path / "it's [1]*.csv"
    path.write_bytes(WRITTEN[kind].encode())
    assert_same_log(tp.read_log(path, "x_*"), CLEAN)


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-16-le"])
@pytest.mark.parametrize("title", ["", "Trial\n"])
def test_a_byte_order_mark_is_no_part_of_a_quoted_name(encoding, title, tmp_path):
    (tmp_path / "log.csv").write_text(title + "\ufeff" + WRITTEN["quoted"], encoding or "utf-8")
    assert_same_log(tp.read_log(tmp_path / "log.csv", "x_*", encoding=encoding), CLEAN)


def test_a_column_is_found_whatever_invisible_characters_surround_its_name(tmp_path):
    assert_same_log(tp.read_log(FRAME.rename(columns={"propensity": "propensity\u200b"}), "x_*"), CLEAN)
    (tmp_path / "log.jsonl").write_text(FRAME.to_json(orient="records", lines=True), "utf-8-sig")
    for encoding in (None, "utf-8"):
        assert_same_log(tp.read_log(tmp_path / "log.jsonl", "x_*", encoding=encoding), CLEAN)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_is_refused_with_the_encoding_that_reads_it(encoding, tmp_path):
    for name, text in (("log.csv", TEXT), ("log.jsonl", FRAME.to_json(orient="records", lines=True))):
        (tmp_path / name).write_text(text, encoding)
        assert encoding in refusal(tp.read_log, tmp_path / name, "x_*")
        assert_same_log(tp.read_log(tmp_path / name, "x_*", encoding=encoding), CLEAN)


def test_other_containers_read_like_the_clean_frame(tmp_path):
    FRAME.to_parquet(tmp_path / "log.parquet")
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(TEXT.encode()))
    polars = pl.from_pandas(FRAME)
    categories = FRAME.astype({"state": "category", "x_site": "category"})
    sources = [polars, polars.lazy(), FRAME.convert_dtypes(), categories, FRAME.to_dict("list")]
    for source in [*sources, tmp_path / "log.parquet", tmp_path / "log.csv.gz"]:
        assert_same_log(tp.read_log(source, "x_*"), CLEAN)


def test_an_ambiguous_file_names_the_option_that_settles_it(tmp_path):
    path = tmp_path / "log.csv"
    FRAME.to_csv(path, index=False, sep=";", decimal=",")
    assert "decimal=','" in refusal(tp.read_log, path, "x_*")
    assert_same_log(tp.read_log(path, "x_*", decimal=","), CLEAN)
    assert_same_log(tp.read_log(pd.read_csv(path, sep=";"), "x_*", decimal=","), CLEAN)
    FRAME.to_csv(path, index=False, encoding="cp1252")
    assert "--encoding" in refusal(tp.read_log, path, "x_*")
    assert_same_log(tp.read_log(path, "x_*", encoding="cp1252"), CLEAN)
    assert "expected a number" in refusal(tp.read_log, path, "x_*", encoding="cp1252", decimal=",")


def test_labels_are_kept_as_written(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("episode,state,action,reward\n01,007,10,1\n1,7,2,1\n2,低,2,0\n3,NA,-3,0\n", "utf-8")
    log = tp.read_log(path, [])
    assert set(log.schema.space.states) == {"007", "7", "低", "NA"}
    assert log.schema.space.actions == (-3, 2, 10)
    assert len(log) == 4
    flags = tp.read_log({"episode": [1, 2], "action": [True, False], "reward": [0, 1]}, [])
    assert [repr(action) for action in flags.schema.space.actions] == ["False", "True"]


def test_steps_may_start_at_one_be_dates_or_be_absent():
    assert tp.read_log(FRAME.assign(step=FRAME.step + 1), "x_*").schema.space.first_step == 1
    assert_same_log(tp.read_log(FRAME.drop(columns="step"), "x_*"), CLEAN)
    dates = pd.Timestamp("2024-01-28") + pd.to_timedelta(FRAME.episode + 9 * FRAME.step, "D")
    for when in (dates, dates.dt.tz_localize("UTC"), dates.dt.date, dates.astype(str)):
        assert_same_log(tp.read_log(FRAME.assign(step=when)[::-1], "x_*"), CLEAN)
    local = FRAME.assign(step=dates.dt.strftime("%d/%m/%Y"))[::-1]
    assert "date_format" in refusal(tp.read_log, local, "x_*")
    assert_same_log(tp.read_log(local, "x_*", date_format="%d/%m/%Y"), CLEAN)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("x_age", 9, "leaks the outcome"),
        ("x_site", "east", "leaks the outcome"),
        ("x_age", "unknown", "expected a number"),
        ("x_age", "no", "expected a number"),
        ("x_age", "inf", "finite"),
        ("step", 0, "repeated"),
        ("step", 2, "a gap"),
        ("step", 0.5, "whole number"),
        ("reward", "", "expected a reward"),
        ("reward", "-inf", "finite"),
        ("propensity", 0, "(0, 1]"),
        ("propensity", 37, "divide by 100"),
        ("state", "", "expected a state"),
        ("action", "", "expected an action"),
        ("episode", "", "label"),
    ],
)
def test_a_bad_cell_is_named(column, value, cause, tmp_path):
    frame = FRAME.astype(object)
    frame.loc[5, column] = value
    path = tmp_path / "log.csv"
    path.write_text("A title\n" + frame.to_csv(index=False).replace("\n", "\n\n", 1), "utf-8")
    message = refusal(tp.read_log, path, "x_*")
    assert f"log.csv, column {column!r}, row 6 (line 9)" in message
    assert cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (HEADER, "is empty"),
        (TEXT.replace("propensity", "reward"), "'reward' appears 2 times"),
        (TEXT.replace("reward", "rewards"), "Did you mean 'rewards'?"),
        (TEXT.replace("x_", "z_"), "no column 'x_*'"),
        (TEXT + "12,0,ill\n", "line 26 has 3 fields"),
        (TEXT.replace("well,0.5", "ill,0.5"), "contradicts"),
    ],
)
def test_a_bad_file_is_refused(text, cause, tmp_path):
    (tmp_path / "log.csv").write_text(text, "utf-8")
    assert cause in refusal(tp.read_log, tmp_path / "log.csv", "x_*")


def test_what_is_no_table_is_refused(tmp_path):
    (tmp_path / "log.parquet").write_text(TEXT, "utf-8")
    for path in (tmp_path, tmp_path / "absent.csv", tmp_path / "log.parquet"):
        assert "Cannot read" in refusal(tp.read_log, path, [])
    assert "frame" in refusal(tp.read_log, np.zeros((3, 3)), [])
    assert "repeated" in refusal(tp.read_log, FRAME.rename(columns={"x_site": "x_age"}), [])
    assert "`reward` column" in refusal(tp.read_log, FRAME, ["x_age", "reward"])


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"state": np.arange(3000) / 7}, "`bins`"),
        ({"action": np.arange(3000)}, "Group similar actions"),
        ({"x": [f"name {i}" for i in range(3000)]}, "out of `context`"),
        ({"episode": 1}, "limit on the horizon"),
    ],
)
def test_input_past_a_limit_is_refused(changes, advice):
    frame = pd.DataFrame({"episode": np.arange(3000), "action": 0, "reward": 0, "x": 0}).assign(**changes)
    assert advice in refusal(tp.read_log, frame, ["x"])


@pytest.mark.parametrize("name", ["log.csv", "log.tsv", "log.parquet"])
def test_a_saved_log_reads_back_the_same(name, tmp_path):
    frame = FRAME.replace({"drug": "+10%", "wait": "'=x"}).assign(may=FRAME.episode % 2).drop(index=[1, 3])
    frame.loc[frame.episode == 4, ["x_age", "x_site"]] = None
    frame["censored"] = frame.episode == 0
    options = {"context": "x_*", "eligible": {"+10%": "may"}}
    log = tp.read_log(frame, **options)
    log.save(tmp_path / name)
    assert_same_log(tp.read_log(tmp_path / name, **options), log)


@pytest.mark.parametrize("levels", ["episode", "state", ["episode", "step"]])
@pytest.mark.parametrize("drop", [True, False])
def test_a_named_index_counts_as_columns(levels, drop):
    assert_same_log(tp.read_log(FRAME[::-1].set_index(levels, drop=drop), "x_*"), CLEAN)


def test_a_lone_point_is_a_gap_as_in_sas_and_stata(tmp_path):
    frame = FRAME.assign(x_age=FRAME.x_age.where(FRAME.episode > 2))
    frame.to_csv(tmp_path / "log.csv", index=False, na_rep=".")
    assert_same_log(tp.read_log(tmp_path / "log.csv", "x_*"), tp.read_log(frame, "x_*"))


def test_a_label_that_is_no_text_is_refused_on_saving(tmp_path):
    log = tp.read_log({"episode": [0, 1], "action": ["a\ud800", "b"], "reward": [0, 1]}, [])
    assert "Rename" in refusal(log.save, tmp_path / "log.csv")
    assert not list(tmp_path.iterdir())


def test_a_full_temporary_folder_is_named_as_the_cause(tmp_path):
    resource = pytest.importorskip("resource")
    clinic().to_csv(tmp_path / "log.csv", index=False)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        message = refusal(tp.read_log, tmp_path / "log.csv", "x_*")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "TMPDIR" in message
