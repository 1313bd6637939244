"""A file has the newest format, and replaces only its own kind."""

import json
import stat
import zipfile
from functools import partial

import pytest

import tailorplan as tp
from tailorplan.data.state_rule import StateRule
from tailorplan.data.tags import CLASSES
from tailorplan.persistence import archive


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.tplan"


def index_of(path):
    with zipfile.ZipFile(path) as file:
        return json.loads(file.read("policy.json"))


def test_the_simplest_policy_has_the_newest_format_and_its_defaults(path):
    tp.start(tp.Space(2, 2, 2)).save(path)
    index = index_of(path)
    assert index["tailorplan"] == archive.NEWEST
    assert index["root"]["fields"]["schema"]["fields"]["discount"] == 1


@pytest.mark.parametrize("place", ["optional", "fields"])
def test_an_unknown_field_is_skipped_only_if_the_file_calls_it_optional(path, place):
    root = {"type": "state-rule", "fields": {"columns": ["pain"]}, "optional": {"edges": [[3]]}}
    root[place]["remark"] = "unknown"
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("policy.json", json.dumps({"tailorplan": 2, "root": root}))
    read = partial(archive.read, path, CLASSES.get, lambda root, records: None)
    if place == "optional":
        assert read() == StateRule(("pain",), ((3,),))
    else:
        with pytest.raises(tp.InputError, match="damaged"):
            read()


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
