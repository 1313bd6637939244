"""What every oracle and every learner must do. `test_problems.py` holds the contract for problems."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from small_logs import chance_of_high, switch_log

import tailorplan as tp
from tailorplan.online.methods import METHODS

ORACLES = {
    "default": None,
    "regressor": Ridge(),
    "classifier": LogisticRegression(),
    "forest": ExtraTreesRegressor(10, min_samples_leaf=20),
}
NEED_DYNAMICS = ("kcfd", "kcdd")
CASES = np.column_stack([np.r_[-0.9:-0.4:6j, 0.4:0.9:6j], np.zeros(12)])
BUDGET = 600


def assert_survives_saving(policy, folder):
    policy.save(folder / "policy.tplan")
    loaded = tp.load(folder / "policy.tplan")
    assert np.array_equal(loaded.action_table(CASES), policy.action_table(CASES))
    assert np.array_equal(loaded.action_values(CASES, 0, 0), policy.action_values(CASES, 0, 0))


def assert_is_a_proper_model(policy):
    model = policy.model(CASES)
    assert np.isfinite(model.rewards).all()
    assert (model.transitions >= 0).all()
    assert (model.transitions.sum(-1) <= 1 + 1e-6).all()  # the rest is the chance of ending


@pytest.fixture(scope="module", params=ORACLES)
def fit(request):
    return partial(tp.fit, oracle=ORACLES[request.param])


@pytest.fixture(scope="module")
def fitted(fit):
    return fit(switch_log(600))


class TestOracle:
    def test_it_recovers_transitions_and_rewards(self, fitted):
        model = fitted.model(CASES)
        truth = chance_of_high(CASES[:, None], np.arange(2))
        # Ignoring the context would be out by 0.26 on average.
        assert np.abs(model.transitions[:, 0, 0, :, 1] - truth).mean() < 0.1
        assert np.abs(model.rewards[:, 1] - np.arange(2)[:, None]).max() < 0.1
        assert np.array_equal(fitted.act(CASES, 0, 0), CASES[:, 0] > 0)

    def test_a_case_gets_the_same_answer_alone_as_in_a_batch(self, fitted):
        alone = np.concatenate([fitted.action_values(case[None], 0, 0) for case in CASES])
        np.testing.assert_allclose(alone, fitted.action_values(CASES, 0, 0), atol=1e-5)

    def test_the_seed_fixes_the_fit(self, fit, fitted):
        assert np.array_equal(fit(switch_log(600)).model(CASES).transitions, fitted.model(CASES).transitions)

    def test_draws_are_proper_models_that_differ(self, fitted):
        draws = [replace(fitted, _learned=model) for model in fitted._learned.draws(2, seed=0)]
        for policy in draws:
            assert_is_a_proper_model(policy)
        assert not np.array_equal(*(policy.model(CASES).transitions for policy in draws))

    @pytest.mark.parametrize("episodes", [1, 7])
    def test_a_tiny_log_gives_a_proper_model(self, fit, episodes):
        assert_is_a_proper_model(fit(switch_log(episodes)))

    def test_it_survives_saving(self, fitted, tmp_path):
        assert_survives_saving(fitted, tmp_path)


DYNAMICS = np.array([[[0.8, 0.2], [0.2, 0.8]]] * 2)


def law(x, step, states, actions):
    """Action 1 tends to lead to state 1, which pays a little. The action that suits the case pays more."""
    return DYNAMICS[states, actions], (0.1 * states + 0.8 * chance_of_high(x, actions))[:, None]


SWITCH = tp.Problem(
    "switch",
    tp.Space(2, 2, 2, start=0),
    ("sign", "idle"),
    lambda n, rng: rng.uniform(-1, 1, (n, 2)),
    law,
    0.1,
)


@pytest.fixture(scope="module", params=METHODS)
def learn(request):
    dynamics = DYNAMICS if request.param in NEED_DYNAMICS else None
    return partial(tp.learn, method=request.param, dynamics=dynamics)


@pytest.fixture(scope="module")
def learned(learn):
    return learn(SWITCH, BUDGET)


class TestLearner:
    def test_it_loses_under_a_quarter_of_what_ignoring_the_context_does(self, learned):
        assert SWITCH.regret(learned) < (SWITCH.optimal_value - SWITCH.blind_value) / 4

    @pytest.mark.filterwarnings("ignore::UserWarning")  # of too few samples
    @pytest.mark.parametrize("budget", [1, 37])
    def test_it_keeps_any_budget_and_answers_everywhere(self, learn, budget):
        policy = learn(SWITCH, budget)
        assert len(policy.log) == policy.report.episodes <= budget
        assert (policy.action_table(CASES) >= 0).all()
        assert_is_a_proper_model(policy)

    def test_the_seed_fixes_the_run(self, learn, learned):
        again, other = learn(SWITCH, BUDGET), learn(SWITCH, BUDGET, seed=1)
        assert np.array_equal(again.action_values(CASES, 0, 0), learned.action_values(CASES, 0, 0))
        assert not np.array_equal(other.action_values(CASES, 0, 0), learned.action_values(CASES, 0, 0))

    def test_it_survives_saving(self, learned, tmp_path):
        assert_survives_saving(learned, tmp_path)

    @pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
    def test_a_failure_hands_back_the_episodes_so_far(self, learn, error):
        steps = []

        def fails_midway(x, *rest):
            steps.append(len(x))
            if sum(steps) > BUDGET:
                raise error
            return law(x, *rest)

        with pytest.raises(error) as caught:
            learn(replace(SWITCH, law=fails_midway), BUDGET)
        assert len(caught.value.log.episodes.step) == sum(steps[:-1]) > 0
