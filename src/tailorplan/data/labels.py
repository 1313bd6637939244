"""How labels are sorted, matched and shown."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.data.precision import shortened

Label = bool | int | float | str

FORMULA = r"'*\s*[-=+@]"
"""How text starts that a spreadsheet would run. We write it after an apostrophe, and read it back without."""

INVISIBLE = "\ufeff\u200b\u200e\u200f\xad"
"""Characters of no width, which come with text that was pasted or joined. They are no part of a name."""

_GUARDED = re.compile("'" + FORMULA)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_ANY_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,99})(\.[0-9]*(e[-+]?[0-9]{1,2})?)?|\.[0-9]+)")
_BEFORE_UNIT = re.compile(r"(?<=[0-9]) (?=[a-z%])")
_TRUTHS = {"true": True, "false": False}
_TYPESET = str.maketrans("\u2018\u2019\u2010\u2013\u2014\u2212", "''----", INVISIBLE)
_LETTER_CODE = re.compile(r"[^\W\d]|(([^\W\d])\2)+")  # as grades, alleles and genotypes are


def meaning(label: Any) -> Any:
    """What a label stands for, however a file spells it: '1.0' is 1 and 'TRUE' is True, but '007' is text."""
    if not isinstance(label, str):
        return label
    if number := _PLAIN_NUMBER.fullmatch(label := label.strip()):
        return float(label) if number[2] else int(label)
    return _TRUTHS.get(label.lower(), unicodedata.normalize("NFC", label))


def whole(label: Any) -> Any:
    """A whole number as an integer, so that 7.0 is 7. Anything else stays as it is."""
    return int(label) if isinstance(label, float) and label.is_integer() else label


def unguarded(text: str) -> str:
    """Text without the apostrophe that kept a spreadsheet from running it."""
    return text[1:] if _GUARDED.match(text) else text


def canonical(label: Any) -> Any:
    """What a label's spellings share, whatever their letter case, spacing, Unicode form or guard."""
    if not isinstance(label, str):
        return label
    if not label.isascii():
        label = unicodedata.normalize("NFKC", label.translate(_TYPESET))
    text = " ".join(label.casefold().split())
    if text[:1].isalpha():
        return _TRUTHS.get(text, text.removesuffix("."))
    if _GUARDED.match(text):
        text = text.lstrip("' ")
    if not _ANY_NUMBER.fullmatch(text):
        return _BEFORE_UNIT.sub("", text) if " " in text else text
    number = Decimal(text)
    return int(number) if number == int(number) else float(number)


def respellings(labels: Sequence[Label]) -> list[list[int]]:
    """The positions of the labels that are written in several ways: a list for each."""
    keys = list(map(canonical, labels))
    if len(set(keys)) == len(keys):
        return []
    groups = defaultdict(list)
    for i, key in enumerate(keys):
        groups[key].append(i)
    return [group for group in groups.values() if len(group) > 1]


def usual_spellings(labels: Sequence[Label], groups: list[list[int]], counts: np.ndarray) -> list[Label]:
    """The labels, with each group of respellings in its commonest one, or as a number in its shortest."""
    usual = list(labels)
    for group in groups:
        worded = isinstance(canonical(labels[group[0]]), str | bool)
        best = min(group, key=lambda i: (-counts[i] if worded else 0, len(str(labels[i])), repr(labels[i])))
        for i in group:
            usual[i] = unguarded(label) if isinstance(label := labels[best], str) else label
    # Had they been written alike, plain integers would have been read as such.
    meant = list(map(meaning, usual))
    return meant if all(type(label) is int for label in meant) else usual


def may_differ(spellings: Sequence[Label], among: Sequence[Label], odd: int = 2) -> bool:
    """Whether spellings could be different labels: 'Aa' and 'AA', 'xK3' and 'xk3', or 3.1 and 3.10 after 3.9.

    odd: how many of them it takes to be in neither lower, upper nor title case.
    """
    texts = {unicodedata.normalize("NFKC", str(label)) for label in spellings}
    if any(text.endswith(".10") and text[:-2] + "9" in among for text in texts):
        return True
    if len(texts) > 1 and _LETTER_CODE.fullmatch(min(texts).lower()):
        return True
    return (
        sum(text not in (text.lower(), text.upper(), text.title(), text.capitalize()) for text in texts)
        >= odd
    )


def sort_key(label: Label) -> tuple:
    """Numbers by size, then text with its digits by size: 2, 10, 's2', 's10'."""
    if not isinstance(value := meaning(label), str):
        return 0, value, str(label)
    parts = re.split(r"([0-9]{1,18})", value.casefold())
    return 1, [int(part) if i % 2 else part for i, part in enumerate(parts)], label


def sorted_labels(labels: list, codes: np.ndarray, key: Callable) -> tuple[list, np.ndarray]:
    """The labels in order, and the `codes` (m,) that then point to them. A code of -1 stays."""
    keys = list(map(key, labels))
    order = sorted(range(len(labels)), key=keys.__getitem__)
    return [labels[i] for i in order], np.append(np.argsort(order), -1)[codes]


class Finder:
    """Finds the positions of labels: as written if it can, then by their meaning, then in any spelling."""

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
        if (found := self._exact.get(label)) is None:
            found = self._exact.get(str(label), self._meant.get(meaning(label)))
        return self._alike.get(canonical(label), -1) if found is None else found

    @cached_property
    def _alike(self) -> dict[Any, int]:
        """A spelling that fits several known labels finds none. 0.1 finds a known 0.10000000149011612."""
        alike: dict[Any, int] = {}
        for i, key in enumerate(map(canonical, self.known)):
            alike[key] = -1 if key in alike else i
        short = {shortened(text): i for i, text in enumerate(map(str, self.known)) if "." in text}
        return {canonical(text): i for text, i in short.items()} | alike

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
