"""Values of actions that have features: a stack of responses, a sparse regression and trees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan.data.ranges import Tails
from tailorplan.data.sampling import scattered
from tailorplan.data.scaling import Scaling
from tailorplan.data.tags import saveable
from tailorplan.learners.featured.effects import CENTRE, HEIGHT, LEVEL, Dictionary, Slot
from tailorplan.learners.featured.gauss_newton import Fitted, GaussNewton
from tailorplan.learners.featured.response import Response
from tailorplan.regression.boosting import Forest, Grower
from tailorplan.regression.factored import blocks, predict_each
from tailorplan.regression.regressor import Regression, fit_regression

_MOST_ROWS, _MOST_INPUTS, _MOST_FEATURES = 40_000, 48, 24  # that the responses see
_GRADED = 5  # the distinct values from which a feature may carry a curve
_LEAST_WEIGHT, _FOLDS = 0.05, 3
# A response's held-out errors are linearised ones. Its leverages count for more, since its effects were
# chosen on the same rows, as in Friedman's (1991) generalised cross-validation.
_SEARCH_COST = 2.0
_BUMPS, _BUMP_WIDTH = np.linspace(-1.8, 1.8, 9), 0.45  # in standard deviations
_MOST_TREES, _PATIENCE, _RATE = 40, 3, 0.25
_EVIDENCE = 2.0  # for a split; low, since an interaction shows only below a split that gains little


@saveable("surface")
@dataclass(frozen=True, eq=False)
class Surface:
    """Rows are (m, f) finite inputs of order 1. Actions are finite features in their own units."""

    scaling: Scaling  # of the action's features
    responses: tuple[Response, ...]
    weights: np.ndarray  # of the responses; the other parts carry their own
    sparse: Regression  # of the row and then the scaled action, as is the forest
    forest: Forest
    mean: float
    spread: float

    def q(self, x: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """(m, K) for candidates (K, g), which may be new. For a large answer, ask in `blocks`."""
        actions, out = self._scaled(candidates), np.empty((len(x), len(candidates)))
        for some in blocks(*out.shape):
            values = predict_each(self.sparse, x[some], _with_bumps(actions))
            if len(self.forest):
                values += self.forest.predict_each(x[some], actions)
            for weight, each in zip(self.weights, self.responses, strict=True):
                values += weight * each.predict_each(x[some], actions)
            out[some] = self.mean + self.spread * values
        return out

    def at(self, x: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(m,) for each row's own action (m, g)."""
        inputs = np.hstack([x, actions := self._scaled(actions)])
        stacked = self.weights @ [each.predict(x, actions) for each in self.responses]
        return self.mean + self.spread * (
            stacked + self.sparse.predict(np.hstack([x, _with_bumps(actions)])) + self.forest.predict(inputs)
        )

    def drawn(self, rng: np.random.Generator) -> "Surface":
        """A draw from the approximate posterior: one response, by its weight, with drawn parameters.

        The regression and the trees have no posterior, so the response's error stands for theirs too.
        """
        chosen = self.responses[rng.choice(len(self.responses), p=self.weights / self.weights.sum())]
        weights = np.array([1, self.weights.sum() - 1])
        return replace(self, responses=(chosen.drawn(rng), chosen), weights=weights)

    def _scaled(self, actions: np.ndarray) -> np.ndarray:
        return self.scaling(np.asarray(actions, float))


@dataclass(frozen=True)
class Schedule:
    """Gauss-Newton steps for each response, which starts from the one before."""

    additive: int = 4
    shifted: int = 6  # with a curve that each case shifts
    scaled: int = 5  # and scales, with slopes of its own beside it
    settling: int = 1  # at the end of each, with no new effects


def fit_surface(
    x: np.ndarray,
    actions: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray | None = None,
    *,
    relevance: np.ndarray | None = None,
    schedule: Schedule = Schedule(),
    seed: int = 0,
) -> Surface:
    """Fit the mean outcome of an action for a row.

    Args:
        x: (m, f) what was known before each action.
        actions: (m, g) the features of the actions taken. An amount is one feature.
        y: (m,) the outcomes.
        weight: (m,) on any scale; 0 leaves a row out.
        relevance: (f,) how likely each input is to matter, on any scale; 0 leaves one out.
        schedule: How long to search.
        seed: For the sparse regressor and the trees.

    Returns:
        The fit, which holds no row.
    """
    weight = np.ones(len(y)) if weight is None else weight
    rows = np.flatnonzero(weight)
    x, actions, y, weight = (
        x[rows],
        np.asarray(actions[rows], float),
        y[rows],
        weight[rows] / weight[rows].mean(),
    )
    scaling = Scaling.learn(actions, Tails.of(actions, actions))
    mean = float(np.mean(weight * y))
    spread = float(np.sqrt(np.mean(weight * (y - mean) ** 2))) or 1.0
    actions, y, (f, g) = scaling(actions), (y - mean) / spread, (x.shape[1], actions.shape[1])
    relevance = np.ones(f) if relevance is None else relevance
    relevance = np.append(relevance / (relevance.max(initial=0) or 1), np.ones(g))
    inputs, wider = np.hstack([x, actions]), np.hstack([x, _with_bumps(actions)])
    of_wider = np.append(relevance, np.full(wider.shape[1] - inputs.shape[1], 0.5))
    some, held_out = scattered(len(y), _MOST_ROWS), np.empty((2, len(y)))
    fold = np.random.default_rng(seed).permutation(len(y)) % _FOLDS

    def responses() -> list[Fitted]:
        dictionary = Dictionary(inputs[some], f, _shortlist(inputs, f, y, weight, relevance, seed))
        return _fit_responses(GaussNewton(dictionary, y[some], weight[some]), schedule)

    def others(held: np.ndarray) -> tuple[Regression, Forest]:
        fit = fit_regression(wider, y, weight * ~held, relevance=of_wider, seed=seed)
        forest = _boosted(inputs, y, weight, held, relevance, seed)
        held_out[:, held] = fit.predict(wider[held]), forest.predict(inputs[held])
        return fit, forest

    jobs: list[Callable[[], Any]] = [responses, *(partial(others, fold == k) for k in range(_FOLDS))]
    fits, *by_fold = in_threads(call, jobs)
    sparse, forests = map(list, zip(*by_fold, strict=True))
    errors = [each.residual / (1 - _SEARCH_COST * each.leverage).clip(0.2) for each in fits]
    *shares, of_sparse, of_forests = _stacking_weights(
        np.vstack([errors, (y - held_out)[:, some]]), weight[some]
    )
    used = np.flatnonzero(shares) if any(shares) else [np.linalg.norm(errors, axis=1).argmin()]
    return Surface(
        scaling,
        tuple(fits[k].response for k in used),
        np.array(shares)[used].clip(1e-12),
        _mean_regression(sparse, of_sparse),
        Forest.joined(
            [
                replace(each, values=each.values * np.float32(of_forests / _FOLDS))
                for each in forests
                if of_forests
            ]
        ),
        mean,
        spread,
    )


