"""Fit each way to get action values that suits the log, and weigh them on held-out episodes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np

from tailorplan._runtime import progress
from tailorplan._runtime.blas import one_blas_thread
from tailorplan.data.episodes import Episodes
from tailorplan.data.history import History
from tailorplan.data.schema import Schema
from tailorplan.data.transitions import Transitions
from tailorplan.learners.a_learning import Returns, fit_backward
from tailorplan.learners.action_inputs import action_columns, action_relevance
from tailorplan.learners.action_values import ActionValues
from tailorplan.learners.blend import Blend, Member, Wrapped
from tailorplan.learners.blend_report import BlendReport
from tailorplan.learners.model_based.fitting import fit_dynamics
from tailorplan.learners.model_based.oracles import Oracles
from tailorplan.learners.model_based.planning import ROUGH, THOROUGH, plan
from tailorplan.learners.precedent import Precedent
from tailorplan.learners.tabular.fitting import FitReport, fit_model
from tailorplan.learners.tabular.rows import with_tamed_rewards
from tailorplan.learners.weighing import weigh
from tailorplan.regression.folds import deal
from tailorplan.regression.regressor import Regression, fit_regression

_MOST_ROWS = 200_000
_TRIAL_ROWS = 6_000  # that a member is fitted to, for its trial on the other half
_FEWEST_TO_HOLD_OUT = 30  # episodes in a half
_BELIEF = {"simulated": 0.7, "backward": 0.3, "tabular": 0.7}


def fit_blend(
    schema: Schema,
    episodes: Episodes,
    oracle: Any,
    seed: int,
    reason: str,
    tabular: tuple[Any, FitReport] | None,
) -> tuple[Blend, BlendReport]:
    """tabular: the model by state and its report, if the log has states."""
    rng, oracles = np.random.default_rng(seed), Oracles.of(oracle)
    rows, ways = _rows(schema, episodes, rng), list(_BELIEF)[: 2 + (tabular is not None)]
    fold = deal(rows.episodes.groups, 2, rng)
    held_out = bool(np.bincount(fold, minlength=2).min() >= _FEWEST_TO_HOLD_OUT)
    parts = [_sample(rows.episodes, np.flatnonzero(fold == k), _TRIAL_ROWS, rng) for k in range(2 * held_out)]
    halves = [rows.take(part) for part in parts]
    with one_blas_thread(), progress.task("Fitting", 3) as advance:
        step = fit_dynamics(rows, oracles, seed)
        advance()
        jobs = [partial(fit_dynamics, half, oracles, seed, step.variables) for half in halves]
        *steps, precedent, reward = oracles.side_by_side(
            call, [*jobs, partial(Precedent.fit, rows, seed), partial(_immediate, rows, seed)]
        )
        sketch = partial(plan, precedent=precedent, effort=ROUGH, seed=seed)
        rough = oracles.side_by_side(
            lambda each: sketch(*each), zip(steps or [step], halves or [rows], strict=True)
        )
        guess = np.mean([each.level(rows.at) for each in rough], 0)
        returns = Returns(rows, precedent, step.innovations, guess, seed)
        advance()

        # Each way gives its fit to all the episodes, and then its fits to the halves.
        def simulated() -> list[Member]:
            return [plan(step, rows, precedent, THOROUGH, seed, rough[0]), *rough]

        def backward() -> list[Member]:
            whole = fit_backward(returns)
            return [whole, *(replace(whole, contrasts=returns.fit_contrasts(5, part)) for part in parts)]

        def by_state(model: ActionValues) -> list[Member]:
            models = [fit_model(schema, half.episodes, oracle, seed, cautious=False)[0] for half in halves]
            return [Wrapped(each) for each in (model, *models)]

        fits = oracles.side_by_side(
            call, [simulated, backward, *([partial(by_state, tabular[0])] if tabular else [])]
        )
        weights = np.array([_BELIEF[way] for way in ways])
        weights /= weights.sum()
        if fits[0][0].forgiving:  # the true gaps are nearly 0, so the other ways would add only noise
            weights, held_out = np.eye(len(ways))[0], False
        elif held_out:
            unseen = np.empty((len(ways), *returns.probabilities.shape))
            for k in range(2):
                at = rows.at.take(others := fold[rows.episodes.case] != k)
                unseen[:, others] = [way[1 + k].advantages(at) for way in fits]
            weights = weigh(returns, unseen, weights)
        advance()
    used = [k for k, way in enumerate(ways) if weights[k] or way == "tabular"]  # `Policy.model` needs that
    members = tuple(fits[k][0] for k in used)
    blend = Blend(rows.history, precedent, members, weights[used], reward, _errors(returns, precedent))
    shares = dict(zip(ways, weights.tolist(), strict=True))
    return blend, BlendReport(len(episodes), shares, held_out, reason, tabular and tabular[1])


def foresight(blend: Blend, schema: Schema, episodes: Episodes, seed: int) -> Callable[[np.ndarray], Blend]:
    """A function from prices (T, A) to the blend that expects to pay them at later steps.

    The plans with and without prices meet the same situations and luck, so their difference is smooth.
    """
    rows = _rows(schema, episodes, np.random.default_rng(seed), blend.history)
    with one_blas_thread():
        planned = partial(
            plan, fit_dynamics(rows, Oracles.of(None), seed), rows, blend.precedent, THOROUGH, seed
        )
        free = planned()

    def foreseeing(prices: np.ndarray) -> Blend:
        with one_blas_thread():
            return replace(blend, foresight=(planned(prices=prices), free))

    return foreseeing


def _rows(
    schema: Schema, episodes: Episodes, rng: np.random.Generator, history: History | None = None
) -> Transitions:
    episodes = episodes.take(_sample(episodes, np.arange(len(episodes)), _MOST_ROWS, rng))
    episodes = with_tamed_rewards(schema.space, episodes)
    return Transitions(schema, episodes, history or History.learn(schema, episodes))


def _sample(episodes: Episodes, among: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    """As many of the episodes `among` as have about this many rows."""
    shuffled = rng.permutation(among)
    return np.sort(shuffled[np.cumsum(episodes.lengths[shuffled]) - episodes.lengths[shuffled] < rows])


def _immediate(rows: Transitions, seed: int) -> Regression:
    history = rows.history
    x = np.hstack([rows.x, action_columns(history.n_actions)[rows.episodes.action]])
    relevance = np.append(
        history.relevance / history.relevance.sum(), action_relevance(history.n_actions) / 2
    )
    return fit_regression(x, rows.episodes.reward, rows.weight, relevance=relevance, rounds=3, seed=seed)


def _errors(returns: Returns, precedent: Precedent) -> np.ndarray:
    """(A, 1 + present features). The slopes share the variance of a few, since most are found to be 0."""
    slopes = int(returns.rows.history.present.sum())
    shares = np.append(1.0, np.full(slopes, min(1, 3 / slopes)))
    return np.sqrt(returns.variance * shares / (precedent.totals[:, None] + 1))
