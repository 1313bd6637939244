"""Choose an action for each row, and say where the data does not fully support it."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from tailorplan._runtime.workers import checked_jobs, in_workers, worker_count
from tailorplan.data.situations import Situations
from tailorplan.learners.action_values import ActionValues, Choice

R = TypeVar("R")
_FEWEST_FOR_A_WORKER = 2048
_MOST_FOR_A_WORKER = 4_000_000  # bytes of features in one message


def best_actions(learned: ActionValues, at: Situations, n_jobs: int | None) -> np.ndarray:
    """(m,) each row's action."""
    return np.concatenate([choice.actions for choice in over_workers(learned.choose, at, n_jobs)])


def flagged_actions(learned: ActionValues, at: Situations, n_jobs: int | None) -> list[np.ndarray]:
    """Three of (m,): each row's action, its flag or empty text, and whether it follows practice."""
    return list(map(np.concatenate, zip(*over_workers(partial(_flagged, learned), at, n_jobs), strict=True)))


def _flagged(learned: ActionValues, at: Situations) -> tuple[np.ndarray, ...]:
    choice = learned.choose(at)
    favourite = learned.favourite(at) if choice.favourite is None else choice.favourite
    return choice.actions, _flags(learned, at, choice), choice.actions == favourite


def flags_by_merit(learned: ActionValues, at: Situations, merits: np.ndarray) -> np.ndarray:
    """(m,) the flags on the actions of highest `merits` (m, A), without choosing again."""
    actions = merits.argmax(1)
    return _flags(learned, at, Choice(actions, learned.doubts(at, actions)))


def _flags(learned: ActionValues, at: Situations, choice: Choice) -> np.ndarray:
    flags = np.full(len(at), "", object)
    flags[learned.counts(at)[0][np.arange(len(at)), choice.actions] == 0] = "untried action"
    for reason, doubted in choice.doubts.items():
        flags[doubted] = reason
    return flags


def over_workers(work: Callable[[Situations], R], at: Situations, n_jobs: int | None) -> list[R]:
    """Call `work` on consecutive parts of the cases, in joblib's workers if there are any."""
    n_jobs = checked_jobs(n_jobs)
    if len(at) <= _FEWEST_FOR_A_WORKER or (count := worker_count(n_jobs)) == 1:
        return [work(at)]
    features = at.contexts if at.history is None else at.history
    parts = count * (1 + features.nbytes // (count * _MOST_FOR_A_WORKER))
    size = max(_FEWEST_FOR_A_WORKER, -(-len(at) // parts))
    return list(in_workers(work, (at.take(slice(i, i + size)) for i in range(0, len(at), size)), n_jobs))
