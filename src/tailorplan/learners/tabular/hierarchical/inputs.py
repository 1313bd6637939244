"""Contexts on a common scale, whatever their units and skew."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tailorplan._runtime.compiling import kernel
from tailorplan.data.encoding import FEWEST_CASES
from tailorplan.data.ranges import Tails
from tailorplan.data.tags import saveable

KNOTS = 17
_SKEWED = 0.7
_HEAVY = 5.0
_MOST_ROWS = 50_000


@saveable("pooled-inputs")
@dataclass(frozen=True, eq=False)
class Inputs:
    """Each input is a piecewise linear function of one context column, flat beyond the outer knots.

    Every column that varies is standardised. A skewed or heavy-tailed one also enters by its normal
    scores, and the prior on each input's relevance chooses between the two. No knot is one case's value.
    """

    column: np.ndarray  # (k,)
    knots: np.ndarray  # (k, KNOTS) rising; the last may repeat
    levels: np.ndarray  # (k, KNOTS)

    @classmethod
    def fit(cls, contexts: np.ndarray, columns: np.ndarray) -> "Inputs":
        """The inputs for these `columns`."""
        contexts = contexts if len(columns) == contexts.shape[1] else contexts[:, columns]
        scores = np.linspace(-2.8, 2.8, KNOTS)
        shares = np.array([NormalDist().cdf(score) for score in scores])
        inputs = []
        for j, (low, high) in enumerate(Tails.of(contexts, contexts).range().T):
            values = contexts[:, j].clip(low, high)
            if len(values) == 0 or (least := values.min()) == (most := values.max()):
                continue
            unit = (values - low) / (high - low)
            plain = (unit - unit.mean()) / unit.std()
            distinct, which = np.unique(_shared_quantiles(values[:_MOST_ROWS], shares), return_inverse=True)
            # Up to a quarter of the range beyond what was seen, a trend may go on.
            ends = np.array([-0.25, 1.25] if len(distinct) > 2 else [0.0, 1.0])
            # A rare yes or no would otherwise get a far wider prior than a common one.
            spread = unit.std() if len(distinct) > 2 else max(unit.std(), 0.25)
            inputs.append((j, low + ends * (high - low), (ends - unit.mean()) / spread))
            squares = plain * plain
            varied = len(distinct) > 1 and ((least < values) & (values < most)).any()
            if varied and (abs(np.mean(squares * plain)) > _SKEWED or np.mean(squares**2) > _HEAVY):
                levels = np.bincount(which, scores) / np.bincount(which)
                normal = np.interp(values, distinct, levels)
                inputs.append((j, distinct, (levels - normal.mean()) / normal.std()))
        knots, levels = np.empty((2, len(inputs), KNOTS))
        for i, (_, at, level) in enumerate(inputs):
            knots[i], levels[i] = (a.take(np.arange(KNOTS), mode="clip") for a in (at, level))
        return cls(columns[[j for j, _, _ in inputs]], knots, levels)

    def __len__(self) -> int:
        return len(self.column) + 1

    def __call__(self, contexts: np.ndarray) -> np.ndarray:
        """(1 + k, n) float32, the constant first."""
        return _interpolate(
            np.ascontiguousarray(contexts.T[self.column], np.float64), self.knots, self.levels
        )


def _shared_quantiles(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each is the mean of a few cases' values that are next to each other in order."""
    runs = np.lib.stride_tricks.sliding_window_view(np.sort(values), min(FEWEST_CASES, len(values)))
    return runs[(shares * len(runs)).astype(int)].mean(1)


@kernel
def _interpolate(columns: np.ndarray, knots: np.ndarray, levels: np.ndarray) -> np.ndarray:
    inputs = np.ones((len(columns) + 1, columns.shape[1]), np.float32)
    for j in range(len(columns)):
        out = inputs[j + 1]
        out[:] = levels[j, 0]
        for k in range(knots.shape[1] - 1):
            low, width, rise = knots[j, k], knots[j, k + 1] - knots[j, k], levels[j, k + 1] - levels[j, k]
            if width > 0:
                steep = 1 / width
                for i in range(columns.shape[1]):
                    out[i] += rise * min(max((columns[j, i] - low) * steep, 0.0), 1.0)
    return inputs
