"""Small policies whose right decisions are known, fitted once for all tests."""

import pytest
from served import TREATED, visits

import tailorplan as tp


@pytest.fixture(scope="session")
def policy():
    return tp.fit(tp.read_log(visits(400), ["age", "site"]))


@pytest.fixture(scope="session")
def saved(policy, tmp_path_factory):
    policy.save(path := tmp_path_factory.mktemp("saved") / "policy.tplan")
    return path


@pytest.fixture(scope="session")
def remembering(tmp_path_factory):
    """The file of a policy that reads a case's earlier rows: it never gives the pill twice."""
    log = tp.read_log(visits(400), ["age", "site"], at_most={TREATED: 1})
    tp.fit(log).save(path := tmp_path_factory.mktemp("remembering") / "policy.tplan")
    return path
