"""Rows of the window as segments, and what each costs.

Rendering repairs what a server would refuse or misread. The log itself is never changed.
"""

import json
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fanfold import limits
from fanfold.message import THINKING_FIELDS, Json, Message, ToolCall, is_text
from fanfold.parts import Reasoning, Text, item_in, outline_of
from fanfold.store import BATCH, Note, Quote, Settings, Summary
from fanfold.text import dates, markup
from fanfold.text.excerpts import READ_TOOL, RECALL_TOOL, excerpt
from fanfold.text.markup import escape, not_shown, notice, valid
from fanfold.window import entries
from fanfold.window.prompt import Part, Segment
from fanfold.window.tokens import Counter
from fanfold.window.tools import shortened

EDIT_TOOL = "edit_window"
"""A conversation that offers this tool is shown a gauge, and the id of each result."""
RECORD_OPENING = "<ff:work "
NOTE_LABEL = "Note on #"
MOST_SUGGESTED = 3

# What chat templates add, at the high end of the common ones.
TURN_TOKENS = 6
REPLY_OPENING_TOKENS = 10
_RESULT_TOKENS = 14
_CALL_TOKENS = 6
_TOOLS_PREAMBLE_TOKENS = 160
# The most that OpenAI or Anthropic charge for one image, whatever its size in bytes.
_IMAGE_TOKENS = 1600
_LOW_DETAIL_IMAGE_TOKENS = 85


def cost(segment: Segment, count: Counter) -> int:
    return count(*as_read(segment))


def as_read(segment: Segment) -> tuple[str, int]:
    """All the text that a model reads of it, and the tokens of its template and its images."""
    extra, text = TURN_TOKENS, segment.text
    for part in segment.parts:
        if isinstance(part, dict) and item_in(part):
            text += json.dumps(part["value"], ensure_ascii=False)
        elif isinstance(part, dict):
            extra += _attachment_tokens(part)
    if segment.kind == "tools":
        extra += _TOOLS_PREAMBLE_TOKENS
    elif "tool_call_id" in segment.fields or segment.role == "tool":
        extra += _RESULT_TOKENS
    elif segment.fields:
        extra += _CALL_TOKENS * len(segment.fields.get("tool_calls", ()))
        text += "".join(
            json.dumps(value, ensure_ascii=False) for value in _read_by_model(segment.fields)
        )
    return text, extra


def has_more_than_text(segment: Segment) -> bool:
    has_thinking = not segment.fields.keys().isdisjoint(THINKING_FIELDS)
    return has_thinking or any(isinstance(part, dict) for part in segment.parts)


def measured(repair: Segment, count: Counter) -> Segment:
    """A repair with its size. The same few are in one prompt after another."""
    known: Segment | None = repair.memo.get(count.label)
    if known is None:
        guesses, known = count.guesses, replace(repair, tokens=cost(repair, count))
        if count.guesses == guesses:
            repair.memo[count.label] = known
    return known


def _read_by_model(fields: Json) -> Iterator[object]:
    for name, value in fields.items():
        if name == "outline":
            yield from (entry["value"] for entry in value["parts"] if "value" in entry)
        else:
            yield value


def _attachment_tokens(part: Json) -> int:
    image = part.get("image_url")
    if isinstance(image, dict) and image.get("detail") == "low":
        return _LOW_DETAIL_IMAGE_TOKENS
    return _IMAGE_TOKENS


def system(settings: Settings) -> Segment:
    return Segment("system", "system", 0, "system", (valid(settings.system),))


def tools(settings: Settings) -> Segment:
    offered = shortened(settings.tools, settings.short_tools) if settings.short_tools else None
    schemas = valid(json.dumps(offered or settings.tools, ensure_ascii=False))
    return Segment("tools", "tools", 0, "system", (schemas,))


def _offers(settings: Settings, name: str) -> bool:
    return any(tool.get("function", tool).get("name") == name for tool in settings.tools)


def read_tool(settings: Settings) -> str | None:
    """The tool on offer with which the model can fetch a message."""
    return next((name for name in (READ_TOOL, RECALL_TOOL) if _offers(settings, name)), None)


