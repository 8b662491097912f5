"""What is derived from a message, with no model: importance, directives and corrections.

Importance is 0 for greetings, thanks and filler; 1 chatter and routine tool output; 2 ordinary
talk; 3 talk with something specific in it; 4 a fact, name, decision or request that matters.
"""

import re
from functools import partial
from itertools import pairwise

from fanfold.memory import cues
from fanfold.memory.directives import standing
from fanfold.message import Message
from fanfold.store.words import words as words_of
from fanfold.window import Window

HARNESS = "fanfold"
"""The name under which fanfold itself speaks."""

_PLEASANTRIES = frozenset(
    """a afternoon agreed ah aha all alright amazing and any anytime are awesome bye can care
    cheers congrats cool course day do doing evening everyone excellent fine folks for glad going
    good goodbye got great guys ha haha hear hello help hey hi hm hmm how i indeed is it k kk later
    lol lot m makes many me morning much nice night no nope noted np of oh ok okay perfect please
    problem really right s see sense so soon sounds sure take talk thank thanks that the there thx
    to too totally ty uh um understood up very welcome well what worries wow yay yeah yep yes you
    yup re gracias hola merci bonjour danke hallo
    你好 您好 谢谢 好的 好 嗯 哈哈 再见 ありがとう こんにちは
    """.split()  # noqa: SIM905
)
_SAMPLE = 1500


def admit(window: Window, message: Message, *, counted: bool = True) -> Message:
    """Label a new message, and add it to the window with any directive that it gives."""
    return window.append(label(window, window.placed(message)), counted=counted)


def label(window: Window, message: Message) -> Message:
    """After a change to what this gives, raise `schema.DERIVED`, so that old logs gain by it."""
    ordinary = partial(message.labelled, importance=2)
    return window.attempt("labelling", partial(_labelled, window, message), ordinary)


def _labelled(window: Window, message: Message) -> Message:
    fresh = message.labelled(importance=rate(message), revises=cues.revises(message), directs=False)
    labelled = standing.read(window, fresh)
    if labelled.directs or (labelled.revises > cues.CORRECTS and labelled.role == "user"):
        return labelled.labelled(importance=4)
    return labelled


def _phrase(written: str) -> str | tuple[str, ...]:
    return tuple(written.split("_")) if "_" in written else written


# Words, or pairs of words, that bind the conversation to something.
_BINDING = frozenset(
    _phrase(phrase)
    for phrase in """
    agreed_to allergic always call_me can_you correction could_you deadline decided decision do_not
    from_now i_need i_prefer important instead make_sure must my_name never no_longer password
    please remember s_use scratch_that will_use would_you
    """.split()  # noqa: SIM905
)
_ORDER = re.compile(
    r"[.!?\n] ?(?:don't|add|build|change|create|delete|explain|find|fix|implement|make|read"
    r"|remove|rename|run|send|show|update|use|write)\b"
)
_CHINESE_ORDER = re.compile("请|记住|必须|不要|决定|截止|密码")
_STATED_VALUE = re.compile(r"(?:\b(?:is|are|was|at|on|by|costs?)|[:=是])\s*+[$€£#]?[\w-]{0,40}\d")
_EVENTS = frozenset(
    _phrase(phrase)
    for phrase in """
    ago i_live i_went i_work last_month last_week last_year next_month next_week next_year tomorrow
    we_live we_went yesterday
    """.split()  # noqa: SIM905
)
_DIGIT = re.compile(r"\d")
_NAME = re.compile(r" (?<=[a-z] )[A-Z][A-Za-z]")  # A capital that does not start a sentence.
_ADDRESS = re.compile(r"[/_@`]\w|\.[a-z]{2,4}\b")
FAILURE_WORDS = ("error", "failed", "traceback", "exception", "denied")
_FAILURE = re.compile(rf"(?:{'|'.join(FAILURE_WORDS)})\b|exit (?:status|code):? [1-9]")


def rate(message: Message) -> int:
    if message.role in ("system", "developer"):
        return 4
    if message.role in ("tool", "function"):
        return 2 if failed(message) else 1
    text = message.text[:_SAMPLE]
    if message.tool_calls or message.attachments:
        return max(2, min(3, rate_text(text, by_user=False)))
    return rate_text(text, by_user=message.role == "user")


def is_remark(message: Message) -> bool:
    """Whether it is a passing word from a harness, which would mislead if it came back later."""
    return not message.importance and (message.role == "system" or message.name == HARNESS)


def failed(result: Message) -> bool:
    """Whether a tool's output tells of a failure, which it does at its start or its end."""
    return bool(_FAILURE.search(f"{result.text[:_SAMPLE]} {result.text[-_SAMPLE // 5 :]}".lower()))


def rate_text(text: str, *, by_user: bool) -> int:
    lowered = text.lower()
    words = words_of(lowered)
    telling = [word for word in words if word not in _PLEASANTRIES]
    # One leftover word among pleasantries is nearly always the name of whoever is greeted.
    only_a_name = (
        len(telling) == 1 < len(words) and telling[0].isalpha() and f" {telling[0].title()}" in text
    )
    if not telling or (only_a_name and "?" not in text):
        return 0
    phrases = {*words, *pairwise(words)}
    has_number = bool(_DIGIT.search(text))
    specifics = has_number + bool(_NAME.search(text)) + bool(_ADDRESS.search(text))
    specifics += not phrases.isdisjoint(_EVENTS)
    if by_user and (
        specifics > 1
        or not phrases.isdisjoint(_BINDING)
        or _ORDER.search(f".{lowered}")
        or (not text.isascii() and _CHINESE_ORDER.search(text))
        or (has_number and _STATED_VALUE.search(text))
    ):
        return 4
    if specifics:
        return 3
    return 2 if len(telling) > 4 or "?" in text or not text.isascii() else 1
