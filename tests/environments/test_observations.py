"""Observations of every space, from the environment to the log and back to `act`."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from whims import Given

import tailorplan as tp
from tailorplan.environments.opening import as_environment
from tailorplan.environments.rollout import rollout, uniform


def box(*shape):
    return spaces.Box(-1, 1, shape, np.float64)


class Sampled(gym.Env):
    """Shows samples of its space, and keeps them."""

    action_space, horizon = spaces.Discrete(2), 2

    def __init__(self, space):
        self.observation_space, self.shown = space, []
        space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.shown.append(self.observation_space.sample())
        return self.shown[-1], {}

    def step(self, action):
        first, seen = self.shown[-1], self.observation_space.sample()
        if isinstance(seen, dict) and "context" in seen:
            seen["context"] = first["context"]
        return seen, 0.0, False, False, {}


SPACES = {
    "box": (box(3), 1, ("obs_0", "obs_1", "obs_2")),
    "one number": (box(1), 1, ("obs",)),
    "matrix": (box(2, 2), 1, ("obs_0", "obs_1", "obs_2", "obs_3")),
    "small product": (spaces.Tuple([spaces.Discrete(3, start=5), spaces.Discrete(2)]), 6, ("obs_0", "obs_1")),
    "multi-discrete": (spaces.MultiDiscrete([2, 3], start=[1, -1]), 6, ("obs_0", "obs_1")),
    "multi-binary": (spaces.MultiBinary(2), 4, ("obs_0", "obs_1")),
    "large product": (spaces.MultiDiscrete([90, 90, 3]), 1, ("obs_0", "obs_1", "obs_2")),
    "mixed tuple": (spaces.Tuple([box(2), spaces.Discrete(4)]), 1, ("obs_0_0", "obs_0_1", "obs_1")),
    "dict": (spaces.Dict(speed=box(), step=spaces.Discrete(3)), 1, ("speed", "obs_step")),
    "context and box": (spaces.Dict(context=box(2), obs=box(2)), 1, ("obs_0", "obs_1")),
    "context and state": (spaces.Dict(context=box(2), obs=spaces.Discrete(3, start=1)), 3, ()),
}


def gathered(space):
    rollout(simulator := as_environment(env := Sampled(space), copies=1), 40, uniform, 0)
    return env, tp.Policy(simulator.schema, Given(simulator.log, lambda columns: (0, 1)), log=simulator.log)


def assert_reads(asked, at):
    for name in ("contexts", "state", "measurements"):
        assert np.array_equal(getattr(asked.obs, name), getattr(at, name))


@pytest.mark.parametrize(("space", "n_states", "columns"), SPACES.values(), ids=SPACES)
def test_act_reads_an_observation_as_the_run_did(space, n_states, columns):
    env, policy = gathered(space)
    assert (len(policy.states), policy._schema.measured.columns) == (n_states, columns)
    obs = policy._schema.situations(policy.log.episodes)[0].take(policy.log.episodes.first)
    assert_reads(policy._ask(None, env.shown[0], 0), obs.take([0]))
    for n in (1, 2, 3, 40):
        assert_reads(policy._ask(None, env.shown[:n], 0), obs.take(slice(n)))
    assert_reads(policy._ask(None, concatenate(space, env.shown, create_empty_array(space, 40)), 0), obs)
    assert_reads(policy._ask(policy.log.columns()), policy._schema.situations(policy.log.episodes)[0])


def test_the_context_may_come_apart_from_the_rest():
    env, policy = gathered(SPACES["context and box"][0])
    seen = env.shown[0]
    assert_reads(policy._ask([seen["context"]], seen["obs"], 1), policy._ask(None, seen, 1).obs)


@pytest.mark.parametrize("observation", [[0.1, 0.2], {"speed": 1}, [[0, 1, None]], np.zeros((2, 4))])
def test_an_observation_of_another_form_is_refused(observation):
    with pytest.raises(tp.InputError, match="as the environment gives it"):
        gathered(box(3))[1].act(None, observation, 0)


class Gauge:
    space, width = tp.Space(1, 2, 2), 0

    def __init__(self, later):
        self.later = later

    def reset(self, n, rng):
        return tp.Start(np.empty((1, 0)), measurements={"level": [0.5], "pump": ["on"]})

    def step(self, cases, actions, rng):
        return tp.Outcome(None, [0], [False], measurements=self.later)


def test_a_batched_environments_measurements_are_numbers_or_labels_with_gaps():
    rollout(env := as_environment(Gauge({"pump": [None], "level": [np.nan]})), 1, uniform, 0)
    table = env.log.columns()
    assert table["pump"].tolist() == ["on", None] and np.array_equal(
        table["level"], [0.5, np.nan], equal_nan=True
    )


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([0, 1.5, None], "number"),
        ([3, 4, None], "number"),
        ([np.float32(0.5), np.float32(2), None], "number"),
        (np.array([0, 1.5, None]), "number"),
        (np.array([3, 4, None]), "category"),
        (np.array([3, 4, np.nan], object), "category"),
    ],
    ids=str,
)
def test_a_gap_does_not_turn_numbers_into_labels(cells, kind):
    class Three(Gauge):
        def reset(self, n, rng):
            return tp.Start(np.empty((3, 0)), measurements={"level": cells})

        def step(self, cases, actions, rng):
            return tp.Outcome(None, [0] * 3, [False] * 3, measurements={"level": cells})

    rollout(env := as_environment(Three(None)), 3, uniform, 0)
    assert set(env.schema.measured.kinds) == {kind}


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"level": [1]}, "'pump' only at times"),
        ({"level": [np.inf], "pump": ["on"]}, "finite number"),
        ({"level": [1, 2], "pump": ["on"]}, "shape"),
        ([1], "name: values"),
    ],
)
def test_faulty_measurements_are_refused(later, message):
    with pytest.raises(tp.InputError, match=message):
        rollout(as_environment(Gauge(later)), 1, uniform, 0)
