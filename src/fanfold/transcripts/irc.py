"""IRC logs. Nobody in a channel is trusted, and no date is given that the log does not support."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import PurePath

from fanfold.errors import InvalidInput
from fanfold.message import Message
from fanfold.transcripts.source import UNDECODED, Problem, Report, Skipped, Thread, TranscriptFile

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH_DAY = rf"(?P<month>{'|'.join(_MONTHS)})\ +(?P<day>\d\d?)"
_NICK = r"[ ~&@%+]?(?P<nick>[^\s<>*=!-][^\s<>]*)"

_STAMP = re.compile(
    rf"""\s*\[?(?:(?P<date>\d{{4}}-\d\d-\d\d)[T\ ]|{_MONTH_DAY}\ )?
    (?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?
    (?:\ ?(?P<half>[AaPp])[Mm])?(?P<zone>Z|[+-]\d\d:?\d\d)?\]?(?=\s)""",
    re.VERBOSE,
)
_BANNER = re.compile(
    rf"""(?:---\ (?:Log\ opened|Log\ closed|Day\ changed)|\*{{4}}\ (?:BEGIN|ENDING)\ LOGGING\ AT)
    (?:\ \w+\ {_MONTH_DAY}\ (?:[\d:]+\ )?(?P<year>\d{{4}}))?""",
    re.VERBOSE,
)
_SPEECH = [
    re.compile(rf"\A\s++<{_NICK}>(?:\s|$)(?P<text>.*)"),
    re.compile(rf"\t{_NICK}(?:\t|$)(?P<text>.*)"),  # WeeChat
    re.compile(r"\A\s++-(?P<nick>[^\s(:!-][^\s(:]{0,100})\S*-\s(?P<text>.*)"),  # A notice
    re.compile(r"\A\s++\((?P<nick>[^\s/]+)/#\S+\) (?P<text>.*)"),  # Old irssi
]
_ACTION = re.compile(rf"\A(?:\s++\*|===)\s{_NICK}\s?(?P<text>.*)")
_EVENT = re.compile(
    r"""\A\s++(?:-!-|\*\*\*|<?--+>?|=!=|===)(?:\s|$) | \A\t\t
    # HexChat and the Ubuntu logs write events just as they write actions.
    | \A(?:\s++\*\t|===\ )(?:
        # The Ubuntu logs split a nick after any ].
        (?:\S*\]\ ){0,9}\S+\ ++(?:[(\[].{0,300}?[)\]]\ +)?(?:
            has\ (?:joined|left|quit|kicked|changed\ the\ topic)(?:\ [#&(\[]|\ \S+\ from\ |\ to:|$)
            | (?:is|are)\ now\ known\ as\ | was\ kicked\ | sets\ (?:mode|ban|quiet)\b
            | (?:gives|removes)\ (?:channel|voice|ban|quiet)\b)
        | mode/ | \.\.\[topic/ | Now\ talking\ on\ | Topic\ for\ | Disconnected\ \()""",
    re.VERBOSE,
)
_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_DATE_IN_NAME = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?!\d)")
_DATE_IN_FOLDERS = re.compile(r"(?<!\d)(\d{4})/(\d\d)/(\d\d)$")

_HALF_DAY = timedelta(hours=12)
# Lines arrive a little out of order, and clocks go back an hour in autumn.
_SLIP = timedelta(hours=1)
_BRIEF_PAUSE = timedelta(minutes=10)


def recognises(sample: list[str]) -> bool:
    stamps = filter(None, map(_STAMP.match, (_TERMINAL_COLOUR.sub("", line) for line in sample)))
    bodies = (stamp.string[stamp.end() :] for stamp in stamps)
    forms = [*_SPEECH, _ACTION, _EVENT]
    logged = sum(any(form.match(body) for form in forms) for body in bodies)
    return logged > sum(line[0] in '{"' for line in sample)


def conversations(source: TranscriptFile, report: Report) -> Iterator[Thread]:
    yield Thread(_messages(source, report))


def _messages(source: TranscriptFile, report: Report) -> Iterator[Message]:
    clock = _Clock(_date_in(source.path))
    for number, line in source.lines():
        if "\0" in line:
            report(Problem(number, "holds zero bytes"))
            line = line.rpartition("\0")[2]
            if not _STAMP.match(line):
                continue
        if not line.isascii() and UNDECODED.search(line):
            is_cut = source.is_cut and not UNDECODED.search(line[:-1])
            cause = f"cut off, or {source.undecodable}" if is_cut else source.undecodable
            report(Problem(number, cause, is_damage=is_cut))
            continue
        try:
            message = _message(_TERMINAL_COLOUR.sub("", line).rstrip(), clock)
        except InvalidInput as error:
            report(Problem(number, str(error), is_damage=not _STAMP.match(line)))
        else:
            if message:
                yield message
            elif line.strip():
                report(Skipped("of joins, parts, banners and empty lines"))


def _message(line: str, clock: "_Clock") -> Message | None:
    try:
        if stamp := _STAMP.match(line):
            clock.advance(stamp)
            line = line[stamp.end() :]
        elif banner := _BANNER.match(line):
            clock.turn_to(banner)
            return None
    except (ValueError, OverflowError):
        raise InvalidInput("its date or time does not exist") from None
    if not line or _EVENT.match(line):
        return None
    for form in _SPEECH if stamp else ():
        if speech := form.match(line):
            nick, text = speech["nick"], speech["text"]
            return Message("user", text, nick, clock.now, trusted=False) if text else None
    if action := _ACTION.match(line):
        return Message("user", f"/me {action['text']}", action["nick"], clock.now, trusted=False)
    raise InvalidInput("not a line of an IRC log, such as [15:29] <nick> text")


class _Clock:
    """The time of the latest line, or None while the day is unknown."""

    def __init__(self, midnight: datetime | None) -> None:
        self.now: datetime | None = None
        self._midnight = midnight

    def turn_to(self, banner: re.Match[str]) -> None:
        self.now = None
        self._midnight = _named_day(banner, int(banner["year"])) if banner["year"] else None

    def advance(self, stamp: re.Match[str]) -> None:
        time = _time_of_day(stamp)
        if stamp["date"]:
            self._midnight = datetime.fromisoformat(f"{stamp['date']}T00:00{stamp['zone'] or 'Z'}")
        elif self._midnight is None:
            return
        elif stamp["month"]:
            new_year = _MONTHS.index(stamp["month"]) + 1 < self._midnight.month
            self._midnight = _named_day(stamp, self._midnight.year + new_year)
        elif self.now and (back := self.now - (self._midnight + time)) > _SLIP:
            # Some logs keep a twelve-hour clock without saying so: 12:59, then 01:00.
            twelve_hour = _HALF_DAY - _BRIEF_PAUSE <= back <= _HALF_DAY and time < 2 * _SLIP
            self._midnight += _HALF_DAY if twelve_hour else 2 * _HALF_DAY
        self.now = self._midnight + time


def _time_of_day(stamp: re.Match[str]) -> timedelta:
    hour, minute, second = int(stamp["hour"]), int(stamp["minute"]), int(stamp["second"] or 0)
    if hour > 23 or minute > 59 or second > 60:
        raise ValueError
    if stamp["half"]:
        hour = hour % 12 + (12 if stamp["half"] in "Pp" else 0)
    return timedelta(seconds=hour * 3600 + minute * 60 + second)


def _named_day(found: re.Match[str], year: int) -> datetime:
    return datetime(year, _MONTHS.index(found["month"]) + 1, int(found["day"]), tzinfo=UTC)


def _date_in(path: PurePath) -> datetime | None:
    """The date in a file's name, or in folders such as 2023/05/08 that hold it."""
    found = _DATE_IN_NAME.search(path.name) or _DATE_IN_FOLDERS.search(path.parent.as_posix())
    try:
        return datetime.fromisoformat("{}-{}-{}T00:00Z".format(*found.groups())) if found else None
    except ValueError:
        return None
