"""A column of steps as numbers that sort: from numbers, dates, months, or names such as 'V2'."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.cells import seconds
from tailorplan.data.column import Column
from tailorplan.data.labels import sort_key
from tailorplan.data.table import words_of

YEARS = 1900, 2200
"""The first and last numbers that may be years."""

_DAY = 86_400
_ISO = re.compile(r"\d{4}-\d\d-\d\d($|[T ])")
_LEVEL = 1e-3  # of the test for days and months that were swapped
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<name>jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sept?(ember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_CALENDAR = tuple(
    re.compile(form.replace("Y", r"(?P<year>\d{4})").replace("D", r"(?P<day>[0-2]?\d|3[01])"))
    for form in (
        r"Y([-/]|-?m)(?P<month>0?[1-9]|1[0-2])",
        r"(?P<month>0?[1-9]|1[0-2])[-/]Y",
        r"Y[-/ ]?q(?P<quarter>[1-4])",
        r"q(?P<quarter>[1-4])[-/ ]?Y",
        rf"(D[-/ ]?)?{_MONTH}[-/ ]?Y",
        rf"{_MONTH} D,? Y",
        r"Y-(?P<month>0[1-9]|1[0-2])-D/\d{4}-\d\d-\d\d",  # a week, as pandas writes it
    )
)
_DATE_FORMATS = [
    day + clock
    for day in (
        *(
            mark.join(f"%{part}" for part in parts)
            for mark in "/.-"
            for parts in ("dmY", "mdY", "dmy", "mdy")
        ),
        *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y"),
    )
    for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]
_YEAR_ENDS = {rf"months?|m|{_MONTH}": (12,), "weeks?|wk|w": (52, 53), "quarters?|qtr|q": (4,)}
_ORDINALS = {
    word: str(number)
    for words in ("first second third fourth fifth sixth", "i ii iii iv v vi vii viii ix x")
    for number, word in enumerate(words.split(), 1)
}
_NUMBERED = re.compile(r"(\D*?)(-)?(\d+(?:\.\d+)?)(?:st|nd|rd|th)?(\D*)")
_UNITS = {"day": 1.0, "week": 7.0, "month": 30.4375, "year": 365.25}
_BEFORE = ("screening", "baseline", "bl")  # in their order, before any numbered visit
_EXPECTED = "a step's number, a date like 2024-01-31 or a name like V2"
_ADVICE = (
    "List the steps' names in order in `visits` (--visits), or for dates give their form in `date_format` "
    "(--date-format), such as '%d/%m/%Y'."
)


@dataclass(frozen=True, eq=False)
class Times:
    values: np.ndarray  # (m,) with dates in days; NaN for a gap
    kind: str  # "numbers", "names" or "dates"

    def on_calendar(self) -> np.ndarray | None:
        """The values, if they are dates or years. Numbers such as 202401 and 20240131 become days."""
        known = self.values[~np.isnan(self.values)]
        if self.kind == "dates" or within(known, *YEARS):
            return self.values
        for scale in (1, 100):
            month, day = known // scale % 100, known % scale if scale > 1 else np.ones(1)
            if within(known // (100 * scale), *YEARS) and within(month, 1, 12) and within(day, 1, 31):
                days = self.values.copy()
                days[~np.isnan(days)] = _first_day(known // (100 * scale), month) + day - 1
                return days
        return None


def read_times(column: Column, date_format: str | None = None) -> Times:
    """Refuse a column whose order cannot be told from its cells."""
    if date_format is None and (column.codes is None or _is_numeric(column)):
        return Times(column.numbers(truths=False), "numbers")
    values, filled = np.full(len(column), np.nan), np.flatnonzero(~column.gaps())
    column = column.take(filled)
    found, codes = column.distinct()
    texts = [str(label).casefold() for label in found]
    forms = (("names", _school_years), ("dates", _days), ("names", _months), ("names", _visits))
    for kind, read in () if date_format else forms:
        if (numbers := read(texts)) is not None:
            values[filled] = np.array(numbers, float)[codes]
            return Times(values, kind)
    days = _dates(column, [str(label) for label in found], date_format)[codes] / _DAY
    expected = f"a date in the form {date_format!r}" if date_format else _EXPECTED
    column.require(~np.isnan(days), expected, _ADVICE)
    values[filled] = days
    return Times(values, "dates")


def date_formats(texts: Sequence[str]) -> list[str]:
    """The usual forms with the year last that fit all these dates, the likeliest first."""
    if not all(re.match(r"\d\d?[-/. ]?\w+[-/. ]?\d\d", text) and not text.isdecimal() for text in texts[:1]):
        return []
    return [form for form in _DATE_FORMATS if not any(np.isnan(seconds(text, form)) for text in texts)]


def year_ends(text: str) -> list[int]:
    """The numbers of a year's last month, week or quarter, for those of them that a text speaks of."""
    words = words_of(text)
    return [
        end for unit, ends in _YEAR_ENDS.items() if any(re.fullmatch(unit, w) for w in words) for end in ends
    ]


