"""A tree's `loss`, against what the tree truly loses."""

import numpy as np
import pytest
from whims import policy_of

import tailorplan as tp


def wandering(n=100):
    """A gauge that wanders, whatever is done."""
    rng = np.random.default_rng(0)
    table = {"episode": np.repeat(range(n), 4), "step": np.tile(range(4), n), "reward": np.zeros(4 * n)}
    return table | {"gauge": rng.normal(size=(n, 4)).cumsum(1).ravel(), "action": rng.integers(3, size=4 * n)}


def test_the_loss_is_taken_where_the_tree_leads():
    """Along the logged rows it would be under half of the truth."""
    wound = tp.problem("wound")
    policy = tp.fit(wound.log(500))
    stump = policy.approximate(leaves=2)
    assert 0.8 < stump.loss / (wound.value(policy, 2000) - wound.value(stump, 2000)) < 1.5


def test_a_tree_that_cuts_a_measurement_as_the_states_do_loses_nothing():
    log = tp.read_log(wandering(), [], state="gauge", bins={"gauge": [0.0]})
    tree = policy_of(log, lambda c: (0.5, c["state"] == "gauge>=0", -1)).approximate()
    assert len(tree.rules) == 2 and tree.loss == pytest.approx(0, abs=0.02)


def test_no_loss_is_claimed_where_nothing_shows_what_follows(tmp_path):
    table = wandering()
    log = tp.read_log(table, [], measurements="gauge")
    policy = policy_of(log, lambda c: [-np.abs(c["gauge"] + push) for push in (-1, 0, 1)])
    assert policy.approximate(table, leaves=2).loss > 0
    tp.Policy(log.schema, policy._learned).approximate(table, leaves=2).save(tmp_path / "tree")
    tree = tp.load(tmp_path / "tree")
    assert np.isnan(tree.loss) and "cannot be told without a log" in tree.summary and len(tree.rules) == 2


def test_a_programmes_loss_counts_all_of_its_future():
    """The best action follows the kind of case, and two leaves must get one kind in four wrong, by 1."""
    rng, n = np.random.default_rng(0), 800
    first, second = np.repeat(np.arange(n) % 2, 5), np.repeat(np.arange(n) // 2 % 2, 5)
    table = {"episode": np.repeat(range(n), 5), "step": np.tile(range(5), n), "x": first, "y": second}
    table["action"] = rng.integers(2, size=5 * n)
    table["reward"] = (table["action"] == first * second) + rng.normal(0, 0.05, 5 * n)
    policy = tp.fit(tp.read_log(table, ["x", "y"], ongoing=True, discount=0.998))
    assert policy.approximate(leaves=2).loss == pytest.approx(0.25 / (1 - 0.998), rel=0.25)


def test_among_many_measurements_those_in_the_tree_are_simulated():
    def worth(columns):
        return [0.5 + 0 * columns["lab0"], columns["lab0"], np.where(columns["lab0"] < -0.5, 1.2, -8)]

    labs = {f"lab{j}": x for j, x in enumerate(np.random.default_rng(0).normal(size=(13, 800)))}
    table = wandering(200) | labs
    stump = policy_of(tp.read_log(table, [], measurements=list(labs)), worth).approximate(leaves=2)
    lost = np.max(worth(labs), 0) - np.choose(stump.act(table), worth(labs))
    assert stump.loss == pytest.approx(4 * lost.mean(), rel=0.25)
