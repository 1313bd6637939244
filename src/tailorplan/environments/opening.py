"""Turn whatever a user calls an environment into a `Simulator`."""

import pkgutil
from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv

from tailorplan.data.labels import listed
from tailorplan.data.space import Space
from tailorplan.environments.batched import Environment
from tailorplan.environments.built_in.tabular_problems import BUILT_IN, problem
from tailorplan.environments.gym_adapter import Pool, Vector
from tailorplan.environments.known_problem import Problem
from tailorplan.environments.programme import Programme
from tailorplan.environments.simulation import Simulation
from tailorplan.environments.simulator import LARGEST_BLOCK, Simulator
from tailorplan.errors import InputError, whole_number

_KINDS = f"a built-in problem ({listed(BUILT_IN)}), a Gymnasium id, or module:factory"


def as_environment(
    env: Any, horizon: int | None = None, copies: int = 64, block: int | None = None
) -> Simulator:
    """Accept a Gymnasium, vector or batched environment, a problem, a function that makes one, or a name.

    horizon: by default the environment's time limit, or its attribute `horizon`.
    copies: the most deep copies of a single Gymnasium environment to step in lockstep, if its first
        episodes show that copies can stand in for it (see `copying`). With 1, none is ever made.
    block: the cases that share a seed and a worker (see `Simulator.blocks`).
    """
    if isinstance(env, Simulator):
        return env
    if isinstance(env, str):
        env = _named(env)
    if callable(env):
        env = env()
    copies = whole_number(copies, "copies", 1)
    if block is not None:
        block = whole_number(block, "block", 1)
    if horizon is not None:
        horizon = whole_number(horizon, "horizon", 1)
    if isinstance(env, gym.Env | VectorEnv):
        return _adapted(env, horizon, copies, block)
    if isinstance(env, Programme):
        raise InputError(
            f"The programme {env.name!r} has no horizon and limited actions, so it is learned from a log. "
            "Use `fit(programme.log(2000), capacity=programme.capacity)`."
        )
    if isinstance(env, Problem | Simulation):  # known to be fast, so small blocks would only cost time
        simulator = Simulator(env.batched(), block or LARGEST_BLOCK, getattr(env, "context", ()))
        simulator.portable = True
    elif isinstance(env, Environment) and isinstance(env.space, Space):
        simulator = Simulator(env, block)
    else:
        raise InputError(
            f"Found {type(env).__name__} in place of an environment. Give a subclass of gymnasium.Env, a "
            f"batched environment (with `space`, `width`, `reset` and `step`), or the name of {_KINDS}."
        )
    if horizon not in (None, env.space.horizon):
        raise InputError(
            f"`horizon` is {horizon}, but the environment's is {env.space.horizon}. Leave it out."
        )
    return simulator


def _adapted(env: gym.Env | VectorEnv, horizon: int | None, copies: int, block: int | None) -> Simulator:
    adapter: Pool | Vector
    if type(env) is SyncVectorEnv:  # its environments are stepped directly, so none ever resets itself
        adapter = Pool(env, horizon, 1)
    elif isinstance(env, VectorEnv):  # it spreads its own work, and small blocks would leave most of it idle
        adapter, block = Vector(env, horizon), block or LARGEST_BLOCK
    else:
        adapter = Pool(env, horizon, copies)
    reader = adapter.reader
    return Simulator(adapter, block, observation=reader.observation, state_rule=reader.state_rule)


def _named(name: str) -> Any:
    if name in BUILT_IN:
        return problem(name)
    # Gymnasium's own form, module:Name-v0, has no Python name after the colon.
    is_factory = ":" in name and name.rpartition(":")[2].replace(".", "_").isidentifier()
    try:
        return pkgutil.resolve_name(name) if is_factory else gym.make(name)
    except (ImportError, AttributeError, ValueError, gym.error.Error) as error:
        raise InputError(f"Cannot open {name!r}: {str(error).rstrip('.')}. Give {_KINDS}.") from error
