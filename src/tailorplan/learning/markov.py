"""Does the state tell all? A test of whether a case's past predicts what the tabular model misses."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.history import History
from tailorplan.data.schema import Schema
from tailorplan.values.protocol import ActionValues
from tailorplan.values.rows import LoggedRows

_LEVEL = 0.01
_MOST_ROWS = 16_000
_MOST_ACTIONS = 8
# Earlier actions are what a policy changes, so even a slight effect of theirs matters. Earlier states and
# rewards also echo every small error of the model, so they must explain more of the residuals' variance.
_MATERIAL = {"actions": 0.002, "states": 0.02, "rewards": 0.05}


def telling_past(model: ActionValues, schema: Schema, episodes: Episodes) -> list[str]:
    """Which of earlier "actions", "states" and "rewards" predict the model's TD residuals.

    The model never saw the past, so every row is held out for this question. Each feature gets a score test
    with a robust variance, alone and with each action, within the cells of step, state and action.
    """
    if episodes.lengths.max(initial=0) < 2:
        return []
    shuffled = np.random.default_rng(0).permutation(len(episodes))
    episodes = episodes.take(
        shuffled[: 1 + np.searchsorted(np.cumsum(episodes.lengths[shuffled]), _MOST_ROWS)]
    )
    rows = LoggedRows.of(schema, episodes, history := History.learn(schema, episodes))
    q = model.values(replace(rows.at, permitted=np.ones_like(rows.at.permitted)), untried=True)
    value = np.nan_to_num(np.where(rows.at.permitted, q, -np.inf).max(1), neginf=0)
    residual = (
        episodes.reward
        + schema.discount * rows.followed * np.roll(value, -1)
        - q[np.arange(len(q)), episodes.action]
    )
    used = (episodes.step > 0) & ~rows.lost & np.isfinite(residual)
    if not used.any():
        return []
    step, action = episodes.step[used] * (not schema.ongoing), episodes.action[used]
    cells = np.ravel_multi_index((step, episodes.state[used], action), schema.space.shape)
    _, cell, size = np.unique(cells, return_inverse=True, return_counts=True)
    order, starts = np.argsort(cell, kind="stable"), np.cumsum(size) - size

    def within_cells(columns: np.ndarray) -> np.ndarray:
        return columns - (np.add.reduceat(columns[order], starts) / size[:, None])[cell]

    error = within_cells(residual[used, None])[:, 0]
    if error.std() <= 1e-4 * np.abs(value).max():  # nothing but rounding
        return []
    commonest = np.argsort(-np.bincount(action), kind="stable")[:_MOST_ACTIONS]
    groups = np.vstack([np.ones(len(action)), action == commonest[:, None], step == step.max()])
    # The variance is raised for the cells' means, and is never below what a constant noise would give.
    squares = error**2 * (size / np.maximum(size - 1, 1))[cell]
    places = {"actions": history.actions, "states": history.series[:-1, 1:], "rewards": history.series[-1]}
    telling = []
    for kind, place in places.items():
        x = within_cells(rows.x[used][:, place[place >= 0]].astype(float))
        score, spread = (groups * error) @ x, groups @ (x * x) + 1e-9
        variance = np.maximum((groups * squares) @ (x * x), spread * squares.mean()) + 1e-300
        clear = score**2 / variance > NormalDist().inv_cdf(_LEVEL / 2 / max(score.size, 1)) ** 2
        if (clear & (score**2 / spread > _MATERIAL[kind] * (error @ error))).any():
            telling.append(kind)
    return telling
