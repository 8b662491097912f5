"""The Chat Completions client. A prompt is changed only where this server would refuse it."""

import hashlib
import json
import re
import secrets
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from fanfold.errors import ContextOverflow, ModelError
from fanfold.formats import Request, cache_points, mark_cache, number, well_formed
from fanfold.message import Json, Message, is_text
from fanfold.models import servers
from fanfold.models.base import Completion, Delta, Usage
from fanfold.models.remote import RemoteModel, Server

_MISTRAL = re.compile(r"(mis|mix|minis|magis|codes|devs|pix)tral", re.IGNORECASE)
_FIXED_SAMPLING = re.compile(r"o\d|gpt-[5-9]")
_REASONING_FIELD = {"llamacpp": "reasoning_content", "vllm": "reasoning"}
_ANY_OBJECT = {"type": "json_object"}
_LONGEST_ID = 40
CANDIDATES = 10
_DEAREST = 1e6  # Dollars. More than this for one call is garbage.
_OPEN, _CLOSE = "<think>", "</think>"
_DETAIL_TEXT = ("text", "summary")


class OpenAIModel(RemoteModel):
    chat_path = "chat/completions"
    own_format = "openai"
    result_images = False

    def _examine(self) -> Server:
        return servers.examine(self.kind, self.model, self.transport, self.settings)

    def _prompt(self, request: Request) -> Json:
        kind, thinking = self.server.kind, self._thinking(request)
        messages = [self._outgoing(message) for message in request.messages]
        if kind == "openrouter" and servers.is_claude(self.model):
            for index in cache_points(request):
                mark_cache(messages, index)
        body = {"model": self.model, "messages": messages, "tools": list(request.tools) or None}
        if thinking is None:
            return body
        if kind in ("llamacpp", "vllm"):
            return body | {"chat_template_kwargs": {"enable_thinking": thinking}}
        if kind == "openrouter":
            return body | {"reasoning": {"enabled": thinking}}
        return body | {"reasoning_effort": "medium" if thinking else "none"}

    def _options(self, request: Request) -> Json:
        kind, settings = self.server.kind, self.settings
        cap = "max_completion_tokens" if kind == "openai" else "max_tokens"
        options: Json = {
            cap: self._reply_tokens(request),
            "stream_options": {"include_usage": True},
            "seed": settings.seed,
        }
        if not (kind == "openai" and _FIXED_SAMPLING.match(self.model)):
            options |= {"temperature": settings.temperature, "top_p": settings.top_p}
        if request.logprobs:
            options |= {"logprobs": True, "top_logprobs": CANDIDATES, "temperature": 0}
        if kind == "openai":
            options["prompt_cache_key"] = request.session
        if kind == "openrouter":
            options["session_id"] = request.session
            # Otherwise a small endpoint silently drops the middle of a long prompt.
            options["plugins"] = [{"id": "context-compression", "enabled": False}]
        return options | request.options

    def adjusted(self, body: Json) -> Json:
        if not self.server.is_strict or "messages" not in body:
            return body
        match body.get("tool_choice"):
            case {"function": {"name": name}}:  # Requiring the only tool on offer says the same.
                tools = body.get("tools") or ()
                named = [tool for tool in tools if tool.get("function", {}).get("name") == name]
                body = body | {"tool_choice": "required", "tools": named} if named else body
        if self.server.kind == "lmstudio" and body.get("response_format") == _ANY_OBJECT:
            schema = {"name": "reply", "schema": {"type": "object"}}
            body = body | {"response_format": {"type": "json_schema", "json_schema": schema}}
        return body

    def _outgoing(self, given: Json) -> Json:
        message = {key: value for key, value in given.items() if key != "thinking_blocks"}
        if field := _REASONING_FIELD.get(self.server.kind):
            thoughts = [message.pop(name, None) for name in ("reasoning", "reasoning_content")]
            if any(thoughts):
                message[field] = thoughts[0] or thoughts[1]
        if message.get("tool_call_id"):
            message["tool_call_id"] = self._call_id(message["tool_call_id"])
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [call | {"id": self._call_id(call["id"])} for call in calls]
        return message

    def _call_id(self, given: str) -> str:
        """Mistral's templates take nine letters or digits, and OpenAI forty characters."""
        if _MISTRAL.search(self.model):
            fits = re.fullmatch(r"[a-zA-Z0-9]{9}", given) is not None
        else:
            fits = self.server.kind != "openai" or len(given) <= _LONGEST_ID
        return given if fits else hashlib.sha256(given.encode(errors="replace")).hexdigest()[:9]

    def _read(self, events: Iterator[Json], request: Request) -> Iterator[Delta | Completion]:
        reply = ReplyReader()
        for event in events:
            yield from reply.add(event)
        if reply.finish is None:
            raise self._cut_short()
        if reply.finish in ("error", "abort", "insufficient_system_resource"):
            raise ModelError(f"{self.transport.url} gave up on the reply ({reply.finish})")
        yield from reply.end()
        message, usage = reply.message(), self._reported(reply.usage)
        if self.server.kind == "lmstudio" and usage.prompt_tokens:
            self._check_all_was_read(request, usage.prompt_tokens)
        finish = "length" if reply.finish == "model_length" else reply.finish
        if finish not in ("length", "content_filter"):
            finish = "tool_calls" if message.tool_calls else "stop"
        yield Completion(message, finish, usage, tuple(reply.logprobs))

    def _reported(self, reported: Json) -> Usage:
        details = reported.get("prompt_tokens_details") or {}
        usage = self._usage(
            number(reported.get("prompt_tokens")),
            number(reported.get("completion_tokens")),
            number(details.get("cached_tokens", reported.get("prompt_cache_hit_tokens"))),
            number(details.get("cache_write_tokens")) or 0,
        )
        costs = [reported.get("cost")]
        if reported.get("is_byok"):  # Then that is only OpenRouter's fee.
            costs.append((reported.get("cost_details") or {}).get("upstream_inference_cost"))
        told = [cost for cost in costs if isinstance(cost, int | float) and 0 <= cost < _DEAREST]
        return replace(usage, cost=sum(told)) if told == costs else usage

    def _check_all_was_read(self, request: Request, read: int) -> None:
        """Notice dropped messages: a prompt has no fewer tokens than words, nor more than bytes."""
        text = "\n".join(Message.parse(message).text for message in request.messages)
        if read >= len(re.findall(r"\w+", text)):
            return
        # The model may have been reloaded with another window since it was examined.
        self._server = self._examine()
        profile = self.profile()
        if len(text.encode(errors="replace")) > profile.window:
            raise ContextOverflow(
                f"{self.name} read only {read} tokens of the prompt and dropped the rest: "
                f"lower the budget, or raise {profile.window_setting}",
                window=self.server.window,
            )


