"""Gymnasium as it really is."""

import threading
from dataclasses import asdict
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from joblib import parallel_config

import tailorplan as tp
from tailorplan.data.episodes import ENDED
from tailorplan.environments.opening import as_environment
from tailorplan.environments.rollout import rollout, uniform


class Ladder(gym.Env):
    """Rungs 10 to 13, with actions -1, 0 and 1. The mask keeps it on the ladder, and the top ends it."""

    action_space = spaces.Discrete(3, start=-1)
    observation_space = spaces.Dict(context=spaces.Box(0, 1, (2,), float), obs=spaces.Discrete(4, start=10))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.context, self.rung, self.clock = self.np_random.random(2), 10, 0
        return self.seen(), self.info()

    def step(self, action):
        assert self.info()["action_mask"][action + 1]
        self.rung, self.clock = self.rung + int(action), self.clock + 1
        return self.seen(), self.context[0] * self.clock, self.ends(action), False, self.info()

    def ends(self, action):
        return self.rung == 13

    def seen(self):
        return {"context": self.context, "obs": self.rung}

    def info(self):
        return {"action_mask": np.array([self.rung > 10, 1, 1], np.int8)}


class Counting(Ladder):
    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)


def gather(env, n=200, horizon=8, **options):
    simulator = as_environment(env, horizon, **options)
    rollout(simulator, n, uniform, 0)
    return simulator.log


def assert_true_to_the_ladder(log, n):
    run, space = log.episodes, log.schema.space
    assert len(run) == n
    assert len(np.unique(run.contexts, axis=0)) >= n - 1  # the trial for copying uses one seed twice
    assert np.array_equal(run.next_state, run.state + run.action - 1)
    assert np.allclose(run.reward, run.contexts[run.case, 0] * (run.step + 1))
    assert np.allclose(run.propensity, np.where(run.state == 0, 1 / 2, 1 / 3))
    assert (space.states, space.actions) == ((10, 11, 12, 13), (-1, 0, 1))
    assert (space.terminal, space.start) == ((13,), 10)
    assert np.argwhere(~log.schema.allowed).tolist() == [[0, 0]]


@pytest.mark.parametrize("copies", [1, 16])
def test_shifted_labels_masks_and_terminal_states(copies):
    assert_true_to_the_ladder(gather(Ladder(), copies=copies), 200)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_plain_vector_environment_runs_exactly_the_budget(mode):
    env = SyncVectorEnv([Counting] * 3, autoreset_mode=mode)
    assert_true_to_the_ladder(gather(env, 100), 100)
    assert sum(env.get_attr("episodes")) == 100


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_no_transition_joins_two_episodes_of_a_vector_environment(kind, mode):
    env = VectorWrapper(kind([Ladder] * 3, autoreset_mode=mode))
    log = gather(env, 100)
    env.close()
    assert_true_to_the_ladder(log, 100)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_no_autoreset_is_logged_as_a_step_without_shared_memory(mode):
    env = AsyncVectorEnv([Ladder] * 3, autoreset_mode=mode, shared_memory=False)
    logs = [gather(env, 100) for _ in range(2)]  # the second finds the first's autoresets pending
    env.close()
    for log in logs:
        assert_true_to_the_ladder(log, 100)


def largest_group(env, n=200):
    sizes = []

    def behave(contexts, ids):
        sizes.append(len(ids))
        return uniform(contexts, ids)

    simulator = as_environment(env, 8)
    rollout(simulator, n, behave, 0)
    return max(sizes), simulator.log


@pytest.mark.parametrize(
    "make", [Ladder, partial(gym.make, "FrozenLake-v1"), lambda: tp.problem("irrigation").gymnasium()]
)
def test_a_self_contained_environment_runs_in_lockstep(make):
    assert largest_group(make())[0] == 25  # 200 cases, in 8 blocks


def with_a_lock():
    env = Ladder()
    env.lock = threading.Lock()
    return env


def with_its_own_generator():
    class Unseeded(Ladder):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    return Unseeded()


def with_a_finaliser():
    return type("Closing", (Ladder,), {"__del__": lambda self: None})()


def sharing(name):
    """The attribute lives outside the environment, as in an external simulator."""
    outside = {}
    shared = property(lambda self: outside[name], lambda self, value: outside.update({name: value}))
    return type("WithinLimits", (Ladder,), {name: shared})


@pytest.mark.parametrize(
    "make",
    [Counting, with_a_lock, with_its_own_generator, with_a_finaliser, sharing("rung"), sharing("context")],
)
def test_any_other_environment_is_itself_run_case_after_case(make):
    size, log = largest_group(make())
    assert size == 1
    assert_true_to_the_ladder(log, 200)


