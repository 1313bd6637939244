"""Policies that earlier releases saved still decide the same, and the format's page is complete."""

import dataclasses
import importlib
import json
import pkgutil
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from saved_policies import FOLDER, LADDER, answers

import tailorplan as tp
from tailorplan.data.tags import CLASSES, SAVED_NAMES, UNSAVED

FILES = sorted(FOLDER.glob("*/*.tplan"))
PAGE = Path(__file__).parents[2] / "docs" / "policy-file.md"


def index_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("policy.json"))


@pytest.fixture(scope="module")
def classes():
    for module in pkgutil.walk_packages(tp.__path__, "tailorplan."):
        importlib.import_module(module.name)
    return CLASSES


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_stored_policy_decides_as_when_it_was_saved(path, saved_again, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text())
    dynamics = LADDER.dynamics if path.stem == "known-function" else None
    policy = tp.load(path, dynamics=dynamics)
    if saved_again:
        policy.save(tmp_path / path.name)
        policy = tp.load(tmp_path / path.name, dynamics=dynamics)
    found = answers(policy, expected)
    assert path.parent.name == f"format-{index_of(path)['tailorplan']}"
    assert found["actions"] == expected["actions"]
    assert len(np.unique(found["actions"])) > 1
    # Kernels work in single precision, and processors round differently.
    np.testing.assert_allclose(found["values"], expected["values"], 1e-4, 1e-4)
    if path.stem != "tree":  # amounts and items have no bound
        assert policy.regret_bound() >= 0 and np.isinf(policy.regret_bound()) == bool(
            policy._schema.space.features
        )


def test_the_stored_policies_hold_a_network():
    rewards = tp.load(FOLDER / "format-1" / "pooled.tplan")._learned.rewards
    assert any(member.units for member in rewards.members)


def test_a_first_format_policy_still_knows_its_training_log():
    training = tp.load(FOLDER / "format-1" / "known-array.tplan")._training
    assert training.shared_with(LADDER.log(400).episodes) == 400
    assert training.shared_with(LADDER.log(400, seed=1).episodes) == 0


def test_the_page_names_every_tag_and_no_other(classes):
    text = PAGE.read_text("utf-8")
    listed = re.findall(r"`([\w-]+)`", text[text.rindex("| Part |") :]) + re.findall(
        r"^### `(.*)`", text, re.M
    )
    assert set(listed) == set(classes)


def test_the_pages_tables_have_every_field(classes):
    for tag, body in re.findall(r"^### `([\w-]+)`\n(.*?)(?=^#)", PAGE.read_text("utf-8"), re.M | re.S):
        listed = set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", body, re.M))))
        fields = (field.name for field in dataclasses.fields(classes[tag]) if field.metadata != UNSAVED)
        assert listed == {SAVED_NAMES[classes[tag]].get(name, name) for name in fields}
