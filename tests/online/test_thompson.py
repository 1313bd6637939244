"""The adaptive method on simulators with measurements, and with a discount."""

from dataclasses import asdict, dataclass, replace

import gymnasium as gym
import numpy as np
import pytest
from joblib import parallel_config

import tailorplan as tp
from tailorplan.environments.opening import as_environment
from tailorplan.environments.rollout import rollout
from tailorplan.learners.action_values import ActionValues
from tailorplan.online.thompson import Thompson


class Tank(gym.Env):
    """Action 1 fills and action 0 drains. It pays to stay near the middle."""

    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Box(-9, 9, (2,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(-2, 2)
        return self.seen(), {}

    def step(self, action):
        self.level += action - 0.5
        return self.seen(), -abs(self.level), False, False, {}

    def seen(self):
        return np.array([self.level, self.np_random.random()])


def test_a_box_is_learned_and_decided_one_observation_at_a_time(tmp_path):
    tp.learn(Tank(), 35, 3).save(tmp_path / "p")
    policy = tp.load(tmp_path / "p")
    decisions = policy.decide(None, np.array([[-1, 0.5], [1, 0.5]]), 1)
    assert decisions.actions.tolist() == [1, 0] and not decisions.flags.any()
    assert policy.report.totals.tolist() == [17, 35]


@dataclass(frozen=True)
class Echo(ActionValues):
    """Prefers the action after the last one if that cost more than 1, and otherwise the same."""

    uses_history = True

    def situate(self, obs, past):
        action, reward = (np.append(column, 0)[past.previous] for column in (past.action, past.reward))
        return replace(obs, history=(action + (reward < -1))[:, None] % 4)

    def values(self, obs, untried=False):
        return np.eye(4)[obs.history[:, 0]]

    def draws(self, count, seed):
        return [self] * count


def test_a_rollout_shows_the_history_that_the_log_does_whatever_the_workers():
    schema, runs = tp.problem("wound").log(100).schema, []
    for n_jobs in (1, 2):
        with parallel_config("threading"):
            env = as_environment("wound", block=50)
            runs.append(rollout(env, 200, Thompson(schema, Echo(), [Echo()]), 0, n_jobs))
    np.testing.assert_equal(*map(asdict, runs))
    preferred = Echo().choose(Echo().situate(*env.schema.situations(runs[0]))).actions
    assert np.array_equal(runs[0].propensity > 0.5, runs[0].action == preferred)


@pytest.mark.parametrize(("discount", "best", "value"), [(1, "wait", 3), (0.25, "take", 1)])
def test_a_discount_makes_a_later_reward_worth_less(discount, best, value):
    def law(x, step, states, actions):
        """Take 1 now, or wait for 3."""
        waits = (states == 0) & (actions == 1)
        return np.eye(3)[2 - waits], np.where(states, 3, 1 - waits)[:, None]

    space = tp.Space(3, ["take", "wait"], 2, terminal=[2], start=0)
    problem = tp.Problem("patience", space, ("idle",), lambda n, rng: rng.random((n, 1)), law)
    policy = tp.learn(problem, 40, discount=discount)
    assert policy.act([0.5])[0] == best and policy.action_values([0.5]).max() == pytest.approx(value, abs=0.2)
