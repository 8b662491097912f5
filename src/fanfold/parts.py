"""A message as ordered, typed parts, and the one place that knows how the log stores those.

The log keeps OpenAI's shape, which has one text and one list of calls. Where a reply had more to it
than that, its `outline` field lists the parts in their order, with whatever its format said beside
each. An outline points into the other fields and repeats none of their text.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

Json = dict[str, Any]

NATIVE_FIELDS = ("outline", "is_error")
"""The fields that only a server of the message's own format may be sent."""

_ENCRYPTED = {"type": "reasoning.encrypted", "format": "openai-responses-v1"}
_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_BETWEEN_THOUGHTS = "\n\n"


@dataclass(frozen=True)
class Text:
    text: str
    extras: Json = field(default_factory=dict, hash=False)
    """What its format says beside it, such as a `phase`."""


@dataclass(frozen=True)
class Image:
    url: str
    detail: str | None = None


@dataclass(frozen=True)
class File:
    name: str | None = None
    data: str | None = None
    """A data URL."""
    id: str | None = None


@dataclass(frozen=True)
class Reasoning:
    text: str = ""
    block: Json | None = field(default=None, hash=False)
    """Anthropic's signed block, which must go back unaltered."""
    encrypted: str | None = None
    extras: Json = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be valid JSON."""
    given_id: str | None
    """The id that its result will name, which may be missing or shared with another call."""
    extras: Json = field(default_factory=dict, hash=False)
    is_held: bool = False
    """It was never run: its tool was offered in short, and its result is the definition."""


def flat_name(name: object, namespace: object) -> str:
    """One name for a tool, even if it is in one of the Responses API's namespaces."""
    if namespace in (None, "", "functions"):
        return str(name)
    return f"{str(namespace).rstrip('_')}__{name}"


@dataclass(frozen=True)
class Opaque:
    """Whatever we do not understand, such as a search that the server ran."""

    value: Json = field(hash=False)
    format: str = ""
    """Set for a whole item of that wire format, as against a part of a message's content."""
    text: str = ""
    """What can be read of such an item."""


Content = Text | Image | File | Opaque


@dataclass(frozen=True)
class Result:
    call_id: str
    content: tuple[Content, ...]
    is_error: bool = False
    extras: Json = field(default_factory=dict, hash=False)


Part = Content | Reasoning | ToolCall | Result


def is_text(part: Json) -> bool:
    return part.get("type") in ("text", "input_text", "output_text")


def tool_call(call_id: str, name: str, arguments: object) -> Json:
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


# Storing


def stored_content(parts: Iterable[Content]) -> list[Json]:
    return [_stored(part) for part in parts]


def _stored(part: Content) -> Json:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Image():
            return {"type": "image_url", "image_url": _present(url=part.url, detail=part.detail)}
        case File():
            file = _present(filename=part.name, file_data=part.data, file_id=part.id)
            return {"type": "file", "file": file}
        case Opaque(format=""):
            return part.value
    return {"type": "opaque", "format": part.format, "value": part.value, "text": part.text}


def stored_result(result: Result, wire_format: str) -> Json:
    content = stored_content(result.content)
    message: Json = {"role": "tool", "tool_call_id": result.call_id, "content": content}
    if result.is_error:
        message["is_error"] = True
    if result.extras:
        entry = {"part": "result", "extras": result.extras}
        message["outline"] = {"format": wire_format, "parts": [entry]}
    return message


def stored_reply(parts: Sequence[Part], wire_format: str, separator: str = "") -> Json:
    """`separator` goes between its texts."""
    text = separator.join(part.text for part in parts if isinstance(part, Text))
    calls = [tool_call(p.id, p.name, p.arguments) for p in parts if isinstance(p, ToolCall)]
    thoughts = [part for part in parts if isinstance(part, Reasoning)]
    fields = {
        "tool_calls": calls,
        "thinking_blocks": [thought.block for thought in thoughts if thought.block],
        "reasoning_content": _BETWEEN_THOUGHTS.join(
            thought.text for thought in thoughts if thought.text and not thought.block
        ),
        "reasoning_details": [_ENCRYPTED | {"data": t.encrypted} for t in thoughts if t.encrypted],
    }
    message: Json = {"role": "assistant", "content": text or (None if calls else "")}
    message |= {name: value for name, value in fields.items() if value}
    outline = [_entry(part) for part in parts]
    if not _is_usual(outline):
        message["outline"] = {"format": wire_format, "separator": separator, "parts": outline}
    return message


def _entry(part: Part) -> Json:
    match part:
        case Text():
            return _present(part="text", length=len(part.text), extras=part.extras)
        case ToolCall():
            return _present(part="call", extras=part.extras)
        case Reasoning(block=None):
            sizes = {"length": len(part.text), "is_encrypted": bool(part.encrypted)}
            return _present(part="reasoning", **sizes, extras=part.extras)
        case Reasoning():
            return {"part": "block"}
        case Opaque():
            return {"part": "opaque", "value": part.value}
    raise TypeError(f"a reply cannot hold a {type(part).__name__}")


def _is_usual(outline: list[Json]) -> bool:
    """Reasoning, then at most one text, then calls, with nothing said beside any of them."""
    kinds = [entry["part"] for entry in outline]
    usual = [kind for kind in kinds if kind in ("block", "reasoning")]
    if "text" in kinds:
        usual.append("text")
    usual += (kind for kind in kinds if kind == "call")
    return kinds == usual and not any("extras" in entry for entry in outline)


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


