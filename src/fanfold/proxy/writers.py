"""A model's reply, written as a server of the client's own format would have written it."""

import json
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal

from fanfold.formats import DONE, OPENAI, RESPONSES, ServerEvent, event_of, input_of
from fanfold.message import Json
from fanfold.models import Completion, Usage

Kind = Literal["thinking", "text"]


class Writer(ABC):
    """For one reply: `write` each piece, then `finish`. After that, `whole` is the same unstreamed.

    Calls come with the finish, so a client never gets half of one.
    """

    def __init__(self, body: Json, model: str) -> None:
        self.whole: Json = {}
        self._body, self._model = body, model
        self._id, self._created = secrets.token_hex(12), int(time.time())
        self._opened = False
        self._kind: Kind | None = None
        self._pieces: list[str] = []
        self._parts: list[Json] = []
        """The blocks or items that are complete."""

    def write(self, kind: Kind, text: str) -> list[ServerEvent]:
        events = [*self._turn_to(kind), self._piece(text)]
        self._pieces.append(text)
        return self._sealed(events)

    def finish(self, completion: Completion) -> list[ServerEvent]:
        return self._sealed([*self._turn_to(None), *self._ending(completion)])

    def _turn_to(self, kind: Kind | None) -> Iterator[Json]:
        if not self._opened:
            self._opened = True
            yield from self._opening()
        if kind != self._kind:
            if self._kind:
                yield from self._end_part("".join(self._pieces))
            self._kind, self._pieces = kind, []
            if kind:
                yield from self._begin_part()

    def _sealed(self, events: list[Json]) -> list[ServerEvent]:
        return [event_of(event) for event in events]

    @abstractmethod
    def _opening(self) -> Iterator[Json]: ...

    @abstractmethod
    def _begin_part(self) -> Iterator[Json]: ...

    @abstractmethod
    def _piece(self, text: str) -> Json: ...

    @abstractmethod
    def _end_part(self, text: str) -> Iterator[Json]: ...

    @abstractmethod
    def _ending(self, completion: Completion) -> Iterator[Json]: ...


def _counts(usage: Usage) -> tuple[int, int, int]:
    return usage.prompt_tokens or 0, usage.reply_tokens or 0, usage.cached_tokens or 0


class ChatWriter(Writer):
    def finish(self, completion: Completion) -> list[ServerEvent]:
        return [*super().finish(completion), ServerEvent(b"data: %b\n\n" % DONE, "", DONE)]

    def _frame(self, kind: str, *choices: Json) -> Json:
        head = {"id": f"chatcmpl-{self._id}", "object": kind, "created": self._created}
        return head | {"model": self._model, "choices": [{"index": 0, **c} for c in choices]}

    def _chunk(self, delta: Json, finish: str | None = None) -> Json:
        return self._frame("chat.completion.chunk", {"delta": delta, "finish_reason": finish})

    def _opening(self) -> Iterator[Json]:
        yield self._chunk({"role": "assistant", "content": ""})

    def _begin_part(self) -> Iterator[Json]:
        yield from ()

    def _piece(self, text: str) -> Json:
        return self._chunk({"content" if self._kind == "text" else "reasoning_content": text})

    def _end_part(self, text: str) -> Iterator[Json]:
        self._parts += [{"text": text}] if self._kind == "thinking" else []
        yield from ()

    def _ending(self, completion: Completion) -> Iterator[Json]:
        reply, (prompt, written, cached) = completion.message, _counts(completion.usage)
        calls = OPENAI.calls(self._body, reply.fields.get("tool_calls") or ())
        for index, call in enumerate(calls):
            yield self._chunk({"tool_calls": [{"index": index, **call}]})
        yield self._chunk({}, completion.finish)
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        options = self._body.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            yield self._frame("chat.completion.chunk") | {"usage": usage}
        extras = {"tool_calls": calls, "reasoning_content": "".join(p["text"] for p in self._parts)}
        message: Json = {"role": "assistant", "content": reply.text or (None if calls else "")}
        message |= {name: value for name, value in extras.items() if value}
        choice = {"message": message, "finish_reason": completion.finish}
        self.whole = self._frame("chat.completion", choice) | {"usage": usage}


