"""A file has the lowest format that holds it, and replaces only its own kind."""

import json
import stat
import zipfile
from dataclasses import dataclass, field

import numpy as np
import pytest
from small_logs import switch_log

import tailorplan as tp
from tailorplan.data import tags
from tailorplan.persistence import archive


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.tplan"


@pytest.fixture
def later_rule(monkeypatch):
    """The record `state-rule` as a later release might have it."""

    @dataclass
    class Rule:
        columns: tuple
        bounds: tuple = ()
        closed: bool = False
        weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
        remark: object = field(default=None, metadata=tags.OPTIONAL)

    monkeypatch.setitem(tags.TAGS, Rule, "state-rule")
    monkeypatch.setitem(tags.SAVED_NAMES, Rule, {"bounds": "edges"})
    return Rule


def index_of(path):
    with zipfile.ZipFile(path) as file:
        return json.loads(file.read("policy.json"))


def read(path, cls):
    return archive.read(path, lambda tag: cls, lambda root, records: None)


def test_a_tabular_policy_has_the_first_format(path):
    tp.fit(switch_log(30)).save(path)
    assert index_of(path)["tailorplan"] == 1


def test_later_fields_raise_the_format_only_when_they_are_used(path, later_rule):
    archive.write(path, later_rule(("pain",)))
    assert index_of(path) == {
        "tailorplan": 1,
        "root": {"type": "state-rule", "fields": {"columns": ["pain"], "edges": []}},
    }
    archive.write(path, later_rule(("pain",), (3,), closed=True))
    assert index_of(path)["tailorplan"] == 2
    assert (read(path, later_rule).bounds, read(path, later_rule).closed) == ((3,), True)


def test_a_reader_that_lacks_an_optional_field_skips_it(path, later_rule):
    archive.write(path, later_rule(("pain",), (None,), remark=later_rule((), closed=True)))
    assert index_of(path)["tailorplan"] == 1
    assert read(path, later_rule).remark.closed
    assert read(path, tags.CLASSES["state-rule"]).columns == ("pain",)


def test_a_policy_replaces_a_policy_or_an_empty_file_and_nothing_else(path):
    policy = tp.start(tp.Space(2, 2, 2))
    path.touch()
    policy.save(path)
    path.write_bytes(path.read_bytes()[:100])
    policy.save(path)
    with zipfile.ZipFile(path.with_name("book.xlsx"), "w") as file:
        file.writestr("sheet.xml", "rows")
    path.with_name("other.csv").write_text("a,b\n1,2\n")
    for other in (path.with_name("book.xlsx"), path.with_name("other.csv")):
        before = other.read_bytes()
        with pytest.raises(tp.InputError, match="is no tailorplan policy"):
            policy.save(other)
        assert other.read_bytes() == before


@pytest.mark.parametrize("mode", [0o664, 0o600, 0o444])
def test_a_replaced_file_keeps_its_mode(path, mode):
    path.touch()
    path.chmod(mode)
    tp.start(tp.Space(2, 2, 2)).save(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode
