"""How noisy each reward is, so that exact ones are fitted closely and noisy ones are not chased."""

import numpy as np

from tailorplan.values.tabular.pooled.objective import Task

_LEAST_VARIANCE = 3e-4  # of the rewards' own
_PSEUDO_ROWS = 10


def reward_precision(
    task: Task, fitted: np.ndarray, cases: np.ndarray, spent: float, detailed: bool
) -> np.ndarray:
    """(m,) each row's weight over its variance, judged on `cases` by a fit with `spent` free parameters.

    If `detailed`, the variance has a factor for the step, the next state, the action and the state.
    Heavy tails pull those toward 1, since a quiet cell may only have been lucky.
    """
    design, rows = task.design, task.design.rows
    seen = np.flatnonzero(np.bincount(cases, minlength=len(task.x))[rows.case])
    squares = (fitted[seen] - task.target[seen]).astype(float) ** 2 + _LEAST_VARIANCE
    squares = squares / max(1 - spent / len(seen), 0.2) + 1 / len(seen)
    variance = np.full(len(rows.case), squares.mean())
    factors = (
        design.phases[rows.step],
        design.arrival[design.outcome],
        *np.divmod(rows.pair, rows.support.n_actions)[::-1],
    )
    for factor in factors if detailed else ():
        level, relative = factor[seen], squares / variance[seen]
        pull = _PSEUDO_ROWS * np.clip(relative @ relative / len(seen) / 3, 1, 10)
        totals, counts = (np.bincount(level, weights, factor.max() + 1) for weights in (relative, None))
        variance *= ((totals + pull) / (counts + pull))[factor]
    return rows.weight / variance.clip(_LEAST_VARIANCE)
