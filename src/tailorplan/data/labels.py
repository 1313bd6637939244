"""How labels are sorted, matched and shown."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np

Label = bool | int | float | str

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_TRUTHS = {"true": True, "false": False}


def meaning(label: Any) -> Any:
    """What a label stands for, however a file spells it: '1.0' is 1 and 'TRUE' is True, but '007' is text."""
    if not isinstance(label, str):
        return label
    if number := _PLAIN_NUMBER.fullmatch(label := label.strip()):
        return float(label) if number[2] else int(label)
    return _TRUTHS.get(label.lower(), unicodedata.normalize("NFC", label))


def sort_key(label: Label) -> tuple:
    """Numbers by size, then text with its digits by size: 2, 10, 's2', 's10'."""
    if not isinstance(value := meaning(label), str):
        return 0, value, str(label)
    parts = re.split(r"([0-9]{1,18})", value.casefold())
    return 1, [int(part) if i % 2 else part for i, part in enumerate(parts)], label


class Finder:
    """Finds the positions of labels: as written if it can, and otherwise by their meaning."""

    def __init__(self, known: Iterable[Label]) -> None:
        self.known = tuple(known)
        self._exact: dict[Any, int] = {str(label): i for i, label in enumerate(self.known)}
        self._exact.update((label, i) for i, label in enumerate(self.known))
        self._meant = {meaning(label): i for i, label in reversed(list(enumerate(self.known)))}

    def __call__(self, labels: Iterable[Any]) -> np.ndarray:
        """Positions (n,); -1 for a label that is not known."""
        return np.array([self._position(label) for label in labels], np.int64)

    def _position(self, label: Any) -> int:
        if not isinstance(label, Label | np.generic):
            return -1
        found = self._exact.get(label)
        return self._exact.get(str(label), self._meant.get(meaning(label), -1)) if found is None else found

    def unknown(self, label: Any, what: str) -> str:
        """The message for a label that is not known."""
        return (
            f"unknown {what} {label!r}.{suggestion(label, self.known)} Known {what}s: {listed(self.known)}."
        )


def suggestion(label: Any, known: Iterable[Any]) -> str:
    """A sentence that offers the nearest known label, if any is near."""
    spellings = {str(other).casefold(): other for other in known}
    nearest = get_close_matches(str(label).casefold(), spellings, n=1, cutoff=0.5)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def listed(labels: Iterable[Any], most: int = 12) -> str:
    """Labels for a message, cut short where there are many."""
    shown = [repr(label) for label in labels]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
