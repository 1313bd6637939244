"""`evaluate`, `compare` and `cross_validate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tailorplan.data.labels import listed
from tailorplan.data.schema import Schema
from tailorplan.data.training import by_label
from tailorplan.data.transitions import Transitions
from tailorplan.deciding.capacity import Given, Resource, limits_at, resources
from tailorplan.errors import InputError, one_of, whole_number
from tailorplan.estimates import Comparison, Estimate
from tailorplan.evaluation.cross_fitting import CrossFitting
from tailorplan.evaluation.policy_evaluation import PolicyEvaluation
from tailorplan.evaluation.results import Estimand, Subject
from tailorplan.evaluation.targets.mixtures import mixture_target
from tailorplan.evaluation.targets.policies import policy_target
from tailorplan.evaluation.targets.random_rules import Randomised, Shift
from tailorplan.evaluation.targets.target import Target
from tailorplan.evaluation.targets.user_rules import Asking, regime_of, rule_target
from tailorplan.evaluation.time_split import earlier_and_later
from tailorplan.fitting.from_log import fit
from tailorplan.fitting.guardrail_report import GuardrailReport, guardrails_of
from tailorplan.ingest.action_spaces import catalogue_of, with_amounts, with_past_items
from tailorplan.ingest.log import Log, check_log
from tailorplan.off_policy.intervals import ALPHA
from tailorplan.policy import Policy
from tailorplan.report.naming import always

_SMALL_LOG = 1_000
_REPEATS = 3
_MOST_FITS = 6


def evaluate(
    policy: Any,
    log: Log,
    oracle: Any = None,
    seed: int = 0,
    *,
    baseline: Any = None,
    capacity: Given | None = None,
    propensity: Any = None,
    folds: int = 5,
    repeats: int | None = None,
    n_jobs: int | None = None,
) -> Estimate:
    """Estimate the value of a policy or a rule, on episodes that it has not seen.

    The estimator is targeted and doubly robust, with weights between marginal and per-decision ones.

    Args:
        policy: A `Policy` or a tree; a list of one action for each step; {state: action}; an `SqlRule`; or
            a function from {column name: array} to actions, which is shown only what was known at the time;
            or a `Shift` or a `Randomised` rule.
        log: From `read_log`.
        oracle: Fits the model that sharpens the estimate, as in `fit`. It does not change the policy.
        seed: For the folds and the models.
        baseline: What the gain and the verdict are against: "practice", as logged, which is the default; an
            action, for every case at every step; or anything that `policy` may be.
        capacity: {action: the largest share of the cases that may get it at a step}, or a `Capacity`, as in
            `fit`. By default the policy's own.
        propensity: A scikit-learn classifier, for the propensities that the log does not give.
        folds: The parts that are held out in turn.
        repeats: How often the folds are drawn; by default 3 times for under 1,000 episodes, or else once.
        n_jobs: joblib workers for the folds. Results depend on it only by rounding.

    Returns:
        The value and the gain over the baseline, with their intervals.

    Examples:
        >>> import numpy as np, tailorplan as tp
        >>> age, pill = np.arange(400) % 60 + 20, np.random.default_rng(0).random(400) < 0.5
        >>> table = {"age": age, "action": pill * 1, "reward": pill == (age > 50)}
        >>> log = tp.read_log(table, "age", episode=None)
        >>> tp.evaluate(lambda rows: (rows["age"] > 50) * 1, log, folds=2, repeats=1).outcome
        'gain'
    """
    log = _usable(log, "evaluate")
    return _estimates(
        {None: policy}, baseline, log, oracle, seed, capacity, propensity, folds, repeats, n_jobs
    )[0]


def compare(
    policies: Mapping[Any, Any],
    log: Log,
    oracle: Any = None,
    seed: int = 0,
    *,
    baseline: Any = None,
    capacity: Given | None = None,
    propensity: Any = None,
    folds: int = 5,
    repeats: int | None = None,
    n_jobs: int | None = None,
) -> Comparison:
    """Estimate several policies and rules on one log, with their paired differences.

    Args:
        policies: {name: anything that `evaluate` takes}.
        log: From `read_log`.
        oracle: As in `evaluate`.
        seed: As in `evaluate`.
        baseline: As in `evaluate`, or one of the names.
        capacity: As in `evaluate`, for the policies. A rule is judged as it is written.
        propensity: As in `evaluate`.
        folds: As in `evaluate`.
        repeats: As in `evaluate`.
        n_jobs: As in `evaluate`.

    Returns:
        Each name's `Estimate`, and `difference`. The intervals allow for how many were compared.

    Examples:
        >>> import numpy as np, tailorplan as tp
        >>> pill = np.random.default_rng(0).random(400) < 0.5
        >>> log = tp.read_log({"action": pill * 1, "reward": pill + np.arange(400) % 3}, [], episode=None)
        >>> comparison = tp.compare({"always": [1], "never": [0]}, log, folds=2, repeats=1)
        >>> comparison.ranking, comparison.difference("always", "never").low > 0
        (['always', 'never'], True)
    """
    log = _usable(log, "compare")
    if not isinstance(policies, Mapping) or not policies:
        raise InputError(f"`compare` needs {{name: policy or rule}} with at least one, found {policies!r}.")
    found = _estimates(policies, baseline, log, oracle, seed, capacity, propensity, folds, repeats, n_jobs)
    return Comparison(dict(zip(policies, found, strict=True)))


def cross_validate(
    log: Log,
    oracle: Any = None,
    seed: int = 0,
    *,
    baseline: Any = None,
    learner: Any = "auto",
    dynamics: Any = None,
    capacity: Given | None = None,
    guardrails: Mapping[str, float | str] | None = None,
    split: str = "case",
    propensity: Any = None,
    folds: int = 5,
    repeats: int | None = None,
    n_jobs: int | None = None,
) -> Estimate:
    """Estimate the value of what `fit` learns from the log, on rows that it did not see.

    Args:
        log: From `read_log`.
        oracle: As in `fit`.
        seed: As in `fit`.
        baseline: As in `evaluate`.
        learner: As in `fit`. Each fold makes its own choice among the candidates.
        dynamics: As in `fit`.
        capacity: As in `fit`. The policy is judged as limited.
        guardrails: As in `fit`.
        split: With "case", each fold is judged with the policy learned from the others. With "time", the
            later half of the log is judged with the policy learned from the earlier half.
        propensity: As in `evaluate`.
        folds: The parts that are held out in turn. Each costs one fit.
        repeats: How often the folds are drawn. By default once, but for under 1,000 episodes as often as
            six fits allow.
        n_jobs: joblib workers for the folds. Results depend on it only by rounding.

    Returns:
        As `evaluate`. Its `policy` is fitted to the whole log on first use.

    Examples:
        >>> import numpy as np, tailorplan as tp
        >>> age, pill = np.arange(400) % 60 + 20, np.random.default_rng(0).random(400) < 0.5
        >>> table = {"age": age, "action": pill * 1, "reward": pill == (age > 50)}
        >>> log = tp.read_log(table, "age", episode=None)
        >>> tp.cross_validate(log, folds=2, repeats=1).outcome
        'gain'
    """
    log = _usable(log, "cross_validate")
    limited = () if capacity is None else resources(capacity, log.schema, per_case=True)
    learn = partial(
        fit,
        oracle=oracle,
        seed=seed,
        learner=learner,
        dynamics=dynamics,
        capacity=capacity,
        guardrails=guardrails,
    )
    guarded = () if guardrails is None else guardrails_of(guardrails, log.outcomes)
    subject = Subject("the policy learned from this log", partial(learn, log), None, True, guarded)
    rival = _baseline(baseline, log, log.schema)

    def against(cross_fitting: CrossFitting, rows: Log) -> Estimand | None:
        if rival is None:
            return None
        (found,) = _evaluations(cross_fitting, rows, [rival], [_limits(rival, None, log.schema)])
        return Estimand.of(_subject(rival, log.schema, "baseline "), found)

    if one_of(split, "split", ("case", "time")) == "time":
        earlier, later = earlier_and_later(log)
        cross_fitting = CrossFitting.of(
            later, oracle, seed, folds, _repeats(repeats, later), n_jobs, propensity
        )
        (evaluation,) = _evaluations(cross_fitting, later, [learn(earlier)], [limited])
        subject = replace(subject, name="the policy learned from the log's earlier half")
        return Estimate(Estimand.of(subject, evaluation, baseline=against(cross_fitting, later)))
    repeats = _repeats(repeats, log, max(_MOST_FITS // whole_number(folds, "folds", 2), 1))
    cross_fitting = CrossFitting.of(log, oracle, seed, folds, repeats, n_jobs, propensity)
    reference = against(cross_fitting, log)  # first, so that a bad rule is refused before the fits
    targets, tables = cross_fitting.cross_fit(learn, limited)
    evaluation = PolicyEvaluation(cross_fitting, targets, tables, limited, learned=True)
    return Estimate(Estimand.of(subject, evaluation, baseline=reference))


def _usable(log: Log, caller: str) -> Log:
    """An ongoing log's unpaid rows are past its end, which the model of censoring allows for."""
    check_log(log, caller)
    return log.paid if log.schema.ongoing else log


