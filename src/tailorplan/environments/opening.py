"""Turn whatever a user calls an environment into a `Simulator`."""

import pkgutil
from copy import deepcopy
from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv

from tailorplan.environments.gym_adapter import Pool, Vector
from tailorplan.environments.known import Problem
from tailorplan.environments.problems import PROBLEMS, problem
from tailorplan.environments.protocol import Environment
from tailorplan.environments.simulator import Simulator
from tailorplan.errors import InputError, whole_number

_GYMNASIUM_BLOCK = 256


def as_environment(env: Any, horizon: int | None = None, copies: int = 1) -> Simulator:
    """Accept a batched or Gymnasium environment, a vector environment, a Gymnasium id or `module:factory`.

    horizon: by default the environment's own, or its time limit.
    copies: deep copies of a single Gymnasium environment to step in lockstep.
    """
    if isinstance(env, Simulator):
        return env
    if isinstance(env, str):
        env = _named(env)
    if isinstance(env, Problem):
        env = env.batched()
    if horizon is not None:
        horizon = whole_number(horizon, "horizon", 1)
    if isinstance(env, gym.Env | VectorEnv):
        return Simulator(_adapted(env, horizon, copies), _GYMNASIUM_BLOCK)
    if not isinstance(env, Environment):
        raise InputError(
            "Expected a Gymnasium environment, a batched one, or the name of one, "
            f"found {type(env).__name__}."
        )
    if horizon not in (None, env.space.horizon):
        raise InputError(
            f"`horizon` is {horizon}, but the environment's is {env.space.horizon}. Leave it out."
        )
    return Simulator(env)


def _adapted(env: gym.Env | VectorEnv, horizon: int | None, copies: int) -> Environment:
    single = env.envs[0] if type(env) is SyncVectorEnv else env
    horizon = (
        horizon
        or getattr(single.spec, "max_episode_steps", None)
        or getattr(single.unwrapped, "horizon", None)
    )
    if horizon is None:
        raise InputError(
            "The environment has no time limit, so give `horizon`: the most steps in an episode."
        )
    if type(env) is SyncVectorEnv:
        return Pool(env.envs, horizon)
    if isinstance(env, VectorEnv):
        return Vector(env, horizon)
    return Pool([env, *(deepcopy(env) for _ in range(copies - 1))], horizon)


def _named(name: str) -> Any:
    if name in PROBLEMS:
        return problem(name)
    if ":" in name and name.rpartition(":")[2].replace(".", "_").isidentifier():
        return pkgutil.resolve_name(name)()
    return gym.make(name)
