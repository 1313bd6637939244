"""The limits in the manual: what is at one is read, and what is past it is refused with a way out."""

from pathlib import Path

import numpy as np
import pytest
from clinic import refusal

import tailorplan as tp
from tailorplan.io.formats import text

PAGE = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")


def rows(n, context=(), options=None, **columns):
    table = {"episode": np.arange(n), "action": 0, "reward": 0} | columns
    return tp.read_log(table, context, **options or {})


def words(n):
    return [f"kind {i}" for i in range(n)]


@pytest.mark.parametrize(
    ("what", "limit", "advice", "read"),
    [
        ("states", 2000, "`bins`", lambda n: rows(n, state=words(n))),
        ("actions", 200, "Group", lambda n: rows(n, action=words(n))),
        ("steps in an episode", 1000, "longer steps", lambda n: rows(n, episode=0, step=np.arange(n))),
        ("categories in a column", 200, "Group", lambda n: rows(n, "x", x=words(n))),
        ("categories in a column", 200, "Group", lambda n: rows(n, (), {"measurements": "x"}, x=words(n))),
        (
            "equally filled bins",
            50,
            "give",
            lambda n: rows(99, (), {"bins": {"state": n}}, state=np.arange(99)),
        ),
    ],
)
def test_a_count_is_limited_as_the_manual_says(what, limit, advice, read):
    assert f"| {what} | {limit:,} |" in PAGE
    assert len(read(limit))
    assert advice in refusal(read, limit + 1)


@pytest.mark.parametrize("name", ["x", "m", "reward"])
def test_a_numbers_size_is_limited(name):
    def read(size):
        return rows(2, "x", {"measurements": "m"}, **{"x": 0, "m": 0, name: [1, size]})

    assert len(read(-1e30)) == 2
    assert "rescale" in refusal(read, 1.1e30)


@pytest.mark.parametrize("title", ["title\n", "title,\n"])
def test_a_header_is_found_below_49_lines(title, tmp_path):
    (path := tmp_path / "log.csv").write_text(title * 49 + "action,reward\na,1\n")
    assert len(tp.read_log(path, [], episode=None)) == 1
    path.write_text(title + path.read_text())
    assert "--skip" in refusal(tp.read_log, path, [], episode=None)
    assert len(tp.read_log(path, [], episode=None, skip=50)) == 1


def test_a_rows_length_is_limited(tmp_path):
    def read(length):
        (path := tmp_path / "log.csv").write_text(f"action,reward,note\na,1,{'x' * length}\nb,1,\n")
        return tp.read_log(path, [], episode=None)

    assert len(read(text.MAX_ROW_BYTES - 100)) == 2
    assert "Parquet" in refusal(read, text.MAX_ROW_BYTES + 100)
