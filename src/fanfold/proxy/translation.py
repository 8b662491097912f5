"""Sending a request through the model's own client, for a server that lacks the caller's format."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from fanfold.errors import InvalidInput, ModelError
from fanfold.formats import OPENAI, History, part_of
from fanfold.message import Json, is_text
from fanfold.models import Completion, Delta, Request
from fanfold.models.failures import Failure
from fanfold.models.remote import RemoteModel
from fanfold.proxy.delivery import JSON_TYPE, STREAM_HEADERS, Delivery, HttpAnswer, explained
from fanfold.proxy.relay import Relay, WrongFormat, broken_off, lacks_route
from fanfold.proxy.upstream import Caller, CallersTransport, Upstream
from fanfold.proxy.writers import WRITERS, Kind, Writer
from fanfold.text.markup import notice
from fanfold.window import estimate

_TAKE_FILES = ("openai", "openrouter", "anthropic")
_ABOUT_TOOLS = ("tool_choice", "parallel_tool_calls")


class Translation(Relay):
    wire = OPENAI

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
        wire, body, self._tools = history.wire, history.body, history.functions
        try:
            options, thinking = wire.options(body), wire.thinking(body)
        except (AttributeError, LookupError, TypeError) as error:
            raise InvalidInput(f"the request's options are malformed: {error!r}") from None
        unable = f"{self._model.name} does not speak this request's format, and fanfold cannot"
        if (history.tools and not self._tools) or body.get("functions"):
            raise InvalidInput(f"{unable} translate any of its tools")
        if body.get("n") not in (None, 1):
            raise InvalidInput(f"{unable} translate a request for several replies (`n`)")
        if isinstance(self._model, RemoteModel) and self._model.settings.thinking is not None:
            thinking = None  # The operator has chosen.
        options = {k: v for k, v in options.items() if self._tools or k not in _ABOUT_TOOLS}
        self._request = Request(
            (),
            thinking=thinking,
            session=history.seed.hex(),
            options=options,
            cancelled=delivery.hung_up,
        )

    @property
    def schemas(self) -> tuple[Json, ...]:
        return (*self._tools, *self._history.extras)

    def _prepare(self, turns: Request | None, cap: int | None) -> tuple[Sequence[Json], float]:
        assert turns, "a translated prompt is always rebuilt"
        history = self._history
        system = [{"role": "system", "content": history.system}] if history.system else []
        said = [self._portable(message) for message in turns.messages]
        begun = (
            m for item in history.wire.prefill(history.body) for m in history.wire.logged(item)
        )
        self._request = replace(
            self._request,
            messages=[*system, *said, *begun],
            tools=[*self._tools, *turns.tools],
            max_tokens=self._longest,
            stable=len(system) + turns.stable,
        )
        if isinstance(self._model, RemoteModel):  # So that the receipt shows what was sent.
            self._request = self._model.conformed(self._request)
        return self._request.messages, self._model.worst_case(*self._worst_tokens())

    def _portable(self, message: Json) -> Json:
        """Without parts that only the caller's format has."""
        if not isinstance(message["content"], list):
            return message
        model = self._model
        takes_files = isinstance(model, RemoteModel) and model.server.kind in _TAKE_FILES

        def portable(part: Json) -> Json:
            if part["type"] in ("document", "search_result"):
                part = part_of(part)
            if is_text(part) or part["type"] == "image_url" or (takes_files and "file" in part):
                return part
            return {"type": "text", "text": notice("an attachment is not shown")}

        return message | {"content": [portable(part) for part in message["content"]]}

    def counted(self) -> None:
        return None

    def _complete(self) -> Completion:
        delivery, history = self._delivery, self._history
        writer = WRITERS[history.wire.name](history.body, self._upstream.model_id)
        arrived: dict[Kind, list[str]] = {"thinking": [], "text": []}
        begun = False
        try:
            with closing(self._model.stream(self._request)) as items:
                for item in items:
                    begun = True
                    if isinstance(item, Completion):
                        return self._finish(writer, item, arrived)
                    if delivery.hung_up.is_set():
                        break
                    self._write(writer, item, arrived)
            raise ModelError(f"{self._model.name} stopped before finishing its reply")
        except ModelError as error:
            if not (begun or delivery.hung_up.is_set()):
                raise self._refusal(error) from None  # It never began, so it costs nothing.
            delivery.start(explained(history.wire, error))
        written = estimate("".join(piece for pieces in arrived.values() for piece in pieces))
        return broken_off(self._model.worst_case(self._tokens, written))

    def _refusal(self, error: ModelError) -> Exception:
        transport = getattr(self._model, "transport", None)
        if not isinstance(transport, CallersTransport) or not transport.failure:
            return error
        failure, wanted = transport.failure, self._history.wire.name
        may_lack = self._format and lacks_route(failure.status)
        if may_lack and self._upstream.route(wanted, recheck=True)[0] != self._format:
            return WrongFormat()
        return error if isinstance(error, Failure) else failure

    def _write(self, writer: Writer, delta: Delta, arrived: dict[Kind, list[str]]) -> None:
        pieces: dict[Kind, str] = {"thinking": delta.thinking, "text": delta.text}
        for kind, text in pieces.items():
            if text:
                arrived[kind].append(text)
                events = writer.write(kind, text)
                if self._history.streams:
                    self._send_events(events, STREAM_HEADERS)

    def _finish(
        self, writer: Writer, completion: Completion, arrived: dict[Kind, list[str]]
    ) -> Completion:
        reply, usage = completion.message, completion.usage
        if not arrived["text"]:  # A model need not stream.
            self._write(writer, Delta(reply.text), arrived)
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
