"""Which of very many context columns to fit, since a fit's cost grows with each and few of them matter."""

import numpy as np

from tailorplan.learners.tabular.oracle import Rows
from tailorplan.regression.columns import indicators, standardised

_MOST_COLUMNS = 200
_FEWEST_COLUMNS = 30
_MOST_GROUPS = 8  # of actions, of states and of outcomes
_MOST_CASES = 20_000
_FALSE_SHARE = 0.2


def screened(rows: Rows, rewards: bool) -> np.ndarray:
    """The columns to fit: all of a few, and otherwise twice as many as stand out.

    Each column and its square get a score test against the outcomes, alone and within each action and
    state. They stand out by the rule of Benjamini and Hochberg. The fold that validates is not read.
    """
    width = rows.contexts.shape[1]
    if width <= _MOST_COLUMNS or not len(rows.case):
        return np.arange(width)
    from scipy.special import chdtrc

    signals = _signals(rows, rewards)
    cases = np.flatnonzero((rows.fold != 0) | (rows.fold == 0).all())[:_MOST_CASES]
    signals, chance = standardised(signals[cases]), np.full(width, np.inf)
    for first in range(0, width, _MOST_COLUMNS):
        x = standardised(rows.contexts[cases, first : first + _MOST_COLUMNS])
        for column in (x, standardised(x * x)):
            # A rare category is judged by its own cases' spread, unless that is less than usual.
            squares = (signals.T @ column) ** 2 / np.maximum(signals.T**2 @ column**2, len(cases))
            own = chance[first : first + _MOST_COLUMNS]
            np.minimum(own, chdtrc(1, squares.max(0)) * 2 * len(squares), out=own)
    order = chance.argsort(kind="stable")
    passing = np.flatnonzero(chance[order] <= _FALSE_SHARE * np.arange(1, width + 1) / width)
    return np.sort(order[: np.clip(2 * passing.max(initial=0), _FEWEST_COLUMNS, _MOST_COLUMNS)])


def _signals(rows: Rows, rewards: bool) -> np.ndarray:
    """(n, k) each episode's sums of an outcome's departure from its pair's mean, times a modifier."""
    state, action = np.divmod(rows.pair, rows.support.n_actions)
    outcomes = [rows.reward]
    if not rewards:
        label = rows.outcomes()[rows.edge]
        outcomes = [label * rows.continues[rows.edge], *indicators(label, _MOST_GROUPS).T]
    scales = standardised(np.column_stack([rows.rank[state], rows.action_rank[action], rows.step]))
    groups = np.hstack([indicators(codes, _MOST_GROUPS) for codes in (action, state)])
    modifiers = [rows.weight, *scales.T, *groups.T]
    # A pair with one row has no mean of its own, so each mean starts from that of all the rows.
    centred = (each - each.mean() for each in outcomes)
    errors = (y - (np.bincount(rows.pair, y) / (np.bincount(rows.pair) + 1))[rows.pair] for y in centred)
    return np.column_stack([np.bincount(rows.case, e * m, len(rows.fold)) for e in errors for m in modifiers])
