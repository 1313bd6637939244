"""The contract that every problem with a known model keeps."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from sklearn.linear_model import Ridge

import tailorplan as tp
from benchmarks.held_out import HELD_OUT
from benchmarks.problems import PROBLEMS
from tailorplan.environments.opening import as_environment
from tailorplan.environments.rollout import rollout, uniform

MAKERS = PROBLEMS | HELD_OUT


@pytest.fixture(scope="module", params=MAKERS)
def problem(request):
    return MAKERS[request.param](0)


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_the_gymnasium_view_passes_check_env(problem):
    check_env(problem.gymnasium(), skip_render_check=True)
    assert as_environment(problem.gymnasium()).space.shape == problem.space.shape


def test_the_context_changes_the_best_action(problem):
    varies = (problem.optimal_actions != problem.optimal_actions[0]).any()
    share = (problem.optimal_value - problem.blind_value) / (problem.optimal_value - problem.random_value)
    if problem.name == "helpdesk":
        assert not varies
        assert share == pytest.approx(0)
    else:
        assert varies
        assert 0.1 < share < 1


def test_the_optimum_is_the_dense_solvers(problem):
    solved = tp.solve(*problem.model(problem.test_contexts))
    assert solved.values[:, problem.start].mean() == pytest.approx(problem.optimal_value)
    assert problem.regret(solved.actions) == pytest.approx(0, abs=1e-6)


def test_simulated_returns_match_the_exact_value(problem):
    returns = rollout(as_environment(problem), 4000, uniform, 0).returns
    # Four standard errors, of the simulation and (at most) of the 1,000 test contexts.
    error = returns.std() * np.sqrt(1 / 4000 + 1 / 1000)
    assert returns.mean() == pytest.approx(problem.random_value, abs=4 * error)


def test_a_log_is_half_context_blind_and_half_uniform():
    problem = tp.problem("tutoring")
    run = problem.log(3000, seed=1).episodes
    usual = run.action == problem.blind_actions[run.step, run.state]
    assert np.allclose(run.propensity, np.where(usual, 0.625, 0.125))
    assert usual.mean() == pytest.approx(0.625, abs=0.015)


def test_values_of_a_problem_solved_by_hand():
    """One step, in which the action that matches the context's sign pays 1."""

    def law(x, step, states, actions):
        return np.ones((len(x), 1)), (actions == (x[:, 0] > 0))[:, None]

    def population(n, rng):
        return np.resize([-1.0, 1, 1, 1], (n, 1))

    problem = tp.Problem("sign", tp.Space(1, 2, 1, start=0), ("sign",), population, law)
    assert (problem.optimal_value, problem.blind_value, problem.random_value) == (1, 0.75, 0.5)
    assert problem.regret(np.zeros((1, 1, 1), int)) == 0.75


@pytest.mark.parametrize(
    ("states", "law", "message"),
    [
        (2, lambda x, step, s, a: (np.ones((len(x), 2)), 1), "probabilities 1.0, 1.0"),
        (2, lambda x, step, s, a: (np.tile([1.5, -0.5], (len(x), 1)), 1), "at least 0"),
        (2, lambda x, step, s, a: (np.ones((len(x), 1)), 1), "of shape"),
        (1, lambda x, step, s, a: (np.ones((len(x), 1)), a), "One reward for each case"),
    ],
)
def test_a_law_that_would_give_wrong_values_is_refused(states, law, message):
    problem = tp.Problem("odd", tp.Space(states, 2, 2, start=0), ("x",), lambda n, rng: np.ones((n, 1)), law)
    with pytest.raises(tp.InputError, match=message):
        problem.value(np.zeros((1, 1, 1), int))
    with pytest.raises(tp.InputError, match=message):
        rollout(as_environment(problem), 5, uniform, 0)


@pytest.mark.parametrize(
    ("policy", "message"),
    [(np.full((1, 6, 6), 4), "found 4"), (np.zeros((5, 6, 6), int), "of shape"), (max, "Expected a Policy")],
)
def test_what_is_no_policy_gets_no_value(policy, message):
    with pytest.raises(tp.InputError, match=message):
        tp.problem("tutoring").value(policy)


def test_a_policy_is_scored_alike_in_labels_and_in_positions():
    problem, regrets = tp.problem("collections"), []
    for env in (problem, problem.gymnasium()):
        simulator = as_environment(env)
        rollout(simulator, 150, uniform, 0)
        policy = tp.fit(simulator.log, Ridge())
        table = np.zeros((1000, *problem.space.shape[:2]), int)
        for step, state in np.ndindex(table.shape[1:]):
            if not problem.space.is_terminal[state]:
                chosen = policy.act(problem.test_contexts, policy.states[state], step)
                table[:, step, state] = policy._schema.space.action_index(chosen)
        regrets.append(problem.regret(policy) - problem.regret(table))
    assert regrets == [0, 0]


def test_the_seed_varies_a_problem_and_an_unknown_name_is_refused():
    assert tp.problem("migraine", 1).optimal_value != tp.problem("migraine").optimal_value
    with pytest.raises(tp.InputError, match="'irrigation'"):
        tp.problem("farming")
