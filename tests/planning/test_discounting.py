"""Discounting, with a horizon and without, and rows typed with few decimals."""

from dataclasses import replace

import numpy as np
import pytest

import tailorplan as tp
from tailorplan.planning import chains
from tailorplan.planning.induction import plan
from tailorplan.planning.mdps import MDPs, Steps, Support


def random_problem(n, states, actions=3, seed=0):
    rng = np.random.default_rng(seed)
    p = rng.dirichlet(np.full(states, 0.1), (n, states, actions))
    return p, rng.normal(size=p.shape[:-1]), (rng.random(p.shape[:-1]) < 0.7) | (np.arange(actions) == 1)


def value_iteration(p, r, allowed, discount, sweeps):
    values = np.zeros(r.shape[:2])
    for _ in range(sweeps):
        q = np.where(allowed, r + discount * np.einsum("nsat,nt->nsa", p, values), -np.inf)
        values = q.max(2)
    return q.argmax(2), values


@pytest.mark.parametrize("states", [1, 5, 90])
@pytest.mark.parametrize("horizon", [4, None])
def test_solve_equals_value_iteration(states, horizon):
    p, r, allowed = random_problem(5, states)
    actions, values = value_iteration(p, r, allowed, 0.9, horizon or 300)
    solved = tp.solve(p, r, horizon, allowed, discount=0.9)
    assert np.array_equal(solved.actions[:, 0], actions)
    assert np.allclose(solved.values, values, rtol=0, atol=1e-10)


def test_a_distant_prize_is_found_under_a_discount_near_one():
    """Walking on costs 1 a step, and the last of 40 states pays 1 for ever."""
    p = np.stack([np.eye(40), np.eye(40)[np.arange(1, 41).clip(max=39)]], 1)[None]
    r = np.tile([0.0, -1], (1, 40, 1))
    r[0, -1, 0] = 1
    expected = (2 * 0.9999**39 - 1) / (1 - 0.9999)
    assert tp.solve(p, r, discount=0.9999).values[0, 0] == pytest.approx(expected, rel=1e-9)


def ring(**changes):
    """One action, which leads from state 0 to 1 and back. It pays 5 at the first step, and then 1."""
    support = Support.of(2, 1, np.arange(2), np.array([1, 0]))
    paid = Steps.of(np.array([5.0, 1]).reshape(2, 1, 1) * np.ones((2, 1)), 2)
    mdps = MDPs(support, Steps.of(np.ones((1, 2, 1)), 2), paid, np.zeros(2, bool), np.ones((2, 1, 1), bool))
    return replace(mdps, discount=0.5, ongoing=True, **changes)


@pytest.mark.parametrize("follow", [None, np.zeros((2, 2, 1), int), np.ones((2, 2, 1, 1))])
def test_only_the_last_step_repeats_and_endings_still_hold(follow):
    def worth(**changes):
        return plan(ring(**changes), follow=follow).values[:2, 0, 0].tolist()

    assert worth() == pytest.approx([6, 2])
    assert worth(terminal=np.array([False, True])) == [5, 1]
    assert worth(permitted=np.array([True, False]).reshape(2, 1, 1), sink=-3) == [2, -2]


def test_discounted_time_in_each_state():
    start, mdps = np.array([[1.0], [0]]), ring()
    time = chains.accumulated(mdps.support, np.array([[0.5], [0.25]]), np.ones((2, 1, 1)), start, True)
    assert time[:, 0] == pytest.approx([8 / 7, 4 / 7])


@pytest.mark.parametrize("row", [[0.333333] * 3, [0.33] * 3, [0.1667] * 6, [0.17] * 6, [0.666, 0.333]])
def test_rows_typed_with_few_decimals_are_rescaled(row):
    p = np.tile(row, (1, len(row), 1, 1))
    assert np.allclose(tp.solve(p, np.ones(p.shape[:-1]), 50).values, 50)
    assert np.allclose(tp.solve(p, np.ones(p.shape[:-1]), discount=0.99).values, 100)


@pytest.mark.parametrize("row", [[0.3] * 3, [0.333, 0.333, 0.324], [0.5, 0.48]])
def test_rows_that_rounding_does_not_explain_are_refused(row):
    with pytest.raises(tp.InputError, match="sums to"):
        tp.solve(np.tile(row, (1, len(row), 1, 1)), np.ones((1, len(row), 1)), 2)


@pytest.mark.parametrize("discount", [0, 1.5, "0.9", float("nan")])
def test_a_bad_discount_is_refused(discount):
    with pytest.raises(tp.InputError, match="discount"):
        tp.solve(np.ones((1, 1, 1, 1)), np.ones((1, 1, 1)), 2, discount=discount)