def _with_bumps(actions: np.ndarray) -> np.ndarray:
    """A lone feature (m, 1), and radial basis functions of it, so that a response may have several peaks."""
    if actions.shape[1] > 1:
        return actions
    return np.hstack([actions, np.exp(-(((actions - _BUMPS) / _BUMP_WIDTH) ** 2) / 2)])


def _boosted(
    inputs: np.ndarray, y: np.ndarray, weight: np.ndarray, held: np.ndarray, relevance: np.ndarray, seed: int
) -> Forest:
    """Weighted least squares, stopped early on the `held` rows. A long table is sampled."""
    some = scattered(len(y), _MOST_ROWS)
    inputs, left, weight, held = np.asfortranarray(inputs[some]), y[some].copy(), weight[some], held[some]
    grower, trees = Grower(inputs[~held], relevance, _EVIDENCE, seed), list[Forest]()
    losses = [weight[held] @ left[held] ** 2]
    while len(trees) < min(_MOST_TREES, int(np.argmin(losses)) + _PATIENCE) and (spread := float(left.std())):
        if not len(tree := grower.grow(-(weight * left)[~held] / spread, weight[~held], _RATE * spread)):
            break
        trees.append(tree)
        left -= tree.predict(inputs)
        losses.append(weight[held] @ left[held] ** 2)
    return Forest.joined(trees[: np.argmin(losses)])


def _mean_regression(fits: list[Regression], times: float) -> Regression:
    source, shape, coefficients = (
        np.concatenate([getattr(each, name) for each in fits]) for name in ("source", "shape", "coefficients")
    )
    intercept = times * float(np.mean([each.intercept for each in fits]))
    return Regression(source, shape, coefficients * times / len(fits), intercept).only(
        coefficients * times != 0
    )


def _shortlist(
    inputs: np.ndarray, width: int, y: np.ndarray, weight: np.ndarray, relevance: np.ndarray, seed: int
) -> np.ndarray:
    """`relevance` for few enough inputs: first those that the sparse regressor reads, then the likeliest."""
    if width <= _MOST_INPUTS and inputs.shape[1] - width <= _MOST_FEATURES:
        return relevance
    read = fit_regression(inputs, y, weight, relevance=relevance, seed=seed).inputs
    order = np.argsort(-(relevance + np.isin(np.arange(len(relevance)), read)), kind="stable")
    kept = np.r_[order[order < width][:_MOST_INPUTS], order[order >= width][:_MOST_FEATURES]]
    return relevance * np.isin(np.arange(len(relevance)), kept)


def _fit_responses(search: GaussNewton, schedule: Schedule) -> list[Fitted]:
    dictionary = search.dictionary
    features = [j for j in dictionary.used if j >= dictionary.width]
    slots = [Slot(LEVEL), *(Slot(LEVEL, j) for j in features)]

    def run(slots: list[Slot], steps: int) -> Fitted:
        for step in range(steps + schedule.settling):
            search.step(slots if step < steps else [])
        return search.fitted()

    fits = [run(slots, schedule.additive)]
    if graded := [j for j in features if len(np.unique(dictionary.inputs[:, j])) >= _GRADED]:
        search = search.with_curve(graded)
        others = [slot for slot in slots if slot.times != search.feature]
        fits.append(run([*others, Slot(CENTRE)], schedule.shifted))
        fits.append(run([*slots, Slot(CENTRE), Slot(HEIGHT)], schedule.scaled))
    return fits


def _stacking_weights(errors: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, by least squares on k models' held-out errors (k, m)."""
    from scipy.optimize import nnls

    errors = (errors * np.sqrt(weight)).T
    errors /= np.linalg.norm(errors, axis=0).min() + 1e-9
    # With a last row that asks for a sum of 1, the solution is a multiple of the one on the simplex.
    shares = nnls(np.vstack([errors, np.ones(errors.shape[1])]), np.append(np.zeros(len(errors)), 1))[0]
    shares *= shares >= _LEAST_WEIGHT * shares.sum()
    return shares / shares.sum()
