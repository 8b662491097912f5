"""Sending a request through the model's own client, for a server that lacks the caller's format."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from fanfold import concurrency
from fanfold.errors import InvalidInput, ModelError
from fanfold.formats import OPENAI, History, Kind, portable
from fanfold.message import Json
from fanfold.models import Completion, Delta, Request
from fanfold.models.failures import Failure
from fanfold.models.remote import RemoteModel
from fanfold.parts import Content, File, Image, Opaque, Text, content_parts, stored_content
from fanfold.proxy.delivery import JSON_TYPE, STREAM_HEADERS, Delivery, HttpAnswer, explained
from fanfold.proxy.relay import Relay, WrongFormat, broken_off, lacks_route
from fanfold.proxy.upstream import Caller, Upstream
from fanfold.text.markup import notice
from fanfold.window import estimate

_TAKE_FILES = ("openai", "openrouter", "anthropic")
_ABOUT_TOOLS = ("tool_choice", "parallel_tool_calls")


class Translation(Relay):
    codec = OPENAI

    def __init__(
        self,
        upstream: Upstream,
        history: History,
        caller: Caller,
        delivery: Delivery,
        wire_format: str | None,
    ) -> None:
        """`wire_format` is the server's, or None for whatever the model's own client speaks."""
        super().__init__(upstream, history, caller, delivery)
        self._format = wire_format
        self._model = upstream.client(wire_format, caller)
        body, self._tools = history.body, history.functions
        try:
            asked = history.codec.decode_options(body)
        except (AttributeError, LookupError, TypeError) as error:
            raise InvalidInput(f"the request's options are malformed: {error!r}") from None
        unable = f"{self._model.name} does not speak this request's format, and fanfold cannot"
        if (history.tools and not self._tools) or body.get("functions"):
            raise InvalidInput(f"{unable} translate any of its tools")
        if body.get("n") not in (None, 1):
            raise InvalidInput(f"{unable} translate a request for several replies (`n`)")
        if isinstance(self._model, RemoteModel) and self._model.settings.thinking is not None:
            asked = replace(asked, thinking=None)  # The operator has chosen.
        options = {k: v for k, v in asked.options.items() if self._tools or k not in _ABOUT_TOOLS}
        self._request = replace(asked, session=history.seed.hex(), options=options)
        self._arrived: dict[Kind, list[str]] = {}
        self._completion: Completion | None = None

    @property
    def schemas(self) -> tuple[Json, ...]:
        return (*self._tools, *self._history.extras)

    def _prepare(self, turns: Request | None, cap: int | None) -> Callable[[], Sequence[Json]]:
        assert turns, "a translated prompt is always rebuilt"
        history = self._history
        system = [{"role": "system", "content": history.system}] if history.system else []
        said = [self._portable(message) for message in turns.messages]
        begun = (
            m for item in history.codec.prefill(history.body) for m in history.codec.decode(item)
        )
        self._request = replace(
            self._request,
            messages=[*system, *said, *begun],
            tools=[*self._offered(self._tools), *turns.tools],
            options=self._request.options | turns.options,
            max_tokens=self._longest,
            stable=len(system) + turns.stable,
        )
        if isinstance(self._model, RemoteModel):  # So that the receipt shows what was sent.
            self._request = self._model.conformed(self._request)
        self._writer = history.codec.writer(history.body, self._upstream.model_id)
        self._arrived, self._completion = {"thinking": [], "text": []}, None
        return lambda: self._request.messages

    def _portable(self, message: Json) -> Json:
        """Without parts that only the caller's format has."""
        if not isinstance(message["content"], list):
            return message
        model = self._model
        takes_files = isinstance(model, RemoteModel) and model.server.kind in _TAKE_FILES

        def shown(part: Content) -> Content:
            if isinstance(part, Opaque) and part.value["type"] in ("document", "search_result"):
                part = portable(part)
            if isinstance(part, Text | Image) or (takes_files and isinstance(part, File)):
                return part
            return Text(notice("an attachment is not shown"))

        return message | {"content": stored_content(map(shown, content_parts(message["content"])))}

    async def counted(self) -> None:
        return None

    async def _complete(self) -> Completion:
        completion = None
        try:
            completion = await self._model.generate(self._request, self._write)
            self._completion = self._finish(completion)
        except ModelError as error:
            if not (
                completion or any(self._arrived.values())
            ):  # It never began, so it costs nothing.
                raise await concurrency.in_thread(partial(self._refusal, error)) from None
            self._delivery.start(explained(self._history.codec, error))
        return self._so_far()

    def _so_far(self) -> Completion:
        if self._completion:
            return self._completion
        written = estimate("".join(piece for pieces in self._arrived.values() for piece in pieces))
        return broken_off(self._model.worst_case(self._tokens, written))

    def _refusal(self, error: ModelError) -> Exception:
        failure = self._model.transport.failure if isinstance(self._model, RemoteModel) else None
        if failure is None:
            return error
        wanted, may_lack = self._history.codec.name, self._format and lacks_route(failure.status)
        if may_lack and self._upstream.route(wanted, self._caller, recheck=True)[0] != self._format:
            return WrongFormat()
        return error if isinstance(error, Failure) else failure

    def _write(self, delta: Delta) -> None:
        pieces: dict[Kind, str] = {"thinking": delta.thinking, "text": delta.text}
        for kind, text in pieces.items():
            if text:
                self._arrived[kind].append(text)
                events = self._writer.write(kind, text)
                if self._history.streams:
                    self._send_events(events, STREAM_HEADERS)

    def _finish(self, completion: Completion) -> Completion:
        writer, arrived = self._writer, self._arrived
        reply, usage = completion.message, completion.usage
        if not arrived["text"]:  # A model need not stream.
            self._write(Delta(reply.text))
        # Clients need counts, but the engine must not take ours for the server's.
        counts = replace(
            usage,
            prompt_tokens=usage.prompt_tokens or self._tokens,
            reply_tokens=usage.reply_tokens
            or estimate(reply.full_text + "".join(arrived["thinking"])),
        )
        events = writer.finish(replace(completion, usage=counts))
        if self._history.streams:
            self._send_events(events, STREAM_HEADERS)
        else:
            self._send_whole(HttpAnswer(200, [JSON_TYPE], json.dumps(writer.whole).encode()))
        if usage.cost is None:
            cost = self._model.worst_case(counts.prompt_tokens or 0, counts.reply_tokens or 0)
            return replace(completion, usage=replace(usage, cost=cost))
        return completion
