"""Policies that earlier releases saved still decide the same, and the format's page is complete."""

import json
import re
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from saved_policies import FOLDER, LADDER, answers

import tailorplan as tp

FILES = sorted(FOLDER.glob("*/*.tplan"))
PAGE = Path(__file__).parents[2] / "docs" / "policy-file.md"


def documented():
    """Each type's fields, from the first column of the table under its heading."""
    sections = re.findall(r"^### `([\w-]+)`\n(.*?)(?=^#|\Z)", PAGE.read_text("utf-8"), re.M | re.S)
    return {
        tag: set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", body, re.M))))
        for tag, body in sections
    }


def written():
    """Each type's fields, as the stored policies have them."""
    fields = defaultdict(set)

    def note(value):
        if "type" in value:
            fields[value["type"]] |= set(value["fields"])
        return value

    for path in FILES:
        with zipfile.ZipFile(path) as archive:
            json.loads(archive.read("policy.json"), object_hook=note)
    return fields


# scikit-learn warns of an estimator from any other release. Whether it still decides alike is the test.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_policy_decides_as_when_it_was_saved(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    policy = tp.load(path, dynamics=LADDER.dynamics if path.stem == "known-function" else None)
    found = answers(policy, expected["cases"])
    assert found["actions"] == expected["actions"]
    assert len(np.unique(found["actions"])) > 1
    # Kernels work in single precision, and processors round differently.
    np.testing.assert_allclose(found["values"], expected["values"], atol=1e-4)
    assert 0 <= policy.regret_bound() < np.inf


def test_the_stored_policies_hold_a_network():
    rewards = tp.load(FOLDER / "format-1" / "pooled.tplan").learned.rewards
    assert any(member.units for member in rewards.members)


def test_the_page_lists_every_stored_type_and_field():
    assert documented() == written()
