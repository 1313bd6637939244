"""Find the groups of cases that all got their action at once, as a chain's stores get the week's price."""

import numpy as np

_LEVEL = 0.01
_FEWEST_CHANGES = 5, 0.05  # as a count for each stage, and as a share of the groups
_MOST_ACTIONS = 8


def shares_actions(group: np.ndarray, action: np.ndarray, stage: np.ndarray) -> bool:
    """Whether the actions (m,) of a stage keep changing from one `group` (m,) to the next, beyond chance.

    A rule on a number changes them at a few thresholds only, and leaves the cases independent.
    """
    from scipy.special import chdtrc

    cells, cell = np.unique(stage * (group.max(initial=0) + 1) + group, return_inverse=True)
    fewest = _FEWEST_CHANGES[0] * len(np.unique(stage))
    if not 2 * fewest <= len(cells) <= len(group) / 2:
        return False
    kind = np.argsort(-np.bincount(action), kind="stable").argsort()[action].clip(max=_MOST_ACTIONS - 1)
    counts = np.bincount(cell * _MOST_ACTIONS + kind, None, len(cells) * _MOST_ACTIONS).reshape(
        len(cells), -1
    )
    alike = np.diff(cells // (group.max() + 1)) == 0
    pairs = np.stack([counts[:-1][alike], counts[1:][alike]])
    due = pairs.sum(0) * pairs.sum(2, keepdims=True) / pairs.sum((0, 2))[:, None]
    squares, freedoms = (
        ((pairs - due) ** 2 / due.clip(1e-9)).sum((0, 2)),
        np.count_nonzero(due[0], axis=1) - 1,
    )
    changes = np.sum(chdtrc(freedoms.clip(1), squares) < _LEVEL)
    return bool(changes >= max(fewest, _FEWEST_CHANGES[1] * alike.sum()))
