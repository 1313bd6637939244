"""Action masks that depend on more than the state."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tailorplan as tp
from tailorplan.environments import masking
from tailorplan.environments.opening import as_environment
from tailorplan.environments.rollout import rollout, uniform
from tailorplan.learners.tabular.fitting import fit_model


class Counter(gym.Env):
    """Action 1 always pays, but is open only where `rule(x, state, step, chance)` says."""

    action_space, horizon = spaces.Discrete(2), 4
    observation_space = spaces.Dict(context=spaces.Box(0, 1, (2,), float), obs=spaces.Discrete(2))

    def __init__(self, rule):
        self.rule = rule

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.clock = self.np_random.random(2), 0
        return self.seen()

    def step(self, action):
        assert self.mask[action], "a masked action was taken"
        self.clock += 1
        seen, info = self.seen()
        return seen, float(action), self.clock == 4 or self.x[1] > 0.9, False, info

    def seen(self):
        state = int(self.np_random.integers(2))
        self.mask = np.array([1, self.rule(self.x, state, self.clock, self.np_random.random())], np.int8)
        return {"context": self.x, "obs": state}, {"action_mask": self.mask}


def learned(rule, episodes=300):
    rollout(simulator := as_environment(Counter(rule)), episodes, uniform, 0)
    return tp.Policy(simulator.schema, *fit_model(simulator.schema, simulator.log.episodes))


RULES = {
    "context": lambda x, state, step, chance: x[0] > 0.1,
    "slanted": lambda x, state, step, chance: x[0] + x[1] > 0.8,
    "step": lambda x, state, step, chance: step != 1,
    "context and state": lambda x, state, step, chance: (x[0] > 0.5) | (state == 0),
}


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_an_action_goes_to_those_that_the_mask_opens_it_for(rule, tmp_path):
    learned(rule).save(tmp_path / "p")
    rng = np.random.default_rng(0)
    x, state, step = rng.random((2000, 2)), rng.integers(2, size=2000), rng.integers(4, size=2000)
    given, is_open = tp.load(tmp_path / "p").act(x, state, step) == 1, rule(x.T, state, step, None)
    assert given[is_open].mean() > 0.97 and (given & ~is_open).mean() < 0.003


def test_a_plan_counts_on_an_action_only_for_cases_that_will_have_it():
    values = learned(RULES["context"]).action_values([[0.02, 0.3], [0.6, 0.3]], 0, 0)
    assert values == pytest.approx(np.array([[0, -np.inf], [3, 4]]), abs=0.3)


def test_a_mask_that_chance_sets_is_closed_unless_it_is_given():
    policy, x = learned(lambda x, state, step, chance: chance < 0.6), np.random.default_rng(0).random((50, 2))
    assert not policy.act(x, 0, 1).any()
    assert policy.act(x, 0, 1, mask=[1, 1]).all()
    assert policy.act(x[:2], 0, 1, mask=[[1, 0], [0, 1]]).tolist() == [0, 1]
    for mask, message in (([0, 0], "opens no action"), ([1, 1, 1], "shape")):
        with pytest.raises(tp.InputError, match=message):
            policy.act(x, 0, 1, mask=mask)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_masks_in_a_list_of_infos_are_kept_to(mode):
    lanes = SyncVectorEnv([lambda: Counter(RULES["context and state"])] * 3, autoreset_mode=mode)
    run = rollout(as_environment(gym.wrappers.vector.DictInfoToList(lanes)), 40, uniform, 0)
    is_open = RULES["context and state"](run.contexts[run.case].T, run.state, run.step, None)
    assert np.array_equal(run.propensity, np.where(is_open, 0.5, 1))


def test_a_mask_inside_the_observation_is_kept_to_and_is_no_measurement():
    env = Counter(RULES["step"])
    space = spaces.Dict({**env.observation_space, "action_mask": spaces.MultiBinary(2)})

    class Inside(gym.Wrapper):
        observation_space = space

        def reset(self, **options):
            seen, info = self.env.reset(**options)
            return seen | info, {}

        def step(self, action):
            seen, *rest, info = self.env.step(action)
            return seen | info, *rest, {}

    run = rollout(simulator := as_environment(Inside(env)), 20, uniform, 0)
    assert simulator.is_tabular and not run.action[run.step == 1].any()


@pytest.mark.filterwarnings("ignore:.*too few samples")
def test_a_method_that_explores_step_by_step_learns_the_masks_once(monkeypatch):
    calls, best = [], masking._best
    monkeypatch.setattr(masking, "_best", lambda *given: calls.append(given) or best(*given))
    policy = tp.learn(Counter(lambda x, *_: x[0] > 0.5), episodes=200, method="ucfd")
    assert len(calls) == 1
    assert np.isfinite(policy.action_values([[0.1, 0.5], [0.9, 0.5]], 0, 0)[:, 1]).tolist() == [False, True]
