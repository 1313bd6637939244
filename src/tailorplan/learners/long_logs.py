"""A log too long to hold as features: the trial takes one block, and the chosen fits go on through the rest.

Only one further block is held at a time, so memory is bounded and time is linear in the rows.
"""

import gc
from collections.abc import Sequence

import numpy as np

from tailorplan._runtime import progress
from tailorplan._runtime.compiling import in_threads
from tailorplan.data.episodes import Episodes
from tailorplan.data.history import History
from tailorplan.data.schema import Schema
from tailorplan.data.transitions import Transitions
from tailorplan.learners.protocol import Continuation, Learner, QFunction
from tailorplan.learners.tabular.rows import with_clipped_rewards

BLOCK_ROWS = 200_000


def blocks_of(episodes: Episodes, most: int, seed: int) -> list[np.ndarray]:
    """The episodes, dealt at random: a block of about `most` rows, and then equal ones of no more."""
    shuffled = np.random.default_rng(seed).permutation(len(episodes))
    beyond = np.cumsum(episodes.lengths[shuffled]) - episodes.lengths[shuffled] - most
    rest = max(len(episodes.step) - most, 1)
    block = np.where(beyond < 0, 0, 1 + beyond * -(-rest // most) // rest)
    return [np.sort(each) for each in np.split(shuffled, np.flatnonzero(np.diff(block)) + 1)]


def rows_of(
    schema: Schema, episodes: Episodes, block: np.ndarray, history: History | None, remembers: bool = True
) -> Transitions:
    """Those of one block, with outlying rewards clipped."""
    episodes = with_clipped_rewards(schema.space, episodes.take(block))
    return Transitions(schema, episodes, history or History.learn(schema, episodes, remembers))


def continued(
    learners: Sequence[Learner],
    fits: dict[int, QFunction],
    first: Transitions,
    episodes: Episodes,
    blocks: list[np.ndarray],
    seed: int,
    threaded: bool,
) -> dict[int, QFunction]:
    """The `fits` to the `first` rows, after the other `blocks`, for the learners that can go on."""
    going: dict[int, Continuation] = {
        k: start(fit, first, seed)
        for k, fit in fits.items()
        if blocks and (start := getattr(learners[k], "continuation", None))
    }
    if not going:
        return fits

    def add(rows: Transitions) -> None:
        in_threads(lambda each: each.add(rows), going.values(), threaded)

    with progress.task("Learning from the other rows", len(blocks)) as advance:
        for block in blocks:
            add(rows_of(first.schema, episodes, block, first.history))
            gc.collect()  # a block and its shared fits refer to each other
            advance(1)
    return fits | {k: each.result() for k, each in going.items()}
