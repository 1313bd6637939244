"""Dates, durations, codes and damage in Stata, SPSS and SAS files."""

import struct
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from clinic import clinic, refusal

import tailorplan as tp
from tailorplan.data.encoding import Encoder, Feature
from tailorplan.data.privacy import without_rare_categories
from tailorplan.io.files import Dialect, open_file
from tailorplan.io.formats.statistical import _restored

WRITE = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}
DAY = (date(2023, 11, 5) - date(1960, 1, 1)).days
SPSS_DAY = (date(2023, 11, 5) - date(1582, 10, 14)).days * 86_400


def cells(path, name="x"):
    with open_file(path, Dialect(), [name]) as table:
        return table.cells(table.positions[name]).to_pylist()


@pytest.mark.parametrize(
    ("suffix", "display", "count", "meant"),
    [
        ("dta", "%tdDD/NN/CCYY", DAY, date(2023, 11, 5)),
        ("dta", "%-d", -1, date(1959, 12, 31)),
        ("dta", "%tw", 63 * 52 + 51, date(2023, 12, 24)),
        ("dta", "%tmMon_CCYY", 766, date(2023, 11, 1)),
        ("dta", "%tq", -1, date(1959, 10, 1)),
        ("dta", "%th", 127, date(2023, 7, 1)),
        ("dta", "%ty", 2023, 2023),
        ("dta", "%tcCCYY-NN-DD_HH:MM", DAY * 86_400_000 + 1500, datetime(2023, 11, 5, 0, 0, 1, 500_000)),
        ("dta", "%tcHH:MM", 3_600_000, timedelta(hours=1)),
        ("dta", "%tcHH:MM", DAY * 86_400_000, datetime(2023, 11, 5)),
        ("sav", "DTIME11", 54 * 3600, timedelta(hours=54)),
        ("sav", "TIME8", -30 * 3600, timedelta(hours=-30)),
        ("sav", "MOYR8", SPSS_DAY, date(2023, 11, 5)),
        ("sav", "DATETIME20", SPSS_DAY + 60, datetime(2023, 11, 5, 0, 1)),
        ("sav", "DOLLAR8", 12, 12),
        ("xpt", "MONYY7.", DAY, date(2023, 11, 5)),
        ("xpt", "DTDATE9.", DAY * 86_400, datetime(2023, 11, 5)),
        ("xpt", "TIME8.", 30 * 3600, timedelta(hours=30)),
    ],
)
def test_a_count_is_read_as_its_display_format_says(suffix, display, count, meant, tmp_path):
    frame = pd.DataFrame({"x": [count, np.nan], "y": 1.0})
    WRITE[suffix](frame, path := tmp_path / f"a.{suffix}", variable_format={"x": display})
    assert cells(path) == [meant, None]


def test_a_case_may_skip_a_month(tmp_path):
    frame = pd.DataFrame({"episode": [1, 1, 1, 2, 2, 2], "step": [769, 766, 767, 766, 767, 768], "action": 0})
    frame = frame.assign(reward=[3, 1, 2, 1, 2, 3])
    pyreadstat.write_dta(frame, path := tmp_path / "log.dta", variable_format={"step": "%tm"})
    assert tp.read_log(path, []).episodes.reward.tolist() == [1, 2, 3] * 2


def test_a_date_out_of_range_is_refused_only_where_it_is_used(tmp_path):
    frame = pd.DataFrame({"episode": [1, 2], "seen": [SPSS_DAY, 9e14], "action": 0, "reward": 0})
    pyreadstat.write_sav(frame, path := tmp_path / "log.sav", variable_format={"seen": "DATE11"})
    assert len(tp.read_log(path, []).episodes) == 2
    assert cells(path, "seen") == ["2023-11-05", "900000000000000 (out of range)"]
    assert "column 'seen', row 2" in refusal(tp.read_log, path, [], step="seen")


@pytest.mark.parametrize(
    ("suffix", "options"), [("xpt", {"file_format_version": 5}), *((s, {}) for s in WRITE)]
)
def test_a_truncated_file_loses_no_case_in_silence(suffix, options, tmp_path):
    frame = pd.DataFrame({"x": np.arange(50) + 0.5, "y": 1.5, "z": "label"})
    WRITE[suffix](frame, path := tmp_path / f"a.{suffix}", **options)
    content = path.read_bytes()
    assert cells(path) == frame.x.tolist()
    for cut in (80, 160, 163, 400, -len(content) % 80 + 70 + 21):
        path.write_bytes(content[:-cut])
        assert "Cannot read" in refusal(cells, path)


@pytest.mark.parametrize("width", [4, 5, 7])
def test_a_short_sas_number_is_the_decimal_that_was_cut_off(width):
    for typed in (0.3, -5.7, 0.001, 123.45, 0.5, 7.0):
        stored = struct.unpack(">d", struct.pack(">d", typed)[:width].ljust(8, b"\0"))[0]
        assert _restored(width, False, stored) == typed
    assert _restored(width, True, int(0.3 * 256 ** (width - 1)) / 256 ** (width - 1)) == 0.3


@pytest.mark.parametrize(
    "labels",
    [{7: "north", 3: "south"}, {"N": "north", "S": "south"}, {1: "true", 2: "false"}, {1: "1", 2: "2+"}],
)
def test_a_policy_knows_its_contexts_codes(labels, tmp_path):
    frame = clinic(40)
    frame["x_site"] = frame.x_site.map(dict(zip(["north", "south"], labels, strict=True)))
    pyreadstat.write_sav(frame, path := tmp_path / "log.sav", variable_value_labels={"x_site": labels})
    log = tp.read_log(path, "x_site")
    encoder, first = log.schema.encoder, frame.query("step == 0")
    for cases in (first, first.astype(str), first.assign(x_site=first.x_site.map(labels))):
        np.testing.assert_array_equal(encoder.encode(cases).features, log.episodes.contexts)


def test_codes_that_could_be_other_labels_are_not_used():
    feature = Feature("visits", ("0", "1"), (0.5, 0.5), codes=(("0", 1), ("1", 2)))
    assert Encoder(("visits",), (feature,)).encode({"visits": [1, 2]}).novel.tolist() == [False, True]


def test_codes_are_saved_unless_their_category_is_withheld(tmp_path):
    frame = pd.DataFrame({"site": [1, 2] * 20 + [3], "pain": np.arange(41) % 6, "action": 0, "reward": 0})
    labels = {"site": {1: "north", 2: "south", 3: "Ward 9"}, "pain": {0: "none"}}
    pyreadstat.write_sav(frame, path := tmp_path / "log.sav", variable_value_labels=labels)
    log = tp.read_log(path, ["site", "pain"], episode=None)
    schema = without_rare_categories(log.schema, log.episodes)[0]
    assert {f.name: f.codes for f in schema.encoder.features} == {
        "site": (("north", 1), ("south", 2)),
        "pain": (("none", 0),),
    }
    tp.fit(log, learner="myopic").save(tmp_path / "policy.tplan")
    decided = tp.load(tmp_path / "policy.tplan").decide({"site": [2, 3], "pain": ["none", "4"]})
    assert [bool(flag) for flag in decided.flags] == [False, True]
