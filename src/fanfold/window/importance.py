"""The built-in rater, which needs no model.

0 greetings, thanks and filler; 1 chatter and routine tool output; 2 ordinary talk; 3 talk with
something specific in it; 4 a fact, name, decision or request that the conversation depends on.
"""

import re

from fanfold.message import Message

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
_WORD = re.compile(r"[^\W_]+")
_SAMPLE = 1500

CORRECTION = re.compile(
    r"\b(?:actually,|correction|instead|no longer|not any ?more|scratch that|i meant|my mistake"
    r"|(?:changed|moved|switched|renamed|postponed|rescheduled)\b.{0,40}\bto|is now|make that)",
    re.IGNORECASE,
)
_COMMITMENT = re.compile(
    r"\b(?:remember|important|deadline|decided|decision|agreed to|must|never|always|allergic"
    r"|do not|from now on|make sure|password|call me|my name is|i prefer|i need|i want you"
    r"|let's (?:use|go with)|we(?:'ll| will) (?:use|go))\b|记住|必须|不要|决定|截止|密码",
    re.IGNORECASE,
)
_REQUEST = re.compile(
    r"(?:^|[.!?]\s+)(?:please|don't|(?:can|could|would) you|add|build|change|create|delete|explain"
    r"|find|fix|implement|make|read|remove|rename|run|send|show|update|use|write)\b|请",
    re.IGNORECASE | re.MULTILINE,
)
_STATED_VALUE = re.compile(r"(?:\b(?:is|are|was|at|on|by|costs?)|[:=是])\s*[$€£#]?[\w-]*\d")
_SPECIFICS = (
    re.compile(r"\d"),
    re.compile(r"(?<=[a-z] )[A-Z][A-Za-z]"),  # A name, since it does not start a sentence.
    re.compile(r"://|\w[/_@]\w|`|\w\.[a-z]{2,4}\b"),
    re.compile(r"\b(?:yesterday|tomorrow|ago|(?:last|next) (?:week|month|year))\b", re.IGNORECASE),
    re.compile(r"\b(?:[Mm]y|[Oo]ur) \w+(?: \w+)? (?:is|are)\b|\b(?:I|[Ww]e) (?:live|work|went)\b"),
)
_FAILURE = re.compile(r"\b(?:error|failed|traceback|exception|denied)\b", re.IGNORECASE)


def rate(message: Message) -> int:
    if message.role in ("system", "developer"):
        return 4
    text = message.text[:_SAMPLE]
    if message.role in ("tool", "function"):
        return 2 if _FAILURE.search(text) else 1
    if message.tool_calls or message.attachments:
        return max(2, min(3, rate_text(text, by_user=False)))
    return rate_text(text, by_user=message.role == "user")


def rate_text(text: str, *, by_user: bool) -> int:
    words = _WORD.findall(text.lower())
    telling = [word for word in words if word not in _PLEASANTRIES]
    # One leftover word among pleasantries is nearly always the name of whoever is greeted.
    if not telling or (
        len(telling) == 1 and len(words) > 1 and telling[0].isalpha() and len(text) < 60
    ):
        return 0
    specifics = sum(bool(pattern.search(text)) for pattern in _SPECIFICS)
    binding = (CORRECTION, _COMMITMENT, _REQUEST, _STATED_VALUE)
    if by_user and (specifics > 1 or any(pattern.search(text) for pattern in binding)):
        return 4
    if specifics:
        return 3
    return 2 if len(telling) > 4 or "?" in text or not text.isascii() else 1
