"""Free-text log lines as named fields.

A line is a timestamp, a header that is alike on every line, and a message. Messages are clustered
into templates as in Drain (He et al., 2017), and each word that varies is named after its type or
the word before it. A line that fits no template still gives its typed words.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import combinations

_LONGEST_MESSAGE, _MEMO_WORDS, _HEADER_WORDS = 40, 8, 10
_MOST_ACTIONS, _MOST_ALIKE, _FEW = 25, 20, 12
_REMEMBERED, _LONGEST_REMEMBERED = 16_384, 1000

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_STAMP = re.compile(
    rf"""\[?(?<![\w.])(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),?\ )?
    (?:(?P<date>\d{{4}}[-/.]\d\d[-/.]\d\d | \d\d?[-/\ ]{_MONTH}[-/\ ]\d{{2,4}}
        | \d\d?[-/.]\d\d?[-/.]\d{{2,4}}
        | {_MONTH}\ +\d\d?(?:,?\ \d{{4}})? | \d\d[-.]\d\d | \d{{8}} | ^\d{{6}}(?=\ \d{{6}}\ ))
        (?:[T:_-]|,?\ +))?
    (?P<time>\d\d?:\d\d(?::\d\d?)?(?:[.,:]\d+)? | (?<=^\d{{6}}\ )\d{{6}})
    (?:\ ?(?:Z|[+-]\d\d:?\d\d|[AP]M|UTC|GMT|[CEMP][DES]S?T)\b)*(?:\ \d{{4}}(?=\]))?\]?[:,]?(?!\S)
    | ^\[?(?P<day>\d{{4}}-\d\d-\d\d)\]?:?(?!\S)""",
    re.VERBOSE,
)
_REQUEST = re.compile(
    r'"(?P<method>[A-Z]+) (?P<path>\S+) HTTP/[\d.]+" (?P<status>\d{3})(?: (?P<bytes>\d+|-))?'
    r'(?: "(?P<referrer>[^"]*)" "(?P<agent>[^"]*)")?'
)
_LEVELS = (
    "trace|debug\\d?|verbose|info|notice|log|warn|warning|err|error|severe|crit|critical|alert"
    "|fatal|emerg|panic|statement|detail|hint"
)
_LEVEL = re.compile(rf"(?:\w+:)?((?i:{_LEVELS})|[VDIWEF])")
_JOINED_LEVEL = re.compile(rf"^({_LEVELS.upper()}):([\w.]+):")
_TOKEN = re.compile(r"""\[[^\[\]]*\]\S*|[\w.-]+=(?:"[^"]*"|'[^']*')|\S+""")
_PAIR = re.compile(r"([A-Za-z_][\w.-]*)=(.*)")
_PROGRAM = re.compile(r"(.+)\[(\d+)\]:?")
_WRAPPING = "\"'[](){}<>:,;"
_TYPES = {
    "ip": re.compile(r"/?(\d{1,3}(?:\.\d{1,3}){3})(?::\d+)?"),
    "number": re.compile(r"([-+]?[$€£]?\d+(?:,\d{3})*(?:\.\d+)?)"),
    "path": re.compile(r"\A((?:\w+:/|\.*)/\S*)"),
    "version": re.compile(r"\A(v?(?:\d+:)?\d+[.~+-][\w.~+-]+)"),
    "word": re.compile(r"([^\W\d_]+(?:[-_'][^\W\d_]+)*|\W*)"),
}
_LINKS = frozenset({"a", "as", "at", "by", "for", "from", "in", "is", "of", "on", "the", "to"})
_UNITS = frozenset({"bytes", "kb", "mb", "ms", "s", "sec", "seconds", "times", "rows"})

Template = list[tuple[str, str]]
"""For each word, its text if that is constant, and otherwise the name of its field."""


