"""Middleware for LangChain's `create_agent`. The agent's own state keeps every message."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    SystemMessage,
    convert_to_messages,
    convert_to_openai_messages,
)
from langchain_core.utils.function_calling import convert_to_openai_tool

from fanfold.adapters.fitting import Fitted
from fanfold.conversation import Conversation
from fanfold.library.history import priced
from fanfold.message import Json
from fanfold.parts import tool_call

Request: TypeAlias = ModelRequest[Any]
Response: TypeAlias = ModelResponse[Any]


class FanfoldMiddleware(AgentMiddleware[Any, Any, Any]):
    """`chat` is a conversation, or a function that gives the one for a request."""

    def __init__(self, chat: Conversation | Callable[[Request], Conversation]) -> None:
        super().__init__()
        self._chat = chat

    def wrap_model_call(self, request: Request, handler: Callable[[Request], Response]) -> Response:
        fitted, request = self._fit(request)
        return _record(fitted, handler(request))

    async def awrap_model_call(
        self, request: Request, handler: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        fitted, request = await asyncio.to_thread(self._fit, request)
        return await asyncio.to_thread(_record, fitted, await handler(request))

    def _fit(self, request: Request) -> tuple[Fitted[AnyMessage], Request]:
        chat = self._chat if isinstance(self._chat, Conversation) else self._chat(request)
        tools = (t if isinstance(t, dict) else convert_to_openai_tool(t) for t in request.tools)
        history = [(message, _as_openai(message)) for message in request.messages]
        fitted = Fitted(chat, request.system_prompt or "", tools, history)
        if fitted.is_whole:
            return fitted, request
        system, messages = None, list[Any]()
        for message in fitted.prompt.messages:
            if message["role"] == "system":
                is_same = message["content"] == request.system_prompt  # It may have cache markers.
                system = request.system_message if is_same else SystemMessage(message["content"])
            elif (original := fitted.original(message)) and not _is_signed(original):
                messages.append(original)
            else:
                messages += convert_to_messages([message])
        return fitted, request.override(system_message=system, messages=messages)


def _as_openai(message: AnyMessage) -> list[Json]:
    if not isinstance(message, AIMessage):
        return list(convert_to_openai_messages([message]))
    calls = [tool_call(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls]
    thoughts = (
        str(b.get("reasoning", "")) for b in message.content_blocks if b["type"] == "reasoning"
    )
    extras = {"tool_calls": calls, "reasoning_content": "\n\n".join(filter(None, thoughts))}
    reply = {"role": "assistant", "content": str(message.text)}
    return [reply | {name: value for name, value in extras.items() if value}]


def _is_signed(message: AnyMessage) -> bool:
    """Anthropic's thinking is valid only after the very prompt that it first followed."""
    return any(isinstance(b, dict) and "thinking" in b.get("type", "") for b in message.content)


def _record(fitted: Fitted[AnyMessage], response: Response) -> Response:
    for reply in response.result[:1]:
        if isinstance(reply, AIMessage):
            reply.content = fitted.unescaped(reply.content)
            reply.tool_calls = fitted.unescaped(reply.tool_calls)
            usage: Json = dict(reply.usage_metadata or {})
            cache, about = usage.get("input_token_details", {}), reply.response_metadata
            model = about.get("model_name") or about.get("model") or "unknown"
            counts = (
                usage.get("input_tokens"),
                usage.get("output_tokens"),
                cache.get("cache_read"),
            )
            cost = priced(model, *counts, cache.get("cache_creation") or 0)
            fitted.record(_as_openai(reply)[0], model, cost)
    return response