def _estimates(
    named: Mapping[Any, Any],
    baseline: Any,
    log: Log,
    oracle: Any,
    seed: int,
    capacity: Given | None,
    propensity: Any,
    folds: int,
    repeats: int | None,
    n_jobs: int | None,
) -> list[Estimate]:
    given = [_regime(each, log.schema) or _among_items(each, log.schema) for each in named.values()]
    policies = [each for each in given if isinstance(each, Policy)]
    if capacity is not None and not policies:
        raise InputError(
            "`capacity` needs a policy, which can rank the cases. Write the limit into the rule."
        )
    for policy in policies:
        _check_unseen(policy, log)
    judged = _as_judged(log, policies)
    capacities = [capacity] * len(given)
    is_name = baseline is not None and isinstance(baseline, str | int | float) and baseline in named
    subjects = [_subject(each, log.schema) for each in given]
    if not is_name and (rival := _baseline(baseline, log, judged.schema)) is not None:
        given, capacities = [*given, rival], [*capacities, None]
        subjects.append(_subject(rival, log.schema, "baseline "))
    for each in given:  # limits are met on the judged log's grid, which must have the policy's amounts
        if isinstance(each, Policy) and (each._capacity or capacity is not None):
            judged = _with_amounts(judged, each._schema)
    limited = [_limits(*pair, judged.schema) for pair in zip(given, capacities, strict=True)]
    cross_fitting = CrossFitting.of(judged, oracle, seed, folds, _repeats(repeats, log), n_jobs, propensity)
    found = list(map(Estimand.of, subjects, _evaluations(cross_fitting, log, given, limited)))
    reference = found.pop() if len(found) > len(named) else None
    if is_name:
        reference = replace(found[list(named).index(baseline)], subject=Subject(repr(baseline)))
    return [Estimate(replace(each, alpha=ALPHA / len(named), baseline=reference)) for each in found]


