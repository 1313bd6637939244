"""Actions as the inputs of a regression."""

import numpy as np

from tailorplan.data.history import History


def action_columns(n_actions: int) -> np.ndarray:
    """(A, any) each action as inputs: its indicators, and its place in case the actions lie along a scale."""
    indicators = np.eye(n_actions, dtype=np.float32)
    if n_actions <= 2:
        return indicators[:, 1:]
    return np.column_stack([indicators, np.linspace(-1, 1, n_actions, dtype=np.float32)])


def dense_inputs(history: History) -> tuple[np.ndarray, np.ndarray]:
    """In a table of the history and `action_columns`: the present features, and the actions' indicators."""
    indicators = history.n_actions - (history.n_actions <= 2)
    return np.flatnonzero(history.present), history.width + np.arange(indicators)


def action_relevance(n_actions: int) -> np.ndarray:
    """How likely each of `action_columns` is to matter; they sum to 1."""
    return np.ones(n_actions - 1) if n_actions <= 2 else np.append(np.full(n_actions, 0.7 / n_actions), 0.3)