def can_read(settings: Settings) -> bool:
    return read_tool(settings) is not None


def can_edit(settings: Settings) -> bool:
    return _offers(settings, EDIT_TOOL)


def gauge(percent: int, largest: Sequence[int]) -> Segment:
    ids = " ".join(f"#{item}" for item in largest)
    nudge = f". Old turns will soon fold; first keep what matters with {EDIT_TOOL}. Largest: {ids}"
    text = notice(f"window {percent}% full{nudge if largest else ''}")
    return Segment("gauge", "gauge", 0, "tool", (text,))


def gauge_cost(count: Counter) -> int:
    """At its longest, so that the gauge does not move itself."""
    return cost(gauge(100, [999_999] * MOST_SUGGESTED), count)


def role_in_prompt(message: Message) -> str:
    """Later system messages and results without a call go in a user turn, under a label."""
    if message.call:
        return "tool"
    return "assistant" if message.role == "assistant" else "user"


def message(message: Message, keep: int | None, settings: Settings) -> Segment:
    """A message in its own turn, cut to about `keep` characters if that is given."""
    role = role_in_prompt(message)
    calls = message.tool_calls
    if keep is None:
        takes_images = role == "user" or (role == "tool" and settings.result_images)
        parts = _whole(message, settings.images and takes_images, settings.wire_format)
    else:
        keep //= 1 + len(calls)
        text = excerpt(message.text, keep, message.id, tool=read_tool(settings))
        parts = _lines([text, *map(not_shown, message.attachments[:1])])

    fields: Json = {}
    if calls:
        fields["tool_calls"], notices = _calls(message, keep)
        parts = _lines([*map(str, parts), *notices])
        if settings.wants_thinking:
            fields |= _thinking(message, is_cut=keep is not None)
    elif not any(isinstance(part, dict) or part.strip() for part in parts):
        parts = ["(empty)"]
    bound_to = message.bound_to if len(fields) > 1 else None
    if role != "user":
        fields |= _native_fields(
            message, settings, is_whole=keep is None, is_signed="thinking_blocks" in fields
        )
    if role == "tool":
        fields["tool_call_id"] = escape(message.tool_call_id or "")
        parts = [f"[#{message.id}] ", *parts] if can_edit(settings) else parts
    elif role == "user" and (message.name or message.role != "user"):
        text = "".join(part for part in parts if isinstance(part, str))
        labelled = markup.said(markup.speaker(message), text)
        labelled += markup.date_hints(message, text)
        parts = [labelled, *(part for part in parts if isinstance(part, dict))]
    return Segment(
        f"m{message.id}", "message", 0, role, tuple(parts), (message.id,), fields, bound_to
    )


def result(segment: Segment, call: ToolCall) -> Segment:
    if (
        segment.fields.get("tool_call_id") == call.id
    ):  # It nearly always does, and then can be reused.
        return segment
    return replace(segment, fields=segment.fields | {"tool_call_id": escape(call.id)})


def _native_fields(
    message: Message, settings: Settings, *, is_whole: bool, is_signed: bool
) -> Json:
    """What only its own wire format has. Signed thinking needs its place among the other parts."""
    fields: Json = {}
    if message.is_error and settings.wire_format == "anthropic":
        fields["is_error"] = True
    outline = outline_of(message.fields)
    if outline and (is_signed or outline["format"] == settings.wire_format):
        entries = _escaped_entries(message, outline) if is_whole else _cut_entries(outline)
        fields["outline"] = outline | {"parts": entries}
    return fields


def _escaped_entries(message: Message, outline: Json) -> list[Json]:
    """An escape makes a text longer, and a server's own tool may have fetched any text."""
    entries = json.loads(escape(json.dumps(outline["parts"], ensure_ascii=False)))
    for entry, part in zip(entries, message.parts(), strict=False):
        if "length" in entry and isinstance(part, Text | Reasoning):
            entry["length"] = len(escape(part.text))
    return list(entries)


def _cut_entries(outline: Json) -> list[Json]:
    """An excerpt is one text, and stands for the server's own blocks too."""
    texts = [entry for entry in outline["parts"] if entry["part"] == "text"]
    return texts[-1:] + [e for e in outline["parts"] if e["part"] in ("call", "result")]


