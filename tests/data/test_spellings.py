"""One label in several spellings is one label, unless the spelling is what tells labels apart."""

import numpy as np
import pandas as pd
import pytest
from clinic import assert_same_episodes, clinic, refusal

import tailorplan as tp
from tailorplan.data.column import as_column
from tailorplan.data.labels import Finder
from tailorplan.ingest.identities import identities

FRAME = clinic(40)
SPELLINGS = [
    ("1", "1.0"),
    ("0.5", "0.50"),
    ("1", "1.000000000000000000e+00"),
    ("True", "TRUE"),
    ("call", "CALL"),
    ("US", "us"),
    ("eMail", "email"),
    ("caf\u00e9", "cafe\u0301"),
    ("low dose", "Low\u00a0 dose"),
    ("follow-up", "follow\u2013up"),
    ("+10%", "'+10%"),
]


def respelt(frame, columns, old, usual, other):
    """`old` becomes `usual`, but in every fourth episode `other`."""
    spelt = np.where(frame.episode % 4 == 0, other, usual)
    return frame.assign(**{name: frame[name].mask(frame[name] == old, spelt) for name in columns})


@pytest.mark.parametrize(("usual", "other"), SPELLINGS)
@pytest.mark.parametrize(
    ("columns", "old"), [(["action"], "drug"), (["state", "next_state"], "ill"), (["x_site"], "north")]
)
def test_spellings_are_merged_into_the_commonest(usual, other, columns, old):
    options = {"context": "x_*", "categorical": "x_site"}
    mixed, clean = (tp.read_log(respelt(FRAME, columns, old, usual, s), **options) for s in (other, usual))
    assert mixed.schema.space == clean.schema.space
    assert mixed.schema.encoder.meanings == clean.schema.encoder.meanings
    assert_same_episodes(mixed.episodes, clean.episodes)


def test_respelt_integers_are_integers(tmp_path):
    (tmp_path / "log.csv").write_text("action,reward\n1,0\n1.0,1\n1.0,1\n0,1\n")
    assert repr(tp.read_log(tmp_path / "log.csv", [], episode=None).schema.space.actions) == "(0, 1)"


@pytest.mark.parametrize(
    "labels", [["AA", "Aa", "aa"], ["a", "A", "b"], ["xKy", "xkY", "z"], ["3.1", "3.9", "3.10"]]
)
def test_spellings_that_may_differ_are_refused_until_they_are_declared(labels):
    table = {"episode": range(6), "action": labels * 2, "gene": labels * 2, "reward": 0}
    assert "`space`" in refusal(tp.read_log, table, [])
    log = tp.read_log(table, "gene", space=tp.Space(1, labels, 1), categorical="gene")
    assert log.episodes.action.tolist() == [0, 1, 2] * 2
    assert log.columns()["gene"].tolist() == labels * 2


def test_a_known_label_is_found_as_written_before_any_other_spelling():
    finder = Finder(["call", "CALL", "Mail", 1, "+10%"])
    asked = ["CALL", "call", "Call", "MAIL", "1.00", "'+10%", "01"]
    assert finder(asked).tolist() == [1, 0, -1, 2, 3, 4, -1]


@pytest.mark.parametrize(
    ("ids", "steps", "expected"),
    [
        (["P01", "p01", "P02", "P02"], [0, 1, 0, 1], [0, 0, 1, 1]),
        (["7", "7.0", "8", "8"], None, [0, 0, 1, 1]),
        (["P01", "p01", "P01", "p01"], [0, 0, 1, 1], [0, 1, 0, 1]),
        (["aB3x", "ab3x", "q", "q"], [0, 1, 0, 1], [0, 1, 2, 2]),
        (["AB1", "ab1", "c"], None, [0, 1, 2]),
        (["07", "7", "7"], [0, 1, 2], [0, 1, 1]),
    ],
)
def test_ids_are_merged_unless_their_spelling_tells_them_apart(ids, steps, expected):
    within = steps and as_column(steps, "step")
    assert identities(as_column(ids, "id"), "an id", within)[1].tolist() == expected


def test_cases_are_decided_in_any_spelling():
    policy = tp.fit(tp.read_log(FRAME, "x_*"))
    cases = pd.DataFrame({"x_age": 1.5, "x_site": ["north", "NORTH"], "state": ["ill", "Ill"]})
    assert not any(policy.decide(cases).flags)
    np.testing.assert_allclose(*policy.action_values(cases), 1e-5)
