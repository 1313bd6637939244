"""Times to an event, some of them cut short, as outcomes that can be averaged.

Each case gets its pseudo-observation of the restricted mean: the Kaplan-Meier estimate plus the case's
influence on it. If follow-up ends for reasons that have nothing to do with the event, their mean in any
group of cases is that group's mean time up to the limit. With no time cut short, they are the times.
"""

import numpy as np

_FEWEST_IN_AN_ARM = 30
_LEAST_FOLLOWED = 0.1  # the share still under follow-up at the default limit


def restricted_times(
    time: np.ndarray, event: np.ndarray, arm: np.ndarray, limit: float | None
) -> tuple[np.ndarray, float]:
    """(n,) pseudo-observations of min(time, limit), and the limit. Follow-up may differ between arms."""
    if np.unique(arm, return_counts=True)[1].min() < _FEWEST_IN_AN_ARM:
        arm = np.zeros_like(arm)
    arms = [np.flatnonzero(arm == a) for a in np.unique(arm)]
    if limit is None:
        limit = min(float(time.max()), *(_followed_until(time[cases], event[cases]) for cases in arms))
    values = np.empty(len(time))
    for cases in arms:
        values[cases] = _pseudo_observations(np.minimum(time[cases], limit), event[cases], limit)
    return values, limit


def _risk_sets(time: np.ndarray, event: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The distinct times, each case's position among them, and at each the cases at risk and the events."""
    times, at, counts = np.unique(time, return_inverse=True, return_counts=True)
    return times, at, counts[::-1].cumsum()[::-1], np.bincount(at, event)


def _followed_until(time: np.ndarray, event: np.ndarray) -> float:
    times, _, at_risk, lost = _risk_sets(time, ~event)
    thin = np.cumprod(1 - lost / at_risk) < _LEAST_FOLLOWED
    return float(times[thin.argmax()]) if thin.any() else np.inf


def _pseudo_observations(time: np.ndarray, event: np.ndarray, limit: float) -> np.ndarray:
    times, at, at_risk, events = _risk_sets(time, event)
    hazard = events / at_risk
    area_after = (np.cumprod(1 - hazard) * np.diff(times, append=limit))[::-1].cumsum()[::-1]
    leverage = len(time) * area_after / np.maximum(at_risk - events, 1)
    return times[0] + area_after[0] - event * leverage[at] + np.cumsum(hazard * leverage)[at]