def _whole(message: Message, show_images: bool, wire_format: str | None = None) -> list[Part]:
    if not message.attachments:
        return [escape(message.text)]
    assert isinstance(message.content, tuple)
    parts: list[Part] = []
    for part in message.content:
        shown: Part
        if is_text(part):
            shown = escape(part["text"])
        elif (item := item_in(part)) and item.format == wire_format:
            shown = json.loads(escape(json.dumps(part, ensure_ascii=False)))
        elif item:
            shown = escape(item.text)
        elif show_images:
            shown = json.loads(valid(json.dumps(part, ensure_ascii=False)))
        else:
            shown = not_shown(part)
        follows_text = parts and isinstance(parts[-1], str) and isinstance(shown, str)
        parts += ["\n", shown] if follows_text else [shown]
    return parts


def _lines(texts: Iterable[str]) -> list[Part]:
    joined = "\n".join(text for text in texts if text.strip())
    return [joined] if joined else []


def _calls(message: Message, keep: int | None) -> tuple[list[Json], list[str]]:
    """Calls with valid arguments. Any marker goes outside them, or the model would copy it."""
    calls, notices = [], []
    for call, given in zip(message.tool_calls, message.fields["tool_calls"], strict=True):
        name = escape(call.name) or "unnamed"
        arguments, fault = _arguments(call.arguments, keep)
        if fault:
            notices.append(notice(f"{name} in #{message.id}: {fault}"))
        function = {"name": name, "arguments": arguments}
        calls.append({"id": escape(call.id), "type": "function", "function": function})
        if "extra_content" in given:  # Gemini's signature, which it requires back.
            calls[-1]["extra_content"] = given["extra_content"]
    return calls, notices


def _arguments(written: str, keep: int | None) -> tuple[str, str | None]:
    try:
        values = limits.loads(written)
        plain = json.dumps(values, ensure_ascii=False, allow_nan=False)
    except ValueError:
        values = plain = None
    if not isinstance(values, dict) or plain is None:
        return "{}", "its arguments were not a JSON object"
    if keep is None or len(written) <= keep:
        safe = escape(plain)
        return (written if safe == plain and escape(written) == written else safe), None
    kept: dict[str, Any] = {}
    for key in sorted(values, key=lambda key: len(str(values[key]))):
        if (keep := keep - len(key) - len(str(values[key]))) >= 0:
            kept[key] = values[key]
    left_out = ", ".join(key for key in values if key not in kept)[:60]
    fault = f"too long to repeat here: {escape(left_out)}" if left_out else None
    return escape(json.dumps(kept, ensure_ascii=False)), fault


def _thinking(message: Message, *, is_cut: bool) -> Json:
    thinking = message.thinking
    if is_signed(message):
        return thinking if message.bound_to and not is_cut else {}
    if is_cut:
        return {key: "" for key, value in thinking.items() if isinstance(value, str)}
    return dict(json.loads(escape(json.dumps(thinking, ensure_ascii=False))))


def is_signed(message: Message) -> bool:
    """Signed thinking must go back unaltered, and only after the prompt that produced it."""
    details = message.thinking.get("reasoning_details")
    return "thinking_blocks" in message.thinking or (
        isinstance(details, list)
        and any(isinstance(detail, dict) and detail.get("signature") for detail in details)
    )


def pin(message: Message, settings: Settings) -> Segment:
    """A pinned message, word for word. Only a system message is given the system's voice."""
    if message.role in ("system", "developer"):
        return Segment(f"m{message.id}", "pin", 0, "system", (valid(message.text),), (message.id,))
    line = markup.citation(message, escape(message.full_text))
    shown = _whole(message, settings.images)
    images = [part for part in shown if isinstance(part, dict)]
    parts: tuple[Part, ...] = (f"<ff:pinned>\n{line}</ff:pinned>", *images)
    return Segment(f"m{message.id}", "pin", 0, "user", parts, (message.id,))


def quote(quote: Quote) -> str:
    text = markup.passages(quote.message, [(quote.start, quote.end)])
    return markup.citation(quote.message, text + (" [partly unread]" if quote.unread else ""))


