"""Questions about a stream. Values, rankings, totals and counts come from code, over all the state.

Anything else goes to the model, with the state and whatever recall finds in the batches.
"""

import json
import operator
import re
from collections import defaultdict
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from fanfold.conversation import Conversation
from fanfold.errors import ModelError
from fanfold.message import Json
from fanfold.streams import fields
from fanfold.streams.asking import Asker

_TOP = 10
_ASKS_FOR_VALUE = re.compile(
    r"(?i)(?:what(?:'s| is| was) )?(?:the )?(?:(?:final|current|last) )?(?:value (?:of|for) )?"
    r"[`'\"]?(.+?)[`'\"]?(?:'s (?:\w+ )?value| now)?\??"
)
_MEASURES = {
    "average": r"average|mean",
    "lowest": r"least|fewest|lowest|smallest|bottom|min(?:imum)?|shortest|rarest",
    "highest": r"most(?! recent)|top|highest|largest|biggest|greatest|max(?:imum)?|longest|busiest",
    "count": r"how many|number of|count",
    "total": r"total|sum|altogether|overall|in all",
}
_BOUNDS = {
    "more than|over|above": operator.gt,
    "at least": operator.ge,
    "less than|fewer than|under|below": operator.lt,
    "at most": operator.le,
}
_BOUND = re.compile(rf"\b({'|'.join(_BOUNDS)}) (-?\d[\d,]*(?:\.\d+)?)\b")
_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_LIMIT = re.compile(rf"\b(?:top|bottom|the|which) (\d+|{'|'.join(_NUMBERS)})\b")
_NARROWING = re.compile(
    r"\b(?:in|on|at|during|since|before|after|between|with|without|except|excluding|not|never|"
    r"for|from|by|to|per|than|among|that|whose|where|when)\b(.*)|\b(today|yesterday|last \w+)"
)
_PLAIN_WORDS = fields.stems(
    "a all an are as by did different distinct do does each entries entry for frequently has had "
    "have in is key many of often on per seen state the there times to unique value was were with "
    "amount everything final give grand it me now number please s show tell them they what which"
)


class Answer(NamedTuple):
    question: str
    text: str
    by: Literal["state", "model"]
    values: Json
    """The entries or figures that were asked for, exactly. Empty if the state has none."""


def answer(chat: Conversation, question: str, asker: Asker | None, task: str = "") -> Answer:
    state, question = chat.state(), question.strip()
    if isinstance(state, dict):
        name = asked[1] if (asked := _ASKS_FOR_VALUE.fullmatch(question)) else question
        if values := _entries(state, question) or _entries(state, name):
            shown = next(iter(values.values())) if len(values) == 1 else values
            return Answer(question, json.dumps(shown, ensure_ascii=False), "state", values)
        if computed := _computed(state, question, task):
            return computed
        if " " not in name and (name == question or not name.isalpha() or asker is None):
            return Answer(question, "not in the state", "state", {})
    if asker is None:
        raise ModelError(
            f"there is no model to answer {question!r}. Without one, ask for an entry by its name "
            "alone, or for a top, total, count or average"
        )
    reply = asker.ask(question, {"recall", "state"})
    return Answer(question, reply.text.strip(), "model", {})


def _entries(state: Json, name: str) -> dict[str, Any]:
    if name in state:
        return {name: state[name]}
    part = f".{name}."
    if exact := {path: value for path, value in fields.leaves(state) if part in f".{path}."}:
        return exact
    return {key: value for key, value in state.items() if key.casefold() == name.casefold()}