_STOP_REASONS = {"tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}


class AnthropicWriter(Writer):
    def _message(self, **fields: object) -> Json:
        return {
            "id": f"msg_{self._id}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        } | fields

    def _block_event(self, step: str, **fields: object) -> Json:
        return {"type": f"content_block_{step}", "index": len(self._parts), **fields}

    def _block(self, text: str) -> Json:
        if self._kind == "text":
            return {"type": "text", "text": text}
        return {"type": "thinking", "thinking": text, "signature": ""}

    def _opening(self) -> Iterator[Json]:
        yield {"type": "message_start", "message": self._message()}

    def _begin_part(self) -> Iterator[Json]:
        yield self._block_event("start", content_block=self._block(""))

    def _piece(self, text: str) -> Json:
        return self._block_event("delta", delta={"type": f"{self._kind}_delta", self._kind: text})

    def _end_part(self, text: str) -> Iterator[Json]:
        yield self._block_event("stop")
        self._parts.append(self._block(text))

    def _ending(self, completion: Completion) -> Iterator[Json]:
        for call in completion.message.tool_calls:
            block: Json = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
            arguments = input_of(call.arguments)
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
            yield self._block_event("start", content_block=block)
            yield self._block_event("delta", delta=delta)
            yield self._block_event("stop")
            self._parts.append(block | {"input": arguments})
        prompt, written, cached = _counts(completion.usage)
        usage = {
            "input_tokens": max(0, prompt - cached),
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": written,
        }
        stop = {"stop_reason": _STOP_REASONS.get(completion.finish, "end_turn")}
        yield {"type": "message_delta", "delta": stop | {"stop_sequence": None}, "usage": usage}
        yield {"type": "message_stop"}
        self.whole = self._message(content=self._parts, usage=usage, **stop)


_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ECHOED = ("instructions", "max_output_tokens", "previous_response_id", "temperature", "top_p")


class ResponsesWriter(Writer):
    """Reasoning is written as a summary, which is the part that every client shows."""

    _sequence = 0

    def _sealed(self, events: list[Json]) -> list[ServerEvent]:
        first, self._sequence = self._sequence, self._sequence + len(events)
        return [event_of(e | {"sequence_number": n}) for n, e in enumerate(events, first)]

    def _response(self, status: str, **fields: object) -> Json:
        body = self._body
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "status": status,
            "model": self._model,
            "output": list(self._parts),
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": body.get("parallel_tool_calls", True),
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": body.get("tools") or [],
            **{name: body.get(name) for name in _ECHOED},
        } | fields

    def _item_id(self, prefix: str) -> str:
        return f"{prefix}_{self._id}{len(self._parts)}"

    def _item_event(self, step: str, item: Json) -> Json:
        place = len(self._parts)
        return {"type": f"response.output_item.{step}", "output_index": place, "item": item}

    def _item(self, parts: list[Json]) -> Json:
        if self._kind == "thinking":
            return {"id": self._item_id("rs"), "type": "reasoning", "summary": parts}
        status = "completed" if parts else "in_progress"
        head = {"id": self._item_id("msg"), "type": "message", "role": "assistant"}
        return head | {"status": status, "content": parts}

    def _part(self, text: str) -> Json:
        if self._kind == "thinking":
            return {"type": "summary_text", "text": text}
        return {"type": "output_text", "text": text, "annotations": []}

    def _part_event(self, step: str, **fields: object) -> Json:
        """`step` is `part.added`, `text.delta`, `text.done` or `part.done`."""
        place: Json = {"output_index": len(self._parts), "item_id": self._item([])["id"]}
        if self._kind == "thinking":
            return (
                {"type": f"response.reasoning_summary_{step}", "summary_index": 0} | place | fields
            )
        kind = f"content_{step}" if "part" in fields else f"output_{step}"
        return {"type": f"response.{kind}", "content_index": 0, "logprobs": []} | place | fields

    def _opening(self) -> Iterator[Json]:
        for step in ("created", "in_progress"):
            yield {"type": f"response.{step}", "response": self._response("in_progress")}

    def _begin_part(self) -> Iterator[Json]:
        yield self._item_event("added", self._item([]))
        yield self._part_event("part.added", part=self._part(""))

    def _piece(self, text: str) -> Json:
        return self._part_event("text.delta", delta=text)

    def _end_part(self, text: str) -> Iterator[Json]:
        item = self._item([self._part(text)])
        yield self._part_event("text.done", text=text)
        yield self._part_event("part.done", part=self._part(text))
        yield self._item_event("done", item)
        self._parts.append(item)

    def _call(self, item: Json) -> Iterator[Json]:
        is_custom = item["type"] == "custom_tool_call"
        item = item | {"id": self._item_id("ctc" if is_custom else "fc"), "status": "completed"}
        if item["type"] == "tool_search_call":
            yield self._item_event("added", item)
        else:
            key = "input" if is_custom else "arguments"
            kind = f"response.{item['type']}_{key}"
            place = {"output_index": len(self._parts), "item_id": item["id"]}
            yield self._item_event("added", item | {key: "", "status": "in_progress"})
            yield {"type": f"{kind}.delta", "delta": item[key]} | place
            yield {"type": f"{kind}.done", "name": item["name"], key: item[key]} | place
        yield self._item_event("done", item)
        self._parts.append(item)

    def _ending(self, completion: Completion) -> Iterator[Json]:
        for call in completion.message.tool_calls:
            yield from self._call(RESPONSES.call(self._body, call.id, call.name, call.arguments))
        prompt, written, cached = _counts(completion.usage)
        usage = {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": prompt + written,
        }
        reason = _INCOMPLETE.get(completion.finish)
        status, details = ("incomplete", {"reason": reason}) if reason else ("completed", None)
        self.whole = self._response(status, usage=usage, incomplete_details=details)
        yield {"type": f"response.{status}", "response": self.whole}


WRITERS: dict[str, type[Writer]] = {
    "openai": ChatWriter,
    "anthropic": AnthropicWriter,
    "responses": ResponsesWriter,
}
