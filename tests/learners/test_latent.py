"""The hidden chain against enumeration, and the learner on cases of hidden kinds."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import tailorplan as tp
from tailorplan.data.observations import Past
from tailorplan.learners.latent.baum_welch import _smooth
from tailorplan.learners.latent.filtering import Chain


def paths(start, moves, likelihoods, action):
    """Every path of hidden states, with its probability given the rows."""
    found = np.array(list(product(range(len(start)), repeat=len(likelihoods))))
    odds = start[found[:, 0]] * likelihoods[np.arange(found.shape[1]), found].prod(1)
    odds *= moves[action[: found.shape[1] - 1], found[:, :-1], found[:, 1:]].prod(1)
    return found, odds / odds.sum()


@pytest.mark.parametrize("seed", range(5))
def test_smoothing_and_filtering_agree_with_enumeration(seed):
    rng, size, length = np.random.default_rng(seed), 3, 4
    start, moves = rng.dirichlet(np.ones(size)), rng.dirichlet(np.ones(size), (2, size))
    classes, going = rng.dirichlet(np.ones(2), (2, size)).swapaxes(1, 2), rng.random((2, size))
    arrays = start, moves, classes, going, rng.normal(size=(3, 2)), rng.normal(size=(2, size)), np.zeros(size)
    chain = Chain(*(np.ascontiguousarray(each, np.float32) for each in arrays))
    readings, (action, paid) = (
        rng.normal(size=(length, 2)).astype(np.float32),
        rng.integers(2, size=(2, length)),
    )
    likelihoods = chain.likelihoods(readings, np.r_[-1, action[:-1]])

    found, odds = paths(start, moves, likelihoods, action)
    states = likelihoods.copy()
    moved = _smooth(states, np.array([length]), action, np.ones(length, np.float32), chain.start, chain.moves)
    assert states == pytest.approx(np.array([np.bincount(each, odds) for each in found.T]), abs=1e-5)
    counts = np.zeros(moves.shape)
    np.add.at(counts, (action[:-1], found[:, :-1], found[:, 1:]), odds[:, None])
    assert moved * moves == pytest.approx(counts, abs=1e-5)

    beliefs = chain.beliefs(readings, np.arange(length), Past(np.arange(length) - 1, action, paid), paid)
    likelihoods[:-1] *= (classes * going)[action, paid][:-1]
    found, odds = paths(start, moves, likelihoods, action)
    assert beliefs[-1] == pytest.approx(np.bincount(found[:, -1], odds), abs=1e-5)


def test_a_failed_treatment_counts_against_its_kind():
    """Each of four kinds has its own cure, and the signs tell only one pair of kinds from the other."""
    rng, rows = np.random.default_rng(0), []
    for case, kind in enumerate(rng.integers(4, size=1500)):
        for step, action in enumerate(rng.integers(4, size=4)):
            sign = rng.normal(4 * (kind // 2), 1)
            rows.append((case, step, sign, action, 1.0 * (action == kind)))
            if action == kind:
                break
    table = pd.DataFrame(rows, columns=["episode", "step", "sign", "action", "reward"])
    log = tp.read_log(
        table, [], measurements="sign", short_episodes="ended", discount=0.5, outcome_at_end=False
    )
    policy = tp.fit(log, learner="latent-state")
    cases = {
        "episode": [0, 0, 1, 1],
        "sign": [0, 0, 4, 4],
        "action": [0, None, 3, None],
        "reward": [0, None] * 2,
    }
    assert policy.act(cases)[1::2].tolist() == [1, 2]
    assert policy.action_values(cases)[:2].max(1) == pytest.approx([0.75, 1], abs=0.15)
