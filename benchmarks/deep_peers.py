"""Deep peers in the form of `peers.py`: d3rlpy from logs, and Stable-Baselines3 online.

    pip install '.[peers]'
    pip install d3rlpy && pip install --upgrade gymnasium

d3rlpy 2.8 pins a Gymnasium that is too old for tailorplan, so it is not in the extra. It runs on a newer one.
"""

from functools import partial

import gymnasium as gym
import numpy as np
from sklearn.preprocessing import StandardScaler

UPDATES = 4000


class Inputs:
    """What a network sees: the scaled context, the one-hot step and state, and a scaled reward."""

    def __init__(self, log):
        self.scaler, self.reward_scale = (
            StandardScaler().fit(log.episodes.contexts),
            log.episodes.reward.std(),
        )
        self.steps, self.states = np.eye(log.schema.space.horizon + 1), np.eye(len(log.schema.space.states))

    def __call__(self, contexts, step, states):
        x, steps = (contexts - self.scaler.mean_) / self.scaler.scale_, np.broadcast_to(step, len(contexts))
        return np.hstack([x, self.steps[steps], self.states[states]], dtype=np.float32)


def offline(config, settings, log):
    import d3rlpy

    d3rlpy.seed(0)
    rows, inputs = log.episodes, Inputs(log)
    dataset = d3rlpy.dataset.MDPDataset(
        observations=inputs(rows.contexts[rows.case], rows.step, rows.state),
        actions=rows.action,
        rewards=rows.reward / inputs.reward_scale,
        terminals=rows.step == rows.lengths[rows.case] - 1,
        action_space=d3rlpy.ActionSpace.DISCRETE,
        action_size=len(log.schema.space.actions),
    )
    network = d3rlpy.models.VectorEncoderFactory([64, 64])
    shared = {"gamma": 1.0, "batch_size": 128, "learning_rate": 5e-4, "target_update_interval": 200}
    learner = getattr(d3rlpy.algos, config)(encoder_factory=network, **shared, **settings).create()
    silent = d3rlpy.logging.NoopAdapterFactory()
    learner.fit(dataset, UPDATES, UPDATES, show_progress=False, logger_adapter=silent)
    return lambda *situation: learner.predict(inputs(*situation))


class AsVectors(gym.Wrapper):
    """Observations as `Inputs`. The horizon terminates, since nothing after it counts."""

    def __init__(self, env, inputs, width):
        super().__init__(env)
        self.inputs, self.finished = inputs, 0
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (width,))

    def reset(self, *, seed=None, options=None):
        self.clock = 0
        return self.vector(self.env.reset(seed=seed)[0]), {}

    def step(self, action):
        seen, reward, terminated, truncated, _ = self.env.step(action)
        self.clock += 1
        self.finished += terminated or truncated
        return self.vector(seen), reward / self.inputs.reward_scale, terminated or truncated, False, {}

    def vector(self, seen):
        return self.inputs(seen["context"][None], self.clock, [seen["obs"]])[0]


def online(algorithm, settings, problem, budgets, seed):
    """The scales come from a small log that is not charged, and the last rollout may pass the budget."""
    import stable_baselines3

    inputs = Inputs(problem.log(200, seed))
    env = AsVectors(
        problem.gymnasium(), inputs, len(problem.features) + len(inputs.steps) + len(inputs.states)
    )
    agent = getattr(stable_baselines3, algorithm)(
        "MlpPolicy", env, gamma=1.0, batch_size=128, learning_rate=1e-3, seed=seed, **settings
    )
    for budget in budgets:
        while env.finished < budget:
            agent.learn(512, reset_num_timesteps=False)
        yield lambda *situation: agent.predict(inputs(*situation), deterministic=True)[0]


FROM_LOGS = {
    "cql": partial(offline, "DiscreteCQLConfig", {"alpha": 0.1}),
    "double-dqn": partial(offline, "DoubleDQNConfig", {}),
}
ONLINE = {
    "ppo": partial(online, "PPO", {"n_steps": 512, "ent_coef": 0.01}),
    "dqn": partial(
        online,
        "DQN",
        {"target_update_interval": 500, "exploration_initial_eps": 0.3, "exploration_final_eps": 0.3},
    ),
}
