"""Learn a policy from a log."""

from dataclasses import replace
from typing import Any

from tailorplan.data.privacy import without_rare_categories
from tailorplan.deciding.capacity import Given, resources
from tailorplan.errors import whole_number
from tailorplan.fitting.pricing import with_prices
from tailorplan.ingest.log import Log, check_log
from tailorplan.learners.choice import fit_values
from tailorplan.off_policy.completion import Completion
from tailorplan.policy import Policy


def fit(
    log: Log,
    oracle: Any = None,
    seed: int = 0,
    *,
    learner: Any = "auto",
    dynamics: Any = None,
    capacity: Given | None = None,
) -> Policy:
    """Learn a policy from a log.

    It fits what one step does by supervised learning, and plans inside the fit (Levy and Mansour, 2022).
    That plan and those of other learners are tried on held-out episodes, and stacked by how they did. Where
    practice clearly favours one action, the policy leaves it only as far as that trial gives evidence.

    Args:
        log: What `read_log` returns.
        oracle: Any scikit-learn estimator or pipeline, or a dict of them under "rewards" and "transitions".
            None is our own.
        seed: The same seed and log give the same policy.
        learner: "auto" tries those that suit the log. Otherwise one learner's name, a list of names, or an
            object with the `Learner` protocol. The names are "tabular", "model-based", "a-learning",
            "fitted-q", "short-fitted-q", "myopic", "latent-state", "imitation" and "fixed-action".
        dynamics: The moves between states, if they are known: (S, A, S), (H, S, A, S), or a function from
            contexts to (n, H, S, A, S).
        capacity: {action: the share of the cases that can get it at a step}, or a `Capacity` for one case.
            The policy charges each limited action a price that keeps to it on average, and plans with that.

    Returns:
        The policy. Its `report` says how it was learned, and `report.candidates` what was tried.

    Examples:
        >>> import tailorplan as tp
        >>> ages = list(range(20, 80))
        >>> table = {"age": ages * 2, "action": ["pill"] * 60 + ["rest"] * 60}
        >>> table["reward"] = [age / 50 for age in ages] + [1.0] * 60
        >>> tp.fit(tp.read_log(table, "age", episode=None)).act({"age": [30, 70]}).tolist()
        ['rest', 'pill']
    """
    check_log(log, "fit")
    limited = () if capacity is None else tuple(resources(capacity, log.schema.space, per_case=True))
    schema, episodes = without_rare_categories(log.schema, log.episodes)
    log = log if schema is log.schema else replace(log, schema=schema, episodes=episodes)
    episodes = Completion(schema, episodes, whole_number(seed, "seed")).for_learning()
    if episodes.completion is not None:  # a pseudo-outcome may lie outside a declared range
        schema = replace(schema, space=replace(schema.space, reward_range=None))
    model, report = fit_values(schema, episodes, oracle, seed, dynamics=dynamics, learner=learner)
    model = with_prices(model, schema, episodes, limited, seed)
    return Policy(log.schema, model, report, log=log, _capacity=limited)