def summary(summary: Summary, pinned: Container[int] = ()) -> Segment:
    first, last = summary.first_message, summary.last_message
    span = f"#{first}" if first == last else f"{summary.message_count} messages in #{first}-{last}"
    quotes = [q for q in summary.quotes if q.end and q.message.id not in pinned]
    if summary.text is None:
        body = list(markup.by_day((q.message, quote(q)) for q in quotes))
    else:
        days = " to ".join(dict.fromkeys(map(dates.spell, (summary.first_day, summary.last_day))))
        if quotes and all(q.message.dated for q in quotes):
            span += f", {days}"
        span, body, quotes = f"{span}, retold", [escape(summary.text), "\n"], []
    parts = (f"<ff:history of {span}>\n", *body, "</ff:history>")
    sources = tuple(q.message.id for q in quotes)
    return Segment(f"s{summary.id}", "summary", 0, "user", parts, sources)


def record(summary: Summary, settings: Settings) -> tuple[Segment, Segment]:
    """A work record's two parts, which stand before and after the request that is under way."""
    front, opening, back = (summary.text or "").partition(RECORD_OPENING)
    tool = read_tool(settings)
    way_back = ("\n", notice(f"{tool} fetches any earlier message")) if tool and back else ()
    return (
        Segment(f"s{summary.id}", "summary", 0, "user", (front,) if front else ()),
        Segment(f"w{summary.id}", "record", 0, "user", (opening + back, *way_back)),
    )


def record_cost(summary: Summary, settings: Settings, count: Counter) -> int:
    return sum(cost(part, count) for part in record(summary, settings))


def fold_note(summary: Summary) -> str:
    label = f"{NOTE_LABEL}{summary.first_message}-{summary.last_message}"
    return markup.said(label, escape(summary.text or "")) + "\n"


def directive(note: Note) -> str:
    label = "-" if note.weight >= 0 else "- if it still applies:"
    label = "- said later:" if note.kind == "follow-up" else label
    return markup.said(label, escape(note.parts[0]), separator=" ") + "\n"


def directives(notes: Sequence[Note]) -> Segment:
    opening = "<ff:standing instructions from the user; a later one overrides>\n"
    parts = (opening, *map(directive, notes), "</ff:standing>")
    return Segment("directives", "directive", 0, "user", parts, tuple(n.message for n in notes))


def note(note: Note, role: str = "tool") -> Segment:
    return Segment(f"n{note.id}", note.kind, 0, role, note.parts, note.sources)


def state(text: str) -> Segment:
    return Segment("state", "state", 0, "tool", ("<ff:state>\n", text, "\n</ff:state>"))


def batch(note: Note, keep: int | None) -> Segment:
    """Its id is its span, so that a receipt says just how far the model has read."""
    text, start = note.parts[0][:keep], note.start or 0
    parts = (f"<ff:batch #{note.message}>\n", escape(text).removesuffix("\n"), "\n</ff:batch>")
    return Segment(f"b{start}-{start + len(text)}", BATCH, 0, "tool", parts, note.sources)


def tail_cost(note: Note, keep: int | None, count: Counter) -> int:
    """For a batch, `keep` is the characters shown. For a state, it is the tokens set aside."""
    if note.kind == BATCH:
        return cost(batch(note, keep), count)
    if keep is not None:
        return keep
    return cost(state(entries.text(note)), count) if note.parts[0] else 0


def repeated(asked: Sequence[Message], settings: Settings, room: int, count: Counter) -> Segment:
    """The requests that waited while others spoke, said again so that the reply is to them."""
    parts: list[Part] = [notice("answer all of these in one reply"), "\n"] if asked[1:] else []
    for request in asked:
        shown, keep, share = message(request, None, settings), len(request.text), room // len(asked)
        while (tokens := cost(shown, count)) > share and keep:
            shown = message(request, keep := min(keep * 3 // 4, keep * share // tokens), settings)
        parts += [*shown.parts, "\n"]
    sources = tuple(request.id for request in asked)
    segment = replace(shown, id="request", kind="repair", parts=tuple(parts[:-1]), sources=sources)
    return replace(segment, tokens=cost(segment, count))
