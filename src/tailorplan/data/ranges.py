"""Where a column's values lie, told so that no one case's value can be read from it."""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.encoding import FEWEST_CASES
from tailorplan.data.episodes import Episodes

_OUTER, _INNER = FEWEST_CASES, 50  # the ranks, from each end, of the two cases that describe a tail
_FEWEST = 10  # cases from which to tell what is far outside


@dataclass(frozen=True, eq=False)
class Tails:
    """Each of c columns' two tails, by order statistics. The four most extreme cases have no say."""

    outer: np.ndarray  # (2, c) low and high
    inner: np.ndarray  # (2, c)
    cases: np.ndarray  # (c,) how many have a value

    @classmethod
    def of(cls, lowest: np.ndarray, highest: np.ndarray) -> "Tails":
        """From each case's lowest and highest values (n, c), with NaN where it has none."""
        ends = np.array([[_ranked(column) for column in side.T] for side in (lowest, -highest)])
        ends = ends.reshape(2, -1, 2) * [[[1]], [[-1]]]
        return cls(ends[..., 0], ends[..., 1], (~np.isnan(lowest)).sum(0))

    @classmethod
    def of_rows(cls, episodes: Episodes, values: np.ndarray) -> "Tails":
        """From columns (m, c) that change from row to row."""
        return cls.of(np.fmin.reduceat(values, episodes.first), np.fmax.reduceat(values, episodes.first))

    @property
    def unit(self) -> np.ndarray:
        """(c,) a power of ten, from a hundredth to a tenth of the spread."""
        spread = np.abs(self.outer[1] - self.outer[0])
        size = np.where(spread > 0, spread, 10 * np.abs(self.outer[0]))
        return 10.0 ** (np.floor(np.log10(np.where(size > 0, size, 1))) - 1)

    def range(self) -> np.ndarray:
        """(2, c) about the lowest and highest values.

        In an exponential tail, the extreme lies about as far beyond the outer case as that beyond the inner.
        """
        return self._rounded(2 * self.outer - self.inner)

    def means(self, values: np.ndarray) -> np.ndarray:
        """(c,) about the means of the columns (m, c) inside `range`; NaN for one that few cases have."""
        means = np.nansum(values.clip(*self.range()), 0) / (~np.isnan(values)).sum(0).clip(1)
        return np.where(self.cases < _FEWEST, np.nan, np.round(means / self.unit) * self.unit)

    def fences(self) -> np.ndarray:
        """(2, c) beyond these a value is far outside: by half the spread, or more if the tail is long."""
        (low, high), tails = self.outer, np.abs(self.outer - self.inner)
        half = np.where(high > low, (high - low) / 2, np.maximum(np.abs(low), 1))
        fences = self.outer + np.maximum(half, 4 * tails) * [[-1], [1]]
        # A column that keeps well above zero is also judged by ratios, since a change of units is one.
        above = (low > 0) & (4 * low > high - low)
        ratio = np.divide(low, self.inner[0], out=np.ones_like(low), where=above)
        fences[0] = np.where(above, np.maximum(fences[0], low * np.minimum(ratio**4, 0.5)), fences[0])
        return np.where(self.cases < _FEWEST, [[-np.inf], [np.inf]], self._rounded(fences))

    def _rounded(self, bounds: np.ndarray) -> np.ndarray:
        return (
            np.stack([np.floor(bounds[0] / self.unit - 0.1), np.ceil(bounds[1] / self.unit + 0.1)])
            * self.unit
        )


def envelope(values: np.ndarray, case: np.ndarray) -> tuple[float, float]:
    """Bounds on all of `values` (m,), which belong to the cases `case` (m,).

    An extreme that several cases share is exact. Any other is rounded outward, to an eighth or a quarter
    of the spread.
    """
    if not len(values):
        return 0.0, 0.0
    unit = 2.0 ** (np.frexp(np.ptp(values) or abs(values[0]))[1] - 3)
    low, high = (
        end if len(np.unique(case[values == end])) >= FEWEST_CASES else outward(end / unit) * unit
        for end, outward in ((values.min(), np.floor), (values.max(), np.ceil))
    )
    return float(low), float(high)


def _ranked(column: np.ndarray) -> np.ndarray:
    """The outer and inner values of the lower tail. Among few cases, both move toward the middle."""
    known = column[~np.isnan(column)]
    if not len(known):
        return np.full(2, np.nan)
    ranks = np.minimum([_OUTER - 1, _INNER - 1], [(len(known) + 1) // 4, len(known) // 2])
    return np.partition(known, ranks)[ranks]
