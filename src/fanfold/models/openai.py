"""The Chat Completions client. A prompt is changed only where this server would refuse it."""

import hashlib
import re

from fanfold.formats import OPENAI, Codec, Request, cache_points, mark_cache
from fanfold.message import Json
from fanfold.models import servers
from fanfold.models.remote import RemoteModel, Server

_MISTRAL = re.compile(r"(mis|mix|minis|magis|codes|devs|pix)tral", re.IGNORECASE)
_FIXED_SAMPLING = re.compile(r"o\d|gpt-[5-9]")
_REASONING_FIELD = {"llamacpp": "reasoning_content", "vllm": "reasoning"}
_ANY_OBJECT = {"type": "json_object"}
_LONGEST_ID = 40
CANDIDATES = 10


def three_levels(effort: str) -> str:
    """For models that know only `low`, `medium` and `high`."""
    return {"minimal": "low", "xhigh": "high", "max": "high"}.get(effort, effort)


class OpenAIModel(RemoteModel):
    chat_path = "chat/completions"
    codec: Codec = OPENAI

    def _examine(self) -> Server:
        return servers.examine(self.kind, self.model, self.transport, self.settings)

    def _prompt(self, request: Request) -> Json:
        body = self.codec.encode(request)
        body["messages"] = [self._outgoing(message) for message in body["messages"]]
        if self.server.kind == "openrouter" and servers.is_claude(self.model):
            for index in cache_points(request):
                mark_cache(body["messages"], index)
        return {"model": self.model} | body | self._thinking_fields(request)

    def _thinking_fields(self, request: Request) -> Json:
        kind, thinking, effort = self.server.kind, self._thinking(request), self._effort(request)
        if thinking is None and effort is None:
            return {}
        if kind in ("llamacpp", "vllm"):
            switches: Json = {} if thinking is None else {"enable_thinking": thinking}
            if effort:  # llama.cpp gives a template only these, and vLLM reads the other field.
                switches["reasoning_effort"] = three_levels(effort)
            return {
                "chat_template_kwargs": switches,
                "reasoning_effort": switches.get("reasoning_effort"),
            }
        if kind == "openrouter":
            return {"reasoning": {"effort": effort} if effort else {"enabled": thinking}}
        return {"reasoning_effort": effort or ("medium" if thinking else "none")}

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

    def _outgoing(self, message: Json) -> Json:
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