# Reading back


def content_parts(content: str | Sequence[Json] | None) -> tuple[Content, ...]:
    if isinstance(content, str | None):
        return (Text(content),) if content else ()
    return tuple(_content_part(part) for part in content)


def _content_part(part: Json) -> Content:
    if is_text(part):
        return Text(part["text"])
    match part:
        case {"type": "image_url", "image_url": str(url)}:
            return Image(url)
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            return Image(url, image.get("detail"))
        case {"type": "file", "file": dict(file)}:
            return File(file.get("filename"), file.get("file_data"), file.get("file_id"))
        case {"type": "opaque", "format": str(name), "value": dict(value), "text": str(text)}:
            return Opaque(value, name, text)
    return Opaque(part)


def result_part(content: tuple[Content, ...], fields: Json, wire_format: str | None) -> Result:
    outline = _outline(fields, wire_format)
    extras = outline[0].get("extras", {}) if outline else {}
    return Result(fields.get("tool_call_id") or "", content, fields.get("is_error") is True, extras)


def reply_parts(
    content: tuple[Content, ...], calls: Sequence[ToolCall], fields: Json, wire_format: str | None
) -> list[Part]:
    """A prompt may have dropped the reasoning or changed the text, so the outline only guides."""
    stored_blocks = _objects(fields.get("thinking_blocks"))
    blocks = [block for block in stored_blocks if block.get("type") in _THINKING_BLOCKS]
    signed = [Reasoning(block.get("thinking", ""), block) for block in blocks]
    details = _objects(fields.get("reasoning_details"))
    seals = [d["data"] for d in details if d.get("format") == _ENCRYPTED["format"] and "data" in d]
    thought = str(fields.get("reasoning_content") or fields.get("reasoning") or "")

    outline = _outline(fields, wire_format)
    if len(blocks) < len(stored_blocks):
        outline = [_entry_among_blocks(block) for block in stored_blocks]
    if not outline:
        pairs = zip_longest([thought] if thought else [], seals)
        plain = [Reasoning(text or "", encrypted=seal) for text, seal in pairs]
        return [*signed, *plain, *content, *calls]

    text = "".join(part.text for part in content if isinstance(part, Text))
    texts = _pieces(text, outline, "text", (outline_of(fields) or {}).get("separator", ""))
    thoughts = _pieces(thought, outline, "reasoning", _BETWEEN_THOUGHTS)
    parts: list[Part] = []
    waiting = list(calls)
    for entry in outline:
        extras = entry.get("extras", {})
        match entry["part"]:
            case "text":
                parts.append(Text(next(texts) if "length" in entry else "", extras))
            case "call" if waiting:
                parts.append(replace(waiting.pop(0), extras=extras))
            case "block" if signed:
                parts.append(signed.pop(0))
            case "reasoning":
                seal = seals.pop(0) if seals and entry.get("is_encrypted") else None
                parts.append(
                    Reasoning(next(thoughts) if "length" in entry else "", None, seal, extras)
                )
            case "opaque":
                parts.append(Opaque(entry["value"]))
    return [*parts, *(Text(rest) for rest in texts if rest), *waiting]


def outline_of(fields: Json) -> Json | None:
    """None too for a field of that name that is somebody else's."""
    match fields.get("outline"):
        case {"format": str(), "parts": list(parts), **rest} if all(map(_is_entry, parts)):
            return dict(fields["outline"]) if isinstance(rest.get("separator", ""), str) else None
    return None


def _is_entry(entry: object) -> bool:
    match entry:
        case {"part": "opaque", "value": {"type": str()}}:
            return True
        case {"part": "text" | "call" | "reasoning" | "block" | "result", **rest}:
            return type(rest.get("length", 0)) is int and type(rest.get("extras", {})) is dict
    return False


def item_in(part: Json) -> Opaque | None:
    """The whole item of a wire format that a part of a message's content holds, if it does."""
    found = _content_part(part) if part["type"] == "opaque" else None
    return found if isinstance(found, Opaque) and found.format else None


def _outline(fields: Json, wire_format: str | None) -> list[Json]:
    outline = outline_of(fields)
    return outline["parts"] if outline and wire_format in (None, outline["format"]) else []


def _objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _entry_among_blocks(block: Json) -> Json:
    """Stores of formats 1 and 2 hold a reply's outline in its `thinking_blocks`."""
    match block:
        case {"type": "text", "length": length}:
            return {"part": "text", "length": length if isinstance(length, int) else 0}
        case {"type": "tool_use", **extras}:
            return {"part": "call", "extras": extras}
        case {"type": "thinking" | "redacted_thinking"}:
            return {"part": "block"}
    return {"part": "opaque", "value": block}


def _pieces(text: str, outline: list[Json], kind: str, separator: str) -> Iterator[str]:
    """The last takes all that is left, such as a notice that a prompt has added."""
    lengths = [entry["length"] for entry in outline if entry["part"] == kind and "length" in entry]
    for length in lengths[:-1]:
        yield text[:length]
        text = text[length:].removeprefix(separator)
    yield text


def strings_in(value: object) -> Iterator[str]:
    """Every text in a JSON value, but for its keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
