"""Keep a few outliers from deciding a fit, without losing rare events that are real."""

from collections.abc import Sequence
from math import lgamma

import numpy as np

_MOST_OUTLYING = 0.02  # of the rows
_FAR = 10.0  # standard deviations of the other rows
_SHAPE = 0.5  # the prior's count of outliers in a typical group
_ODDS = 2.0  # three outliers in one of two equal groups reach this, and two do not
_MOST_FEATURES = 200


def clipped(
    y: np.ndarray, groupings: Sequence[np.ndarray], x: np.ndarray, row: np.ndarray | None = None
) -> np.ndarray:
    """Outcomes y (m,), with the outliers that nothing explains shared evenly among all rows.

    An outlier alone outweighs the variance of all ordinary ones. Where outliers keep to some of
    the groups, or to one side of a feature, they are real and stay. Otherwise they say nothing of which row
    is better: they are clipped, and their excess counts only in the mean. That of a single one is dropped,
    since nothing tells it from an entry error.

    Args:
        y: The outcomes. They come back as they are if none is an outlier.
        groupings: Codes (m,) from 0 that may explain outliers. The first is the action.
        x: Features (n, f) that may, within each action.
        row: (m,) each outcome's row of `x`, if they differ.
    """
    if not (outlying := _outlying(y)).any() or _are_the_outcome(outlying, y, groupings[0]):
        return y
    kept, low, high = y.copy(), y[~outlying].min(), y[~outlying].max()
    for side, bound in ((y > high, high), (y < low, low)):
        if side.any() and not _explained(side, groupings, x, slice(None) if row is None else row):
            kept[side] = bound
            kept += (y[side] - bound).sum() / len(y) * (side.sum() > 1)
        elif side.any():  # one may be an outlier even among the real ones
            second, first = np.flatnonzero(side)[np.abs(y[side] - bound).argsort()[-2:]]
            if abs(y[first] - bound) > _FAR * abs(y[second] - bound):
                kept[first] = kept[second]
    return kept


def _outlying(y: np.ndarray) -> np.ndarray:
    """(m,) the most outcomes of which each has a larger square than all the rest together."""
    if len(y) < 3:
        return np.zeros(len(y), bool)
    distance = np.abs(y - np.median(y))
    ranked = np.sort(distance)
    others = np.arange(len(y) - 1 - int(_MOST_OUTLYING * len(y)), len(y))
    rest = np.hypot.accumulate(ranked)[others - 1]
    # Where the rest never vary, as with a rare success, there is nothing else to learn from.
    gaps = (rest > 0) & (ranked[others] > rest * np.maximum(1, _FAR / np.sqrt(others)))
    return distance >= ranked[others[gaps.argmax()]] if gaps.any() else np.zeros(len(y), bool)


def _are_the_outcome(outlying: np.ndarray, y: np.ndarray, action: np.ndarray) -> bool:
    """Whether an action pays the same but for several rare events, as where purchases are net of costs."""
    usual = np.zeros(action.max() + 1)
    usual[action[~outlying]] = y[~outlying]
    steady = np.bincount(action, ~outlying & (y != usual[action])) == 0
    return bool(steady[action[outlying]].sum() > 1)


def _explained(
    event: np.ndarray, groupings: Sequence[np.ndarray], x: np.ndarray, row: np.ndarray | slice
) -> bool:
    if max(_log_bayes_factor(event, group) for group in groupings) > np.log(_ODDS):
        return True
    halves = (2 * groupings[0] + (column > column.mean())[row] for column in x.T[:_MOST_FEATURES])
    factors = [_log_bayes_factor(event, group) for group in halves]
    return bool(factors) and np.logaddexp.reduce(factors) > np.log(2 * _ODDS * len(factors))


def _log_bayes_factor(event: np.ndarray, group: np.ndarray) -> float:
    """Of a rate for each group, against one for all, given the number of events. It is 0 for one event."""
    share = np.bincount(group) / len(group)
    found = np.bincount(group[event], minlength=len(share))
    # Each group's share of the events has a Dirichlet prior around its share of the rows.
    strength = _SHAPE / (share @ share)
    own = zip(found[found > 0].tolist(), share[found > 0].tolist(), strict=True)
    gain = sum(lgamma(strength * p + k) - lgamma(strength * p) - k * np.log(p) for k, p in own)
    return float(gain + lgamma(strength) - lgamma(strength + event.sum()))