def _computed(state: Json, question: str, task: str) -> Answer | None:
    """None unless it asks for a figure. The text says what was computed, as that was a guess."""
    asked = question.lower()
    bound, asked = _BOUND.search(asked), _BOUND.sub("", asked)
    measure = next(
        (m for m, words in _MEASURES.items() if re.search(rf"\b(?:{words})\b", asked)), ""
    )
    if not (measure or bound):
        return None
    if (found := _LIMIT.search(asked)) and measure in ("highest", "lowest"):
        asked = asked.replace(found[1], "", 1)
    limit = (
        (int(found[1]) if found[1].isdigit() else _NUMBERS.index(found[1]) + 1) if found else _TOP
    )
    asked = re.sub(rf"\b(?:{'|'.join(_MEASURES.values())})\b", "", asked)
    columns = _columns(state)
    columns = {n: c for n, c in columns.items() if fields.mentions(asked, n)} or columns
    named = {key for column in columns.values() for key in column if _is_named(key, asked)}
    known = _PLAIN_WORDS | fields.stems(" ".join([task, *columns, *named]))
    if (narrowed := _NARROWING.search(asked)) and fields.stems(
        narrowed[1] or narrowed[2] or ""
    ) - known:
        text = f"cannot be computed from the state, which does not say {narrowed[0].strip(' ?')!r}"
        return Answer(question, f"{text}: put that in the task", "state", {})
    # "The average payment" may be of lines, where the state has only each customer's total.
    unknown = [word for word in re.findall(r"[^\W_]+", asked) if fields.stems(word) - known]
    is_doubtful = unknown and not (named or bound) and measure in ("average", "count", "total")
    texts = []
    values: Json = {}
    for title, column in columns.items():
        # A word of the task may happen to be a key too, so it narrows only a count or a total.
        if named & column.keys() and measure in ("count", "total"):
            column = {key: column[key] for key in column if key in named}
        numbers = {k: Decimal(str(v)) for k, v in column.items() if type(v) in (int, float)}
        if bound:
            holds = next(test for words, test in _BOUNDS.items() if bound[1] in words.split("|"))
            edge = Decimal(bound[2].replace(",", ""))
            column = numbers = {key: value for key, value in numbers.items() if holds(value, edge)}
        text, figures = _figures(measure, column, numbers, limit)
        texts.append(f"{title}: {text}" if title else text)
        values |= {
            f"{title}.{name}" if len(columns) > 1 else name: v for name, v in figures.items()
        }
    if is_doubtful:
        text = f"cannot be computed from the state, which does not say {unknown[0]!r}"
        texts, values = [f"{text}. As a whole it gives:", *texts], {}
    return Answer(question, "\n  ".join(texts), "state", values)


def _figures(
    measure: str, column: Json, numbers: dict[str, Decimal], limit: int
) -> tuple[str, Json]:
    def plain(value: Decimal) -> int | float:
        return int(value) if value == int(value) else float(value)

    size = f"{len(column):,} {'entry' if len(column) == 1 else 'entries'}"
    size += f" ({', '.join(column)})" if 0 < len(column) < 3 else ""
    if not numbers:
        if measure == "count" or not column:
            return size, {"count": len(column)}
        return "cannot be computed from the state, whose values are not numbers", {}
    total = sum(numbers.values(), Decimal())
    if measure == "average":
        return f"average of {size}: {total / len(numbers):.10g}", {
            measure: plain(total / len(numbers))
        }
    if measure in ("count", "total"):  # "How many" may mean either.
        return f"{size}, totalling {total:f}", {"count": len(column), "total": plain(total)}
    ranked = sorted(
        numbers, key=lambda key: (numbers[key] * (1 if measure == "lowest" else -1), key)
    )
    first = ranked[:limit] if measure else ranked
    listed = ", ".join(f"{key} ({numbers[key]})" for key in first)
    if first and (tied := sum(numbers[key] == numbers[first[-1]] for key in ranked[len(first) :])):
        listed += f", and {tied:,} more that tie with the last"
    return f"{measure or 'all'} of {size}: {listed}", {key: plain(numbers[key]) for key in first}


def _columns(state: Json) -> dict[str, Json]:
    """Like values by their keys, whether the state is flat, has sections or has a row a key."""
    sections = {name: inner for name, inner in state.items() if isinstance(inner, dict)}
    if not sections:
        return {"": state}
    rows: dict[str, Json] = defaultdict(dict)
    for key, inner in sections.items():
        for name, value in fields.leaves(inner):
            rows[name][key] = value
    if len(rows) <= len(sections):
        return dict(rows)
    return {name: dict(fields.leaves(inner)) for name, inner in sections.items()}


def _is_named(key: str, asked: str) -> bool:
    if not key or (key := key.lower()) not in asked or fields.stems(key) <= _PLAIN_WORDS:
        return False
    return bool(re.search(rf"(?<!\w){re.escape(key)}(?:s|d|ed)?(?!\w)", asked))
