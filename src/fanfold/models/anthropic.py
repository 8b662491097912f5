"""The Anthropic Messages client. Thinking blocks are kept exactly as they arrive."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from fanfold.errors import ModelError
from fanfold.formats import Request, number, options_as_anthropic, reply_of, translate, well_formed
from fanfold.message import Json, Message
from fanfold.models import prices, servers
from fanfold.models.base import Completion, Delta, Usage
from fanfold.models.remote import RemoteModel, Server

# Later models choose how long to think, and from 4.7 they refuse sampling settings.
_BUDGETED_THINKING = re.compile(r"claude-(3|\w+-4(-[0-5])?(-\d{8}|-latest)?$)")
_FIXED_SAMPLING = re.compile(r"claude-[a-z]+-([5-9]|4-[7-9])(-|$)")
_SAMPLING = ("temperature", "top_p", "top_k")
LEAST_THINKING = 1024
_VENDOR = "api.anthropic.com"
_FINISHES = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class AnthropicModel(RemoteModel):
    chat_path = "/v1/messages"
    own_format = "anthropic"

    def _examine(self) -> Server:
        listed = self.transport.probe(f"/v1/models/{quote(self.model, safe='')}")
        window, is_vendor = number(listed.get("max_input_tokens")), self.transport.host == _VENDOR
        local = None
        if not (window or is_vendor):
            local = servers.recognise(self.model, self.transport, self.settings)
        if local and local.kind == "ollama":
            return local
        return Server(
            "anthropic",
            local.window if local else window,
            local.window_setting if local else "--model, to one with a larger window",
            longest_reply=number(listed.get("max_tokens")),
            images=local.images if local else True,
            is_strict=bool(local),
            wants_thinking=True,
            keeps_recall=True,
            price=prices.look_up(self.model, self.transport.url, "anthropic"),
            count_path="/v1/messages/count_tokens",
            formats=("anthropic",) if is_vendor else None,
        )

    def _prompt(self, request: Request) -> Json:
        return {"model": self.model, **translate(request), "thinking": self._mode(request)}

    def _mode(self, request: Request) -> Json | None:
        thinking, allowance = self._thinking(request), self._reply_tokens(request)
        if not _BUDGETED_THINKING.match(self.model):
            return None if thinking is None else {"type": "adaptive" if thinking else "disabled"}
        if thinking and allowance > LEAST_THINKING:
            return {"type": "enabled", "budget_tokens": max(LEAST_THINKING, allowance // 2)}
        return None

    def _options(self, request: Request) -> Json:
        options: Json = {"max_tokens": self._reply_tokens(request)}
        asked = options_as_anthropic(request.options)
        sampling = {name: asked.pop(name) for name in _SAMPLING if name in asked}
        options |= asked
        if self._thinking(request) or _FIXED_SAMPLING.match(self.model):
            return options
        if sampling:
            return options | sampling
        if self.settings.temperature is not None:  # The two may not be given together.
            return options | {"temperature": self.settings.temperature}
        return options | {"top_p": self.settings.top_p}

    def _read(self, events: Iterator[Json], request: Request) -> Iterator[Delta | Completion]:
        blocks: dict[int, Json] = {}
        usage: Json = {}
        stop = None
        for event in events:
            pieces: list[Json] = []
            match event.get("type"):
                case "message":  # The server did not stream.
                    pieces = event["content"]
                    blocks = dict(enumerate(pieces))
                    stop = event.get("stop_reason") or "end_turn"
                case "content_block_start":
                    pieces = [event["content_block"]]
                    blocks[event["index"]] = event["content_block"]
                case "content_block_delta":
                    pieces = [event["delta"]]
                    _extend(blocks[event["index"]], event["delta"])
                case "message_delta":
                    stop = event["delta"].get("stop_reason") or stop
            reported = event.get("message", event).get("usage") or {}
            usage |= {name: count for name, count in reported.items() if count}
            for piece in pieces:
                text, thinking = piece.get("text") or "", piece.get("thinking") or ""
                if text or thinking:
                    yield Delta(well_formed(text), well_formed(thinking))
        if stop is None:
            raise self._cut_short()
        if stop == "schema_enforcement_failed":  # Anthropic says not to run its calls.
            raise ModelError(f"{self.name} wrote a reply that does not match its schema")
        message = Message.parse(reply_of(list(blocks.values())))
        finish = _FINISHES.get(stop, "tool_calls" if message.tool_calls else "stop")
        yield Completion(message, finish, self._reported(usage))

    def _reported(self, usage: Json) -> Usage:
        fresh, read, written, reply = (
            number(usage.get(f"{name}_tokens")) or 0
            for name in ("input", "cache_read_input", "cache_creation_input", "output")
        )
        if not usage:
            return self._usage(None, None, None)
        lasting = number((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"))
        return self._usage(fresh + read + written, reply, read, written, lasting or 0)


def _extend(block: Json, delta: Json) -> None:
    for name in ("text", "thinking", "signature", "partial_json"):
        if name in delta:
            block[name] = (block.get(name) or "") + delta[name]
