"""The Responses client, for a server that has no Chat Completions."""

from collections.abc import Iterator

from fanfold.formats import (
    RESPONSES,
    Request,
    as_items,
    number,
    options_as_responses,
    reply_of_items,
    well_formed,
)
from fanfold.message import Json, Message
from fanfold.models.base import Completion, Delta
from fanfold.models.failures import failure
from fanfold.models.openai import OpenAIModel

_FINISHES = {"max_output_tokens": "length", "content_filter": "content_filter"}


class ResponsesModel(OpenAIModel):
    chat_path = "responses"
    own_format = "responses"
    result_images = True

    def _prompt(self, request: Request) -> Json:
        thinking = self._thinking(request)
        return {
            "model": self.model,
            "input": as_items(request.messages, {}),
            "tools": [RESPONSES.tool(tool["function"]) for tool in request.tools] or None,
            "reasoning": None if thinking is None else {"effort": "medium" if thinking else "none"},
        }

    def _options(self, request: Request) -> Json:
        return {
            "max_output_tokens": self._reply_tokens(request),
            "store": False,
            "temperature": self.settings.temperature,
            "top_p": self.settings.top_p,
        } | options_as_responses(request.options)

    def _read(self, events: Iterator[Json], request: Request) -> Iterator[Delta | Completion]:
        items: list[Json] = []
        response = None
        for event in events:
            match event.get("type"):
                case "response.output_text.delta" | "response.refusal.delta":
                    yield Delta(text=well_formed(event["delta"]))
                case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                    yield Delta(thinking=well_formed(event["delta"]))
                case "response.output_item.done":
                    items.append(event["item"])
                case "response.completed" | "response.incomplete":
                    response = event["response"]
                case "response.failed" | "error":
                    raise failure(self.transport.url, event.get("response", event))
                case None if "output" in event:  # The server did not stream.
                    response = event
        if response is None:
            raise self._cut_short()
        message = Message.parse(reply_of_items(items or response.get("output") or ()))
        reason = (response.get("incomplete_details") or {}).get("reason", "")
        usage = response.get("usage") or {}
        counts = (usage.get("input_tokens"), usage.get("output_tokens"))
        cached = number((usage.get("input_tokens_details") or {}).get("cached_tokens"))
        yield Completion(
            message,
            _FINISHES.get(reason, "tool_calls" if message.tool_calls else "stop"),
            self._usage(number(counts[0]), number(counts[1]), cached),
        )
