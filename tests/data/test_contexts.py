"""A context column is read as what it is or refused, and what belongs to one case stays out of the policy."""

import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from clinic import clinic, refusal

import tailorplan as tp
from tailorplan.data.privacy import without_rare_categories

LONG = [1234567890123456000 + i for i in range(4)]


def read(cells, **options):
    return tp.read_log({"x": cells, "action": "a", "reward": 0}, "x", episode=None, **options)


def levels(cells, **options):
    return read(cells, **options).schema.encoder.features[0].levels


@pytest.mark.parametrize(
    "form",
    [
        *(
            "{} kg",
            "{}kg",
            "{}.5 kg/m2",
            "{} °C",
            "{} years old",
            "USD {}",
            "<{}",
            "5'{}\"",
            "{}:30",
            "120/{}",
        ),
        *("1/{}/24", "{}-1-24", "{} Jan 2024", "March {}, 2024", "{}-Jan-24", "{}JAN2024", "1/{}/24 9:00"),
    ],
)
def test_units_and_dates_are_refused_until_they_are_declared(form):
    cells = [form.format(i) for i in range(1, 21)]
    assert "`categorical`" in refusal(read, cells)
    assert len(levels(cells, categorical="x")) == 20


@pytest.mark.parametrize(
    "cells",
    [
        ["36 months", "60 months"],
        ["3G", "4G", "5G"],
        [f"{i}th" for i in range(4, 20)],
        [f"{i}-{i + 4}" for i in range(0, 90, 5)],
        [f"site {i}" for i in range(30)],
        [f"{i}) ${i}00 - ${i + 1}00" for i in range(12)],
        ["May", "June"],
    ],
)
def test_grades_and_codes_stay_categories(cells):
    assert set(levels(cells)) == set(cells)


def test_na_is_a_category_among_codes_and_a_gap_elsewhere():
    log = read(["DE", "NA", "US", None])
    assert log.columns()["x"].tolist() == ["DE", "NA", "US", None]
    assert log.schema.cases({"x": "NA"}).contexts.tolist() == [[0, 1, 0, 0]]
    for others in (["F", "M"], ["north", "south"], ["NO", "YES"]):
        assert levels([*others, "NA"]) == tuple(others)


@pytest.mark.parametrize(
    "cells",
    [
        np.array([*LONG, None], object),
        [*map(Decimal, LONG), None],
        [*map(str, LONG), None],
        pd.Series([*LONG, None], dtype="Int64"),
        pl.Series([*LONG, None]),
    ],
)
def test_long_codes_keep_every_digit(cells):
    frame = (pl if isinstance(cells, pl.Series) else pd).DataFrame({"x": cells, "action": 0, "reward": 0})
    for log in (read(cells), tp.read_log(frame, "x", episode=None)):
        assert list(map(int, log.schema.encoder.features[0].levels)) == LONG
    assert list(map(int, tp.read_log(frame[:4], [], episode="x").episodes.ids)) == LONG


@pytest.mark.parametrize(
    "ids", [np.array(LONG, float), np.arange(4, dtype="f4") + 2**25, ["1.23457E+18"] * 4]
)
def test_ids_that_have_lost_digits_are_refused(ids):
    assert "lost digits" in refusal(tp.read_log, {"episode": ids, "action": 0, "reward": 0}, [])


def test_points_group_thousands_beside_decimal_commas():
    assert read(["1.200", "448", "1.000,5"], decimal=",").episodes.contexts.ravel().tolist() == [
        1200,
        448,
        1000.5,
    ]
    assert "expected a number" in refusal(read, ["1.5", "2,5"], decimal=",")


def test_a_column_that_was_always_empty_takes_any_value():
    policy = tp.fit(tp.read_log(clinic(60).assign(x_site=None), "x_*"))
    decided = policy.decide({"x_age": [1.5, -1.5, 1.5], "x_site": ["gold", 3, None]})
    assert decided.actions.tolist() == ["drug", "wait", "drug"]
    assert not any(decided.flags)


@pytest.mark.parametrize("n", [1, 7, 11, 301])
def test_the_value_that_fills_gaps_is_near_the_median_and_no_cases_own(n):
    salaries = np.random.default_rng(n).normal(52_000, 3_000, n).round()
    (typical,) = read(salaries).schema.encoder.features[0].typical
    assert typical not in salaries
    assert typical == pytest.approx(np.median(salaries), rel=0.1)


def saved_text(policy, path):
    policy.save(path)
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def test_a_category_of_a_few_cases_is_learned_and_saved_as_an_unseen_one(tmp_path):
    frame = clinic(80).assign(x_mail=lambda f: f.episode.astype(str) + "@example.org")
    frame.loc[frame.episode < 4, "x_site"] = "Tristan da Cunha"
    log = tp.read_log(frame, "x_*")
    text = saved_text(policy := tp.fit(log), tmp_path / "p.tplan")
    assert b"north" in text
    assert b"Tristan" not in text
    assert b"@example" not in text
    assert log.columns()["x_site"].tolist() == frame.x_site.tolist()
    for each in (policy, tp.load(tmp_path / "p.tplan")):
        decided = each.decide(frame)
        assert decided.actions.tolist() == np.where(frame.x_age > 0, "drug", "wait").tolist()
        assert decided.flags.tolist() == np.where(frame.episode < 4, "unseen category", "").tolist()


def test_a_measurement_of_a_few_cases_is_withheld_however_many_rows_have_it():
    frame = clinic(40).assign(ward=lambda f: np.where(f.episode < 3, "own room", f.state))
    log = tp.read_log(frame, [], measurements="ward")
    schema, episodes = without_rare_categories(log.schema, log.episodes)
    assert schema.measured.features[0].levels == ("ill", "", "well")
    np.testing.assert_array_equal(episodes.measurements, log.episodes_in(schema).measurements)
    assert np.isnan(episodes.measurements[:6]).all()


@pytest.mark.parametrize(("text", "rows"), [("high", [7]), ("<90", [7, 8]), ("not done", range(7, 60))])
def test_a_measurement_that_is_text_in_some_rows_is_refused(text, rows):
    frame = clinic(40).assign(bp=np.arange(100.0, 180).astype(object))
    frame.loc[rows, "bp"] = text
    assert f"column 'bp', row 8: expected a number, found {text!r}" in refusal(
        tp.read_log, frame, [], measurements="bp"
    )
