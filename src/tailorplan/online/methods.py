"""Learn a policy from a simulator: check the arguments once, and hand over to the method."""

import warnings
from typing import Any

from tailorplan._runtime.workers import checked_jobs
from tailorplan.environments.opening import as_environment
from tailorplan.errors import InputError, number_between, one_of, whole_number
from tailorplan.ingest.log import Log
from tailorplan.online.adaptive import learn_adaptively
from tailorplan.paper import schedule
from tailorplan.paper.algorithms import learn_as_paper
from tailorplan.policy import Policy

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
    discount: float = 1.0,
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

    Args:
        env: A Gymnasium, vector or batched environment, a built-in problem, a function that makes one, or
            the name of one.
        episodes: The most episodes to run.
        horizon: The most steps in an episode; by default the environment's own.
        seed: The same seed gives the same run.
        method: "adaptive", or the paper's "kcfd", "ucfd", "kcdd" or "ucdd", for Known or Unknown,
            Context-Free or Context-Dependent Dynamics. The paper's methods need discrete states.
        dynamics: The transitions, if known: (S, A, S), (H, S, A, S), or contexts -> (n, H, S, A, S).
        oracle: Any scikit-learn regressor, or a dict of them under "rewards" and "transitions"; None is
            our own.
        loss: For the paper's methods: "squared", or "absolute" for labels with no noise. A user's `oracle`
            minimises its own loss.
        epsilon: Stop once the mean loss of return is below this. For the paper's methods that is when
            their schedule is complete.
        delta: The probability allowed that `epsilon` is missed.
        resume: A log to go on from.
        discount: What a reward is worth for each step that it is away, above 0 and at most 1.
        n_jobs: Worker processes for the episodes; -1 uses every core. It changes only the rounding.
        block: The episodes that share a seed and a worker; by default about the square root of a batch.
        copies: The most deep copies of a Gymnasium environment to step together, which makes planning
            cheaper. They are used only if its first episodes show that they can stand in for it. With 1,
            none is made.
        strict: For the paper's methods: fail where a fit has too few samples, instead of flagging it.
        beta: For the paper's methods: leave out states whose best probability of being reached is smaller.
        gamma: For the paper's methods: the share of contexts that must reach a state that surely; in
            "ucfd", a transition row's error. It is not the discount.
        samples: For the paper's methods: how many a state-action pair needs; in "ucdd", a layer.
        dimension: For the paper's methods: the pseudo-dimension of the oracle's function class.

    Returns:
        The policy. `policy.report` is the run's record and `policy.log` its episodes. An exception that
        stops the run carries the episodes so far as its `log`.

    Examples:
        >>> import tailorplan as tp
        >>> policy = tp.learn("tutoring", episodes=20)
        >>> len(policy.log), policy.horizon
        (20, 6)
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
    simulator.declared["discount"] = number_between(discount, "discount", 0, 1, closed=True)
    if method == "adaptive":
        if unused := [name for name, value in paper_only.items() if value not in (None, False, "squared")]:
            raise InputError(
                f"`{unused[0]}` belongs to the paper's methods, and the adaptive one has no use for it. "
                + "For a discount factor, give `discount`. " * (unused[0] == "gamma")
                + f"Leave it out, or choose a `method` from {', '.join(schedule.METHODS)}."
            )
        if resume is not None:
            simulator.resume(resume.paid if isinstance(resume, Log) else resume)
        policy = learn_adaptively(simulator, **shared)
    elif resume is not None:
        raise InputError(
            f"Method {method!r} cannot `resume`: each of its fits needs episodes that were aimed at its own "
            "target. Leave `resume` out, or use the adaptive method."
        )
    elif not simulator.is_tabular:
        raise InputError(
            f"Method {method!r} has no place for measurements, only for discrete states. Leave it out."
        )
    else:
        policy = learn_as_paper(simulator, method=method, **shared, **paper_only)
    for warning in policy.report.warnings:
        warnings.warn(warning, stacklevel=2)
    return policy
