"""The hidden chain against enumeration, and the learner on cases of hidden kinds."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import tailorplan as tp
from tailorplan.data.observations import Past
from tailorplan.learners.latent.baum_welch import _chain, _smooth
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


@pytest.mark.parametrize("seed", range(3))
def test_states_with_their_own_covariances_have_normal_likelihoods(seed):
    rng, size, d = np.random.default_rng(seed), 4, 3
    means, roots, shifts = rng.normal(size=(size, d)), rng.normal(size=(size, d, d)), rng.normal(size=(2, d))
    covariances, unused = roots @ roots.swapaxes(1, 2) + np.eye(d), [np.ones(size)] * 4
    readings, last = rng.normal(size=(1500, d)).astype(np.float32), rng.integers(-1, 1, size=1500)
    found = _chain(*unused, shifts, means, covariances).likelihoods(readings, last)
    laws = map(multivariate_normal, means, covariances + 0.02 * np.eye(d))
    exact = np.column_stack([law.pdf(readings - shifts[last]) for law in laws])
    assert found == pytest.approx(exact / exact.max(1, keepdims=True), abs=1e-4)


def test_kinds_that_differ_only_in_how_their_signs_go_together_are_told_apart():
    rng, cases = np.random.default_rng(0), 1500
    kind, action = rng.integers(2, size=cases).repeat(3), rng.integers(2, size=3 * cases)
    first = rng.normal(size=3 * cases)
    table = {"episode": np.arange(cases).repeat(3), "action": action, "reward": 1.0 * (action == kind)}
    table |= {"a": first, "b": (2 * kind - 1) * first + rng.normal(0, 0.3, 3 * cases)}
    policy = tp.fit(tp.read_log(table, [], measurements=["a", "b"]), learner="latent-state")
    assert np.mean((policy.act(table) == kind)[::3]) > 0.85
