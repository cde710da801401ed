"""Dates as exports write them."""

import datetime
import re

from fedicd.errors import InputError

_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?)(?:[T\s].*)?)?)?")
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?:[T\s,].*)?")
# Spain's minimum data set writes DDMMYYYY, and others YYYYMMDD. No month is 19 or 20.
_DIGITS_YEAR_LAST = re.compile(r"(\d\d?)(\d\d)((?:19|20)\d\d)(?:\s.*|\d{4}|\d{6})?")
_DIGITS_YEAR_FIRST = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[T\s].*|\d{4}|\d{6})?")
_NAMED = re.compile(
    r"(?:(\d\d?)\W+(?:de )?)?([a-z]{3})[a-z]*\W+(?:(\d\d?), )?(?:de )?(\d{4}|\d\d)\b.*"
)
_MONTHS = {
    name: number
    for names in (
        "jan feb mar apr may jun jul aug sep oct nov dec",
        "ene feb mar abr may jun jul ago sep oct nov dic",
    )
    for number, name in enumerate(names.split(), 1)
}
# A spreadsheet's count of days, from 1954 to 2091.
_SERIAL, _DAY_ZERO = re.compile(r"([2-6]\d{4})(?:[.,]\d+)?"), datetime.date(1899, 12, 30)
# As POSIX reads a year of two digits.
_LAST_CENTURY_FROM = 69


def read_date(text: str, *, month_first: bool) -> tuple[str | None, bool]:
    """In ISO form, or None if it is no date; and whether day and month could be swapped."""
    if match := _SERIAL.fullmatch(text):
        return (_DAY_ZERO + datetime.timedelta(int(match[1]))).isoformat(), False
    if (match := _NAMED.fullmatch(text.lower())) and (day_written := match[1] or match[3]):
        return _iso(_year(match[4]), _MONTHS.get(match[2], 0), int(day_written)), False
    if match := _YEAR_LAST.fullmatch(text) or _DIGITS_YEAR_LAST.fullmatch(text):
        first, second, year = int(match[1]), int(match[2]), _year(match[3])
        month, day = (first, second) if month_first else (second, first)
        date, swapped = _iso(year, month, day), _iso(year, day, month)
        if swapped and not date:
            remedy = "Leave out" if month_first else "If the month comes first, give"
            raise InputError(f"a date has no month {month}. {remedy} --month-first.")
        return date, not month_first and swapped not in (None, date)
    if match := _YEAR_FIRST.fullmatch(text) or _DIGITS_YEAR_FIRST.fullmatch(text):
        parts = [int(part) for part in match.groups() if part]
        date = _iso(*[*parts, 1, 1][:3])
        return date and date[: 1 + 3 * len(parts)], False
    return None, False


def _year(digits: str) -> int:
    year = int(digits)
    return year if len(digits) == 4 else year + (1900 if year >= _LAST_CENTURY_FROM else 2000)


def _iso(year: int, month: int, day: int) -> str | None:
    try:
        return datetime.date(year, month, day).isoformat() if year >= 1900 else None
    except ValueError:
        return None
