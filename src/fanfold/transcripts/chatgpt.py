"""ChatGPT exports. A conversation is a tree, and is the path to the node last shown."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from fanfold import limits
from fanfold.errors import InvalidInput
from fanfold.message import Json, Message
from fanfold.parts import tool_call
from fanfold.transcripts.blocks import ReplyBlocks, injected, time_of, tool_result
from fanfold.transcripts.builder import branch, newest_leaf, off_branch
from fanfold.transcripts.records import JsonEntry, optional, records, require
from fanfold.transcripts.source import EMPTY, Report, Skipped, Thread, TranscriptFile, reporting

# Private-use marks, each a kind and its fields, that the web page draws as links and widgets.
_MARK = re.compile("\ue200(\\w+)((?:\ue202[^\ue200\ue201]*)?)\ue201|[\ue203\ue204\ue206]")
_DECORATIONS = ("cite", "navlist", "image_group")
_SOURCE_ID = re.compile(r"turn\d\w+")
_OF_THE_PAGE = ("reasoning_recap", "model_editable_context")  # "Thought for 5s", and its memory.
_TEXT_FIELDS = ("user_profile", "user_instructions", "title", "url", "text", "result")


def recognises(record: object) -> bool:
    return isinstance(record, dict) and isinstance(record.get("mapping"), dict)


def conversations(source: TranscriptFile, report: Report) -> Iterator[Thread]:
    for record in records(source, recognises, report):
        title = record.value.get("title") if isinstance(record.value, dict) else None
        yield Thread(_messages(record, report), str(title) if title else None)


def _messages(record: JsonEntry, report: Report) -> Iterator[Message]:
    thread = _Thread(report)
    with reporting(report, record.line):
        path = _path(record.value)
        others = record.value["mapping"].keys() - dict(path).keys()
        report(off_branch(len(others)))
        for node_id, node in path:
            with reporting(report, record.line, f"node {node_id} of the conversation here: "):
                if message := optional(node, "message", dict):
                    when = message.get("create_time") or record.value.get("create_time")
                    thread.add(node_id, message, time_of(when))
    yield from thread.finish()


def _path(conversation: Any) -> list[tuple[str, Json]]:
    mapping = require(conversation, "mapping", dict)
    leaf = optional(conversation, "current_node", str) or newest_leaf(mapping, "parent")
    return branch(mapping, leaf, "parent")


class _Thread:
    """Nodes in, messages out, with thinking joined to its reply and output to its call."""

    def __init__(self, report: Report) -> None:
        self.messages: list[Message] = []
        self._report = report
        self._thoughts: list[str] = []
        self._at: datetime | None = None
        self._research: dict[str, Message] = {}
        """Reports by their text. Each waits for the output of its step to end."""
        self._shown: set[str] = set()

    def add(self, node_id: str, message: Json, at: datetime | None) -> None:
        author, content = require(message, "author", dict), require(message, "content", dict)
        role, kind = require(author, "role", str), content.get("content_type")
        text, metadata, self._at = _text(content), optional(message, "metadata", dict), at
        if role != "tool":
            self._add_research()
        if research := _research_report(metadata):
            self._research[research] = Message("assistant", research, at=at)
        if role == "user":
            text = "\n".join(filter(None, [*_file_names(metadata), text]))
        if kind in _OF_THE_PAGE:
            self._report(Skipped(f"of type {kind}"))
        elif kind == "thoughts":
            thoughts = optional(content, "thoughts", list)
            self._thoughts += [require(thought, "content", str) for thought in thoughts]
        elif role == "tool" and "finished_text" in metadata:
            self._thoughts.append(text)  # The first reasoning models logged thinking as a tool's.
        elif role == "tool":
            text = _with_sources(text, metadata.get("search_result_groups"))
            self._add_output(optional(author, "name", str) or "tool", text, at)
        elif not text.strip():
            self._report(EMPTY)
        elif role == "assistant" and optional(message, "recipient", str) in ("", "all"):
            self._add_reply(_as_shown(text, metadata), [])
        elif role == "assistant":
            tool = _identifier(message["recipient"])
            self._add_reply("", [tool_call(node_id, tool, _arguments(text))])
        elif role == "system" or kind == "user_editable_context":
            self.messages.append(Message("system", text, at=at))
        elif role == "user":
            self.messages.append(Message("user", text, at=at))
        else:
            raise InvalidInput(f"{role!r} is not a role in ChatGPT")

    def finish(self) -> list[Message]:
        self._add_research()
        self._add_reply("", [])  # Of a reply that was stopped while it was thinking.
        return self.messages

    def _add_reply(self, text: str, calls: list[Json]) -> None:
        reply = ReplyBlocks(self._at, thoughts=self._thoughts, calls=calls)
        reply.add(text)
        self.messages += reply.messages()
        self._thoughts = []

    def _add_research(self) -> None:
        self.messages += (m for text, m in self._research.items() if text not in self._shown)
        self._shown.update(self._research)
        self._research.clear()

    def _add_output(self, tool: str, text: str, at: datetime | None) -> None:
        last = self.messages[-1] if self.messages else None
        if last and last.tool_calls:
            self.messages.append(tool_result(last.tool_calls[0].id, text, at))
        elif last and last.role == "tool":
            self.messages[-1] = replace(last, content="\n".join(filter(None, [last.text, text])))
        elif text.strip():
            # Output that nothing called for, such as the text of an uploaded file.
            self.messages.append(injected(_identifier(tool), text, at))
        else:
            self._report(EMPTY)


def _file_names(metadata: Json) -> list[str]:
    files = optional(metadata, "attachments", list)
    return [
        f"[file: {file['name']}]" for file in files if isinstance(file, dict) and "name" in file
    ]


def _research_report(metadata: Json) -> str:
    """Deep research draws its report in a widget, whose state is all that the export has of it."""
    state = optional(metadata, "chatgpt_sdk", dict).get("widget_state")
    with suppress(ValueError):
        match limits.loads(state) if isinstance(state, str) else state:
            case {"report_message": {"content": dict(content)} as report}:
                return _as_shown(_text(content), optional(report, "metadata", dict))
    return ""


def _as_shown(text: str, metadata: Json) -> str:
    cited = [metadata.get("content_references"), metadata.get("citations")]
    return _with_sources(_MARK.sub(_as_read, text), cited)


def _with_sources(text: str, references: object) -> str:
    sources = {url: title for url, title in _links(references) if url not in text}
    lines = [f"- {title}: {url}" if title else f"- {url}" for url, title in sources.items()]
    return "\n".join([text, "", "Sources:", *lines]).lstrip("\n") if lines else text


def _links(value: object) -> Iterator[tuple[str, str]]:
    """Each page's address and title. Every kind of reference nests them in its own way."""
    if isinstance(value, dict):
        if isinstance(url := value.get("url"), str) and url and "title" in value:
            yield url, " ".join(str(value["title"] or "").split())
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _links(item)


