"""Several rounds of a model's work, shown to a client as one reply.

A call to fanfold's own tool is cut out. A round that made no other call is not the end: its closing
events are dropped, and so are the opening ones of the next. An event that needs no change goes on
byte for byte.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from fanfold.formats import DONE, ServerEvent, event_of
from fanfold.message import Json, Message
from fanfold.text.excerpts import RECALL_TOOL

_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


class Splicer(ABC):
    """For one exchange. Subclasses edit a payload in place, and say whether to keep it."""

    separator = "\n\n"
    """What stands between two rounds' texts once a client has sent them back."""

    def __init__(self) -> None:
        self.hides = False
        """Whether the recall tool is ours in this exchange."""
        self.reply_id: str | None = None
        """The id under which the client knows the reply."""
        self.rounds: dict[int, str] = {}
        """By message id, the text of each earlier round."""
        self._earlier: list[Json] = []
        """What earlier rounds gave, for an answer that is sent whole."""
        self._places = 0
        self._begin_round()

    def _begin_round(self) -> None:
        self._place_of: dict[object, int | None] = {}
        self._has_hidden = self._has_calls = self._has_text = False

    @property
    def continues(self) -> bool:
        """Whether this round, so far, leaves the client nothing to act on."""
        return self._has_hidden and not self._has_calls

    @property
    def is_later(self) -> bool:
        return bool(self.rounds)

    def next_round(self, reply: Message) -> None:
        self.rounds[reply.id] = reply.text
        self._begin_round()

    def as_seen(self, reply: Message) -> Message:
        """The last round's reply, as the client will send it back."""
        if not (self._has_hidden or self.is_later):
            return reply
        calls = [c for c in reply.fields.get("tool_calls", ()) if not _is_ours(c["function"])]
        text = self.separator.join(filter(None, [*self.rounds.values(), reply.text]))
        return Message("assistant", text, fields={"tool_calls": calls})

    def events(self, events: Iterable[ServerEvent]) -> Iterator[ServerEvent]:
        for event in events:
            if event.data == DONE and self.continues:
                continue
            if (data := self._edited(event.data, self._event)) is event.data:
                yield event
            elif data is not None:
                yield event_of(json.loads(data))

    def body(self, written: bytes) -> bytes:
        """An answer that was not streamed. It is to be sent only if no round follows."""
        return self._edited(written, self._whole) or written

    def _edited(self, written: bytes, edit: Callable[[Json], bool]) -> bytes | None:
        if self.hides or not self.reply_id:
            with suppress(*_MALFORMED):
                payload = json.loads(written)
                holder = payload.get("response") or payload.get("message") or payload
                if isinstance(given := holder.get("id"), str):
                    self.reply_id = self.reply_id or given
                    holder["id"] = self.reply_id if self.is_later else given
                if self.hides and not edit(payload):
                    return None
                if self.hides and payload != json.loads(written):
                    return json.dumps(payload).encode()
        return written

    def _shows(self, call: Json | None) -> bool:
        """Take note of a call, or with None of anything else."""
        if call is None:
            return True
        self._has_hidden |= _is_ours(call)
        self._has_calls |= not _is_ours(call)
        return not _is_ours(call)

    def _place(self, index: object, call: Json | None) -> None:
        """Number a new part of the reply as the client is to count it."""
        self._place_of[index] = self._places if (shown := self._shows(call)) else None
        self._places += shown

    def _renumber(self, holder: Json, key: str) -> bool:
        place = self._place_of.get(holder.get(key), holder.get(key) or 0)
        if self._has_hidden or self.is_later:
            holder[key] = place
        return place is not None

    @abstractmethod
    def _event(self, event: Json) -> bool: ...

    @abstractmethod
    def _whole(self, answer: Json) -> bool: ...


def _is_ours(call: Json) -> bool:
    return call.get("name") == RECALL_TOOL


class ChatSplicer(Splicer):
    _call_id: object = None

    def _event(self, event: Json) -> bool:
        if not event.get("choices"):
            return not self.continues or "error" in event
        choice = event["choices"][0]
        delta = choice.get("delta") or {}
        if self.is_later:
            delta.pop("role", None)  # Clients add up every field of a delta.
        if delta.get("content") and not self._has_text:
            self._has_text = True
            delta["content"] = self.separator * any(self.rounds.values()) + delta["content"]
        if pieces := delta.get("tool_calls"):
            delta["tool_calls"] = [piece for piece in pieces if self._keeps(piece)]
            if not delta["tool_calls"]:
                del delta["tool_calls"]
        if self.continues and choice.get("finish_reason"):
            choice["finish_reason"] = None
            event.pop("usage", None)
        return True

    def _keeps(self, piece: Json) -> bool:
        call, index = piece.get("function") or piece.get("custom") or {}, piece.get("index")
        # Some servers give every call the same index, or none.
        is_another = piece.get("id") != self._call_id if piece.get("id") else index is None
        if index not in self._place_of or (call.get("name") and is_another):
            self._call_id = piece.get("id")
            self._place(index, call)
        return self._renumber(piece, "index")

    def _whole(self, answer: Json) -> bool:
        message = answer["choices"][0]["message"]
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [c for c in calls if self._shows(c.get("function", {}))]
        if any(self.rounds.values()):
            texts = [*self.rounds.values(), message.get("content")]
            message["content"] = self.separator.join(filter(None, texts))
        return True


class AnthropicSplicer(Splicer):
    separator = ""

    def _event(self, event: Json) -> bool:
        match event["type"]:
            case "message_start":
                return not self.is_later
            case "message_delta" | "message_stop":
                return not self.continues
            case "content_block_start":
                self._place(event["index"], self._call(event["content_block"]))
        return "index" not in event or self._renumber(event, "index")

    def _whole(self, answer: Json) -> bool:
        shown = [block for block in answer["content"] if self._shows(self._call(block))]
        answer["content"] = self._earlier = [*self._earlier, *shown]
        return True

    def _call(self, block: Json) -> Json | None:
        return block if block["type"] == "tool_use" else None


class ResponsesSplicer(Splicer):
    _sequence = -1

    def _event(self, event: Json) -> bool:
        if not self._keeps(event):
            return False
        if "sequence_number" in event:
            if self._has_hidden or self.is_later:
                event["sequence_number"] = self._sequence + 1
            self._sequence = event["sequence_number"]
        return True

    def _keeps(self, event: Json) -> bool:
        match event["type"]:
            case "response.created" | "response.queued" | "response.in_progress":
                self._drop_tool(event["response"])
                return not self.is_later
            case "response.completed" | "response.incomplete":
                return self._whole(event["response"]) and not self.continues
            case "response.output_item.added" | "response.output_item.done":
                if "output_index" not in event:
                    return self._shows(self._call(event["item"]))
                if event["output_index"] not in self._place_of:
                    self._place(event["output_index"], self._call(event["item"]))
        return "output_index" not in event or self._renumber(event, "output_index")

    def _whole(self, answer: Json) -> bool:
        self._drop_tool(answer)
        if answer.get("output") is not None:
            shown = [item for item in answer["output"] if self._shows(self._call(item))]
            answer["output"] = self._earlier = [*self._earlier, *shown]
        return True

    def _call(self, item: Json) -> Json | None:
        return item if item.get("call_id") and item.get("execution") != "server" else None

    def _drop_tool(self, response: Json) -> None:
        if response.get("tools"):
            response["tools"] = [tool for tool in response["tools"] if not _is_ours(tool)]


SPLICERS: dict[str, type[Splicer]] = {
    "openai": ChatSplicer,
    "anthropic": AnthropicSplicer,
    "responses": ResponsesSplicer,
}
