"""Run one of the paper's four methods within a budget."""

from typing import Any

import numpy as np

from tailorplan._runtime import progress
from tailorplan.environments.rollout import draw_cases
from tailorplan.environments.simulator import Simulator
from tailorplan.errors import InputError
from tailorplan.learners.tabular.fitting import split_oracle
from tailorplan.learners.tabular.known_dynamics import check_moves, known_dynamics
from tailorplan.learners.tabular.model import Part
from tailorplan.paper.context_dependent_dynamics import explore_kcdd, explore_ucdd
from tailorplan.paper.context_free_dynamics import explore_kcfd, explore_ucfd
from tailorplan.paper.run import Run, Settings
from tailorplan.paper.run_report import report_on
from tailorplan.planning.mdps import Support
from tailorplan.policy import Policy
from tailorplan.regression.estimator import check_estimator, check_regressor, name_of

_EXPLORERS = {"kcfd": explore_kcfd, "ucfd": explore_ucfd, "kcdd": explore_kcdd, "ucdd": explore_ucdd}
_TRIAL_CONTEXTS = 64


def learn_as_paper(env: Simulator, *, oracle: Any, dynamics: Any, **arguments: Any) -> Policy:
    """Refuse what the method cannot honour, before any episode, and then explore."""
    method = arguments["method"]
    settings = Settings(
        oracles=_oracles(method, oracle), known=_known(env, method, dynamics, arguments["seed"]), **arguments
    )
    _check_thresholds(settings, env.space.horizon)
    with env.recoverable(), progress.task(f"Exploring ({method})", settings.episodes) as advance:
        run = Run(env, settings, advance)
        model = _EXPLORERS[method](run)
        if settings.loss == "absolute":
            run.note_noise()
        if settings.known:
            check_moves(*settings.known, env.schema, env.log.episodes)
        return Policy(env.schema, model, report_on(run), log=env.log)


def _oracles(method: str, oracle: Any) -> tuple[Any, Any]:
    transitions, rewards = split_oracle(oracle)
    for estimator in (transitions, rewards):
        if estimator is not None:
            check_estimator(estimator)
    check_regressor(rewards)
    if method != "ucdd" and transitions is not None and transitions is not rewards:
        raise InputError(
            f"Method {method!r} fits rewards only, so it has no use for {name_of(transitions)} as the oracle "
            "for transitions. Give a regressor for the rewards, or use method='ucdd'."
        )
    return transitions, rewards


def _known(env: Simulator, method: str, dynamics: Any, seed: int) -> tuple[Support, Part] | None:
    if method in ("ucfd", "ucdd"):
        if dynamics is not None:
            raise InputError(
                f"Method {method!r} learns the dynamics, so it cannot use `dynamics`. Leave them out, or "
                f"use method='k{method[1:]}'."
            )
        return None
    if dynamics is None:
        raise InputError(
            f"Method {method!r} needs the known `dynamics`: an array (S, A, S) or (H, S, A, S), or a "
            f"function from contexts to (n, H, S, A, S). To have them learned, use method='u{method[1:]}'."
        )
    support, part = known_dynamics(dynamics, env.schema)
    if not callable(dynamics):
        return support, part
    contexts = draw_cases(env, _TRIAL_CONTEXTS, seed).contexts
    first = part.predict(contexts[:1]).tables
    alike = (np.allclose(part.predict(context[None]).tables, first, atol=1e-9) for context in contexts)
    if method == "kcfd" and not all(alike):
        raise InputError(
            "Method 'kcfd' needs dynamics that are the same for every context, but the function given as "
            "`dynamics` varies with the context. Use method='kcdd'."
        )
    return support, part


def _check_thresholds(given: Settings, horizon: int) -> None:
    if given.epsilon is not None and given.epsilon >= 1:
        raise InputError(
            f"The paper's schedules need an `epsilon` below 1, found {given.epsilon:g}. They assume rewards "
            "from 0 to 1; rescale yours, or leave `epsilon` out to spend the whole budget."
        )
    if given.method == "kcfd" and given.gamma is not None:
        raise InputError(
            "Method 'kcfd' has no `gamma`. Leave it out; `beta` decides which states are sampled."
        )
    if given.method == "ucfd" and given.gamma is not None and 2 * given.gamma * horizon > (given.beta or 1):
        raise InputError(
            f"In 'ucfd', `gamma` is the error allowed in a row of transitions, and may be at most "
            f"beta / (2 horizon) = {(given.beta or 1) / (2 * horizon):g}; found {given.gamma:g}. Lower it."
        )
