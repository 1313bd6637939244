"""The units of a log that are independent of each other: clusters, or else cases with their copies."""

import numpy as np

from tailorplan.data.episodes import Episodes

_FEWEST_CASES = 20
_OVER_CHANCE = 3


def independent_units(episodes: Episodes) -> np.ndarray:
    """(n,) each episode's unit, as a code from 0."""
    original, groups = _originals(episodes), episodes.groups
    if (groups == groups[original]).all():
        return groups
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(groups), bool), (groups, groups[original])), (groups.max() + 1,) * 2)
    return csgraph.connected_components(links, directed=False)[1][groups]


def _originals(episodes: Episodes) -> np.ndarray:
    """(n,) the first episode of which each is a copy, or else itself.

    Equal episodes are copies only where chance cannot have made them so, as it does in a discrete log.
    """
    rng = np.random.default_rng(0)

    def keys(*columns: np.ndarray) -> np.ndarray:
        """A random number for each distinct row, so that sums of them tell sets of rows apart."""
        table = np.ascontiguousarray(np.column_stack([np.zeros(len(columns[0])), *columns]) + 0.0)
        codes = np.unique(table.view(f"V{table[0].nbytes}")[:, 0], return_inverse=True)[1]
        return rng.integers(2**64, size=codes.max() + 1, dtype=np.uint64)[codes]

    start = keys(episodes.contexts, episodes.measurements[episodes.first])
    actions, results = (
        np.add.reduceat(keys(episodes.step, *columns), episodes.first)
        for columns in ([episodes.action], [episodes.state, episodes.raw_reward])
    )
    _, first, kind, counts = np.unique(start + actions + results, True, True, True)
    copied = np.zeros(len(first), bool)
    if _FEWEST_CASES <= len(first) < len(episodes):
        copied = _identified(start[first], (actions + results)[first], counts)
        if episodes.completion is None:  # all that were censored alike have one return
            copied |= _identified(episodes.returns[first], (start + actions)[first], counts)
    return np.where(copied[kind], first[kind], np.arange(len(episodes)))


def _identified(mark: np.ndarray, rest: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(k,) the distinct episodes, each found `counts` times, that `mark` tells from all others.

    Cases that share a mark by chance mostly differ in the `rest`, so those that do differ say how many
    would tie in everything. Unless far more do, and most marks are a case's own, none is identified.
    """

    def pairs(sizes: np.ndarray) -> float:
        return float(sizes @ (sizes - 1.0))

    by_mark, by_rest = (np.unique(part, return_inverse=True)[1] for part in (mark, rest))
    own, tied, alike = np.bincount(by_mark)[by_mark] == 1, pairs(counts), pairs(np.bincount(by_rest, counts))
    odds = alike / max(pairs(counts.sum(keepdims=True)) - alike, 1)
    by_chance = (pairs(np.bincount(by_mark, counts)) - tied) * odds
    return own & (own.mean() > 0.5) & (tied > _OVER_CHANCE * by_chance)
