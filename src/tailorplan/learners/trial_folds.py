"""The episodes that candidates are fitted to for their trial, and those that they are tried on."""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.sampling import some_episodes
from tailorplan.data.transitions import Transitions
from tailorplan.regression.folds import group_kfold

_FEWEST = 30  # episodes in a half
_TRAINING_ROWS = 6_000  # or, if that is more,
_TRAINING_SHARE = 0.1  # this share of the log


@dataclass(frozen=True, eq=False)
class Fold:
    training: Transitions
    held_out: np.ndarray  # (n,) bool


def folds_of(rows: Transitions, seed: int) -> list[Fold]:
    """Two halves. A long log needs one fold, which leaves most of it held out. A short one has none."""
    return rows.shared(_split, seed)


def _split(rows: Transitions, seed: int) -> list[Fold]:
    rng, episodes, groups = np.random.default_rng(seed), rows.episodes, rows.episodes.groups
    half = group_kfold(groups, 2, rng)
    if np.bincount(half, minlength=2).min() < _FEWEST:
        return []
    size = int(max(_TRAINING_ROWS, _TRAINING_SHARE * len(rows)))
    parts = [some_episodes(episodes, np.flatnonzero(half == k), size, rng) for k in range(2)]
    if (unseen := ~np.isin(groups, groups[parts[0]])).mean() > 0.7:
        return [Fold(rows.take(parts[0]), unseen)]
    return [Fold(rows.take(part), half != k) for k, part in enumerate(parts)]
