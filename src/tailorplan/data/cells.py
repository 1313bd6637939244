"""What one cell holds: a gap, a number, a date, or something that only looks like a category."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import compress
from typing import Any

import numpy as np

from tailorplan.data.labels import Label
from tailorplan.data.precision import NARROW

GAP_WORDS = frozenset({"NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "#N/A", "<NA>", "."})
"""Besides an empty cell, these are missing values. As a state or an action they are ordinary labels."""

TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}

EXACT = 2**53
"""Floats hold every whole number below this."""

DRESSED_NUMBER = re.compile(r"[-+(\u2212]?[$€£¥]?\s?[-+]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?\s?[%$€£¥)]?")
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?")

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d"
    rf"|([a-z]+, )?({_DAY}[-/ ]?{_MONTH},?[-/ ]?|{_MONTH}[-/ ]{_DAY},?[-/ ])(\d\d)?\d\d)([T ,:].*)?",
    re.IGNORECASE,
)

_AMOUNT = r"[-+\u2212]?[.,]?\d[\d.,:]*"
_UNIT = r"(?!(st|nd|rd|th|(?<=0)s)$)([^\W\d]|[°%/'\"])([^\d]{0,14}[23]?|\S*/\S+)"
_QUANTITY = re.compile(
    rf"([<>≤≥~$€£¥₹₩₽]=?|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|[A-Z]+\$|Rs\.?|kr\.?)?\s?{_AMOUNT}\s?"
    rf"({_UNIT}|(['/]|ft|h|y|yrs?|w|days?)\s?{_AMOUNT}[^\d]*)?"
)
_MOST_GRADES = 8  # such as '10 mg' and '20 mg', which do well as categories
_CODE = re.compile(r"[A-Z]{2,5}")


def plain(cell: Any) -> Label | None:
    """A cell as text, a number, a boolean or None."""
    if isinstance(cell, np.generic) and not isinstance(cell, np.datetime64):
        cell = float(str(cell)) if type(cell) in NARROW else cell.item()
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, Decimal) and cell.is_finite() and cell == int(cell) and abs(cell) >= EXACT:
        return int(cell)
    if isinstance(cell, float | Decimal):
        return float(cell) if cell == cell else None
    if cell is None or isinstance(cell, int):
        return cell
    text = cell.isoformat() if isinstance(cell, date) else str(cell)
    return None if text in ("NaT", "<NA>") else text


def number(cell: Label | None, decimal: str) -> float | None:
    """NaN for a gap, and None for a word. Beside decimal commas, points may group the thousands."""
    if cell is None or cell in GAP_WORDS:
        return np.nan
    if isinstance(cell, str) and decimal == ",":
        if "." in cell and not THOUSANDS.fullmatch(cell):
            return None
        cell = cell.replace(".", "").replace(",", ".")
    try:
        if isinstance(cell, str):
            return None if "_" in cell else float(cell.replace("\N{MINUS SIGN}", "-"))
        return float(cell)
    except (ValueError, OverflowError):
        return None


def seconds(text: str, date_format: str | None) -> float:
    """Since 1970; NaN for what is no date."""
    try:
        if date_format:
            moment = datetime.strptime(text, date_format)
        else:
            moment = datetime.fromisoformat(text.replace("/", "-"))
    except (ValueError, re.error):
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def is_value(text: str) -> bool:
    """Whether text is a date or an amount, however it is written."""
    written = any(form.fullmatch(text) for form in (DATE, DRESSED_NUMBER, _QUANTITY))
    return written or number(text, ".") is not None


def quantities(texts: Collection[str]) -> np.ndarray:
    """Flags for the numbers among a column's distinct texts, counting '70 kg' where there are many such."""
    found = np.array([bool(_QUANTITY.fullmatch(text)) for text in texts], bool)
    units = Counter(re.sub(_AMOUNT, "", text) for text in compress(texts, found))
    many = max(units.values(), default=0) > _MOST_GRADES
    return (found & many) | np.array([bool(DRESSED_NUMBER.fullmatch(text)) for text in texts], bool)


def gap_words_among(categories: Iterable[Label | None]) -> frozenset[str]:
    """Among codes such as 'DE' and 'EMEA', 'NA' is one more: Namibia, or North America."""
    others = [str(label) for label in categories if label is not None and label not in GAP_WORDS]
    codes = [label for label in others if _CODE.fullmatch(label) and label.lower() not in TRUTHS]
    return GAP_WORDS - {"NA"} if 2 * len(codes) > len(others) else GAP_WORDS
