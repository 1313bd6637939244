"""How noisy each reward is, for weighting the rows by their inverse variance."""

import numpy as np

from tailorplan.learners.tabular.hierarchical.task import Task

_LEAST_VARIANCE = 3e-4  # of the rewards' own
_PSEUDO_ROWS = 10


def reward_precision(
    task: Task, fitted: np.ndarray, cases: np.ndarray, spent: float, detailed: bool
) -> np.ndarray:
    """(m,) each row's weight over its variance, judged on `cases` by a fit with `spent` free parameters.

    If `detailed`, the variance has a factor for the step, the next state, the action and the state.
    With heavy tails those are shrunk further toward 1, since a cell's sample variance is then less sure.
    """
    design, rows = task.design, task.design.rows
    seen = np.flatnonzero(task.rows_of(cases))
    squares = (fitted[seen] - task.target[seen]).astype(float) ** 2 + _LEAST_VARIANCE
    squares = squares / max(1 - spent / len(seen), 0.2) + 1 / len(seen)
    if not detailed:
        return rows.weight / max(squares.mean(), _LEAST_VARIANCE)
    (phase, outcome), cell = design.cells
    variance = np.full(len(phase), squares.mean())
    counts, sums, fourths = (
        np.bincount(cell[seen], each, len(phase)) for each in (None, squares, squares**2)
    )
    state, action = np.divmod(design.owner[outcome], rows.support.n_actions)
    for factor in (phase, design.arrival[outcome], action, state):
        pseudo_rows = _PSEUDO_ROWS * np.clip((fourths / variance**2).sum() / len(seen) / 3, 1, 10)
        ratio = (np.bincount(factor, sums / variance) + pseudo_rows) / (
            np.bincount(factor, counts) + pseudo_rows
        )
        variance *= ratio[factor]
    return rows.weight / variance.clip(_LEAST_VARIANCE)[cell]
