"""Dates as exports write them."""

import datetime
import re

from fedicd.errors import InputError

_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?)(?:[T\s].*)?)?)?")
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?:[T\s,].*)?")
# Spain's minimum data set writes DDMMYYYY, and others YYYYMMDD. No month is 19 or 20.
_DIGITS_YEAR_LAST = re.compile(r"(\d\d?)(\d\d)((?:19|20)\d\d)(?:\s.*|\d{4}|\d{6})?")
_DIGITS_YEAR_FIRST = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[T\s].*|\d{4}|\d{6})?")
# As POSIX reads a year of two digits.
_LAST_CENTURY_FROM = 69


def read_date(text: str, *, month_first: bool) -> tuple[str | None, bool]:
    """In ISO form, or None if it is no date; and whether day and month could be swapped."""
    if match := _YEAR_LAST.fullmatch(text) or _DIGITS_YEAR_LAST.fullmatch(text):
        first, second, year = map(int, match.groups())
        if len(match[3]) == 2:
            year += 1900 if year >= _LAST_CENTURY_FROM else 2000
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


def _iso(year: int, month: int, day: int) -> str | None:
    try:
        return datetime.date(year, month, day).isoformat() if year >= 1900 else None
    except ValueError:
        return None
