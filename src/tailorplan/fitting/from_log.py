"""Learn a policy from a log."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tailorplan.data.episodes import Episodes
from tailorplan.data.privacy import without_rare_categories
from tailorplan.data.schema import Schema
from tailorplan.deciding.capacity import Given, resources
from tailorplan.errors import whole_number
from tailorplan.fitting.guardrail_report import guardrails_of
from tailorplan.fitting.pricing import with_prices
from tailorplan.ingest.log import Log, check_log
from tailorplan.learners.action_values import ActionValues
from tailorplan.learners.choice import fit_values
from tailorplan.learners.featured.featured_fit import fit_featured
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
    guardrails: Mapping[str, float | str] | None = None,
    n_jobs: int | None = None,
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
        learner: "auto" tries those that suit the log, and "quick" the cheaper ones on a sample, for a first
            look. Otherwise one learner's name, a list of names, or an object with the `Learner` protocol.
            The names are "tabular", "model-based", "a-learning", "fitted-q", "short-fitted-q", "myopic",
            "latent-state", "imitation" and "fixed-action".
        dynamics: The moves between states, if they are known: (S, A, S), (H, S, A, S), or a function from
            contexts to (n, H, S, A, S).
        capacity: {action: the share of the cases that can get it at a step}, or a `Capacity` for one case.
            The policy charges each limited action a price that keeps to it on average, and plans with that.
        guardrails: {one of the log's `outcomes`: the most that its mean sum for each case may be}. A limit
            may be "practice", for no more than was logged, or a floor such as ">= 0.8" or ">= practice".
        n_jobs: joblib workers for the candidates and their folds. Results depend on it only by rounding.

    Returns:
        The policy. Its `report` says how it was learned, and `report.candidates` what was tried. With
        guardrails, `report.trade_offs` has the curve between the reward and each guarded outcome.

    Examples:
        >>> import tailorplan as tp
        >>> ages = list(range(20, 80))
        >>> table = {"age": ages * 2, "action": ["pill"] * 60 + ["rest"] * 60}
        >>> table["reward"] = [age / 50 for age in ages] + [1.0] * 60
        >>> tp.fit(tp.read_log(table, "age", episode=None)).act({"age": [30, 70]}).tolist()
        ['rest', 'pill']
    """
    check_log(log, "fit")
    limited = () if capacity is None else tuple(resources(capacity, log.schema, per_case=True))
    schema, episodes = without_rare_categories(log.schema, log.episodes)
    log = log if schema is log.schema else replace(log, schema=schema, episodes=episodes)
    seed, guarded = whole_number(seed, "seed"), guardrails_of(guardrails, log.outcomes)

    def fitted(schema: Schema, episodes: Episodes, cautious: bool = True) -> tuple[ActionValues, Any]:
        schema, episodes = _for_learning(schema, episodes, seed)
        if schema.space.features:
            return fit_featured(
                schema, episodes, seed, cautious, oracle=oracle, dynamics=dynamics, learner=learner
            )
        return fit_values(
            schema,
            episodes,
            oracle,
            seed,
            dynamics=dynamics,
            learner=learner,
            cautious=cautious,
            n_jobs=n_jobs,
        )

    model, report = None, None
    if guarded:
        from tailorplan.fitting.guardrails import fit_guarded  # the estimator is slow to import

        model, report = fit_guarded(log.paid if schema.ongoing else log, guarded, limited, fitted, seed)
    if model is None:
        model, own = fitted(schema, episodes)
        report = own if report is None else replace(report, fit=own)
    if limited:
        model = with_prices(model, *_for_learning(schema, episodes, seed), limited, seed)
    return Policy(schema, model, report, log=log, _capacity=limited)


def _for_learning(schema: Schema, episodes: Episodes, seed: int) -> tuple[Schema, Episodes]:
    """With a reward on every row. A pseudo-outcome may lie outside a declared range."""
    episodes = Completion(schema, episodes, seed).for_learning()
    if episodes.completion is not None:
        schema = replace(schema, space=replace(schema.space, reward_range=None))
    return schema, episodes
