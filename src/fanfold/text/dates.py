"""Dates in requests and labels. A small model cannot work out "yesterday", so the label does it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

# Not from the locale: a prompt must not depend on the machine that builds it.
MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_NUMBERS = {
    word: number
    for number, words in enumerate(
        ("a|an|one", "two|a couple of|a couple", "three", "four", "five", "six", "seven"), start=1
    )
    for word in words.split("|")
} | {"eight": 8, "nine": 9, "ten": 10}
_DAYS_AWAY = {
    "day before yesterday": -2,
    "yesterday": -1,
    "last night": -1,
    "day after tomorrow": 2,
    "tomorrow": 1,
}
_RELATIVE = re.compile(
    rf"""\b(?:
        (?P<day>{"|".join(_DAYS_AWAY).replace(" ", "[ ]")})
      | (?<!the[ ])(?P<way>last|next|this[ ]past)[ ](?P<unit>weekend|week|month|year
            |(?:mon|tues?|wed|wednes|thu|thurs?|fri|sat|satur|sun)(?:day)?)
      | (?P<count>\d{{1,3}}|{"|".join(_NUMBERS).replace(" ", "[ ]")})
            [ ](?P<units>day|weekend|week|month|year)s?[ ]ago
    )\b""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_MONTH = "|".join(MONTHS)
_ABSOLUTE = re.compile(
    rf"""\b(?:(?P<before>\d\d?)(?:st|nd|rd|th)?[ ](?:of[ ])?)?
        (?P<month>{_MONTH}|(?i:{_MONTH.replace("May|", "").replace("March|", "")}))\b
        (?:[ ](?P<after>\d\d?)(?:st|nd|rd|th)?\b)?(?:,?[ ]?(?P<year>\d{{4}}))?
      | \b(?P<iso>\d{{4}}-\d\d-\d\d)\b""",
    re.VERBOSE | re.ASCII,
)
_SIGNS = ("yesterday", "tomorrow", "last ", "next ", "past ", " ago")
_MOST_HINTS = 3
_MOST_DAYS = 120
_TOLD_WITHIN = 7  # People tell of a thing for some days after it happens.


class Period(NamedTuple):
    first: date
    days: int
    label: str


@lru_cache(maxsize=1024)
def spell(day: date) -> str:
    return f"{day.day} {MONTHS[day.month - 1]} {day.year}"


def hints(text: str, said_on: date) -> str:
    """A label such as ` [yesterday = 7 May 2023]`, or nothing."""
    lowered = text.lower()
    if not any(sign in lowered for sign in _SIGNS):  # Far quicker than the pattern.
        return ""
    meanings: dict[str, str] = {}
    for match in _RELATIVE.finditer(text):
        try:
            meanings[match[0].lower()] = _meaning(match, said_on).label
        except (OverflowError, ValueError):  # Off the end of the calendar.
            continue
        if len(meanings) == _MOST_HINTS:
            break
    listed = "; ".join(f"{phrase} = {meaning}" for phrase, meaning in meanings.items())
    return f" [{listed}]" if listed else ""


def days_meant(text: str, today: date, years: Iterable[int]) -> dict[date, float]:
    """The days on which what a request asks about was probably said, each with a weight."""
    days: dict[date, float] = {}
    with suppress(ValueError, OverflowError):  # No such date.
        for first, length, _ in _periods(text, today, years):
            if len(days) + length <= _MOST_DAYS:
                for offset in range(-(length == 1), length + _TOLD_WITHIN):
                    days[first + timedelta(offset)] = 1.5 if length == 1 and offset <= 1 else 1.0
    return days


def _periods(text: str, today: date, years: Iterable[int]) -> Iterator[Period]:
    yield from (_meaning(match, today) for match in _RELATIVE.finditer(text))
    for match in _ABSOLUTE.finditer(text):
        if match["iso"]:
            yield _day(date.fromisoformat(match["iso"]))
            continue
        month, day = MONTHS.index(match["month"].title()) + 1, match["before"] or match["after"]
        for year in [int(match["year"])] if match["year"] else years:
            yield _day(date(year, month, int(day))) if day else _month(year, month)


def _day(day: date) -> Period:
    return Period(day, 1, spell(day))


def _month(year: int, month: int) -> Period:
    return Period(date(year, month, 1), 31, f"{MONTHS[month - 1]} {year}")


def _meaning(match: re.Match[str], today: date) -> Period:
    if match["day"]:
        return _day(today + timedelta(_DAYS_AWAY[match["day"].lower()]))
    if match["way"]:
        unit, steps = match["unit"].lower(), 1 if match["way"].lower() == "next" else -1
    else:
        count = match["count"].lower()
        unit, steps = match["units"].lower(), -(_NUMBERS.get(count) or int(count))
    monday = today - timedelta(today.weekday())
    match unit:
        case "day":
            return _day(today + timedelta(steps))
        case "week":
            first = monday + timedelta(weeks=steps)
            return Period(first, 7, f"week of {spell(first)}")
        case "weekend":
            first = monday + timedelta(5, weeks=0 if steps > 0 and today.weekday() < 5 else steps)
            return Period(first, 2, f"weekend of {spell(first)}")
        case "month":
            year, month = divmod(today.year * 12 + today.month - 1 + steps, 12)
            return _month(year, month + 1)
        case "year":
            return Period(date(today.year + steps, 1, 1), 365, str(today.year + steps))
    distance = (_WEEKDAYS.index(unit[:3]) - today.weekday()) * steps % 7 or 7
    return _day(today + timedelta(distance * steps))
