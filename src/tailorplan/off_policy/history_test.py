"""Does earlier history predict what the state and the context do not?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from tailorplan.off_policy.balancing import Basis, regress
from tailorplan.off_policy.doubly_robust import Scorer
from tailorplan.regression.columns import commonest

_LEVEL = 0.003
_MOST_LABELS = 6
# Earlier actions are what a new policy changes, so any effect of theirs matters. Earlier states and
# rewards also correlate with any small error of the model, so they count from this share of its variance.
_MATERIAL = {"actions": 0.0, "states": 0.02, "rewards": 0.05}


@dataclass(frozen=True)
class HistoryTest:
    """How well earlier actions, states or rewards predict the model's errors."""

    of: str
    p_value: float  # corrected for the number of features tried
    explained: float  # the share of the errors' variance that the most significant feature explains
    matters: bool


def check_history(scorer: Scorer) -> tuple[HistoryTest, ...]:
    """Score tests of single features, over all steps and at each. Empty if no episode has a past."""
    log, episodes = scorer.behaviour.rows, scorer.behaviour.rows.episodes
    rows = np.flatnonzero(np.roll(log.followed, 1) & ~(log.lost & log.schema.ongoing))
    if not len(rows):
        return ()
    step, case, shape = log.stage[rows], episodes.case[rows], log.schema.space.shape
    cells = np.ravel_multi_index((step, episodes.state[rows], episodes.action[rows]), shape)
    cell = np.unique(2 * cells + (scorer.ratio[rows] > 0), return_inverse=True)[1]
    size = np.bincount(cell)[cell]

    def within_cells(column: np.ndarray) -> np.ndarray:
        return column - np.bincount(cell, column)[cell] / size

    error = within_cells(scorer.td_residual[rows, 0])
    x = np.column_stack([np.ones(len(rows), np.float32), log.contexts.condensed.values[case]])
    context = Basis(x, np.r_[0, np.full(x.shape[1] - 1, 10.0)])
    for action in commonest(episodes.action[rows], _MOST_LABELS):
        given = episodes.action[rows] == action
        error[given] -= x[given] @ regress(context, given.astype(float), error[:, None])[0][:, 0]
    error = within_cells(error)
    noise = np.bincount(cell, error**2)[cell] / np.maximum(size - 1, 1)
    noise += 1e-8 * np.mean(episodes.reward**2) + 1e-300
    group = log.unit[case]
    unit = np.unique(group * shape[0] + step, return_inverse=True)
    unit_step = unit[0] % shape[0]

    def strength(column: np.ndarray) -> tuple[float, float]:
        """The p-value and the explained share. The variance is the larger of two estimates."""
        x = within_cells(column[rows].astype(float))
        products, plain = x * error, np.bincount(step, x**2 * noise) + 1e-300
        robust = np.bincount(unit_step, np.bincount(unit[1], products) ** 2)
        by_step = np.abs(np.bincount(step, products)) / np.sqrt(np.maximum(plain, robust))
        overall = abs(products.sum()) / np.sqrt(max(plain.sum(), (np.bincount(group, products) ** 2).sum()))
        p = 4 * min(ndtr(-overall), ndtr(-by_step.max()) * len(by_step))
        return p, products.sum() ** 2 / max((x @ x) * (error @ error), 1e-300)

    found: dict[str, list[tuple[float, float]]] = {}
    for kind, column in _features(scorer):
        found.setdefault(kind, []).append(strength(column))
    tests = []
    for kind, results in found.items():
        p, explained = min(1.0, min(results)[0] * len(results)), min(results)[1]
        matters = p < _LEVEL and explained >= _MATERIAL[kind]
        tests.append(HistoryTest(kind, float(p), float(explained), bool(matters)))
    return tuple(tests)


def _features(scorer: Scorer) -> Iterator[tuple[str, np.ndarray]]:
    """Columns (m,) that describe what came before each row.

    An action enters less its probability, so that it does not stand in for the context that led to it.
    """
    episodes, probabilities = scorer.behaviour.rows.episodes, scorer.behaviour.probabilities
    action, rows = episodes.action, np.arange(len(episodes.action))
    labels, first = commonest(action, _MOST_LABELS), episodes.first[episodes.case]
    for earlier in [rows - 1, first]:
        yield "actions", (action[earlier] == action) - probabilities[earlier, action]
    chosen = action if scorer.nuisances.action is None else scorer.nuisances.action
    for which in [chosen, *labels]:
        taken = action == which
        drawn = taken - probabilities[rows, which]
        for past in [drawn[rows - 1], drawn[first], episodes.before(drawn)]:
            yield "actions", past
            yield "actions", past * taken
        yield "actions", (drawn * (episodes.before(~taken) == 0))[rows - 1]  # an unbroken run
        if np.ndim(which) == 0:
            for other in labels[labels != which]:
                yield "actions", drawn[rows - 1] * (action == other)
    yield "states", np.roll(episodes.state, 1)
    yield "states", np.roll(episodes.state, 1) == episodes.state
    for label in commonest(episodes.state, 2 * _MOST_LABELS):
        yield "states", np.roll(episodes.state, 1) == label
        yield "states", episodes.before(episodes.state == label)
    for outcome in [episodes.reward, scorer.td_residual[:, 0]]:
        yield "rewards", np.roll(outcome, 1)
        yield "rewards", episodes.before(outcome)
