"""The client of Ollama's own API, the only one in which a request can set and guard its window."""

from collections.abc import Iterator, Sequence

from fanfold.errors import InvalidInput
from fanfold.formats import ChatReader, Delta, Reader, Request, input_of
from fanfold.message import Json, Message
from fanfold.models.openai import CANDIDATES, OpenAIModel, three_levels

_ROLES = {"developer": "system", "function": "tool"}
_SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop"),
    *("frequency_penalty", "presence_penalty"),
)


class OllamaModel(OpenAIModel):
    chat_path = "/api/chat"

    def _prompt(self, request: Request) -> Json:
        return {
            "model": self.model,
            "messages": list(_messages(request.messages)),
            "tools": (request.options.get("tool_choice") != "none" and list(request.tools)) or None,
            "think": self._think(request),
        }

    def _think(self, request: Request) -> bool | str | None:
        thinking, effort = self._thinking(request), self._effort(request)
        if not self.server.takes_levels:
            return thinking
        if effort:
            return three_levels(effort)
        return "low" if thinking is False else None

    def _options(self, request: Request) -> Json:
        settings = self.settings
        # Sampling that is left out comes from the model's own Modelfile.
        options: Json = {
            "num_ctx": self.profile().window,
            "num_predict": self._reply_tokens(request),
            "temperature": 0 if request.logprobs else settings.temperature,
            "top_p": settings.top_p,
            "seed": settings.seed,
        } | {name: request.options[name] for name in _SAMPLING if name in request.options}
        if isinstance(options.get("stop"), str):
            options["stop"] = [request.options["stop"]]
        shape = request.options.get("response_format") or {}
        is_json = shape.get("type") in ("json_object", "json_schema")
        return {
            "format": shape.get("json_schema", {}).get("schema", "json") if is_json else None,
            "options": {name: value for name, value in options.items() if value is not None},
            # Otherwise a long prompt, or a long reply, silently pushes out the oldest messages.
            "truncate": False,
            "shift": False,
            **({"logprobs": True, "top_logprobs": CANDIDATES} if request.logprobs else {}),
        }

    def _reader(self) -> Reader:
        return _Reader()


class _Reader(ChatReader):
    """Each event is recast as a chunk of Chat Completions. A tool call arrives whole."""

    def add(self, event: Json) -> Iterator[Delta]:
        said = event.get("message") or {}
        delta = {
            "content": said.get("content"),
            "reasoning": said.get("thinking"),
            "tool_calls": said.get("tool_calls"),
        }
        choice: Json = {"delta": delta, "logprobs": {"content": event.get("logprobs")}}
        if event.get("done"):
            choice["finish_reason"] = event.get("done_reason") or "stop"
        usage = {
            "prompt_tokens": event.get("prompt_eval_count"),
            "completion_tokens": event.get("eval_count"),
            "prompt_tokens_details": {"cached_tokens": event.get("prompt_eval_cached_count")},
        }
        return super().add({"choices": [choice], "usage": usage})


def _messages(given: Sequence[Json]) -> Iterator[Json]:
    tools: dict[str | None, str] = {}
    for message in map(Message.parse, given):
        tools |= {call.given_id: call.name for call in message.tool_calls}
        role, thoughts = _ROLES.get(message.role, message.role), message.thinking
        extras = {
            "thinking": thoughts.get("reasoning") or thoughts.get("reasoning_content"),
            "images": [_image(part) for part in message.attachments],
            "tool_calls": [
                {
                    "id": call.id,
                    "function": {"name": call.name, "arguments": input_of(call.arguments)},
                }
                for call in message.tool_calls
            ],
            "tool_call_id": message.tool_call_id,
            "tool_name": role == "tool" and tools.get(message.tool_call_id, message.name),
        }
        yield {"role": role, "content": message.text} | {k: v for k, v in extras.items() if v}


def _image(part: Json) -> str:
    image = part.get("image_url")
    url = image.get("url") if isinstance(image, dict) else image
    head, _, data = str(url).partition(";base64,")
    if not (head.startswith("data:") and data):
        kind = "an image's address" if url else f"a part of type {part['type']}"
        raise InvalidInput(f"Ollama takes only text and base64 images, not {kind}")
    return data
