"""The planner against hand-solved cases, a plain NumPy reference and QuantEcon."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tailorplan as tp
from tailorplan.planning.induction import mean_rewards, occupancy, plan, reach
from tailorplan.planning.mdps import MDPs, Steps, Support


def reference(p, r, allowed=True):
    """p (n, H, S, A, S), r (n, H, S, A) -> actions (n, H, S), values (n, S)."""
    actions, values = np.zeros(r.shape[:3], int), np.zeros((len(r), r.shape[2]))
    for h in reversed(range(r.shape[1])):
        q = np.where(allowed, r[:, h] + np.einsum("nsat,nt->nsa", p[:, h], values), -np.inf)
        actions[:, h], values = q.argmax(2), q.max(2)
    return actions, values


def random_problem(seed, n, horizon, states, actions):
    rng = np.random.default_rng(seed)
    p = rng.dirichlet(np.full(states, 0.5), (n, horizon, states, actions))
    return p, rng.normal(size=p.shape[:-1])


def batch(p, r, dtype=float):
    n, horizon, states, actions = r.shape
    probabilities, rewards = (
        Steps.of(np.moveaxis(x.reshape(n, horizon, -1), 0, -1).astype(dtype), horizon) for x in (p, r)
    )
    everything = np.ones((states, actions, states), bool)
    return MDPs(
        Support.where(everything), probabilities, rewards, np.zeros(states, bool), everything[..., :1]
    )


def test_investing_pays_only_with_enough_steps_left():
    p = np.array([[[[1, 0], [0, 1]], [[0, 1], [0, 1]]]])
    r = np.array([[[1, 0], [1.6, 1.6]]])
    solved = tp.solve(p, r, 3)
    assert solved.actions[0].tolist() == [[1, 0], [0, 0], [0, 0]]
    assert solved.values[0] == pytest.approx([3.2, 4.8])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(*(st.integers(1, top) for top in (999, 40, 5, 9, 4)))
def test_solve_equals_the_reference(seed, n, horizon, states, actions):
    p, r = random_problem(seed, n, horizon, states, actions)
    allowed = np.random.default_rng(seed).random((n, states, actions)) < 0.7
    allowed[..., -1] |= ~allowed.any(-1)
    expected, solved = reference(p, r, allowed), tp.solve(p, r, horizon, allowed)
    assert np.array_equal(solved.actions, expected[0])
    assert np.allclose(solved.values, expected[1], atol=1e-12)


def test_solve_equals_quantecon():
    from quantecon.markov import DiscreteDP, backward_induction

    p, r = random_problem(0, 3, 1, 7, 3)
    solved = tp.solve(p[:, 0], r[:, 0], 6)
    for i in range(3):
        with pytest.warns(UserWarning, match="infinite horizon"):
            values, actions = backward_induction(DiscreteDP(r[i, 0], p[i, 0], 1), 6)
        assert np.allclose(solved.values[i], values[0])
        assert np.array_equal(solved.actions[i], actions)


def test_threads_split_a_large_batch_without_changing_it():
    p, r = random_problem(1, 2001, 4, 8, 4)
    assert np.array_equal(tp.solve(p, r).actions, reference(p, r)[0])


def test_a_tie_within_rounding_goes_to_the_first_action():
    assert tp.solve(np.ones((1, 1, 2, 1)), [[[0.3, 0.1 + 0.2]]], 1).actions.item() == 0


@pytest.mark.parametrize(
    ("row", "message"),
    [([1.2, -0.2], "negative probability -0.2"), ([0.5, 0.4], "sums to 0.9"), ([np.nan, 1], "nan")],
)
def test_a_bad_row_is_named(row, message):
    p = np.full((20, 2, 3, 2), 0.5)
    p[17, 1, 2] = row
    with pytest.raises(tp.InputError, match=rf"transitions\[17, 1, 2.*{message}"):
        tp.solve(p, np.zeros((20, 2, 3)), 2)


def test_bad_rewards_and_shapes_are_refused():
    p = np.full((1, 2, 3, 2), 0.5)
    with pytest.raises(tp.InputError, match=r"rewards\[0, 0, 0\] is inf"):
        tp.solve(p, np.full((1, 2, 3), np.inf), 2)
    with pytest.raises(tp.InputError, match="4 steps, but the horizon is 2"):
        tp.solve(p, np.zeros((1, 4, 2, 3)), 2)
    with pytest.raises(tp.InputError, match=r"found \(1, 3, 2\)"):
        tp.solve(p, np.zeros((1, 3, 2)), 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_policys_value_is_its_occupancy_times_its_rewards(dtype):
    p, r = random_problem(2, 19, 4, 5, 3)
    mdps, follow = (
        batch(p, r, dtype),
        np.moveaxis(np.random.default_rng(0).dirichlet(np.ones(3), (4, 5, 19)), 2, 3),
    )
    mass = occupancy(mdps, follow, np.full(19, 2))
    assert np.allclose(mass.sum(1), 1, atol=1e-5)
    expected = np.einsum("hsn,hsan,nhsa->n", mass, follow, r)
    assert np.allclose(plan(mdps, follow=follow).values[0, 2], expected, atol=1e-5)
    assert np.allclose(plan(mdps).values[0, :5].T, reference(p, r)[1], atol=1e-5)


def test_reach_is_the_value_of_being_paid_on_arrival():
    p, r = random_problem(3, 5, 4, 5, 3)
    paid = np.zeros_like(r)
    paid[:, 2, 4] = 1
    assert np.allclose(reach(batch(p, r), 2, 4).values[0, :5].T, reference(p, paid)[1])
    assert reach(batch(p, r), 0, 4).values[0, :5, 0].tolist() == [0, 0, 0, 0, 1]


def test_a_cut_state_pays_the_sink_and_a_terminal_one_nothing():
    mdps = batch(np.tile(np.eye(2), (1, 3, 2, 1, 1)), np.ones((1, 3, 2, 2)))
    cut = np.zeros((3, 2, 1), bool)
    cut[1, 0] = True
    solved = plan(replace(mdps, cut=cut, sink=-5, terminal=np.array([False, True])), keep_q=True)
    assert solved.q[0, 0, :, 0].tolist() == [1 - 10, 1]


def test_mean_rewards_weigh_each_edge():
    support = Support.of(1, 2, np.array([0, 0, 1]), np.array([0, 1, 1]))
    probabilities = Steps.of(np.array([[[0.25], [0.75], [1.0]]]), 2)
    payments = Steps.of(np.array([[[4.0], [0], [7]], [[0], [4], [1]]]), 2)
    rewards = mean_rewards(support, probabilities, payments)
    assert [rewards[h][:, 0].tolist() for h in range(2)] == [[1, 7], [3, 1]]
