"""Bring coefficients that were fitted to a sample of a long table up to date with all its rows."""

from dataclasses import replace

import numpy as np

from tailorplan.regression.basis import term_values
from tailorplan.regression.search import Task

_CHUNK = 4096
_RIDGE = 1e-4  # of each term's own precision


def newton_step(
    x: np.ndarray,
    rows: np.ndarray,
    task: Task,
    fitted: np.ndarray,
    unseen: np.ndarray,
    source: np.ndarray,
    shape: np.ndarray,
) -> tuple[np.ndarray, float]:
    """What to add to the coefficients of the terms (`source`, `shape`), and to the intercept.

    The sample's fit is the prior, with the precision of its rows, so only the `unseen` rows pull on it. The
    `task`, `fitted` and `unseen` are of `x[rows]`, which is read in chunks.
    """
    read, places = np.unique(source, return_inverse=True)
    (weight, residual), places = task.linearised(fitted), places.reshape(source.shape)
    chunks = [slice(first, first + _CHUNK) for first in range(0, len(rows), _CHUNK)]

    def design(some: slice) -> np.ndarray:
        values = term_values(np.ascontiguousarray(x[rows[some]].T[read], np.float32), places, shape)
        return np.vstack([values, np.full(values.shape[1], not task.gated)], dtype=float)

    gram, slope = np.zeros((len(source) + 1,) * 2), np.zeros(len(source) + 1)
    for some in chunks:
        rooted = design(some) * (root := np.sqrt(weight[some]))
        gram += rooted @ rooted.T
        slope += rooted @ (root * residual[some] * unseen[some])
    step = np.linalg.solve(gram + np.diag(_RIDGE * gram.diagonal() + 1e-12), slope)
    if task.logistic:  # the step may overshoot
        rest = replace(task, weight=task.weight * unseen)
        step *= rest.loss(fitted + np.concatenate([step @ design(some) for some in chunks])) < rest.loss(
            fitted
        )
    return step[:-1], float(step[-1])
