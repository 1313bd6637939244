"""Group k-fold splits."""

import numpy as np


def group_kfold(group: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """(n,) a fold for each of n items, from their groups' codes (n,). A group stays together."""
    return rng.permutation(group.max(initial=-1) + 1)[group] % folds