def test_no_more_episodes_start_than_the_budget():
    started = []

    class Reporting(Ladder):
        def reset(self, **options):
            started.append(1)
            return super().reset(**options)

    assert largest_group(Reporting(), 150)[0] > 1
    gather(counting := Counting(), 150)
    assert len(started) == counting.episodes == 150


def test_workers_change_nothing():
    with parallel_config("threading"):
        runs = [asdict(rollout(as_environment(Ladder, 3), 600, uniform, 0, n_jobs=n)) for n in (1, 2)]
        with pytest.raises(tp.InputError, match="Leave `n_jobs` at 1"):
            rollout(as_environment(with_a_lock, 3), 600, uniform, 0, n_jobs=2)
    np.testing.assert_equal(*runs)


def test_truncation_before_the_horizon_is_censoring():
    log = gather(gym.wrappers.TimeLimit(Ladder(), 4))
    run = log.episodes
    assert np.array_equal(run.censored, run.next_state[run.last] != 3)
    assert log.schema.space.terminal == (13,)
    assert not gather(gym.wrappers.TimeLimit(Ladder(), 4), horizon=4).episodes.censored.any()


def test_a_state_that_only_some_arrivals_end_in_is_not_terminal():
    class Slippery(Ladder):
        def ends(self, action):
            return self.rung == 13 or action == -1

    log = gather(Slippery())
    assert log.schema.space.terminal == (13,)
    assert np.array_equal(log.episodes.next_state == ENDED, log.episodes.action == 0)


def test_terminating_at_the_horizon_makes_no_state_terminal():
    class Timed(Ladder):
        def ends(self, action):
            return self.clock == 2

    log = gather(Timed(), horizon=2)
    assert log.schema.space.terminal == ()
    assert set(log.episodes.next_state) == {0, 1, 2}


def test_a_context_that_changes_is_refused():
    class Drifting(Ladder):
        def seen(self):
            return {"context": self.context * [1, 0.5**self.clock], "obs": self.rung}

    with pytest.raises(tp.InputError, match="Feature 1 of the context changed"):
        gather(Drifting())


def test_a_context_may_be_a_dict_of_numbers():
    named = spaces.Dict(a=spaces.Box(0, 1, (), float), b=spaces.Box(0, 1, (), float))
    env = gym.wrappers.TransformObservation(
        Ladder(),
        lambda seen: seen | {"context": dict(zip("ab", seen["context"], strict=True))},
        spaces.Dict(context=named, obs=Ladder.observation_space["obs"]),
    )
    assert_true_to_the_ladder(gather(env), 200)


@pytest.mark.parametrize(
    ("method", "answer"),
    [("reset", 10), ("step", (10, 0.0, False, {})), ("step", (10, 0.0, False, False, None))],
)
def test_an_answer_in_another_form_than_gymnasiums_is_refused(method, answer):
    with pytest.raises(tp.InputError, match=f"`{method}` must return"):
        gather(type("Older", (Ladder,), {method: lambda *given, **options: answer})())


def test_an_unsupported_space_is_told_what_to_wrap():
    with pytest.raises(tp.InputError, match="DiscretizeAction"):
        as_environment("Pendulum-v1")
    for space in (spaces.Text(5), spaces.Box(0, 255, (64, 64), np.uint8)):
        with pytest.raises(tp.InputError, match="TransformObservation"):
            as_environment(gym.wrappers.TransformObservation(Ladder(), str, space), 3)


@pytest.mark.parametrize("make", [str, gym.make, partial(gym.make_vec, num_envs=2)])
def test_frozen_lake_has_no_context_and_its_own_time_limit(make):
    log = gather(make("FrozenLake-v1"), 500, horizon=None)
    assert log.episodes.contexts.shape == (500, 0)
    assert (log.schema.space.horizon, log.schema.space.terminal) == (100, (5, 7, 11, 12, 15))


def lake(success_rate):
    return gym.make("FrozenLake-v1", success_rate=success_rate)


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_contextual_runs_each_case_in_its_own_environment():
    env = tp.contextual(lake, [0.2, 1.0])
    check_env(env, skip_render_check=True)
    run = gather(env, 120, horizon=1).episodes
    as_meant = run.next_state == np.array([0, 4, 1, 0])[run.action]
    dry = run.contexts[:, 0] == 1
    assert as_meant[dry].all()
    assert as_meant[~dry].mean() < 0.7


def test_contextual_refuses_spaces_that_vary():
    env = tp.contextual(lambda size: gym.make("FrozenLake-v1", map_name=f"{size}x{size}"), [4, 8])
    with pytest.raises(tp.InputError, match="same spaces"):
        gather(env)
    with pytest.raises(tp.InputError, match="at least one context"):
        tp.contextual(lake, [])
