"""The stable names under which a policy file holds its parts."""

from collections.abc import Callable
from typing import TypeVar

UNSAVED = {"saved": False}
"""Metadata for a dataclass field that stays out of the file. It needs a default."""

CLASSES: dict[str, type] = {}
TAGS: dict[type, str] = {}
T = TypeVar("T")


def saveable(tag: str) -> Callable[[type[T]], type[T]]:
    """Let a dataclass be saved. The tag and the field names are part of the file format.

    Fields hold arrays of numbers, scalars, tuples, dicts and other saveable dataclasses. A class that
    holds anything else defines `to_saved(self, **options) -> dict` and the class method
    `from_saved(fields, **options)`, which get the options of `archive.write` and `archive.read`.
    """

    def register(cls: type[T]) -> type[T]:
        CLASSES[tag], TAGS[cls] = cls, tag
        return cls

    return register
