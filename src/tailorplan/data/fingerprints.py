"""A hash of each training episode's id and content, which finds even one exact copy in another log."""

import numpy as np

from tailorplan.data.episodes import Episodes

_LEVEL = 1e-3
_LOOKUPS = 6_000_000


def fingerprints_of(episodes: Episodes, timed: bool) -> np.ndarray:
    """(n,) uint32, sorted. With `timed`, the rows' times are part of the content."""
    return np.sort(_fingerprint(hashed_ids(episodes.ids), _contents(episodes, timed)[episodes.last]))


def exact_copies(fingerprints: np.ndarray, episodes: Episodes, timed: bool) -> int:
    """About how many of these episodes have a fingerprint, whole or as far as they had got; else 0.

    Matches count only above the rate of chance, which is what the same contents get under each other's
    ids: random ones; their neighbours', in case both logs were numbered in sorted order; and those of cases
    with the same context, in case the same cases came back with new rows.
    """
    names, contents, n = hashed_ids(episodes.ids), _contents(episodes, timed), len(episodes)

    def matches(donors: np.ndarray, counted: np.ndarray | bool = True) -> int:
        prints = _fingerprint(names[donors][episodes.case], contents)
        found = fingerprints.take(np.searchsorted(fingerprints, prints), mode="clip") == prints
        return int(((np.bincount(episodes.case[found], minlength=n) > 0) & counted).sum())

    own = np.arange(n)
    if n < 2 or not (found := matches(own)):
        return 0
    from scipy.special import bdtrc

    rng, context = np.random.default_rng(0), _contexts(episodes)
    tries = int(np.clip(_LOOKUPS // len(contents), 3, min(max(n - 1, 3), 1000)))
    anyone = sum(matches(np.roll(own, shift)) for shift in rng.integers(1, n, tries))
    order = np.lexsort((rng.random(n), context))
    alike = (np.roll(order, shift)[order.argsort()] for shift in (1, -1, 2, -2))
    chance = max(
        (anyone + 0.5) / (tries + 0.5 / n),
        (matches(np.roll(own, 1)) + matches(np.roll(own, -1))) / 2,
        sum(matches(donors, (context[donors] == context) & (donors != own)) for donors in alike) / 4,
    )
    beyond = bdtrc(found - 1, n, chance / n) < _LEVEL and found > 1.1 * chance
    return int(np.ceil((found - chance) / (1 - chance / n) - 0.01)) if beyond else 0


def hashed(start: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Mix columns of numbers into the hashes `start`. Single precision survives a trip through a file."""
    for column in columns:
        with np.errstate(over="ignore"):
            start = mix(start + (column.astype(np.float32) + np.float32(0)).view(np.uint32))
    return start


def mix(x: np.ndarray) -> np.ndarray:
    """One round of SplitMix64. It is part of the file format."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def times_of(episodes: Episodes, timed: bool) -> np.ndarray:
    """(m,) uint64 what tells a case's rows apart: their times if `timed`, or else their steps."""
    if timed and episodes.when is not None:
        return episodes.when.astype(np.float64).view(np.uint64)
    return episodes.step.astype(np.uint64)


def hashed_ids(ids: np.ndarray) -> np.ndarray:
    """(n,) hashes of the ids as text, since 7 in one file may be read as '7' from another."""
    text = ids.astype(str)
    letters = text.view(np.uint32).reshape(len(text), text.itemsize // 4)
    names = np.zeros(len(text), np.uint64)
    for column in letters.T[: np.char.str_len(text).max(initial=0)]:
        names = np.where(column > 0, mix(names + column), names)
    return names


def _contexts(episodes: Episodes) -> np.ndarray:
    return hashed(np.zeros(len(episodes), np.uint64), *episodes.contexts.T)


def _contents(episodes: Episodes, timed: bool) -> np.ndarray:
    """(m,) hashes of each episode up to and including each row."""
    by_row = _contexts(episodes)[episodes.case]
    by_row = hashed(by_row, episodes.step, episodes.state, episodes.action, episodes.reward)
    if timed:
        by_row = mix(by_row + times_of(episodes, timed))
    return episodes.before(by_row) + by_row


def _fingerprint(names: np.ndarray, contents: np.ndarray) -> np.ndarray:
    return mix(names + contents).astype(np.uint32)
