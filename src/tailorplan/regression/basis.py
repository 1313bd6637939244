"""The regressor's terms: products of up to three ramps, each a clipped and shifted copy of one input."""

from dataclasses import dataclass

import numpy as np

from tailorplan._runtime.compiling import kernel
from tailorplan.data.sampling import scattered

ORDER = 3
_KNOTS = (0.06, 0.2, 0.35, 0.5, 0.65, 0.8, 0.94)
_ATOM = 0.02  # the share of rows at which a value is a case of its own
_SAMPLE = 2048
_BLOCK = 512


@dataclass(frozen=True, eq=False)
class Ramps:
    """Ramp r is `(clip(x[source[r]], low, high) - anchor) * scale`. Ramp 0 is the constant 1.

    One form covers straight lines, hinges, steps and indicators, and none grows far beyond the data.
    """

    source: np.ndarray  # (R,)
    shape: np.ndarray  # (R, 4) float32: low, high, anchor, scale
    share: np.ndarray  # (R,) its prior probability among its input's ramps
    plainest: np.ndarray  # (R,) bool: a line or an indicator
    probe: np.ndarray  # (R,) bool: tried on every input, and not only on those already in use

    @classmethod
    def of(cls, columns: np.ndarray, linear: np.ndarray, rare: np.ndarray | None = None) -> "Ramps":
        """For inputs (f, n). Those marked `linear` (f,) enter only as they are.

        rare: the rows of a rare event, among which half of the knots are then placed.
        """
        sample = np.sort(columns[:, scattered(columns.shape[1], _SAMPLE)], axis=1)
        lows, highs, means = columns.min(1), columns.max(1), sample.mean(1)
        spreads = np.maximum(sample.std(1, dtype=float).astype(sample.dtype), (highs - lows) / 50)
        placed = sample
        if rare is not None:
            placed = np.sort(np.hstack([sample, columns[:, np.resize(rare, sample.shape[1])]]), axis=1)
        knots = placed[:, (np.array(_KNOTS) * placed.shape[1]).astype(int)]
        rows: list[tuple] = [(0, 1, 1, 0, 1, 1, False, False)]
        for j in np.flatnonzero(highs > lows).tolist():
            if linear[j]:
                rows.append((j, -np.inf, np.inf, 0, 1 / spreads[j], 1, True, True))
            else:
                ramps = _ramps(sample[j], lows[j], highs[j], means[j], spreads[j], knots[j])
                rows += [(j, *ramp) for ramp in ramps]
        table = np.array(rows, float)
        source, shape = table[:, 0].astype(np.int64), table[:, 1:5].astype(np.float32)
        return cls(source, shape, table[:, 5], table[:, 6] > 0, table[:, 7] > 0)

    def design(self, columns: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """(p, n) the values of terms (p, ORDER), which list their ramps."""
        return term_values(columns, self.source[terms], self.shape[terms])


def _ramps(
    sample: np.ndarray, low: float, high: float, mean: float, spread: float, knots: np.ndarray
) -> list:
    """One input's ramps. Knots are rounded, so that a saved model holds no case's own value."""
    above, below = np.searchsorted(sample, low, "right"), np.searchsorted(sample, high)
    if above >= below:  # it has two values
        return [
            (low, high, low, 1 / (high - low), 0.7, True, True),
            (low, high, high, 1 / (low - high), 0.3, False, False),
        ]
    unit = 2.0 ** np.round(np.log2(spread))
    floor, ceiling = np.floor(low / unit) * unit, np.ceil(high / unit) * unit
    knots, centre = np.round(knots / unit * 16) * unit / 16, np.round(mean / unit * 16) * unit / 16
    inner = sorted({knot for knot in knots.tolist() if low < knot < high})
    ramps: list[tuple] = [(floor, ceiling, centre, 1 / spread, 0.5, True, True)]
    for knot in inner:
        probe, share = knot == inner[len(inner) // 2], 0.2 / len(inner)
        ramps += [
            (knot, ceiling, knot, 1 / spread, share, False, probe),
            (floor, knot, knot, 1 / spread, share, False, False),
        ]
    ramps += [
        (knot - unit / 16, knot + unit / 16, knot - unit / 16, 8 / unit, 0.06 / len(inner), False, False)
        for knot in inner
    ]
    if knots[1] < knots[-2]:
        ramps.append((knots[1], knots[-2], centre, 1 / spread, 0.05, False, False))
        ramps.append((knots[0], knots[-1], centre, 1 / spread, 0.05, False, False))
    for count, start in ((above, low), (len(sample) - below, high - unit / 64)):
        if count >= max(_ATOM * len(sample), 5):
            end = start + unit / 64
            ramps += [(start, end, anchor, 64 / unit, 0.1, False, anchor == start) for anchor in (start, end)]
    return ramps


@kernel
def _multiply(columns: np.ndarray, source: np.ndarray, shape: np.ndarray, out: np.ndarray) -> None:
    """Multiply `out` (n,) by one term of the first n rows."""
    for k in range(len(source)):
        low, high, anchor, scale = shape[k, 0], shape[k, 1], shape[k, 2], shape[k, 3]
        if low < high:
            column = columns[source[k]]
            for i in range(len(out)):
                value = column[i] if column[i] > low else low
                out[i] *= ((value if value < high else high) - anchor) * scale


@kernel
def term_values(columns: np.ndarray, source: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """(p, n) for inputs (f, n)."""
    out = np.empty((len(source), columns.shape[1]), np.float32)
    for t in range(len(source)):
        out[t] = 1
        _multiply(columns, source[t], shape[t], out[t])
    return out


@kernel
def combine(x: np.ndarray, source: np.ndarray, shape: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """(n,) the weighted sum of terms, for rows x (n, f) in any layout."""
    out, term = np.zeros(len(x)), np.empty(_BLOCK, np.float32)
    columns, used = np.empty((x.shape[1], _BLOCK), np.float32), np.zeros(x.shape[1], np.bool_)
    for j in source.ravel():
        used[j] = True
    for first in range(0, len(x), _BLOCK):
        size = min(_BLOCK, len(x) - first)
        for j in range(len(used)):
            for i in range(size * used[j]):
                columns[j, i] = x[first + i, j]
        total = out[first : first + size]
        for t in range(len(source)):
            term[:] = coefficients[t]
            _multiply(columns, source[t], shape[t], term[:size])
            for i in range(size):
                total[i] += term[i]
    return out
