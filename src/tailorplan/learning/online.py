"""Learn a policy from a simulator: check the arguments once, and hand over to the method."""

import warnings
from typing import Any

from tailorplan._runtime.workers import checked_jobs
from tailorplan.environments.opening import as_environment
from tailorplan.errors import InputError, number_between, one_of, whole_number
from tailorplan.learning.adaptive import learn_adaptively
from tailorplan.learning.paper import schedule
from tailorplan.learning.paper.learner import learn_as_paper
from tailorplan.policy import Policy
from tailorplan.tables.log import Log

METHODS = ("adaptive", *schedule.METHODS)


def learn(
    env: Any,
    episodes: int = 2000,
    horizon: int | None = None,
    seed: int = 0,
    method: str = "adaptive",
    dynamics: Any = None,
    oracle: Any = None,
    loss: str = "squared",
    epsilon: float | None = None,
    delta: float = 0.05,
    resume: Log | None = None,
    *,
    n_jobs: int | None = None,
    block: int | None = None,
    copies: int = 64,
    strict: bool = False,
    beta: float | None = None,
    gamma: float | None = None,
    samples: int | None = None,
    dimension: int | None = None,
) -> Policy:
    """Explore a simulator for at most `episodes`, and return the policy that plans on what was learned.

    `policy.report` is the run's record and `policy.log` its episodes. An exception that stops the run
    carries the episodes so far as its `log`.

    env: a Gymnasium or batched environment, a built-in problem, or the name of one.
    horizon: the most steps in an episode; by default the environment's own.
    method: "adaptive", or the paper's "kcfd", "ucfd", "kcdd" or "ucdd", for Known or Unknown,
        Context-Free or Context-Dependent Dynamics.
    dynamics: the transitions, if known: (S, A, S), (H, S, A, S), or contexts -> (n, H, S, A, S).
    oracle: any scikit-learn regressor, or a dict of them under "rewards" and "transitions"; None is our own.
    loss: "squared", or "absolute" for labels with no noise. A user's `oracle` minimises its own loss.
    epsilon, delta: stop once the mean loss of return is below `epsilon`, with confidence 1 - `delta`.
        For the paper's methods that is when their schedule is complete.
    resume: a log to go on from.
    n_jobs: worker processes for the episodes; -1 uses every core. The result does not depend on it.
    block: the episodes that share a seed and a worker; by default about the square root of a batch.
    copies: the most deep copies of a Gymnasium environment to step together, which makes planning cheaper.
        They are used only if its first episodes show that they can stand in for it. With 1, none is made.

    For the paper's methods only:
    strict: fail where a fit has too few samples, instead of flagging it.
    beta: leave out states whose best chance of being reached is smaller.
    gamma: the share of contexts that must reach a state that surely; in "ucfd", a transition row's error.
    samples: how many a state-action pair needs; in "ucdd", a layer.
    dimension: the pseudo-dimension of the oracle's function class, for the schedule.
    """
    if strict not in (True, False):
        raise InputError(f"`strict` must be True or False, found {strict!r}.")
    shared: dict[str, Any] = {
        "episodes": whole_number(episodes, "episodes", 1),
        "seed": whole_number(seed, "seed"),
        "dynamics": dynamics,
        "oracle": oracle,
        "epsilon": None if epsilon is None else number_between(epsilon, "epsilon", 0, float("inf")),
        "delta": number_between(delta, "delta", 0, 1),
        "n_jobs": checked_jobs(n_jobs),
    }
    paper_only: dict[str, Any] = {
        "loss": one_of(loss, "loss", schedule.LOSSES),
        "strict": bool(strict),
        "beta": None if beta is None else number_between(beta, "beta", 0, 1, closed=True),
        "gamma": None if gamma is None else number_between(gamma, "gamma", 0, 1, closed=True),
        "samples": None if samples is None else whole_number(samples, "samples", 1),
        "dimension": None if dimension is None else whole_number(dimension, "dimension", 1),
    }
    one_of(method, "method", METHODS)
    simulator = as_environment(env, horizon, copies=copies, block=block)
    if method == "adaptive":
        if unused := [name for name, value in paper_only.items() if value not in (None, False, "squared")]:
            raise InputError(
                f"`{unused[0]}` belongs to the paper's methods, and the adaptive one has no use for it. "
                f"Leave it out, or choose a `method` from {', '.join(schedule.METHODS)}."
            )
        if resume is not None:
            simulator.resume(resume)
        policy = learn_adaptively(simulator, **shared)
    elif resume is not None:
        raise InputError(
            f"Method {method!r} cannot `resume`: each of its fits needs episodes that were aimed at its own "
            "target. Leave `resume` out, or use the adaptive method."
        )
    else:
        policy = learn_as_paper(simulator, method=method, **shared, **paper_only)
    for warning in policy.report.warnings:
        warnings.warn(warning, stacklevel=2)
    return policy
