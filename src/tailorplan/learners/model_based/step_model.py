"""Fit the one-step model, stage by stage."""

from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan.data.history import NOW
from tailorplan.data.transitions import Transitions
from tailorplan.learners.action_inputs import action_relevance, dense_inputs
from tailorplan.learners.model_based.distributions import Mixture, fit_mixture, free_rows
from tailorplan.learners.model_based.dynamics import Dynamics, Inputs, probability
from tailorplan.learners.model_based.oracles import Oracles
from tailorplan.learners.model_based.variables import Variable, arrivals, variables_of

_ACTION_SHARE = 0.5  # the action's relevance, beside 1 for the whole history
_FORECAST_SHARE = 0.3  # likewise for all the forecasts
_ENDING_SHARE = 0.2
_OWN_PAST = 4.0  # how much likelier a variable is to depend on its own past than on another's
_MOST_RESIDUALS = 20_000


def fit_dynamics(
    rows: Transitions, oracles: Oracles, seed: int, known: list[Variable] | None = None
) -> Dynamics:
    """known: the variables that matter, if an earlier fit has found them."""
    history, reward, moving = rows.history, rows.episodes.reward, rows.weight * rows.followed
    found = _first_fits(rows, oracles, seed, known)
    variables, rough = list(found), [None if variable.categorical else fit for variable, fit in found.items()]
    inputs, targets = Inputs(history, rows.x, rows.episodes.action, len(variables)), arrivals(rows, variables)
    inputs.add_rough_forecasts(rough)
    table, options = inputs.table, dict[str, Any](dense=dense_inputs(history), seed=seed)

    def fit_variable(k: int) -> Mixture:
        own, likely = inputs.first + 2 * k, _relevance(rows, variables, variables[k], forecasts=True)
        likely[own] += 0.5
        guess = None if rough[k] is None else table[:, own]
        return fit_mixture(table, targets[k], moving, guess, oracles.transitions, relevance=likely, **options)

    outcomes = in_threads(fit_variable, range(len(variables)), oracles.ours)
    forecasts, likely = inputs.add_forecasts(outcomes), _relevance(rows, variables, forecasts=True)
    ending, risk, weight = None, np.zeros(len(table)), rows.weight
    if rows.ended.any():  # a log does not say who would have ended at the horizon
        weight = rows.weight * ~rows.final
        ending = oracles.transitions(table, rows.ended, weight, logistic=True, relevance=likely, **options)
        risk = probability(ending, table)
        table[:, -1], likely[-1] = rows.ended, _ENDING_SHARE
    guess = oracles.rewards(table, reward, weight, relevance=likely, rounds=4, seed=seed).predict(table)
    paid = fit_mixture(
        table, reward, weight, guess, oracles.rewards, atoms=False, relevance=likely, **options
    )

    fitted = zip([*outcomes, paid], [*forecasts, paid.forecast(table)], [*targets, reward], strict=True)
    residuals = np.column_stack([outcome.residuals(forecast, y) for outcome, forecast, y in fitted])
    residuals = _filled(residuals[rows.followed], seed)
    moves = [np.nan_to_num(y - f.expected) * rows.followed for y, f in zip(targets, forecasts, strict=True)]
    innovations = np.column_stack([*moves, (rows.ended - risk) * ~rows.final])
    sides = (reward[(weight > 0) & (rows.ended == ended)] for ended in (False, True))
    seen = np.array([(side.min(), side.max()) if len(side) else (-np.inf, np.inf) for side in sides])
    model = Dynamics(
        rows.schema, history, variables, rough, outcomes, ending, paid, seen, residuals, innovations
    )
    if ending is None or not rows.final.any():
        return model
    last = table[rows.final]
    rest = reward[rows.final] - model.expected_reward(last, risk[rows.final])[1]
    return replace(
        model, closing=oracles.rewards(last, rest, rows.weight[rows.final], relevance=likely, seed=seed)
    )


def _first_fits(
    rows: Transitions, oracles: Oracles, seed: int, known: list[Variable] | None
) -> dict[Variable, Any]:
    """A regression for each variable that the reward or the ending depends on, or one of those, and so on.

    That of a categorical variable only shows what it depends on, so a `known` one gets None.
    """
    history, among = rows.history, variables_of(rows.schema, rows.history) if known is None else known
    table, moving = Inputs(history, rows.x, rows.episodes.action, 0).table, rows.weight * rows.followed

    def fit(variable: Variable) -> Any:
        (y,) = arrivals(rows, [variable])
        weight = moving * ~np.isnan(y) if variable.categorical else free_rows(y, moving)
        likely = _relevance(rows, among, variable)
        return oracles.transitions(table, np.nan_to_num(y), weight, relevance=likely, rounds=8, seed=seed)

    if known is not None:
        numbers = [variable for variable in known if not variable.categorical]
        return dict.fromkeys(known) | dict(zip(numbers, in_threads(fit, numbers, oracles.ours), strict=True))
    quick = {"relevance": _relevance(rows, among), "rounds": 4, "seed": seed}
    jobs = [
        partial(oracles.rewards, table, rows.episodes.reward, rows.weight, **quick),
        partial(oracles.transitions, table, rows.ended, rows.weight * ~rows.final, logistic=True, **quick),
    ]
    # The rules on actions read the state, and the columns that say who is eligible.
    states = range(rows.schema.measured.width, len(history.kept) - 1)
    ruling = history.series[[*(at for _, at in rows.schema.row_eligibility), *states], NOW]
    used = np.concatenate([ruling, *(each.inputs for each in in_threads(call, jobs, oracles.ours))])
    fits: dict[Variable, Any] = {}
    while wanted := [v for v in among if v not in fits and np.isin(history.of_series(v.series), used).any()]:
        fits |= dict(zip(wanted, in_threads(fit, wanted, oracles.ours), strict=True))
        used = np.concatenate([fits[each].inputs for each in wanted])
    return fits


def _relevance(
    rows: Transitions, among: list[Variable], own: Variable | None = None, forecasts: bool = False
) -> np.ndarray:
    """For the columns of `Inputs`. Variables other than those `among` get 0, and so does the ending."""
    history, count = rows.history, len(among) * forecasts
    found = history.relevance.copy()
    for variable in variables_of(rows.schema, history):
        found[history.of_series(variable.series)] *= (variable in among) * (
            _OWN_PAST if variable == own else 1
        )
    later = np.tile([0.85, 0.15], count) * _FORECAST_SHARE / max(count, 1)
    return np.r_[found / found.sum(), _ACTION_SHARE * action_relevance(history.n_actions), later, 0]


def _filled(residuals: np.ndarray, seed: int) -> np.ndarray:
    """A sample of the rows, centred, with each column's gaps filled from its other rows."""
    rng = np.random.default_rng(seed)
    residuals = (
        rng.permutation(residuals)[:_MOST_RESIDUALS] if len(residuals) else np.zeros((1, residuals.shape[1]))
    )
    for column in residuals.T:
        gaps = np.isnan(column)
        column[gaps] = 0 if gaps.all() else rng.choice(column[~gaps], gaps.sum())
    return residuals - residuals.mean(0)
