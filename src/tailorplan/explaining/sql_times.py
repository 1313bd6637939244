"""A column of times in SQL. The engines share no function on dates, so each time becomes text that sorts."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.data.clock import Clock
from tailorplan.errors import InputError
from tailorplan.explaining.sql_text import DIGITS, Test, all_of, among, any_of, as_number, literals, text_of
from tailorplan.ingest.steps.parsing import YEARS, within

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_LETTERS = "abcdefghijklmnopqrstuvwxyz"
_WIDTHS = {"Y": 4, "y": 2, "m": 2, "d": 2, "H": 2, "I": 2, "M": 2, "S": 2, "b": 3, "B": 3, "p": 2}
_NEW_YEAR = "00000101000000"  # what the digits that a time leaves out stand for
_PIVOT = 69  # from here on, `strptime` puts a year of two digits in the 1900s


@dataclass(frozen=True)
class SqlTimes:
    """Numbers, the engine's own dates, ISO 8601 text, or text in the clock's `date_format`."""

    cell: str
    clock: Clock

    @property
    def order(self) -> str:
        """Keys that sort the rows by time."""
        if self.clock.calendar or self.clock.date_format:
            return self._digits
        return f"CASE WHEN {self._is_number} THEN {as_number(self._text)} END, {self._digits}"

    @property
    def readable(self) -> Test:
        text = self._text
        if self.clock.date_format:
            parts = self._parts
            valid = f"{parts['m']} BETWEEN 1 AND 12 AND {parts['d']} BETWEEN 1 AND 31 AND {parts['Y']} > 999"
            return f"CASE WHEN {self._is_iso} THEN TRUE ELSE {valid} END"
        forms = any_of(f"{self._dashed} LIKE '____{rest}'" for rest in ("-__-__%", "-__", "Q_", "-Q_"))
        dated = all_of([f"LTRIM(SUBSTR({text}, 1, 4), '{DIGITS}') = ''", forms])
        return any_of([dated, all_of([self._is_number, not self.clock.calendar or f"LENGTH({text}) > 3"])])

    @property
    def day(self) -> str:
        return f"SUBSTR({self._text}, 1, 10)"

    @property
    def zone(self) -> str:
        """What follows an ISO time, such as '+01:00'."""
        return f"LTRIM(SUBSTR({self._text}, 17), '{DIGITS}:.')"

    def among(self, times: np.ndarray) -> Test:
        """Whether the time is one of these, which are in days or are years."""
        return among(f"SUBSTR({self._digits}, 1, 14)", [each for time in times for each in self._spelt(time)])

    def after(self, time: float) -> Test:
        return f"{self._digits} > '{self._spelt(time)[0]}'"

    def _spelt(self, time: float) -> list[str]:
        """A time's digits, in full and then as far as they may be left out."""
        if not self.clock.date_format and within(np.array(self.clock.shared), *YEARS):
            return [f"{time:.0f}", f"{time:.0f}{(time + 1) % 100:02.0f}"]  # or a school year
        digits = re.sub(r"\D", "", str(np.datetime64(round(time * 86_400), "s")))
        quarter, month = divmod(int(digits[4:6]) + 2, 3)
        short = [digits[:n] for n in (14, 12, 8, 6) if digits[n:] == _NEW_YEAR[n:]]
        return short + [f"{digits[:4]}Q{quarter}"] * (len(short[-1]) == 6 and not month)

    @property
    def _text(self) -> str:
        return text_of(self.cell)

    @property
    def _dashed(self) -> str:
        return f"REPLACE({self._text}, '/', '-')"

    @property
    def _is_number(self) -> Test:
        return f"{self._text} <> '' AND LTRIM(LTRIM({self._text}, '-'), '{DIGITS}.') = ''"

    @property
    def _is_iso(self) -> Test:
        return f"{self._text} LIKE '____-__-__%' AND LTRIM(SUBSTR({self._text}, 1, 4), '{DIGITS}') = ''"

    @cached_property
    def _digits(self) -> str:
        """The time as YYYYMMDDHHMMSS, or the start of that."""
        digits = self._text
        for mark in "-/ T:":
            digits = f"REPLACE({digits}, '{mark}', '')"
        if not self.clock.date_format:
            return digits
        terms = [f"{self._parts[p]} * {100**k}" for k, p in enumerate("SMHdmY") if p in self._parts]
        return f"CASE WHEN {self._is_iso} THEN {digits} ELSE CAST({' + '.join(reversed(terms))} AS TEXT) END"

    @cached_property
    def _parts(self) -> dict[str, str]:
        """The year, month and so on of text in the `date_format`, as integers under their directives."""
        form = self.clock.date_format or ""
        prefix, *rest = re.split("%(.)", form)
        fields = dict(zip(rest[::2], rest[1::2], strict=True))  # each directive, and the text after it
        if not _WIDTHS.keys() >= fields.keys() or form.startswith("%Y-%d"):
            raise InputError(
                f"This tree depends on the order of a case's rows, and SQL cannot sort dates in the form "
                f"{form!r}. Write them as 2024-01-31 in the log and learn again, or use `act`."
            )
        text = f"LOWER({self._text})"
        if re.fullmatch(r"%[dm](%[dmyY])+", form):  # a number has lost its leading zero
            text = f"SUBSTR('0' || {text}, LENGTH({text}) + 2 - {sum(map(_WIDTHS.__getitem__, fields))})"
        found, start = {}, len(prefix) + 1
        for (directive, after), following in zip(fields.items(), [*list(fields)[1:], ""], strict=True):
            found[directive] = f"SUBSTR({text}, {start}, {_WIDTHS[directive]})"
            if directive == "B" or (directive in "mdHIMS" and (after or following in "bBp")):
                found[directive] = _without(
                    found[directive], "" if directive == "B" else after[:1].lower() or _LETTERS
                )
                run = _LETTERS if directive == "B" else DIGITS
                text, start = f"LTRIM({text if start == 1 else f'SUBSTR({text}, {start})'}, '{run}')", 1
            else:
                start += _WIDTHS[directive]
            start += len(after)
        parts = {"m": "1", "d": "1"} | {p: f"CAST({piece} AS BIGINT)" for p, piece in found.items()}
        if name := found.get("b", found.get("B")):
            parts["m"] = (
                f"CASE {name} {' '.join(f'WHEN {m!r} THEN {k}' for k, m in enumerate(_MONTHS, 1))} END"
            )
        if "y" in parts:
            parts["Y"] = f"(({parts['y']} + {100 - _PIVOT}) % 100 + {1900 + _PIVOT})"
        if "I" in parts:
            afternoon = f"CASE {found['p']} WHEN 'pm' THEN 12 ELSE 0 END" if "p" in found else "0"
            parts["H"] = f"({parts['I']} % 12 + {afternoon})"
        return {"Y": "1900"} | parts


def _without(text: str, marks: str) -> str:
    """A field that is one character short of its width ends in what follows it."""
    return f"RTRIM({text}, {literals([marks])[0]})" if marks else text
