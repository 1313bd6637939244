"""Choose an action for each row, and say where the data does not fully support it."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from tailorplan._runtime.workers import checked_jobs, in_workers, worker_count
from tailorplan.data.observations import Observations
from tailorplan.learners.action_values import ActionValues, Choice

R = TypeVar("R")
_FEWEST_FOR_A_WORKER = 2048
_MOST_FOR_A_WORKER = 4_000_000  # bytes of features in one message


def flagged_actions(learned: ActionValues, obs: Observations, n_jobs: int | None) -> list[np.ndarray]:
    """Three of (m,): each row's action, its flag or empty text, and whether it follows practice."""
    return list(map(np.concatenate, zip(*over_workers(partial(_flagged, learned), obs, n_jobs), strict=True)))


def _flagged(learned: ActionValues, obs: Observations) -> tuple[np.ndarray, ...]:
    choice = learned.choose(obs)
    favourite = learned.favourite(obs) if choice.favourite is None else choice.favourite
    return choice.actions, flags_of(learned, obs, choice), choice.actions == favourite


def flags_of(learned: ActionValues, obs: Observations, choice: Choice) -> np.ndarray:
    """(m,) the flag on each chosen action, or empty text."""
    flags = np.full(len(obs), "", object)
    flags[learned.counts(obs)[0][np.arange(len(obs)), choice.actions] == 0] = "untried action"
    for reason, rows in choice.flagged.items():
        flags[rows] = reason
    return flags


def over_workers(work: Callable[[Observations], R], obs: Observations, n_jobs: int | None) -> list[R]:
    """Call `work` on consecutive parts of the cases, in joblib's workers if there are any."""
    n_jobs = checked_jobs(n_jobs)
    if len(obs) <= _FEWEST_FOR_A_WORKER or (count := worker_count(n_jobs)) == 1:
        return [work(obs)]
    features = obs.contexts if obs.history is None else obs.history
    parts = count * (1 + features.nbytes // (count * _MOST_FOR_A_WORKER))
    size = max(_FEWEST_FOR_A_WORKER, -(-len(obs) // parts))
    return list(in_workers(work, (obs.take(slice(i, i + size)) for i in range(0, len(obs), size)), n_jobs))
