"""The regret bound, against exact regrets and the range of returns."""

import numpy as np
import pandas as pd
import pytest

import tailorplan as tp


def corridor(episodes, pays, seed=0, horizon=40):
    """Moving right from cell 5 ends the episode and `pays`. Other steps cost 1; "jump" is never tried."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        cell = 0
        for step in range(horizon):
            right = rng.random() < 0.8
            arrival = max(cell + (1 if right else -1), 0)
            reward = pays if arrival == 6 else -1.0
            rows.append((episode, step, cell, "right" if right else "left", reward, cell := arrival))
            if cell == 6:
                break
    frame = pd.DataFrame(rows, columns=["episode", "step", "state", "action", "reward", "next_state"])
    return tp.read_log(frame, context=[], space=tp.Space(7, ["left", "right", "jump"], horizon, [6]))


def test_a_reward_that_ends_the_episode_is_hoped_for_only_once():
    # At its best, jumping pays 20 at once, where walking is worth 15. No return is below -40.
    assert 5 <= tp.fit(corridor(60, 20.0)).regret_bound() <= 12


def test_a_constant_cost_is_evidence_where_episodes_can_end():
    assert 5 <= tp.fit(corridor(60, -1.0)).regret_bound() <= 39


@pytest.mark.parametrize("seed", [0, 1])
def test_it_holds_where_a_rare_disaster_decides_the_return(seed):
    problem = tp.problem("maintenance", seed)
    policy = tp.fit(problem.log(500, seed=seed))
    assert problem.regret(policy) < policy.regret_bound() < np.ptp(policy.log.episodes.returns) / 2
