"""`evaluate` and `cross_validate`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tailorplan._runtime.workers import checked_jobs
from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import Schema
from tailorplan.errors import InputError, whole_number
from tailorplan.evaluation.calibration import calibration
from tailorplan.evaluation.crossfit import Readings, Target, cross_fit, deal
from tailorplan.evaluation.diagnostics import Diagnostics, by_step
from tailorplan.evaluation.history import check_history
from tailorplan.evaluation.intervals import interval
from tailorplan.evaluation.memory import score_repeats
from tailorplan.evaluation.practice import Practice, least_chance, study
from tailorplan.evaluation.results import Estimate
from tailorplan.evaluation.scoring import Scorer, Scores
from tailorplan.learning.from_log import fit
from tailorplan.policy import Policy
from tailorplan.tables.log import Log, check_log
from tailorplan.values.tabular.fitting import fit_model
from tailorplan.values.tabular.model import Model

_SMALL_LOG = 1_000


def evaluate(
    policy: Policy | Iterable[Any],
    log: Log,
    oracle: Any = None,
    seed: int = 0,
    *,
    folds: int = 5,
    repeats: int | None = None,
    n_jobs: int | None = None,
) -> Estimate:
    """The value of a policy, or of a fixed regime (one action a step), on episodes that it has not seen.

    oracle: fits the model that sharpens the estimate, as in `fit`. It does not change the policy.
    repeats: how often the folds are dealt; by default 3 times for under 1,000 episodes, or else once.
    n_jobs: joblib workers for the folds. Results do not depend on it.
    """
    check_log(log, "evaluate")
    fitter = _Fitter(log.schema, oracle, whole_number(seed, "seed"))
    if not isinstance(policy, Policy):
        actions = _regime(policy, log.schema)
        labels = tuple(log.schema.space.actions[action] for action in actions)
        return replace(_judge(log, actions, fitter, folds, repeats, n_jobs), regime=labels)
    log = Log(policy.schema, log.episodes_in(policy.schema))
    if policy.training is not None and (seen := policy.training.shared_with(log.episodes)):
        raise InputError(
            f"The policy was trained on about {seen:,} of the log's {len(log):,} episodes, so its value "
            "there would be too optimistic. Give a log of other episodes, or use `cross_validate` "
            "(on the command line, leave out --policy)."
        )
    fitter = replace(fitter, schema=policy.schema)
    return replace(_judge(log, policy.tabular, fitter, folds, repeats, n_jobs), source=policy)


def cross_validate(
    log: Log,
    oracle: Any = None,
    seed: int = 0,
    *,
    dynamics: Any = None,
    folds: int = 5,
    repeats: int | None = None,
    n_jobs: int | None = None,
) -> Estimate:
    """The value of what `fit(log, oracle, seed)` learns, on cases that it did not see.

    Each fold is judged with the policy learned from the others. See `evaluate` for the options.
    """
    check_log(log, "cross_validate")
    fitter = _Fitter(log.schema, oracle, whole_number(seed, "seed"), dynamics)
    estimate = _judge(log, None, fitter, folds, repeats, n_jobs)
    return replace(estimate, source=partial(fit, log, oracle, seed, dynamics=dynamics))


@dataclass(frozen=True)
class _Fitter:
    schema: Schema
    oracle: Any
    seed: int
    dynamics: Any = None

    def __call__(self, episodes: Episodes) -> Model:
        return fit_model(self.schema, episodes, self.oracle, self.seed, dynamics=self.dynamics)[0]


def _regime(given: Any, schema: Schema) -> np.ndarray:
    horizon = schema.space.horizon
    if isinstance(given, str | bytes | dict | set) or not isinstance(given, Iterable):
        raise InputError(
            f"`evaluate` needs a Policy, or a list of one action for each step, found {given!r}. "
            "Open a saved policy with `load`."
        )
    actions = schema.space.action_index(list(given), "The regime")
    if len(actions) != horizon:
        raise InputError(
            f"The regime lists {len(actions)} actions, but the log has {horizon} steps. Give one a step."
        )
    return actions


def _splits(episodes: Episodes, folds: int, repeats: int | None, seed: int) -> list[np.ndarray]:
    group = episodes.groups
    if (count := int(group.max(initial=-1)) + 1) < 2:
        unit = "episode" if episodes.cluster is None else "cluster"
        raise InputError(f"Found {count} {unit}; holding some out takes at least 2. Give a longer log.")
    folds, rng = min(whole_number(folds, "folds", 2), count), np.random.default_rng(seed)
    if repeats is None:
        repeats = 3 if len(episodes) < _SMALL_LOG else 1
    return [deal(group, folds, rng) for _ in range(whole_number(repeats, "repeats", 1))]


def _judge(
    log: Log, target: Target, fitter: _Fitter, folds: int, repeats: int | None, n_jobs: int | None
) -> Estimate:
    n_jobs = checked_jobs(n_jobs)
    splits = _splits(log.episodes, folds, repeats, fitter.seed)
    practice = study(log.schema, log.episodes, splits[0], fitter.seed)
    readings = list(cross_fit(practice, splits, fitter, target, n_jobs))
    group, sign, learned = practice.group, log.schema.sign, target is None

    own = [Scorer(practice, each.policy) for each in readings]
    history, marginal, per_decision = check_history(own[0]), own[0].scores(0.0), own[0].scores(1.0)
    markov = not any(test.matters for test in history) and not _disagree(group, marginal, per_decision)
    logged = [Scorer(practice, each.logged, logged=True).scores(1.0) for each in readings]
    policy = score_repeats(own, logged[0], markov=markov, learned=learned)
    rivals = [Scorer(practice, each.blind) for each in readings]
    blind = score_repeats(rivals, logged[0], markov=markov, learned=True, longest=policy.memory)

    value, gain = policy.worth.signed(sign), interval(group, policy.scores, logged, 1 + policy.tie)
    diagnostics = Diagnostics(
        episodes=len(log),
        clusters=None if log.episodes.cluster is None else int(group.max()) + 1,
        folds=int(splits[0].max()) + 1,
        repeats=len(splits),
        memory=policy.memory,
        markov=markov,
        marginal=interval(group, [marginal]).signed(sign),
        per_decision=interval(group, [per_decision]).signed(sign),
        steps=by_step(practice, readings[0].policy, policy.scores[0].weights, per_decision.weights),
        history=history,
        **_checks(practice, readings[0]),
    )
    return Estimate(
        *(value.value, value.low, value.high),
        *(gain.value, gain.low, gain.high),
        logged=interval(group, logged).signed(sign),
        blind=blind.worth.signed(sign),
        gain_over_blind=interval(group, policy.scores, blind.scores, 1 + max(policy.tie, blind.tie)),
        diagnostics=diagnostics,
        regime=None,
        cross_validated=learned,
        log=log,
    )


def _disagree(group: np.ndarray, marginal: Scores, per_decision: Scores) -> bool:
    """Whether the two differ by far more than chance, which they do not if the state is Markov."""
    gap, alone = interval(group, [marginal], [per_decision], 3), interval(group, [marginal])
    return abs(gap.value) > max(gap.high - gap.value, (alone.high - alone.value) / 2)


def _checks(practice: Practice, readings: Readings) -> dict[str, Any]:
    """The diagnostics that do not depend on the weights."""
    episodes, schema, action = practice.episodes, practice.schema, readings.policy.action
    floor = least_chance(len(schema.space.actions))
    permitted = schema.allowed[episodes.state, action] & episodes.eligible[episodes.case, action]
    return {
        "model_value": schema.sign * float(readings.policy.value[episodes.first].mean()),
        "rewards": calibration(schema.sign * readings.forecast.reward, schema.sign * episodes.reward),
        "transitions": calibration(readings.forecast.confidence, readings.forecast.hit),
        "estimated_propensities": float(practice.estimated.mean()),
        "floored_propensities": float(np.mean(practice.estimated & (practice.propensity <= floor * 1.001))),
        "contradicted_propensities": practice.contradicted,
        "censored": int(practice.lost.sum()),
        "forbidden": int((~permitted).sum()),
    }