def in_time_order(names: Sequence[str]) -> list[str] | None:
    """Earliest first; None unless the names differ only in numbers, in a letter or as visits do."""
    names = sorted(names, key=sort_key)
    words = [words_of(name) for name in names]
    own = [" ".join(word for word in each if not all(word in other for other in words)) for each in words]
    if len({re.sub(r"\d+", "0", name.casefold()) for name in names}) == 1 or max(map(len, own)) == 1:
        return names
    numbers = _visits(own)
    if numbers is None or len(set(numbers)) < len(names):
        return None
    return [names[i] for i in np.argsort(numbers)]


def as_dates(days: np.ndarray) -> np.ndarray:
    """Times in days, as text that `read_times` reads back."""
    moments = (days * _DAY).round().astype("datetime64[s]")
    return moments.astype("datetime64[D]" if (days == days.round()).all() else moments.dtype).astype(str)


def _is_numeric(column: Column) -> bool:
    """Mostly numbers, and no 'baseline' among them."""
    return column.is_numeric() and not any(str(value).casefold() in _BEFORE for value in column.values)


def _dates(column: Column, texts: list[str], date_format: str | None) -> np.ndarray:
    """In seconds. `date_format` is for the dates that were typed; a file's own come in ISO 8601."""
    moments = np.array([seconds(_padded(text, date_format), date_format) for text in texts])
    typed = [texts[i] for i in np.flatnonzero(~np.isnan(moments))]
    own = [i for i in np.flatnonzero(np.isnan(moments)) if _ISO.match(texts[i])] if date_format else []
    moments[own] = [seconds(texts[i], None) for i in own]
    if typed and own and not np.isnan(moments).any() and _half_converted(moments, np.array(own)):
        column.fail(
            -1,
            f"every date cell, such as {texts[own[0]]}, has a day up to 12, and every date left as text, "
            f"such as {typed[0]}, a later one. The spreadsheet seems to have swapped days and months. "
            "Import the column again as text, or write all its dates like 2024-01-31.",
        )
    return moments


