"""Columns on a common scale, whatever their units and skew."""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.ranges import Tails
from tailorplan.data.sampling import scattered
from tailorplan.data.tags import saveable

_SKEWED = 1.0
_MOST_ROWS = 20_000
_FAR = 8.0  # standard deviations


@saveable("scaling")
@dataclass(frozen=True, eq=False)
class Scaling:
    """Standardises each column but those of 0 and 1, after an inverse hyperbolic sine if it is skewed."""

    origin: np.ndarray  # (k,)
    knee: np.ndarray  # (k,) where the sine turns from a line to a logarithm; 0 for a column that is not bent
    centre: np.ndarray  # (k,)
    spread: np.ndarray  # (k,)

    @classmethod
    def learn(cls, x: np.ndarray, tails: Tails, bend: bool = True) -> "Scaling":
        """From rows (m, k) with NaN for gaps. The most extreme cases have no say, so none can be read."""
        known = (
            column[~np.isnan(column)] for column in x.T
        )  # a sample of all rows might hold only one value
        columns = zip(known, tails.range().T, strict=True)
        found = [
            _learn(each[scattered(len(each), _MOST_ROWS)], low, high, bend) for each, (low, high) in columns
        ]
        return cls(*np.array(found, float).reshape(-1, 4).T)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(m, k) float32; gaps stay NaN."""
        z, bent = x - self.origin, self.knee > 0
        if bent.any():
            z[:, bent] = np.arcsinh(z[:, bent] / self.knee[bent])
        z -= self.centre
        z /= self.spread
        return z.clip(-_FAR, _FAR, out=z).astype(np.float32)


def _learn(values: np.ndarray, low: float, high: float, bend: bool) -> tuple[float, float, float, float]:
    if np.isin(values, (0, 1)).all():
        return 0, 0, 0, 1
    values = values.clip(low, high)
    quartile, middle, upper = np.quantile(values, (0.25, 0.5, 0.75))
    width = 2.0 ** np.round(np.log2(upper - quartile or high - low))
    origin = 0.0 if 0 <= values.min() < 20 * width else float(np.round(middle / width) * width)
    shifted, knee = values - origin, 0.0
    if bend and abs(_skew(shifted)) > _SKEWED and len(np.unique(shifted[:500])) > 2:
        knees = width * 4.0 ** np.arange(1, -4, -1)
        knee = min(knees, key=lambda k: max(abs(_skew(np.arcsinh(shifted / k))), 0.1))
        shifted = np.arcsinh(shifted / knee)
    spread = float(f"{shifted.std() or width:.2g}")
    return origin, knee, np.round(shifted.mean() / spread, 2) * spread, spread


def _skew(values: np.ndarray) -> float:
    centred = values - values.mean()
    return float(np.mean(centred * centred * centred) / (centred.std() ** 3 or 1))
