"""The stable names under which a policy file holds its parts."""

from collections.abc import Callable
from typing import TypeVar

UNSAVED = {"saved": False}
"""Metadata for a dataclass field that stays out of the file. It needs a default."""

CLASSES: dict[str, type] = {}
TAGS: dict[type, str] = {}
SAVED_NAMES: dict[type, dict[str, str]] = {}
T = TypeVar("T")


def saveable(tag: str, **saved_names: str) -> Callable[[type[T]], type[T]]:
    """Let a dataclass be saved. The tag, the fields' saved names and their defaults are part of the format.

    Fields hold arrays of numbers, scalars, tuples, dicts and other saveable dataclasses. A class that
    holds anything else defines `to_saved(self, **options) -> dict` and the class method
    `from_saved(fields, **options)`, which get the options of `archive.write` and `archive.read`.
    A class may define `check_saved(self, schema)`, which `load` calls, to raise ValueError unless its
    arrays fit together.

    Args:
        tag: The class's name in the file.
        **saved_names: The name in the file of each field that the code calls otherwise.
    """

    def register(cls: type[T]) -> type[T]:
        CLASSES[tag], TAGS[cls], SAVED_NAMES[cls] = cls, tag, saved_names
        return cls

    return register
