"""Copies of an environment, here or in workers, are the problem that the user gave."""

import sys
import threading
from dataclasses import asdict

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit
from joblib import parallel_config

import tailorplan as tp
from tailorplan._runtime.workers import in_workers
from tailorplan.environments.opening import as_environment
from tailorplan.environments.rollout import rollout, uniform

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import a test module


class Engine:
    """Cannot be pickled, like a physics engine."""

    def __init__(self):
        self.lock, self.gravity = threading.Lock(), 0.0


class Stall(gym.Env, gym.utils.EzPickle):
    action_space = observation_space = gym.spaces.Discrete(2)

    def __init__(self, engine=False):
        gym.utils.EzPickle.__init__(self, engine)
        self.price, self.engine = 1.0, Engine() if engine else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.price + getattr(self.engine, "gravity", 0), False, False, {}


def rewards(env, n_jobs=2, **options):
    with parallel_config("threading"):
        return set(rollout(as_environment(env, 3, **options), 100, uniform, 0, n_jobs).reward)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("engine", [False, True])
@pytest.mark.parametrize("options", [{"n_jobs": 1}, {}, {"copies": 1}])
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: TimeLimit(gym.Wrapper(env), 3)])
def test_a_setting_changed_after_construction_reaches_every_copy(engine, options, wrap):
    (env := Stall(engine)).price = -1.0
    assert rewards(wrap(env), **options) == {-1}


def test_so_it_does_in_a_vector_environment():
    (env := gym.vector.SyncVectorEnv([Stall] * 2)).set_attr("price", [2.0, 3.0])
    assert rewards(env) == {2, 3}


def test_a_setting_that_no_copy_can_have_keeps_the_run_in_this_process():
    (env := Stall(engine=True)).engine.gravity = 9.0
    with pytest.warns(UserWarning, match="runs in this process"):
        assert rewards(env) == {10}


def test_a_batched_environment_with_its_own_generator_repeats_no_case():
    class Draws:
        space, width, own = tp.Space(1, 2, 1), 1, None

        def reset(self, n, rng):
            self.own = self.own or np.random.default_rng(0)
            return tp.Start(self.own.random((n, 1)))

        def step(self, cases, actions, rng):
            return tp.Outcome(None, 0.0 * cases, cases >= 0)

    with parallel_config("threading"), pytest.warns(UserWarning, match="runs in this process"):
        assert len(np.unique(rollout(as_environment(Draws()), 100, uniform, 0, 2).contexts)) == 100


def test_the_multiprocessing_back_end_gives_the_same_episodes():
    alone = rollout(as_environment("tutoring", block=10), 200, uniform, 0)
    with parallel_config("multiprocessing"):
        assert list(in_workers(abs, range(-20, 0), 2)) == list(range(20, 0, -1))
        shared = rollout(as_environment("tutoring", block=10), 200, uniform, 0, n_jobs=2)
    np.testing.assert_equal(asdict(alone), asdict(shared))


@pytest.mark.parametrize(
    ("make", "horizon"),
    [
        (lambda: RecordEpisodeStatistics(TimeLimit(Stall(), 5)), 5),
        (lambda: TimeLimit(gym.make("FrozenLake-v1", max_episode_steps=7), 50), 7),
        (lambda: tp.contextual(lambda context: TimeLimit(Stall(), 6), [1]), 6),
        (lambda: gym.make_vec("FrozenLake-v1", 2, "sync", max_episode_steps=8), 8),
        (lambda: gym.make_vec("FrozenLake-v1", 2, "async", wrappers=[lambda env: TimeLimit(env, 4)]), 4),
        (lambda: gym.make_vec("CartPole-v1", 2, "vector_entry_point", max_episode_steps=9), 9),
        (lambda: gym.make_vec("CartPole-v1", 2, "vector_entry_point"), 500),
        (lambda: gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([lambda: TimeLimit(Stall(), 3)])), 3),
    ],
)
def test_the_horizon_is_the_time_limit_wherever_it_is(make, horizon):
    env = make()
    assert as_environment(env).space.horizon == horizon
    env.close()
