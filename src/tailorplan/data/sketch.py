"""Notice a log's episodes under other ids, in another order or with fewer digits.

Each episode's rounded content is hashed into one of a few buckets, and only the buckets' counts are kept.
Two independent samples differ in those counts by chance. A sample that shares episodes with the first
differs by less, which Pearson's statistic shows in its lower tail. That holds for discrete data too, where
equal contents are no evidence by themselves.
"""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.fingerprints import hashed, mix, times_of
from tailorplan.data.ranges import Tails
from tailorplan.data.tags import saveable

_LEVEL = 1e-5
_LEVEL_OF_EQUALITY = 1e-2  # higher, since a log with just the same rows has nothing new to tell
_GRAINS = (10, 1, 0.1, 0.001)  # times each column's unit
_CONTEXTS, _MEASUREMENTS = 6, 2  # more columns would only give rounding more chances to change a hash
_FEWEST_BUCKETS = 64
_BLOCK = 50_000  # episodes that are hashed at a time


@saveable("sketch")
@dataclass(frozen=True, eq=False)
class Sketch:
    contexts: np.ndarray  # the positions of the features that are hashed
    measurements: np.ndarray
    cells: np.ndarray  # (3, c) the unit, lowest and highest value of each of them, and last of the reward
    counts: np.ndarray  # (grains, 3, buckets) by the context alone, with one of its rows, and with all

    @classmethod
    def of(cls, episodes: Episodes, timed: bool) -> "Sketch":
        contexts = _most_varied(episodes.contexts, _CONTEXTS)
        measurements = _most_varied(episodes.measurements, _MEASUREMENTS)
        fixed, changing = _columns(episodes, contexts, measurements)
        tails = (Tails.of(fixed, fixed), Tails.of_rows(episodes, changing))
        cells = np.hstack([np.vstack([part.unit, part.range()]) for part in tails])
        hashes = _hashes(episodes, contexts, measurements, cells, timed)
        counts = _counts(hashes, max(len(episodes) // 2, _FEWEST_BUCKETS))
        return cls(contexts, measurements, cells, counts.astype(np.min_scalar_type(counts.max())))

    def shared_with(self, episodes: Episodes, timed: bool, exact: int) -> int:
        """About how many of these episodes were sketched, given that `exact` of them match by fingerprint.

        The same cases may come back with new rows. Where rows are discrete, and have no times to tell
        them apart, many cases then repeat theirs by chance, and only a larger number counts.
        """
        hashes = _hashes(episodes, self.contexts, self.measurements, self.cells, timed)
        counts = _counts(hashes, self.counts.shape[-1])
        if np.array_equal(counts, self.counts):
            same_cases, _, same_rows = (_log_chance(each, each) for each in counts[-1])
            if same_rows - same_cases < np.log(_LEVEL_OF_EQUALITY):
                return len(episodes)
        shares = np.array([list(map(overlap, *grain)) for grain in zip(self.counts, counts, strict=True)])
        cases, found = shares[:, :1] * (not timed), shares[:, 1:]
        repeats = np.array([[_chance_of_repeating(rows) for rows in grain[1:]] for grain in hashes])
        sizes = np.array([self.counts[0, 0].sum(), len(episodes)])
        if exact > min(cases.max() * sizes.mean(), sizes.min()) * repeats[-1, 0]:
            return exact
        return round(min((found * (found > cases * repeats)).max() * sizes.mean(), sizes.min()))


def overlap(first: np.ndarray, second: np.ndarray) -> float:
    """About what share of two samples' items are in both, from their counts; 0 if chance explains it."""
    from scipy.special import gammainc

    a, b = np.stack([first, second])[:, (first > 0) | (second > 0)].astype(float)
    both, n, m = a + b, a.sum(), b.sum()
    total, gaps = n + m, (a / n - b / m) ** 2
    if total < 4:
        return 0.0
    mean, variance = pearson_moments(both, np.array([n, m]))
    if variance < 1e-9:
        return 0.0
    tail = gammainc(mean**2 / variance, n * m * (gaps / both).sum() * mean / variance)
    # With few buckets the statistic is far from continuous, and equal counts are not that rare.
    if max(tail, np.exp(_log_chance(a, b))) > _LEVEL:
        return 0.0
    expected = (1 / n + 1 / m) * (1 - both @ (both - 1) / (total * (total - 1)))
    return float(max(1 - gaps.sum() / expected, 2 / total))


def pearson_moments(rows: np.ndarray, columns: np.ndarray) -> tuple[float, float]:
    """The exact mean and variance of Pearson's statistic in a table with these margins (Haldane, Dawson)."""
    total, sizes = rows.sum(), np.array([len(rows), len(columns)])
    free = (sizes - 1) * (total - sizes) / (total - 1)
    uneven = (total * np.array([(1 / rows).sum(), (1 / columns).sum()]) - sizes**2) / (total - 2)
    variance = 2 * total / (total - 3) * (free - uneven).prod() + total**2 / (total - 1) * uneven.prod()
    return (sizes - 1).prod() * total / (total - 1), variance


def _log_chance(first: np.ndarray, second: np.ndarray) -> float:
    """The log probability of just these counts, if their items were split into two samples at random."""
    from scipy.special import gammaln

    counts = np.stack([first + second, first, second])
    return float((gammaln(counts + 1).sum(1) - gammaln(counts.sum(1) + 1)) @ [1, -1, -1])


def _most_varied(values: np.ndarray, count: int) -> np.ndarray:
    sample = np.sort(values[:: len(values) // 256 + 1], axis=0)
    return np.argsort(-(np.diff(sample, axis=0) > 0).sum(0), kind="stable")[:count]


def _columns(episodes: Episodes, contexts: np.ndarray, measurements: np.ndarray) -> tuple[np.ndarray, ...]:
    return episodes.contexts[:, contexts], np.c_[episodes.measurements[:, measurements], episodes.reward]


def _hashes(
    episodes: Episodes, contexts: np.ndarray, measurements: np.ndarray, cells: np.ndarray, timed: bool
) -> np.ndarray:
    """(grains, 3, n) of each episode's context, of one of its rows, and of all of them.

    The one row is chosen by its time, so a log that covers other times often has the same one.
    """
    if len(episodes) > _BLOCK:
        blocks = np.array_split(np.arange(len(episodes)), len(episodes) // _BLOCK + 1)
        return np.dstack(
            [_hashes(episodes.take(each), contexts, measurements, cells, timed) for each in blocks]
        )
    fixed, changing = _columns(episodes, contexts, measurements)
    times, hashes = mix(times_of(episodes, timed)), []
    moves = hashed(times * timed, episodes.state, episodes.action)
    for grain in _GRAINS:
        context, rows = (
            hashed(start, *np.nan_to_num(np.rint(values.clip(low, high) / (unit * grain)), nan=0.5).T)
            for start, values, (unit, low, high) in zip(
                (np.zeros(len(episodes), np.uint64), moves),
                (fixed, changing),
                np.hsplit(cells, [fixed.shape[1]]),
                strict=True,
            )
        )
        lots = mix(context[episodes.case] + times)
        drawn = lots == np.minimum.reduceat(lots, episodes.first)[episodes.case]
        hashes.append([context, *np.add.reduceat([rows * drawn, mix(rows + times)], episodes.first, axis=1)])
    return np.array(hashes)


def _counts(hashes: np.ndarray, size: int) -> np.ndarray:
    def counted(keys: np.ndarray) -> np.ndarray:
        return np.bincount((mix(keys) % np.uint64(size)).astype(np.int64), minlength=size)

    return np.array([[counted(context + rows) for rows in (0, *own)] for context, *own in hashes])


def _chance_of_repeating(rows: np.ndarray) -> float:
    """A generous chance that a case's new rows equal its old: it is more like itself than like others."""
    counts = np.unique(rows, return_counts=True)[1]
    return float(counts @ (counts - 1) / max(len(rows) * (len(rows) - 1), 1)) ** 0.25
