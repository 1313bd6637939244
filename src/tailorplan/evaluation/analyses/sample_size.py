"""How much more data would settle it?"""

import numpy as np
from scipy.special import ndtri

from tailorplan.off_policy.intervals import Contrast
from tailorplan.off_policy.overlap import LEAST_EFFECTIVE, MOST_VIOLATED

_POWER = 0.8
_ENOUGH_EFFECTIVE = 30


def episodes_needed(gain: Contrast, among: np.ndarray, alpha: float) -> int | None:
    """The episodes in all at which a gain of the estimated size would show, to two digits.

    None if the gain is 0, or if the behaviour policy all but never does what the policy would.
    """
    rows, found, ours = gain.rows, gain.interval(among, alpha), gain.sides[0]
    value, variance, _ = gain.moments(among)
    z, growth = -ndtri(alpha / 2), 1.0
    error = (value - found.low if value > 0 else found.high - value) / z if found.known else np.sqrt(variance)
    if not found.known:
        overlap, inside = ours.overlap(among), among[rows.episodes.case]
        thin = overlap.effective[overlap.violated > MOST_VIOLATED]
        seldom = np.average(ours.scorer.suspect, weights=ours.weights.arriving * inside) > MOST_VIOLATED
        if seldom or not len(thin) or thin.max() >= LEAST_EFFECTIVE or not all(map(len, rows.stages)):
            return None
        growth = _ENOUGH_EFFECTIVE / max(thin.min(), 1)
    if not np.isfinite(error) or abs(value) <= max(1e-3 * error, 1000 * gain.rounding):
        return None
    needed = among.sum() * max(growth, ((z + ndtri(_POWER)) * error / value) ** 2)
    unit = 10 ** max(int(np.log10(needed)) - 1, 0)
    return int(np.ceil(needed / unit) * unit)
