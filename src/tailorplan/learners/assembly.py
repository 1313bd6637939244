"""Make a policy's action values from the candidates that a trial chose."""

from operator import call

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan.data.transitions import Transitions
from tailorplan.learners.action_inputs import action_columns, action_relevance
from tailorplan.learners.baselines import Imitated
from tailorplan.learners.critic import regress_returns
from tailorplan.learners.ensemble import Ensemble, Wrapped
from tailorplan.learners.practice import Practice
from tailorplan.learners.trial import Chosen
from tailorplan.regression.regressor import Regression, fit_regression


def ensemble_of(chosen: Chosen, spare: Wrapped | None, seed: int) -> Ensemble:
    """spare: the tabular model, which is kept with no weight if it has none."""
    rows, predictions, weights, practice = (
        chosen.predictions.rows,
        chosen.predictions,
        chosen.weights,
        chosen.practice,
    )
    used = [(fit, weights[k]) for k, fit in chosen.fits.items() if weights[k]]
    if spare is not None and not any(isinstance(fit, Wrapped) for fit, _ in used):
        used.append((spare, 0.0))
    effects = weights * [not isinstance(chosen.fits.get(k), Imitated) for k in range(len(weights))]
    returns, weight = (
        predictions.returns(weights, effects),
        rows.weight * predictions.nuisances.censoring_weight,
    )
    value, reward = in_threads(
        call,
        [
            lambda: regress_returns(rows, rows.x, returns, weight, rows.history.relevance, 3, seed),
            lambda: _immediate(rows, seed),
        ],
    )
    variance = np.average((returns - value.predict(rows.x)) ** 2, weights=weight + 1e-12)
    members, shares = zip(*used, strict=True)
    own_levels = predictions.gives_returns[weights > 0].all()
    errors = _errors(rows, float(variance), practice)
    return Ensemble(
        rows.history, practice, members, np.array(shares), reward, errors, value=None if own_levels else value
    )


def _immediate(rows: Transitions, seed: int) -> Regression:
    history = rows.history
    x = np.hstack([rows.x, action_columns(history.n_actions)[rows.episodes.action]])
    relevance = np.append(
        history.relevance / history.relevance.sum(), action_relevance(history.n_actions) / 2
    )
    return fit_regression(x, rows.episodes.reward, rows.weight, relevance=relevance, rounds=3, seed=seed)


def _errors(rows: Transitions, variance: float, practice: Practice) -> np.ndarray:
    """(A, 1 + present features). The slopes share the variance of a few, since most are found to be 0."""
    slopes = int(rows.history.present.sum())
    shares = np.append(1.0, np.full(slopes, min(1, 3 / slopes)))
    return np.sqrt(variance * shares / (practice.totals[:, None] + 1))
