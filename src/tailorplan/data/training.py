"""What a policy remembers of its training data: fingerprints and ranges, but no rows."""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.tags import saveable

_LEVEL = 1e-3
_LOOKUPS = 6_000_000


@saveable("training")
@dataclass(frozen=True, eq=False)
class Training:
    fingerprints: np.ndarray  # (n,) uint32, sorted: a hash of each episode's id and content together
    low: np.ndarray  # (d,) of each encoded feature
    high: np.ndarray  # (d,)
    mean: np.ndarray  # (d,)

    @classmethod
    def of(cls, episodes: Episodes) -> "Training":
        """From at least one episode."""
        whole = _contents(episodes)[episodes.last]
        low, high = episodes.contexts.min(0), episodes.contexts.max(0)
        # An extreme is some case's own value, so the range is rounded outward, by under a hundredth of it.
        unit = 10.0 ** (np.floor(np.log10(np.where(high > low, high - low, 1))) - 2)
        low, high = (
            np.minimum(np.floor(low / unit) * unit, low),
            np.maximum(np.ceil(high / unit) * unit, high),
        )
        return cls(np.sort(_fingerprint(_names(episodes), whole)), low, high, episodes.contexts.mean(0))

    def shared_with(self, episodes: Episodes) -> int:
        """About how many of these episodes were trained on, whole or as far as they had got; else 0.

        Matches count only above the rate of chance, which is what the same contents get under each
        other's ids: random ones, and their neighbours' in case both logs were numbered in sorted order.
        """
        names, contents, n = _names(episodes), _contents(episodes), len(episodes)

        def matches(shift: int) -> int:
            prints = _fingerprint(np.roll(names, shift)[episodes.case], contents)
            found = self.fingerprints.take(np.searchsorted(self.fingerprints, prints), mode="clip") == prints
            return len(np.unique(episodes.case[found]))

        if n < 2 or not (found := matches(0)):
            return 0
        from scipy.special import bdtrc

        tries = int(np.clip(_LOOKUPS // len(contents), 3, min(max(n - 1, 3), 1000)))
        shifts = np.random.default_rng(0).integers(1, n, tries)
        chance = max((sum(map(matches, shifts)) + 0.5) / (tries + 0.5 / n), (matches(1) + matches(-1)) / 2)
        beyond = bdtrc(found - 1, n, chance / n) < _LEVEL and found > 1.1 * chance
        return int(np.ceil((found - chance) / (1 - chance / n) - 0.01)) if beyond else 0


def _names(episodes: Episodes) -> np.ndarray:
    """(n,) hashes of the ids as text, since 7 in one file may be read as '7' from another."""
    text = episodes.ids.astype(str)
    letters = text.view(np.uint32).reshape(len(text), -1)
    names = np.zeros(len(text), np.uint64)
    for column in letters.T[: np.char.str_len(text).max()]:
        names = np.where(column > 0, _mix(names + column), names)
    return names


def _contents(episodes: Episodes) -> np.ndarray:
    """(m,) hashes of each episode up to and including each row."""
    by_case = np.zeros(len(episodes), np.uint64)
    for column in episodes.contexts.T:
        by_case = _mix(by_case + _bits(column))
    by_row = by_case[episodes.case]
    for column in (episodes.step, episodes.state, episodes.action, episodes.reward):
        by_row = _mix(by_row + _bits(column))
    return episodes.before(by_row) + by_row


def _bits(column: np.ndarray) -> np.ndarray:
    """Single precision, so that a trip through a file changes nothing."""
    with np.errstate(over="ignore"):
        return (column.astype(np.float32) + np.float32(0)).view(np.uint32)


def _fingerprint(names: np.ndarray, contents: np.ndarray) -> np.ndarray:
    return _mix(names + contents).astype(np.uint32)


def _mix(x: np.ndarray) -> np.ndarray:
    """One round of SplitMix64. It is part of the file format."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)
