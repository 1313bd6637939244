"""Logs that real users have, on which a plain fit would be confidently wrong."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import tailorplan as tp

CASES = {"x": np.linspace(-1, 1, 40)}
ORACLES = pytest.mark.parametrize("oracle", [None, Ridge()], ids=["default", "ridge"])


def trial(n=800):
    """`up` pays x, and `down` its opposite."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.uniform(-1, 1, n), "action": rng.choice(["up", "down"], n)})
    return rows.assign(reward=np.where(rows.action == "up", rows.x, -rows.x) + rng.normal(0, 0.5, n))


def fitted(rows, oracle=None, **options):
    return tp.fit(tp.read_log(rows, "x", episode=None, **options), oracle)


def right(policy):
    return np.mean(policy.act(CASES) == np.where(CASES["x"] > 0, "up", "down"))


@ORACLES
@pytest.mark.parametrize("rewards", [[4], [4, 3.5], [12, 0, 0.3], [9999]])
def test_a_rare_actions_luck_decides_nothing(rewards, oracle):
    rows = trial()
    rows.loc[: len(rewards) - 1, "action"], rows.loc[: len(rewards) - 1, "reward"] = "other", rewards
    assert right(fitted(rows, oracle)) >= 0.9


def test_a_rare_action_that_keeps_paying_is_taken():
    rows = trial()
    rows.loc[:7, "action"], rows.loc[:7, "reward"] = "other", 4 + rows.reward[:8]
    assert set(fitted(rows).act(CASES)) == {"other"}


@ORACLES
@pytest.mark.parametrize("wild", [9999, -999])
def test_one_wild_reward_changes_no_decision(wild, oracle):
    rows = trial()
    rows.loc[5, "reward"] = wild
    assert right(fitted(rows, oracle)) >= 0.9


def test_a_gain_that_clipped_rewards_could_outweigh_is_not_claimed():
    rows = trial()
    assert "point to a gain" in str(fitted(rows).report)
    rows.loc[:1, "action"], rows.loc[:1, "reward"] = ["up", "down"], 9999
    assert "no evidence of a gain" in str(fitted(rows).report)


def test_real_jackpots_count_in_the_mean():
    rows = trial(3000)
    rows.loc[rows.index[rows.action == "down"][:15], "reward"] = 500
    policy = fitted(rows)
    assert np.mean(policy.act(CASES) == "down") > 0.9
    assert policy.action_values(CASES)[:, policy.actions.index("down")].mean() == pytest.approx(5, rel=0.2)


@ORACLES
def test_sampling_weights_restore_the_population(oracle):
    """`up` fails in a tenth of the cases, but failures were sampled nine times as often."""
    rows = trial(1200).assign(failed=np.arange(1200) % 2 == 0)
    rows["reward"] = np.where(rows.action == "up", 1.0 - rows.failed, 0.7)
    rows["w"] = np.where(rows.action == "up", np.where(rows.failed, 1, 9), 5)
    assert set(fitted(rows, oracle).act(CASES)) == {"down"}
    assert fitted(rows, oracle, weight="w").action_values(CASES).mean(0) == pytest.approx(
        [0.7, 0.9], abs=0.03
    )


@ORACLES
@pytest.mark.parametrize("longest", [1, 3])
@pytest.mark.parametrize("states", [["in"], ["in", "idle"]])
def test_steps_past_the_export_go_on_as_those_seen(longest, states, oracle):
    """A tenth leave at each step, and each step pays 1."""
    rng = np.random.default_rng(0)
    stays, seen = rng.geometric(0.1, 3000), rng.integers(1, longest + 1, 3000)
    length = np.minimum(stays, seen)
    rows = pd.DataFrame({"episode": np.repeat(range(3000), length), "reward": 1.0, "action": "a"})
    rows = rows.assign(step=rows.groupby("episode").cumcount(), state=rng.choice(states, len(rows)))
    rows["censored"] = (rows.step + 1 == length[rows.episode]) & (stays > seen)[rows.episode]
    policy = tp.fit(tp.read_log(rows, [], space=tp.Space(states, ["a"], 10)), oracle)
    assert policy.action_values(None, "in", 0).item() == pytest.approx((1 - 0.9**10) / 0.1, abs=0.45)


@pytest.mark.parametrize("states", [("in", "in"), ("new", "seen")])
def test_each_stage_keeps_to_its_own_actions(states):
    rng = np.random.default_rng(0)
    step = np.tile([0, 1], 200)
    action = np.array(["a", "b", "c", "d"])[2 * step + rng.integers(2, size=400)]
    rows = {"episode": np.arange(400) // 2, "step": step, "state": np.array(states)[step], "action": action}
    policy = tp.fit(tp.read_log(rows | {"reward": 5 * (action == "a") + rng.normal(0, 0.1, 400)}, []))
    assert policy.action_values(None, states[0], 0)[0] == pytest.approx([5, 0, -np.inf, -np.inf], abs=0.1)
    assert (policy.explore(None, states[1], 1, episode=1).probabilities[0, :2] == 0).all()
