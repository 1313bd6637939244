"""Randomised actions always keep to the limits, and come with their true probabilities."""

import numpy as np
import pytest

from tailorplan.deciding.allocation import Limit, assign
from tailorplan.deciding.exploring import explore_within

N = 12
ALL, HALVES = np.zeros(N, np.int64), np.arange(N) % 2
TEXT, CALL = np.eye(3)[1:]
LIMITS = {
    "two counts": [Limit(TEXT, np.array([4.0]), ALL), Limit(CALL, np.array([2.0]), ALL)],
    "groups and a budget": [
        Limit(CALL, np.array([1.0, 2.0]), HALVES),
        Limit(np.array([0, 1, 2.5]), np.array([9.0]), ALL),
    ],
    "every action": [Limit(use, np.array([4.0]), ALL) for use in np.eye(3)],
}


def problem():
    penalised, deviations = np.random.default_rng(0).normal([0, 1, 2], size=(N, 3)), np.ones((N, 3))
    penalised[0, 2], deviations[0, 2] = -np.inf, np.nan
    return penalised, deviations


@pytest.mark.parametrize("limits", LIMITS.values(), ids=LIMITS)
def test_frequencies_match_the_probabilities_and_no_draw_breaks_a_limit(limits):
    """Many copies of one problem, each with its own limits, are as many independent draws."""
    copies, (penalised, deviations) = 300, problem()
    copy = np.repeat(np.arange(copies), N)
    each = [
        Limit(one.use, np.tile(one.most, copies), copy * len(one.most) + np.tile(one.group, copies))
        for one in limits
    ]
    tiled = (np.tile(table, (copies, 1)) for table in (penalised, deviations))
    actions, probabilities = explore_within(*tiled, each, np.random.default_rng(1).random(len(copy)), 1.0)
    assert all(limit.holds(actions) for limit in each)
    assert np.allclose(probabilities.sum(1), 1) and probabilities[0, 2] == 0
    assert probabilities.max(1).mean() < 0.8
    surplus = (np.eye(3)[actions] - probabilities).reshape(copies, N, 3).sum(0)
    variance = (probabilities * (1 - probabilities)).reshape(copies, N, 3).sum(0)
    assert (np.abs(surplus) <= 4 * np.sqrt(variance) + 1e-6).all()


def test_capacity_is_used_in_full_and_the_cap_holds():
    limits, uniforms = LIMITS["two counts"], np.random.default_rng(0).random(N)
    best = assign(problem()[0], limits)[0]
    actions, probabilities = explore_within(*problem(), limits, uniforms, 0.2)
    assert np.bincount(actions).tolist() == [6, 4, 2]
    assert probabilities[np.arange(N), best].min() == pytest.approx(0.8)
    assert explore_within(*problem(), limits, uniforms, 0)[0].tolist() == best.tolist()