@dataclass(frozen=True)
class Templates:
    stamped: bool = False
    """Lines have a timestamp, so one without continues another, as a stack trace does."""
    header: Sequence[str] = ()
    """A name for each word before the message. That of a constant is empty."""
    has_action: bool = True
    """A message's first word says what happened."""
    templates: Sequence[Template] = field(default_factory=list)
    hourly: bool = False
    """The task speaks of hours, so each line with a time also has `hour`."""

    @cached_property
    def _by_key(self) -> dict[tuple[int, str], list[Template]]:
        found = defaultdict(list)
        for template in self.templates:
            found[len(template), template[0][0] * self.has_action].append(template)
        return found

    @cached_property
    def _remembered(self) -> Callable[[str], Mapping[str, str]]:
        """The sample is parsed again for each reducer that is tried on it."""
        return lru_cache(_REMEMBERED)(self._parse)

    def parse(self, line: str) -> Mapping[str, str]:
        """Only `message`, for a line that lacks the timestamp or header of the others."""
        return (self._remembered if len(line) < _LONGEST_REMEMBERED else self._parse)(line)

    def _parse(self, line: str) -> Mapping[str, str]:
        row, rest = _recognised(line)
        tokens = list(_TOKEN.finditer(rest))
        if (self.stamped and not row) or len(tokens) < len(self.header):
            return {"message": line.strip()}
        if self.hourly and "time" in row:
            row["hour"] = _hour(row["time"], line)
        for name, token in zip(self.header, tokens, strict=False):
            value = _typed(token[0])[1]
            if name == "level":
                level = _LEVEL.fullmatch(value)
                if not (level or value.isalpha()):
                    return {"message": line.strip()}
                value = level[1] if level else value
            elif name == "program" and (program := _PROGRAM.fullmatch(token[0])):
                value, row["pid"] = program.groups()
            row |= {name: value} if name else {}
        tokens = tokens[len(self.header) :]
        for token in tokens:
            if pair := _PAIR.fullmatch(token[0].strip("[](),;")):
                row.setdefault(pair[1], pair[2].strip("\"'"))
        words = _words([token[0] for token in tokens])
        if words and self.has_action and words[0][0] == "word":
            row.setdefault("action", words[0][1])
        alike = self._by_key.get(_key(words, self.has_action), [])
        template = _nearest(alike, words) or _named(_constants(words), [[w] for w in words])
        for (_, name), (_, value) in zip(template, words, strict=True):
            if name:
                row.setdefault(name, value)
        if "method" in row:
            return row | {"message": without_time(line)}
        return row | {"message": rest[tokens[0].start() :].strip() if tokens else ""}


def mine(lines: Sequence[str]) -> Templates:
    parts = [_recognised(line) for line in lines]
    stamped = 3 * sum(bool(row) for row, _ in parts) > len(parts)
    tokens = [_TOKEN.findall(rest) for row, rest in parts if row or not stamped]
    header = _header(tokens) or ["program"] * _opens_with_a_program(lines)
    messages = [words for line in tokens if (words := _words(line[len(header) :]))]
    openers = {words[0][1] for words in messages if words[0][0] == "word"}
    has_action = len(openers) <= _MOST_ACTIONS or len({len(words) for words in messages}) > 3
    groups: dict[tuple[int, str], list[Template]] = defaultdict(list)
    members: dict[int, list[list[tuple[str, str]]]] = defaultdict(list)
    for words in messages:
        alike = groups[_key(words, has_action)]
        if (template := _nearest(alike, words, len(alike) >= _MOST_ALIKE)) is None:
            alike.append(template := _constants(words))
        template[:] = [
            (text * (text == w), "") for (text, _), (_, w) in zip(template, words, strict=True)
        ]
        members[id(template)].append(words)
    found = [
        (template, list(zip(*members[id(template)], strict=True)))
        for alike in groups.values()
        for template in alike
    ]
    named = [(_named(template, columns), columns) for template, columns in found]
    return Templates(stamped, header, has_action, _unified(named))


def without_time(line: str) -> str:
    stamp = _STAMP.search(line, 0, 120)
    return f"{line[: stamp.start()]}{line[stamp.end() :].lstrip()}" if stamp else line


def without_memo(line: str) -> str:
    """Less a long run of plain words at its end."""
    tokens = line.split()
    kept = len(_words(tokens))
    return line if kept == len(tokens) else " ".join(tokens[:kept])


def _recognised(line: str) -> tuple[dict[str, str], str]:
    """The timestamp and any HTTP request, and the rest of the line."""
    row = {}
    if stamp := _STAMP.search(line, 0, 120):
        row = {"date": stamp["date"] or stamp["day"], "time": stamp["time"]}
    line = _JOINED_LEVEL.sub(r"\1 \2: ", without_time(line))
    if request := _REQUEST.search(line):
        row |= request.groupdict()
        line = line[: request.start()] + line[request.end() :]
    return {name: value for name, value in row.items() if value}, line


def _hour(time: str, line: str) -> str:
    hour = int(time.partition(":")[0][:2])
    if half := re.match(r" ?([AP])M\b", line.partition(time)[2]):
        hour = hour % 12 + (12 if half[1] == "P" else 0)
    return f"{hour:02}"


def _typed(token: str) -> tuple[str, str]:
    value = token.rstrip(".").strip(_WRAPPING).strip() or token
    if _PAIR.fullmatch(value):
        return "word", value.partition("=")[0] + "="
    for name, pattern in _TYPES.items():
        if match := pattern.fullmatch(value):
            return name, match[1]
    return "name", value


_remembered_type = lru_cache(_REMEMBERED)(_typed)


def _words(tokens: Sequence[str]) -> list[tuple[str, str]]:
    """Each word's type and text."""
    words = [
        (_remembered_type if len(token) < _LONGEST_REMEMBERED else _typed)(token)
        for token in tokens[:_LONGEST_MESSAGE]
    ]
    end = len(words)
    while end > 2 and words[end - 1][0] == "word":
        end -= 1
    return words[:end] if len(words) - end >= _MEMO_WORDS else words


