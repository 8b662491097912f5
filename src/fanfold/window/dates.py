"""Dates in labels. A small model cannot work out "yesterday", so the label does it."""

import re
from datetime import date, timedelta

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
_MOST_HINTS = 3


def spell(day: date) -> str:
    return f"{day.day} {MONTHS[day.month - 1]} {day.year}"


def hints(text: str, said_on: date) -> str:
    """A label such as ` [yesterday = 7 May 2023]`, or nothing."""
    meanings: dict[str, str] = {}
    for match in _RELATIVE.finditer(text):
        try:
            meanings[match[0].lower()] = _meaning(match, said_on)
        except OverflowError:  # Off the end of the calendar.
            continue
        if len(meanings) == _MOST_HINTS:
            break
    listed = "; ".join(f"{phrase} = {meaning}" for phrase, meaning in meanings.items())
    return f" [{listed}]" if listed else ""


def _meaning(match: re.Match[str], today: date) -> str:
    if match["day"]:
        return spell(today + timedelta(_DAYS_AWAY[match["day"].lower()]))
    if match["way"]:
        unit, steps = match["unit"].lower(), 1 if match["way"].lower() == "next" else -1
    else:
        count = match["count"].lower()
        unit, steps = match["units"].lower(), -(_NUMBERS.get(count) or int(count))
    monday = today - timedelta(today.weekday())
    match unit:
        case "day":
            return spell(today + timedelta(steps))
        case "week":
            return f"week of {spell(monday + timedelta(weeks=steps))}"
        case "weekend":
            ahead = 0 if steps > 0 and today.weekday() < 5 else steps
            return f"weekend of {spell(monday + timedelta(5, weeks=ahead))}"
        case "month":
            year, month = divmod(today.year * 12 + today.month - 1 + steps, 12)
            return f"{MONTHS[month]} {year}"
        case "year":
            return str(today.year + steps)
    distance = (_WEEKDAYS.index(unit[:3]) - today.weekday()) * steps % 7 or 7
    return spell(today + timedelta(distance * steps))
