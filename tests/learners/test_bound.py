"""The regret bound, against exact regrets and the range of returns."""

import numpy as np
import pandas as pd
import pytest

import tailorplan as tp
from benchmarks import public
from benchmarks.textbook import DEVELOPMENT
from tailorplan.learners.tabular.backup_errors import blocks, standard_errors
from tailorplan.planning.induction import backups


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


def from_textbook(name, episodes, skill):
    """The problem, a policy fitted to a log of it, and that policy's exact regret."""
    mdp, rng = DEVELOPMENT[name][0](), np.random.default_rng(0)
    names, rows = public.labels(mdp, False, rng), public.play(mdp, public.practice(mdp, skill), episodes, rng)
    policy = tp.fit(public.as_log(mdp, rows, *names))
    return mdp, policy, mdp.value(mdp.optimal) - mdp.value(public.probabilities_of(policy, mdp, *names))


@pytest.mark.parametrize(("name", "episodes"), [("garnet", 1500), ("cars", 300)])
def test_the_standard_errors_are_about_those_against_the_true_tables(name, episodes):
    """Random tables share nothing between pairs, and the car lots nearly all."""
    mdp, policy, _ = from_textbook(name, episodes, 0)
    model, log = policy._tabular, policy.log.episodes
    block, tried = next(blocks(model, log)), model.tried[:-1]
    values = block.best
    error = backups(block.mdps, values, np.array([4]))[0, :-1, :, 0] - mdp.backup(values[5, :-2, 0])
    error -= error.mean(1, where=tried, keepdims=True)  # what a state's actions share decides nothing there
    claimed = standard_errors(model, log, np.arange(len(log)))[:-1]
    assert 0.6 < np.sqrt(np.mean((error / claimed)[tried] ** 2)) < 1.3


@pytest.mark.parametrize(("name", "episodes"), [("garnet", 1500), ("blackjack", 2000)])
def test_with_many_states_it_holds_and_is_close(name, episodes):
    _, policy, regret = from_textbook(name, episodes, 0)
    assert regret < policy.regret_bound() < 4 * regret


def test_a_few_untried_pairs_among_thousands_do_not_all_count_at_their_worst():
    _, policy, regret = from_textbook("taxi", 1000, public.SKILL)
    assert regret <= policy.regret_bound(0.5) < 3  # a drop-off at each untried pair would gain 10


def ring(**options):
    """Thirty states, each of which pays 0 or 1 by chance. Action 1 moves on, and action 2 is never tried."""
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=(600, 5))
    state = (rng.integers(30, size=(600, 1)) + action.cumsum(1) - action) % 30
    columns = (*np.indices(action.shape), state, action, 1.0 * rng.integers(2, size=action.shape))
    table = dict(zip(("episode", "step", "state", "action", "reward"), map(np.ravel, columns), strict=True))
    return tp.fit(tp.read_log(table, [], space=tp.Space(30, 3, 5), **options))


@pytest.mark.parametrize("options", [{}, {"ongoing": True, "discount": 0.5}])
def test_with_many_states_an_action_never_tried_anywhere_still_counts_at_its_worst(options):
    policy = ring(**options)
    assert policy._tabular.constant and 0.45 < policy.regret_bound(0.99) < 1.5  # it may pay 1, not 1/2
