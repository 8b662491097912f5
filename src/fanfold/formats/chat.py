"""The codec for Chat Completions, whose shape the log itself uses."""

import json
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile

from fanfold.formats.codec import (
    Codec,
    custom_as_function,
    custom_input,
    given,
    has_breakpoint_left,
    keep_lifetime,
    thinking_at,
    unmarked,
)
from fanfold.formats.reply import (
    Completion,
    Counts,
    Delta,
    Event,
    Mention,
    Reader,
    Writer,
    token_counts,
)
from fanfold.formats.request import Request, mark_cache, number, well_formed
from fanfold.formats.sse import DONE, ServerEvent
from fanfold.formats.template import SYSTEM_ROLES, conformed
from fanfold.formats.thinking import ThinkSplitter
from fanfold.message import Json, Message
from fanfold.parts import NATIVE_FIELDS, is_text, tool_call

_OPTIONS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "logit_bias"),
    *("frequency_penalty", "presence_penalty", "tool_choice", "parallel_tool_calls"),
    *("response_format", "continue_final_message", "add_generation_prompt"),
)
_OF_OTHER_FORMATS = ("thinking_blocks", *NATIVE_FIELDS)
_FINISHES = {"length": "length", "model_length": "length", "content_filter": "content_filter"}
_GIVING_UP = ("error", "abort", "insufficient_system_resource")
_DETAIL_TEXT = ("text", "summary")
_DEAREST = 1e6  # Dollars. More than this for one call is garbage.


class ChatReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._splitter = ThinkSplitter()
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._details: list[Json] = []
        self._calls: list[Json] = []
        self._call_at: dict[object, Json] = {}

    def add(self, event: Json) -> Iterator[Delta]:
        self.usage = event.get("usage") or self.usage
        for choice in (event.get("choices") or ())[:1]:
            whole = "delta" not in choice and "message" in choice
            delta = choice.get("delta") or choice.get("message") or {}
            if reason := choice.get("finish_reason") or (whole and "stop"):
                self.finish = _FINISHES.get(reason, "stop")
                self.abandoned = reason if reason in _GIVING_UP else None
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
        reply, (prompt, written, cached) = completion.message, token_counts(completion.usage)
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


class ChatCompletions(Codec):
    name = "openai"
    path = "chat/completions"
    result_images = False
    reader = ChatReader
    writer = ChatWriter

    def system(self, body: Json) -> list[Json]:
        return list(takewhile(lambda m: m.get("role") in SYSTEM_ROLES, body["messages"]))

    def decode(self, turn: Json) -> Iterator[Json]:
        message, content = turn, turn.get("content")
        if isinstance(calls := message.get("tool_calls"), list):
            message = message | {"tool_calls": [*map(_as_function_call, calls)]}
        if isinstance(content, list):
            yield message | {"content": [unmarked(part) for part in content]}
        elif content is None and message.get("role") == "assistant":
            yield message | {"content": None}
        else:
            yield message

    def rebuilt(self, body: Json, turns: Request, *, cached: bool) -> list[Json]:
        messages = [dict(message) for message in turns.messages]
        if cached and has_breakpoint_left(body, self.system(body)):
            mark_cache(messages, turns.stable - 1)
            keep_lifetime(body, messages)
        if self._custom(body):
            for message in messages:
                if "tool_calls" in message:
                    message["tool_calls"] = self.calls(body, message["tool_calls"])
        return [*self.system(body), *messages, *self.prefill(body)]

    def with_one_system_turn(self, body: Json) -> Json:
        return body | {"messages": conformed(body["messages"])}

    def calls(self, body: Json, logged: Iterable[Json]) -> list[Json]:
        """Logged calls as this client knows them."""
        custom = [tool.get("name") for tool in self._custom(body)]
        return [_as_custom_call(c) if c["function"]["name"] in custom else c for c in logged]

    def _custom(self, body: Json) -> list[Json]:
        return [t["custom"] for t in self.tools(body) if isinstance(t.get("custom"), dict)]

    def tool(self, function: Json) -> Json:
        return {"type": "function", "function": function}

    def everything(self, body: Json) -> list[Json]:
        return list(body["messages"])

    def functions(self, body: Json) -> list[Json]:
        plain = [tool for tool in self.tools(body) if "function" in tool]
        return [*plain, *(self.tool(custom_as_function(tool)) for tool in self._custom(body))]

    def decode_options(self, body: Json) -> Request:
        effort = body.get("reasoning_effort", (body.get("reasoning") or {}).get("effort"))
        return thinking_at(effort, given(body, *_OPTIONS))

    def encode(self, request: Request) -> Json:
        messages = [
            {key: value for key, value in message.items() if key not in _OF_OTHER_FORMATS}
            for message in request.messages
        ]
        return {"messages": messages, "tools": list(request.tools) or None}

    def encode_options(self, options: Json) -> Json:
        return options

    def is_answer(self, value: Json) -> bool:
        return "choices" in value and "role" not in value

    def counts(self, usage: Json) -> Counts:
        details = usage.get("prompt_tokens_details") or {}
        costs = [usage.get("cost")]
        if usage.get("is_byok"):  # Then that is only OpenRouter's fee.
            costs.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
        told = [cost for cost in costs if isinstance(cost, int | float) and 0 <= cost < _DEAREST]
        return Counts(
            number(usage.get("prompt_tokens")),
            number(usage.get("completion_tokens")),
            number(details.get("cached_tokens", usage.get("prompt_cache_hit_tokens"))),
            number(details.get("cache_write_tokens")) or 0,
            cost=sum(told) if told == costs else None,
        )

    def event(self, payload: Json) -> Event:
        event = Event(payload, payload)
        if not payload.get("choices"):
            event.stage = "middle" if "error" in payload else "closing"
            return event
        for choice in payload["choices"]:
            said, place = choice.get("delta") or choice.get("message") or {}, choice.get("index")
            event.is_whole, event.one_text = "delta" not in choice, said
            event.add_slots(
                said, place, content="text", reasoning="thinking", reasoning_content="thinking"
            )
            for call in (calls := said.get("tool_calls") or []):
                function = call.get("function") or call.get("custom") or {}
                event.add_slots(
                    function, (place, call.get("index")), arguments="json", input="input"
                )
                event.mentions.append(
                    Mention(call, None if event.is_whole else "index", function, calls)
                )
            event.add_slots(said.get("function_call") or {}, place, arguments="json")
            if not event.is_whole:
                event.openers.append((said, "role"))  # Clients add up every field of a delta.
            if choice.get("finish_reason"):
                event.closers += [(choice, "finish_reason"), (payload, "usage")]
        return event


OPENAI = ChatCompletions()


def _as_function_call(call: Json) -> Json:
    match call:
        case {"type": "custom", "id": str(call_id), "custom": {"name": str(name), "input": text}}:
            return tool_call(call_id, name, {"input": text})
    return call


def _as_custom_call(call: Json) -> Json:
    name, text = call["function"]["name"], custom_input(call["function"]["arguments"])
    return {"id": call["id"], "type": "custom", "custom": {"name": name, "input": text}}
