"""Intervals and shares as text, with the digits that they can bear."""

import math

from tailorplan.off_policy.intervals import Interval


def cells(each: Interval, like: Interval | None = None) -> tuple[str, str]:
    """The estimate and the interval, with the places that give two digits to its half-width, or `like`'s."""
    if not each.known:
        return "unknown", "cannot tell"
    if is_nothing(each):
        return "0", "0 to 0"
    like = like if like is not None and like.known and not is_nothing(like) else each
    half = (like.high - like.low) / 2
    places = max(1 - math.floor(math.log10(max(half, 1e-300))), 0)
    if like.low * like.high > 0:  # a bound that is clear of zero should not be rounded to it
        nearest = min(abs(like.low), abs(like.high))
        places += sum(round(nearest, places + more) == 0 for more in range(2))
    form = f"z,.{places}f" if places <= 6 and half > 1e-5 * abs(each.value) else "z.3g"
    value, low, high = (format(bound, form) for bound in (each.value, each.low, each.high))
    return value, f"{low} to {high}"


def ranged(each: Interval, label: str = "95% interval ") -> str:
    value, bounds = cells(each)
    return f"{value} ({label}{bounds})" if each.known else bounds


def share(part: float) -> str:
    return "under 1%" if 0 < part < 0.005 else f"{part:.0%}"


def is_nothing(each: Interval) -> bool:
    """Whether it is zero but for rounding error."""
    return 1e3 * abs(each.value) <= each.high - each.low < 1e-6
