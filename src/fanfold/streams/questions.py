"""Questions about a stream. A value is read from the state by code, so it cannot be miscopied.

Anything else goes to the model, with the state and whatever recall finds in the batches.
"""

import json
import re
from typing import Any, Literal, NamedTuple

from fanfold.conversation import Conversation
from fanfold.errors import ModelError
from fanfold.message import Json
from fanfold.streams import fields
from fanfold.streams.asking import Asker

_ASKS_FOR_VALUE = re.compile(
    r"(?i)(?:what(?:'s| is| was) )?(?:the )?(?:(?:final|current|last) )?(?:value (?:of|for) )?"
    r"[`'\"]?(.+?)[`'\"]?(?:'s (?:\w+ )?value| now)?\??"
)


class Answer(NamedTuple):
    question: str
    text: str
    by: Literal["state", "model"]
    values: Json
    """The entries that were asked for, exactly. Empty if the state has none."""


def answer(chat: Conversation, question: str, asker: Asker | None) -> Answer:
    state, question = chat.state(), question.strip()
    if isinstance(state, dict) and (asked := _ASKS_FOR_VALUE.fullmatch(question)):
        name = asked[1]
        if values := _entries(state, question) or _entries(state, name):
            shown = next(iter(values.values())) if len(values) == 1 else values
            return Answer(question, json.dumps(shown, ensure_ascii=False), "state", values)
        if " " not in name and (name == question or not name.isalpha() or asker is None):
            return Answer(question, "not in the state", "state", {})
    if asker is None:
        raise ModelError(f"{question!r} names no entry of the state, and there is no model to ask")
    reply = asker.ask(question, {"recall", "state"})
    return Answer(question, reply.text.strip(), "model", {})


def _entries(state: Json, name: str) -> dict[str, Any]:
    if name in state:
        return {name: state[name]}
    return {path: value for path, value in fields.leaves(state) if f".{name}." in f".{path}."}