def _baseline(given: Any, log: Log, schema: Schema) -> Any:
    """As a policy or a rule; None for logged practice."""
    if given is None or (
        isinstance(given, str) and given == "practice" and given not in schema.space.actions
    ):
        return None
    if isinstance(given, Policy):
        _check_unseen(given := _among_items(given, log.schema), log)
    elif np.isscalar(given):
        given = schema.space.stated_actions(given, "`baseline`") * schema.space.horizon
    return _regime(given, schema) or given


def _evaluations(
    cross_fitting: CrossFitting, log: Log, given: list[Any], limited: list[Sequence[Resource]]
) -> list[PolicyEvaluation]:
    """log: the rows of `cross_fitting`, as they were read."""
    log, judged = log.take(cross_fitting.canonical.order), cross_fitting.log
    stated = Transitions(
        judged.schema, replace(judged.episodes, reward=cross_fitting.canonical.rewards, completion=None)
    )
    asking = Asking(stated, judged.steps(), cross_fitting.canonical.order)

    def target(each: Any, limits: Sequence[Resource]) -> Target:
        if isinstance(each, Policy):
            return policy_target(each, log, judged, limits)
        if isinstance(each, Shift | Randomised):
            return mixture_target(each, asking, cross_fitting.behaviour)
        return rule_target(each, asking)

    targets = list(map(target, given, limited))
    found = zip(targets, cross_fitting.tabulate(targets), limited, strict=True)
    return [PolicyEvaluation(cross_fitting, [target], tables, limits) for target, tables, limits in found]


