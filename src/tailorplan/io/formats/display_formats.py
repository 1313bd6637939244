"""Dates and durations of Stata, SPSS and SAS: counts, whose unit only a column's display format tells.

pyreadstat converts few of the formats, drops a duration's days, and stops at one date out of range.
"""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from functools import partial

Moment = date | datetime | timedelta
Conversion = Callable[[float], Moment]
"""It raises OverflowError or ValueError for a count outside the years 1 to 9999."""

_SPSS_EPOCH = datetime(1582, 10, 14)
_EPOCH = datetime(1960, 1, 1)  # Stata's and SAS's


def _after(epoch: datetime, unit: str, count: float) -> datetime:
    return epoch + timedelta(**{unit: count})


def _day(epoch: datetime, unit: str, count: float) -> date:
    """With its time, if the format hides one."""
    moment = _after(epoch, unit, count)
    return moment.date() if moment.time() == time() else moment


def _duration(seconds: float) -> timedelta:
    _after(_EPOCH, "seconds", abs(seconds))  # so that Arrow can hold it
    return timedelta(seconds=seconds)


def _first_day(per_year: int, count: float) -> date:
    """Of a half-year, quarter, month or week. Stata's years have 52 weeks, of which the last is longer."""
    years, period = divmod(int(count // 1), per_year)
    if per_year == 52:
        return date(_EPOCH.year + years, 1, 1) + timedelta(weeks=period)
    return date(_EPOCH.year + years, 1 + period * 12 // per_year, 1)


def _clock_or_moment(milliseconds: float) -> Moment:
    """A time of day is a moment on the first day."""
    moment = _after(_EPOCH, "milliseconds", milliseconds)
    return moment - _EPOCH if moment.date() == _EPOCH.date() else moment


STATA: dict[str, Conversion] = {
    r"%-?t[cC]([hH]{2}|MM|SS|[AaPp]\.?[Mm]|[s:._])+": _clock_or_moment,
    r"%-?t[cC].*": partial(_after, _EPOCH, "milliseconds"),
    r"%-?t?d.*": partial(_day, _EPOCH, "days"),
    r"%-?tw.*": partial(_first_day, 52),
    r"%-?tm.*": partial(_first_day, 12),
    r"%-?tq.*": partial(_first_day, 4),
    r"%-?th.*": partial(_first_day, 2),
}
SPSS: dict[str, Conversion] = {
    r"(DATETIME|YMDHMS)[\d.]*": partial(_after, _SPSS_EPOCH, "seconds"),
    r"([AEJS]?DATE|QYR|MOYR|WKYR)[\d.]*": partial(_day, _SPSS_EPOCH, "seconds"),
    r"[DM]?TIME[\d.]*": _duration,
}
SAS: dict[str, Conversion] = {
    r"(?i)(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)|EURDFDT"
    r"|NLDATM[A-Z]*)[\d.]*": partial(_after, _EPOCH, "seconds"),
    r"(?i)(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|JULIAN"
    r"|(YY)?WEEK[UVW]|(B|E|IS)8601DA|EURDF(DD|DE|MY|WDX|WKX)|NLDATE[A-Z]*)[\d.]*": partial(
        _day, _EPOCH, "days"
    ),
    r"(?i)(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(B|E|IS)8601(T[MXZ]|LZ)|NLTIM(E|AP))[\d.]*": _duration,
}


def conversion(formats: dict[str, Conversion], display: str | None) -> Conversion | None:
    """What turns a column's counts into dates or durations, unless they are plain numbers."""
    return next((convert for form, convert in formats.items() if re.fullmatch(form, display or "")), None)