def _header(lines: Sequence[Sequence[str]]) -> list[str]:
    """It ends with the last place that nearly always has a level, brackets or a colon."""
    names: list[str] = []
    length = 0
    for place in range(_HEADER_WORDS):
        column = [line[place] for line in lines if len(line) > place]
        if len(column) <= 0.8 * len(lines):
            break
        typed = [_typed(token) for token in column]
        usual = Counter(kind for kind, _ in typed).most_common(1)[0][0]
        marked = sum(token.endswith((":", "]")) for token in column) > 0.8 * len(column)
        if sum(bool(_LEVEL.fullmatch(value)) for _, value in typed) > 0.6 * len(column):
            name, marked = "level", True
        elif not any(map(str.isalnum, "".join(set(column)))):
            name, marked = "", length == place > 0
        elif usual in ("ip", "number"):
            name = "pid" if marked and usual == "number" else usual
        elif marked and "level" in names:
            name = "component" if 2 * sum(t[0] == "[" for t in column) < len(column) else "thread"
        elif marked:
            name = "program" if 2 * sum(t[-1] == ":" for t in column) > len(column) else "tag"
        else:
            name = "name" if place else "host"
        if length and not marked and name == "name" and (place > 3 or "level" in names):
            break
        names.append(name and _unused(name, names))
        length = place + 1 if marked else length
    return names[:length]


def _opens_with_a_program(lines: Sequence[str]) -> bool:
    """Whether one and the same word stands before every timestamp."""
    stamps = filter(None, (_STAMP.search(line, 0, 120) for line in lines))
    openings = {stamp.string[: stamp.start()] for stamp in stamps}
    return len(openings) == 1 and len(openings.pop().split()) == 1


def _key(words: Sequence[tuple[str, str]], has_action: bool) -> tuple[int, str]:
    return len(words), words[0][1] if words and has_action and words[0][0] == "word" else ""


def _constants(words: Sequence[tuple[str, str]]) -> Template:
    return [(text if kind == "word" else "", "") for kind, text in words]


def _nearest(
    templates: Sequence[Template], words: Sequence[tuple[str, str]], any_will_do: bool = False
) -> Template | None:
    def likeness(template: Template) -> float:
        """A constant that differs counts against. A field that meets a plain word is neutral."""
        pairs = zip(template, words, strict=True)
        return sum((text == w or -1) if text else kind != "word" for (text, _), (kind, w) in pairs)

    best = max(templates, key=likeness, default=None)
    return best if best and (any_will_do or likeness(best) >= 0) else None


def _named(template: Template, columns: Sequence[Sequence[tuple[str, str]]]) -> Template:
    types = [Counter(kind for kind, _ in column).most_common(1)[0][0] for column in columns]
    texts = [text.lower() for text, _ in template]
    names: list[str] = []
    for place, kind in enumerate(types):
        before = texts[place - 1] if place and texts[place - 1].isalpha() else ""
        after = texts[place + 1] if place + 1 < len(texts) else None
        is_fixed = (
            place > 1 and kind == "name" and len(set(columns[place])) == 1 < len(columns[place])
        )
        if texts[place] or (is_fixed and not before and template[1][0]):
            name = ""
        elif kind == "number":
            name = before if place > 1 and before not in _LINKS else ""
            name = after if after and after in _UNITS else name or kind
        elif kind == "version" and after == "" and types[place + 1] == kind:
            name = "old_version"
        elif kind not in ("word", "name"):
            name = kind
        elif place == 1:  # After the action comes its object, unless a state stands between them.
            is_state = kind == "word" and after == "" and types[2] == "name"
            name = before if before and is_state and len(set(columns[1])) <= _FEW else "name"
        else:
            name = f"{before}_name" if before in _LINKS else before or "name"
        names.append(name and _unused(name, names))
    return [(text, name) for (text, _), name in zip(template, names, strict=True)]


def _unified(
    found: Sequence[tuple[Template, Sequence[Sequence[tuple[str, str]]]]],
) -> list[Template]:
    """Fields of different templates that hold the same names become one field."""
    values: dict[str, set[str]] = defaultdict(set)
    together: set[frozenset[str]] = set()
    for template, columns in found:
        together.update(map(frozenset, combinations((name for _, name in template if name), 2)))
        for (_, name), column in zip(template, columns, strict=True):
            values[name].update(text for kind, text in column if name and kind in ("word", "name"))
    renamed: dict[str, str] = {}
    best_first = sorted(values, key=lambda name: ("name" in name, -len(values[name])))
    for kept, other in combinations(best_first, 2):
        shared = len(values[kept] & values[other])
        is_same = shared > 1 and 2 * shared >= min(len(values[kept]), len(values[other]))
        merged = [kept, *(name for name in renamed if renamed[name] == kept)]
        is_free = not {kept, other} & renamed.keys()
        if is_same and is_free and not any({name, other} in together for name in merged):
            renamed[other] = kept
    return [[(text, renamed.get(name, name)) for text, name in template] for template, _ in found]


def _unused(name: str, taken: Sequence[str]) -> str:
    return next(
        n for i in range(1, len(taken) + 2) if (n := f"{name}{i if i > 1 else ''}") not in taken
    )
