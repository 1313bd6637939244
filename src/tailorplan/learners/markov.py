"""A test of the Markov property: whether a case's past predicts the tabular model's TD residuals."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.history import COUNT, LAST, NOW, History
from tailorplan.data.schema import Schema
from tailorplan.data.transitions import Transitions
from tailorplan.learners.action_values import ActionValues
from tailorplan.learners.tabular.rows import with_clipped_rewards
from tailorplan.regression.columns import commonest

_LEVEL = 0.002
_MOST_ROWS = 12_000
_MOST_BACKUPS = 150_000_000  # over the cases, each of which needs a whole plan
_FEWEST_CASES = 16
_FEWEST_REPEATS = 10  # with fewer, no score can be clear at that level
_MOST_ACTIONS = 8
_MOST_CONTEXTS = 30
# Earlier actions are what a policy changes, so even a slight effect of theirs matters. The others also show
# every small error of the model, so they must explain more of the residuals' variance.
_MATERIAL = {
    "earlier actions": 0.002,
    "earlier states": 0.02,
    "earlier rewards": 0.05,
    "raw measurements": 0.02,
}


def predictive_past(model: ActionValues, schema: Schema, episodes: Episodes) -> list[str]:
    """Which kinds of feature predict the model's TD residuals: "earlier actions", say.

    The model never saw them, so every row is held out for this question. Each gets a score test with a
    robust variance, alone and with each action, given the step, state, action and context.
    """
    if episodes.lengths.max(initial=0) < 2 and not episodes.measurements.size:
        return []
    shuffled = np.random.default_rng(0).permutation(len(episodes))
    shuffled = shuffled[: max(_MOST_BACKUPS // np.prod(schema.space.shape[schema.ongoing :]), _FEWEST_CASES)]
    episodes = episodes.take(
        shuffled[: 1 + np.searchsorted(np.cumsum(episodes.lengths[shuffled]), _MOST_ROWS)]
    )
    place = episodes.step * (not schema.ongoing), episodes.state, episodes.action
    cells = np.ravel_multi_index(place, schema.space.shape)
    if len(cells) - len(np.unique(cells)) < _FEWEST_REPEATS:  # only rows of one cell are compared
        return []
    episodes = with_clipped_rewards(schema.space, episodes)
    narrow = replace(episodes, contexts=episodes.contexts[:, :_MOST_CONTEXTS])
    rows = Transitions(schema, narrow, history := History.learn(schema, narrow))
    obs = replace(
        rows.obs, contexts=episodes.contexts[episodes.case], permitted=np.ones_like(rows.obs.permitted)
    )
    q = model.values(obs, untried=True)
    value = np.nan_to_num(np.where(rows.obs.permitted, q, -np.inf).max(1), neginf=0)
    residual = (
        episodes.reward
        + schema.discount * rows.followed * np.roll(value, -1)
        - q[np.arange(len(q)), episodes.action]
    )
    if not (used := ~rows.lost & np.isfinite(residual)).any():
        return []
    x, step, action = rows.x[used], episodes.step[used] * (not schema.ongoing), episodes.action[used]
    _, cell, size = np.unique(cells[used], return_inverse=True, return_counts=True)
    order, starts = np.argsort(cell, kind="stable"), np.cumsum(size) - size

    def within_cells(columns: np.ndarray) -> np.ndarray:
        return columns - (np.add.reduceat(columns[order], starts) / size[:, None].astype(np.float32))[cell]

    context = within_cells(x[:, : min(history.fixed, _MOST_CONTEXTS)]).astype(float)
    inverse = np.linalg.pinv(context.T @ context, hermitian=True)

    def unexplained(columns: np.ndarray) -> np.ndarray:
        columns = within_cells(columns)
        return columns - context @ (inverse @ (context.T @ columns))

    error = unexplained(residual[used, None])[:, 0]
    if error.std() <= 1e-4 * np.abs(value).max():  # nothing but rounding
        return []
    common, measured = commonest(action, _MOST_ACTIONS), schema.measured.width
    groups = np.vstack([np.ones(len(action)), action == common[:, None], step == step.max()])
    # The variance is raised for the cells' means.
    squares = error**2 * (size / np.maximum(size - 1, 1))[cell]

    def predicts(places: np.ndarray, groups: np.ndarray, material: float) -> bool:
        features = unexplained(x[:, places[places >= 0]])
        score, spread = (groups * error) @ features, groups**2 @ features**2 + 1e-4
        variance = np.maximum((groups**2 * squares) @ features**2, spread * squares.mean())
        clear = score**2 / variance > NormalDist().inv_cdf(_LEVEL / 2 / max(score.size, 1)) ** 2
        return bool((clear & (score**2 / spread > material * (error @ error))).any())

    places = [
        history.actions,
        history.series[:-1, NOW + 1 :],
        history.series[-1],
        history.series[:measured, NOW],
    ]
    found = [
        predicts(own, groups, material) for own, material in zip(places, _MATERIAL.values(), strict=True)
    ]
    # An earlier action may help some cases as much as it harms others.
    found[0] |= predicts(history.actions[common][:, [LAST, COUNT]], context.T, _MATERIAL["earlier states"])
    return [kind for kind, predictive in zip(_MATERIAL, found, strict=True) if predictive]
