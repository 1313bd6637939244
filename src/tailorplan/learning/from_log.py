"""Learn a policy from a log."""

from dataclasses import replace
from typing import Any

from tailorplan.data.privacy import without_rare_categories
from tailorplan.deciding.capacity import Given, resources
from tailorplan.errors import whole_number
from tailorplan.learning.choice import fit_values
from tailorplan.learning.pricing import with_prices
from tailorplan.policy import Policy
from tailorplan.tables.log import Log, check_log


def fit(
    log: Log, oracle: Any = None, seed: int = 0, *, dynamics: Any = None, capacity: Given | None = None
) -> Policy:
    """Fit rewards and transitions to the log, and return the policy that plans on them.

    oracle: any scikit-learn regressor or pipeline; None is our own.
    dynamics: the transitions, if they are known.
    capacity: {action: the share of the cases that can get it at a step}, or a `Capacity` for one case.
        The policy charges each limited action a price that keeps to it on average, and plans with that.
    """
    check_log(log, "fit")
    limited = () if capacity is None else tuple(resources(capacity, log.schema.space, per_case=True))
    schema, episodes = without_rare_categories(log.schema, log.episodes)
    log = log if schema is log.schema else replace(log, schema=schema, episodes=episodes)
    model, report = fit_values(
        log.schema, log.episodes, oracle, whole_number(seed, "seed"), dynamics=dynamics
    )
    model = with_prices(model, log.schema, log.episodes, limited, seed)
    return Policy(log.schema, model, report, log=log, capacity=limited)
