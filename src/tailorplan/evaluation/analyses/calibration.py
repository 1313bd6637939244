"""Do the model's held-out predictions come true?"""

from dataclasses import dataclass

import numpy as np

_BINS = 10


@dataclass(frozen=True)
class Calibration:
    """Rows in up to ten bins of rising prediction, with the means of each bin."""

    predicted: tuple[float, ...]
    observed: tuple[float, ...]
    margin: tuple[float, ...]  # two standard errors of the difference
    error: float  # the mean absolute difference, by rows


def calibration(predicted: np.ndarray, observed: np.ndarray) -> Calibration | None:
    """Compare two columns, leaving out rows whose outcome is NaN. None if no outcome varies."""
    known = ~np.isnan(observed)
    predicted, observed = predicted[known], observed[known]
    if not len(observed) or np.ptp(observed) == 0:
        return None
    edges = np.quantile(predicted, np.linspace(0, 1, min(_BINS, len(observed) // 30 + 1) + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    rows = np.bincount(bins)
    forecast, outcome, square = (
        np.bincount(bins, column) / rows for column in (predicted, observed, (observed - predicted) ** 2)
    )
    margin = 2 * np.sqrt(np.maximum(square - (outcome - forecast) ** 2, 0) / rows)
    error = float(np.average(np.abs(outcome - forecast), weights=rows))
    return Calibration(tuple(forecast.tolist()), tuple(outcome.tolist()), tuple(margin.tolist()), error)