class ReplyReader:
    """Puts a reply together from its chunks, however the server cut them."""

    def __init__(self) -> None:
        self.finish: str | None = None
        """As the server put it."""
        self.usage: Json = {}
        self.logprobs: list[tuple[str, dict[str, float]]] = []
        self._splitter = ThinkSplitter()
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._details: list[Json] = []
        self._calls: list[Json] = []
        self._call_at: dict[object, Json] = {}

    def add(self, chunk: Json) -> Iterator[Delta]:
        """Take in a streamed chunk, or a whole unstreamed answer."""
        self.usage = chunk.get("usage") or self.usage
        for choice in (chunk.get("choices") or ())[:1]:
            whole = "delta" not in choice and "message" in choice
            delta = choice.get("delta") or choice.get("message") or {}
            self.finish = choice.get("finish_reason") or ("stop" if whole else self.finish)
            for step in (choice.get("logprobs") or {}).get("content") or ():
                candidates = [step, *(step.get("top_logprobs") or ())]
                odds = {
                    str(candidate["token"]): candidate["logprob"]
                    for candidate in candidates
                    if isinstance(candidate["logprob"], int | float)
                }
                self.logprobs.append((str(step["token"]), odds))
            for call in delta.get("tool_calls") or ():
                self._add_call(call)
            if thinking := self._add_thinking(delta):
                yield Delta(thinking=well_formed(thinking))
            content = delta.get("content") or delta.get("refusal") or ""
            if isinstance(content, list):
                content = "".join(part["text"] for part in content if is_text(part))
            yield from self._keep(self._splitter.feed(content))

    def end(self) -> Iterator[Delta]:
        return self._keep(self._splitter.flush())

    def message(self) -> Message:
        fields: Json = {name: well_formed("".join(parts)) for name, parts in self._texts.items()}
        fields.setdefault("content", None if self._calls else "")
        if self._details:
            fields["reasoning_details"] = self._details
        if self._calls:
            fields["tool_calls"] = self._calls
        return Message.parse({"role": "assistant", **fields})

    def _keep(self, delta: Delta) -> Iterator[Delta]:
        for name, piece in (("reasoning_content", delta.thinking), ("content", delta.text)):
            if piece:
                self._texts[name].append(piece)
        if delta.text or delta.thinking:
            yield Delta(well_formed(delta.text), well_formed(delta.thinking))

    def _add_thinking(self, delta: Json) -> str:
        """Returns the text to show, once, though it may come under several names."""
        shown = ""
        for detail in delta.get("reasoning_details") or ():
            shown += detail.get("text") or detail.get("summary") or ""
            self._add_detail(detail)
        for name in ("reasoning", "reasoning_content"):
            if delta.get(name):
                shown = delta[name]
                self._texts[name].append(shown)
        return shown

    def _add_detail(self, detail: Json) -> None:
        last = self._details[-1] if self._details else None
        if (
            last is None
            or any(last.get(key) != detail.get(key) for key in ("type", "index"))
            or "data" in detail  # Encrypted blocks arrive whole,
            or last.get("signature")  # and a signature closes a block.
        ):
            self._details.append(dict(detail))
            return
        for key, value in detail.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in _DETAIL_TEXT else value

    def _add_call(self, piece: Json) -> None:
        index, call_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        call = self._call_at.get(index)
        # Some servers give every call the same index, or none.
        if call is None or (
            function.get("name") and (call_id != call["id"] if call_id else index is None)
        ):
            call = self._call_at[index] = {
                "id": call_id or f"call_{secrets.token_hex(8)}",
                "type": "function",
                "function": {"name": "", "arguments": ""},
            }
            self._calls.append(call)
        arguments = function.get("arguments")
        if isinstance(arguments, dict):
            arguments = json.dumps(arguments, ensure_ascii=False)
        call["function"]["name"] = call["function"]["name"] or function.get("name") or ""
        call["function"]["arguments"] += arguments or ""
        if piece.get("extra_content"):  # Gemini's signature, which it wants back.
            call["extra_content"] = piece["extra_content"]


class ThinkSplitter:
    """Parts a leading `<think>` block from the answer, holding back what may be half a tag."""

    def __init__(self) -> None:
        self._state = "start"
        self._held = ""

    def feed(self, piece: str) -> Delta:
        text, self._held, thinking = self._held + piece, "", ""
        if self._state == "start":
            if text.lstrip().startswith(_OPEN):
                self._state, text = "thinking", text.lstrip().removeprefix(_OPEN)
            elif _OPEN.startswith(text.lstrip()):
                self._held, text = text, ""
            else:
                self._state = "answer"
        if self._state == "thinking":
            thinking, closed, text = text.partition(_CLOSE)
            if closed:
                self._state = "gap"
            elif (cut := thinking.rfind("<")) >= 0 and _CLOSE.startswith(thinking[cut:]):
                thinking, self._held = thinking[:cut], thinking[cut:]
        if self._state == "gap" and (text := text.lstrip()):
            self._state = "answer"
        return Delta(text, thinking)

    def flush(self) -> Delta:
        return Delta(thinking=self._held) if self._state == "thinking" else Delta(self._held)