def _as_read(mark: re.Match[str]) -> str:
    """The words that a reader saw in place of a mark. One of an unknown kind keeps its fields."""
    if not mark[1] or mark[1].endswith(_DECORATIONS):
        return ""
    fields = [field for field in mark[2].split("\ue202")[1:] if not _SOURCE_ID.fullmatch(field)]
    if mark[1].endswith("entity") and fields:
        with suppress(ValueError):
            match limits.loads(fields[0]):
                case [_, str(name), *_] | [str(name)]:
                    return name
    if mark[1] == "url" and len(fields) == 2:
        return f"[{fields[0]}]({fields[1]})"
    return " ".join(fields)


def _text(content: Json) -> str:
    pieces = [content.get(key) for key in _TEXT_FIELDS] + optional(content, "parts", list)
    if not content.keys() & {*_TEXT_FIELDS, "parts"} and len(content) > 1:
        pieces = [content]  # Of a kind that is not known, so it is kept whole.
    return "\n".join(_piece(piece) for piece in pieces if piece)


def _piece(piece: object) -> str:
    match piece:
        case str(text) | {"text": str(text)}:
            return text
        case {"content_type": "image_asset_pointer", "asset_pointer": str(pointer)}:
            return f"[image: {pointer}]"
        case {"content_type": str()}:
            return json.dumps(piece, ensure_ascii=False)
    raise InvalidInput("each part must be text or an object with a content_type")


def _arguments(text: str) -> object:
    """Some tools are sent a JSON object, and the others bare code."""
    try:
        return text if isinstance(limits.loads(text), dict) else {"input": text}
    except ValueError:
        return {"input": text}


def _identifier(tool: str) -> str:
    """Servers refuse the dot in a name such as `dalle.text2im`."""
    return re.sub(r"[^\w-]", "_", tool)
