"""The one exception that users see, and checks on plain arguments."""

from numbers import Integral


class InputError(ValueError):
    """Bad input. The message says where it is, what was found and what to do."""


def whole_number(value: object, name: str, lowest: int = 0) -> int:
    """Return the argument `name` as an int, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < lowest:
        raise InputError(f"`{name}` must be a whole number of at least {lowest}, found {value!r}.")
    return int(value)
