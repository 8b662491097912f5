"""The Chat Completions client. A prompt is changed only where this server would refuse it."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace

from fanfold.errors import ContextOverflow, ModelError
from fanfold.message import Json, Message, is_text
from fanfold.models import servers
from fanfold.models.base import Completion, Delta, Request, Usage
from fanfold.models.openai_reply import Reply
from fanfold.models.remote import RemoteModel, Server, cache_points, number

_MISTRAL = re.compile(r"(mis|mix|minis|magis|codes|devs|pix)tral", re.IGNORECASE)
_FIXED_SAMPLING = re.compile(r"o\d|gpt-[5-9]")
_TRIMS_SILENTLY = ("ollama", "lmstudio")
_REASONING_FIELD = {"llamacpp": "reasoning_content", "ollama": "reasoning", "vllm": "reasoning"}
_LONGEST_ID = 40
_CANDIDATES = 10
_DEAREST = 1e6  # Dollars. More than this for one call is garbage.


class OpenAIModel(RemoteModel):
    chat_path = "chat/completions"

    def _examine(self) -> Server:
        return servers.examine(self.kind, self.model, self.transport, self.settings.report)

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
            options |= {"logprobs": True, "top_logprobs": _CANDIDATES, "temperature": 0}
        if kind == "openai":
            options["prompt_cache_key"] = request.session
        if kind == "openrouter":
            options["session_id"] = request.session
            # Otherwise a small endpoint silently drops the middle of a long prompt.
            options["plugins"] = [{"id": "context-compression", "enabled": False}]
        return options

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
        reply = Reply()
        for event in events:
            yield from reply.add(event)
        if reply.finish is None:
            raise self._cut_short()
        if reply.finish in ("error", "abort", "insufficient_system_resource"):
            raise ModelError(f"{self.transport.url} gave up on the reply ({reply.finish})")
        yield from reply.end()
        message, usage = reply.message(), self._reported(reply.usage)
        if self.server.kind in _TRIMS_SILENTLY and usage.prompt_tokens:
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


def mark_cache(messages: list[Json], index: int) -> None:
    """Put a cache breakpoint on the last text at or before a message."""
    for message in reversed(messages[: index + 1]):
        content = message.get("content") or []
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
        if parts and is_text(parts[-1]) and parts[-1]["text"].strip():
            parts[-1] = parts[-1] | {"cache_control": {"type": "ephemeral"}}
            message["content"] = parts
            return
