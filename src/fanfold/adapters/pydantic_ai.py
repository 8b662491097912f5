"""A pydantic-ai capability that fits the history to the budget before each request.

What a plain history processor returns replaces the run's history. This changes only what is sent,
so `all_messages()` stays whole, and it also sees the reply, for the receipt.
"""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import ModelRequestContext

from fanfold.adapters.fitting import Fitted
from fanfold.conversation import Conversation
from fanfold.errors import InvalidInput
from fanfold.formats import OPENAI
from fanfold.library.history import priced
from fanfold.message import Json, Message
from fanfold.parts import tool_call


@dataclass
class Fanfold(AbstractCapability[Any]):
    chat: Conversation | Callable[[RunContext[Any]], Conversation]
    """A conversation, or a function that gives the one for a run."""

    def __post_init__(self) -> None:
        self._fitted: Fitted[ai.ModelMessage] | None = None

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> "Fanfold":
        return replace(self)  # Runs may overlap, and each has its own last prompt.

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return await asyncio.to_thread(self._fit, ctx, request_context)

    async def after_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        response: ai.ModelResponse,
    ) -> ai.ModelResponse:
        return await asyncio.to_thread(self._record, response)

    def _fit(self, ctx: RunContext[Any], request: ModelRequestContext) -> ModelRequestContext:
        chat = self.chat if isinstance(self.chat, Conversation) else self.chat(ctx)
        parameters, last = request.model_request_parameters, request.messages[-1]
        tools = (
            OPENAI.tool(
                {
                    "name": t.name,
                    "description": t.description,
                    "parameters": t.parameters_json_schema,
                }
            )
            for t in (*parameters.function_tools, *parameters.output_tools)
        )
        instructions = "\n\n".join(part.content for part in parameters.instruction_parts or ())
        media: dict[str, Any] = {}
        history = [(message, [*_as_openai(message, media)]) for message in request.messages]
        self._fitted = fitted = Fitted(chat, instructions, tools, history)
        if fitted.is_whole:
            return request
        messages = list(_from_openai(fitted, instructions, media))
        if isinstance(last, ai.ModelRequest) and isinstance(messages[-1], ai.ModelRequest):
            messages[-1] = replace(last, parts=messages[-1].parts)
        return replace(request, messages=messages)

    def _record(self, response: ai.ModelResponse) -> ai.ModelResponse:
        if fitted := self._fitted:
            response = replace(response, parts=[_unescaped(fitted, p) for p in response.parts])
            usage, model = response.usage, response.model_name or "unknown"
            counts = (usage.input_tokens or None, usage.output_tokens, usage.cache_read_tokens)
            cost = priced(model, *counts, usage.cache_write_tokens)
            fitted.record(next(_as_openai(response, {})), model, cost)
        return response


def _unescaped(fitted: Fitted[ai.ModelMessage], part: ai.ModelResponsePart) -> ai.ModelResponsePart:
    if isinstance(part, ai.TextPart):
        return replace(part, content=fitted.unescaped(part.content))
    if isinstance(part, ai.ToolCallPart):
        return replace(part, args=fitted.unescaped(part.args))
    return part


def _as_openai(message: ai.ModelMessage, media: dict[str, Any]) -> Iterator[Json]:
    """`media` collects the framework's own object for each file, by its URL."""
    if isinstance(message, ai.ModelResponse):
        calls = [tool_call(c.tool_call_id, c.tool_name, c.args or {}) for c in message.tool_calls]
        extras = {"tool_calls": calls, "reasoning_content": message.thinking}
        reply = {"role": "assistant", "content": message.text or ""}
        yield reply | {name: value for name, value in extras.items() if value}
        return
    for part in message.parts:
        match part:
            case ai.SystemPromptPart():
                yield {"role": "system", "content": part.content}
            case ai.UserPromptPart(content=str()):
                yield {"role": "user", "content": part.content, "at": part.timestamp.isoformat()}
            case ai.UserPromptPart():
                parts = [p for item in part.content for p in _parts(item, media)]
                yield {"role": "user", "content": parts, "at": part.timestamp.isoformat()}
            case ai.ToolReturnPart():
                files = [p for file in part.files for p in _parts(file, media)]
                text = part.model_response_str()
                content = [*_parts(text, media), *files] if files else text
                yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": content}
            case ai.RetryPromptPart(tool_name=str()):
                content = part.model_response()
                yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": content}
            case ai.RetryPromptPart():
                yield {"role": "user", "content": part.model_response()}


def _parts(item: Any, media: dict[str, Any]) -> Iterator[Json]:
    if isinstance(item, str | ai.TextContent):
        yield {"type": "text", "text": item if isinstance(item, str) else item.content}
    elif isinstance(item, ai.BinaryContent | ai.FileUrl):
        url = item.data_uri if isinstance(item, ai.BinaryContent) else item.url
        media[url] = item
        if isinstance(item, ai.ImageUrl) or url.startswith("data:image/"):
            yield {"type": "image_url", "image_url": {"url": url}}
        else:
            yield {"type": "file", "file": {"file_data": url}}
    elif not isinstance(item, ai.CachePoint):
        raise InvalidInput(f"fanfold cannot log a {type(item).__name__}")


def _from_openai(
    fitted: Fitted[ai.ModelMessage], instructions: str, media: dict[str, Any]
) -> Iterator[ai.ModelMessage]:
    names: dict[str | None, str] = {}
    for is_reply, run in groupby(fitted.prompt.messages, lambda m: m["role"] == "assistant"):
        if not is_reply:
            parts = (_request_part(Message.parse(m), instructions, names, media) for m in run)
            yield ai.ModelRequest([part for part in parts if part])
            continue
        for given in run:
            reply, original = Message.parse(given), fitted.original(given)
            names |= {call.id: call.name for call in reply.tool_calls}
            # Anthropic's thinking is valid only after the very prompt that it first followed.
            if isinstance(original, ai.ModelResponse) and original.provider_name != "anthropic":
                yield original
            else:
                calls = [ai.ToolCallPart(c.name, c.arguments, c.id) for c in reply.tool_calls]
                yield ai.ModelResponse([*([ai.TextPart(reply.text)] if reply.text else []), *calls])


def _request_part(
    message: Message, instructions: str, names: dict[str | None, str], media: dict[str, Any]
) -> ai.ModelRequestPart | None:
    if message.role == "system":  # The framework sends the instructions itself.
        rest = message.text.removeprefix(instructions).strip()
        return ai.SystemPromptPart(rest) if rest else None
    content: Any = message.text
    if message.attachments:
        content = [_item(part, media) for part in message.content or () if isinstance(part, dict)]
    if call_id := message.tool_call_id:
        return ai.ToolReturnPart(names[call_id], content, call_id)
    return ai.UserPromptPart(content)


def _item(part: Json, media: dict[str, Any]) -> Any:
    match part:
        case {"image_url": {"url": str(url)}} | {"file": {"file_data": str(url)}}:
            if url in media:
                return media[url]
            return (
                ai.BinaryContent.from_data_uri(url) if url.startswith("data:") else ai.ImageUrl(url)
            )
    return part.get("text") or f"[{part['type']}]"