def _half_converted(moments: np.ndarray, own: np.ndarray) -> bool:
    """Whether the dates at `own` are just those that fit with day and month swapped, beyond chance."""
    days = (moments // _DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    day, month = (days - months).astype(int), months.astype(int)
    if not np.array_equal(np.flatnonzero(day < 12), own):
        return False
    swapped, typed = (month - month % 12 + day)[own], month[day >= 12]
    fits = within(swapped, typed.min() - 1, typed.max() + 1) and (swapped != month[own]).any()
    chance = np.where(np.unique(month * 31 + day) % 31 < 12, 12 / 30, 18 / 30).prod()
    return bool(fits and chance < _LEVEL)


def _padded(text: str, date_format: str | None) -> str:
    """With the zero that a number has lost. Without it, 01122024 would be read as the 11th of February."""
    lost = len(text) % 2 and text.isdecimal() and re.fullmatch(r"%[dm](%[dmyY])+", date_format or "")
    return f"0{text}" if lost else text


def within(values: np.ndarray, low: int, high: int) -> bool:
    """Whether all the values are whole numbers from `low` to `high`."""
    return bool(((low <= values) & (values <= high) & (values == values.round())).all())


def _first_day(year: Any, month: Any) -> np.ndarray:
    months = np.asarray((year - 1970) * 12 + month - 1, np.int64)
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(float)


def _school_years(texts: list[str]) -> list | None:
    """Years such as 2019-20 and 2020/2021, as the first of the two. One alone may be a month."""
    spans = [re.fullmatch(r"(\d{4})[-/\u2013](\d\d)?(\d\d)", text) for text in texts]
    years = [int(span[1]) for span in spans if span and (int(span[1]) + 1) % 100 == int(span[3])]
    return years if len(years) == len(texts) > 1 else None


def _days(texts: list[str]) -> list | None:
    """Dates with a month's name, and the first days of months and quarters: 5 Jan 2024, 2024-01, 2024Q1."""
    days = []
    for text in texts:
        if not (match := next(filter(None, (form.fullmatch(text) for form in _CALENDAR)), None)):
            return None
        parts = match.groupdict()
        if "name" in parts:
            month = _MONTHS.index(parts["name"][:3]) + 1
        else:
            month = int(parts["month"]) if "month" in parts else 3 * int(parts["quarter"]) - 2
        days.append(_first_day(int(parts["year"]), month) + int(parts.get("day") or 1) - 1)
    return days


def _months(texts: list[str]) -> list | None:
    """Months with no year, from 1. Only an even run may cross the new year, as November to January does."""
    if not texts or not all(re.fullmatch(_MONTH, text) for text in texts):
        return None
    months = [_MONTHS.index(text[:3]) for text in texts]
    seen = np.unique(months)
    pauses = np.diff(seen, prepend=seen[-1] - 12)
    if (first := pauses.argmax()) and (len(seen) < 3 or set(np.delete(pauses, first)) not in ({1}, {2})):
        return None
    return [(month - seen[first]) % 12 + 1 for month in months]


def _visits(texts: list[str]) -> list | None:
    """Names that differ only in a number, or are lengths of time: V2 and V10, or Week 2 and 3 months."""
    matches = {}
    for text in set(texts).difference(_BEFORE):
        spelt = " ".join(_ORDINALS.get(word, word) for word in text.split())
        if not (match := _NUMBERED.fullmatch(text) or _NUMBERED.fullmatch(spelt)):
            return None
        matches[text] = match
    # A hyphen that joins every name to its number, as in 'V-1', is no minus.
    sign = 1 if all(match[2] and match[1][-1:].isalpha() for match in matches.values()) else -1
    numbers = {text: float(match[3]) * (sign if match[2] else 1) for text, match in matches.items()}
    stems = {text: re.sub(r"[\W_]|s$", "", match[1] + match[4]) for text, match in matches.items()}
    if len(set(stems.values())) > 1:
        if not _UNITS.keys() >= set(stems.values()):
            return None
        numbers = {text: number * _UNITS[stems[text]] for text, number in numbers.items()}
    if min(numbers.values(), default=0) < 0 and (before := set(texts).intersection(_BEFORE)):
        if len(before) > 1 or _BEFORE[0] in before or 0 in numbers.values():
            return None
        numbers[before.pop()] = 0.0  # the time that the others count from
    for name in (name for name in reversed(_BEFORE) if name in texts and name not in numbers):
        numbers[name] = min(0.0, min(numbers.values(), default=1.0) - 1)
    return [numbers[text] for text in texts]
