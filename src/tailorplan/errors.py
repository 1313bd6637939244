"""The one exception that users see, and checks on plain arguments."""

from contextlib import suppress
from numbers import Integral, Real


class InputError(ValueError):
    """Bad input. The message says where it is, what was found and what to do.

    No file has been changed when it is raised. The command line prints the message and exits with 2.

    Examples:
        >>> import tailorplan as tp
        >>> try:
        ...     tp.read_log({"age": [61], "action": ["pill"], "reward": [1]}, "agee", episode=None)
        ... except tp.InputError as error:
        ...     print(str(error)[:51])
        The table has no column 'agee'. Did you mean 'age'?
    """


def whole_number(value: object, name: str, lowest: int = 0) -> int:
    """Return the argument `name` as an int, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < lowest:
        raise InputError(f"`{name}` must be a whole number of at least {lowest}, found {value!r}.")
    return int(value)


def as_float(value: object) -> float:
    """An argument as a float; NaN if it is no number, or one that a float cannot hold."""
    with suppress(OverflowError):
        if isinstance(value, Real) and not isinstance(value, bool):
            return float(value)
    return float("nan")


def number_between(value: object, name: str, low: float, high: float, closed: bool = False) -> float:
    """Return the argument `name` as a float above `low` and below `high` (or equal to it, if `closed`)."""
    number = as_float(value)
    if not (low < number < high or (closed and number == high)):
        limit = "finite" if high == float("inf") else f"{'at most' if closed else 'below'} {high:g}"
        raise InputError(f"`{name}` must be a number above {low:g} and {limit}, found {value!r}.")
    return number


def one_of(value: object, name: str, choices: tuple[str, ...]) -> str:
    """Return the argument `name` if it is one of `choices`, or refuse it."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"`{name}` must be one of {', '.join(map(repr, choices))}; found {value!r}.")
    return value