def _repeats(given: int | None, log: Log, most: int = _REPEATS) -> int:
    return (min(most, _REPEATS) if len(log) < _SMALL_LOG else 1) if given is None else given


def _regime(given: Any, schema: Schema) -> tuple | None:
    """A list by step in the log's own labels; None for anything else."""
    return None if isinstance(given, Policy | Shift | Randomised) else regime_of(given, schema)


def _among_items(given: Any, schema: Schema) -> Any:
    """A policy chooses among its own items if the log's catalogue has them all, and else among the log's."""
    if not isinstance(given, Policy) or given._schema.space.features is None:
        return given
    if (items := catalogue_of(schema)) is None or given._schema.space.has_amounts:
        return given
    own = given._schema.space.current_actions
    if (schema.space.action_finder(own) < 0).any():
        return given.with_catalogue(items)
    return given._in_schema(with_past_items(given._schema, items))


def _subject(given: Any, schema: Schema, role: str = "") -> Subject:
    if isinstance(given, tuple):
        name = always(given[0], schema) if len(set(given)) == 1 else f"the fixed regime {listed(given)}"
        return Subject(name, regime=given)
    if not isinstance(given, Policy):
        return Subject(f"the {role}rule")
    guarded = given.report.guardrails if isinstance(given.report, GuardrailReport) else ()
    return Subject(f"the {role}policy", given, guardrails=guarded)


def _check_unseen(policy: Policy, log: Log) -> None:
    if policy._training is not None and (
        seen := policy._training.shared_with(by_label(policy._schema, log.paid.episodes_in(policy._schema)))
    ):
        raise InputError(
            f"The policy was trained on about {seen:,} of the log's {len(log):,} episodes, so its value "
            "there would be too optimistic. Give a log of other episodes, or use `cross_validate` "
            "(on the command line, leave out --policy)."
        )


def _as_judged(log: Log, policies: Sequence[Policy]) -> Log:
    """To the first policy's horizon, and in its space unless that would lose a column to adjust for."""
    if not policies:
        return log
    own, schema = log.schema, policies[0]._schema
    if _beyond_context(own) <= _beyond_context(schema) and not (
        own.space.has_items and schema.space.has_items
    ):
        return log.in_schema(replace(schema, encoder=own.encoder, names=own.names, follow_up=own.follow_up))
    if schema.space.horizon > own.space.horizon and not own.ongoing:
        log = log.in_schema(own := replace(own, space=replace(own.space, horizon=schema.space.horizon)))
    return replace(log, schema=replace(own, discount=schema.discount))


def _with_amounts(log: Log, other: Schema) -> Log:
    schema, space = log.schema, log.schema.space
    if not (space.has_amounts and other.space.has_amounts) or set(other.space.actions) <= set(space.actions):
        return log
    return log.in_schema(with_amounts(schema, other.space.action_labels))


def _beyond_context(schema: Schema) -> set[str]:
    return {*schema.measured.columns, *(name for _, name in schema.eligibility)}


def _limits(given: Any, capacity: Given | None, schema: Schema) -> Sequence[Resource]:
    """The limits on a policy, by the actions of `schema`."""
    if not isinstance(given, Policy):
        return ()
    if capacity is not None:
        return resources(capacity, schema, per_case=True)
    return limits_at(given._capacity, given._schema.space.action_finder(schema.space.actions))
