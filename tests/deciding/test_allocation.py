"""Assignments within limits, against exhaustive search and the whole linear programme."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from tailorplan import InputError
from tailorplan.deciding.allocation import Limit, allocate, assign


def count(action, most, group, n_actions=3):
    return Limit(np.eye(n_actions)[action], np.atleast_1d(most).astype(float), group)


def together(n):
    return np.zeros(n, np.int64)


def total(penalised, actions):
    return penalised[np.arange(len(penalised)), actions].sum()


def relaxed_optimum(penalised, limits):
    row, action = np.nonzero(np.isfinite(penalised))
    at = np.arange(len(row))
    uses = [sparse.csr_array((each.use[action], (each.group[row], at))) for each in limits]
    most, once = np.concatenate([each.most for each in limits]), sparse.csr_array((at * 0 + 1, (row, at)))
    return -linprog(-penalised[row, action], sparse.vstack(uses), most, once, np.ones(len(penalised))).fun


def test_two_limited_actions_are_shared_out_together():
    """The first case gains most from a call, but loses little with a text."""
    penalised = np.array([[0, 9, 10], [0, 1, 8], [0, 2, 3], [0, -1, -2], [0, -np.inf, -np.inf]])
    found = allocate(penalised, [count(1, 1, together(5)), count(2, 1, together(5))])
    assert found.actions.tolist() == [1, 2, 0, 0, 0]
    assert found.priority[[0, 1, 4]].tolist() == [9, 8, -np.inf]
    assert found.next_best[4] == -1 and (found.next_best[:4] != found.actions[:4]).all()


def test_priority_orders_the_list_and_then_those_who_wait():
    penalised = np.random.default_rng(0).normal(size=(900, 2))
    found = allocate(penalised, [count(1, 50, together(900), 2)])
    assert np.allclose(found.priority, penalised[:, 1] - penalised[:, 0])
    assert set(np.argsort(-found.priority)[:50]) == set(np.flatnonzero(found.actions))
    assert (found.next_best == 1 - found.actions).all()


def test_capacity_stays_unused_where_it_would_harm_or_do_nothing():
    penalised = np.array([[1.0, 0], [0, 0], [-1, 0]])
    assert assign(penalised, [count(0, 3, together(3), 2)])[0].tolist() == [0, 1, 1]


@pytest.mark.parametrize("seed", range(8))
def test_counts_and_a_budget_match_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    penalised = np.where(rng.random((7, 3)) < [0, 0.2, 0.2], -np.inf, rng.normal([0, 1, 2], size=(7, 3)))
    money = Limit(np.array([0, 0.7, 1.9]), np.array([rng.uniform(1, 6)]), together(7))
    limits = [money, count(2, [1, 2], np.arange(7) % 2)]
    options = np.array(list(itertools.product(range(3), repeat=7)))
    ranked = options[np.argsort(-penalised[np.arange(7), options].sum(1))]
    best = next(each for each in ranked if all(limit.holds(each) for limit in limits))
    assert assign(penalised, limits)[0].tolist() == best.tolist()


@pytest.mark.parametrize("digits", [0, 1, 9])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_many_rows_reach_the_optimum_with_ties_groups_and_eligibility(digits, unit):
    rng, n = np.random.default_rng(digits), 1500
    penalised = (rng.normal(size=(n, 1)) * [0, 1, 1] + rng.normal([0, 1, 1.5], 0.3, (n, 3))).round(digits)
    penalised[rng.random((n, 3)) < [0.02, 0.2, 0]] = -np.inf
    limits = [count(1, 200, together(n)), count(2, [30, 40, 50], np.arange(n) % 3), count(2, 99, together(n))]
    actions = assign(penalised * unit, limits)[0]
    assert all(limit.holds(actions) for limit in limits)
    assert total(penalised, actions) == pytest.approx(relaxed_optimum(penalised, limits), abs=1e-5)


def test_a_budget_over_many_rows_loses_at_most_one_rows_gain():
    penalised = np.random.default_rng(0).normal([0, 0.5, 1], size=(2000, 3))
    limits = [Limit(np.array([0, 0.3, 4.1]), np.array([555.5]), together(2000))]
    actions = assign(penalised, limits)[0]
    assert limits[0].holds(actions) and total(penalised, actions) > relaxed_optimum(penalised, limits) - 1


@pytest.mark.parametrize("n", [10, 1000])
def test_limits_on_every_action_are_met_or_refused(n):
    penalised = np.random.default_rng(0).normal([0, 5], size=(n, 2))
    actions = assign(penalised, [count(0, n - 3, together(n), 2), count(1, 3, together(n), 2)])[0]
    assert set(np.flatnonzero(actions)) == set(np.argsort(penalised[:, 0] - penalised[:, 1])[:3])
    with pytest.raises(InputError, match="No assignment"):
        assign(penalised, [count(0, n - 4, together(n), 2), count(1, 3, together(n), 2)])
