"""What the clients of every wire format share. A server is examined once, on first use."""

import json
import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from fanfold import concurrency
from fanfold.errors import ContextOverflow, ModelError
from fanfold.formats import (
    Codec,
    Completion,
    Delta,
    EventSplitter,
    Reader,
    Request,
    Usage,
    conformed,
    number,
)
from fanfold.message import Json, Message
from fanfold.models.answer import Answer
from fanfold.models.base import (
    ROUTES,
    Model,
    ModelSettings,
    Profile,
    Progress,
    as_stream,
    reply_allowance,
)
from fanfold.models.failures import Failure
from fanfold.models.http import Cancelled, Transport, is_public
from fanfold.models.prices import UNPRICED, Price, Rates, Tokens

ASSUMED_WINDOW = 8192
_REFUSE_OVERFLOW = ("llamacpp", "vllm", "ollama", "openai", "openrouter", "anthropic")
_LOCAL = ("llamacpp", "vllm", "ollama", "lmstudio")
_NO_PRICE = (
    "has no known price, so the daily cap counts $30 a million tokens in and $150 out. "
    "--price IN OUT states the real one"
)

# Fields that a call can do without, should the server refuse them.
_OPTIONAL = (
    "temperature",
    "top_p",
    "seed",
    "logprobs",
    "top_logprobs",
    "stream_options",
    "reasoning",
    "reasoning_effort",
    "chat_template_kwargs",
    "thinking",
    "think",
)
_OTHER_CAP = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
# Complaints that say what to send instead, or that do not name the field. None leaves it out.
_REMEDIES: dict[str, tuple[str, object]] = {
    "set reasoning_effort to 'none'": ("reasoning_effort", "none"),  # OpenAI, beside tools.
    '{"type": "between_tools"}': ("thinking", {"type": "between_tools"}),  # Anthropic.
}
# Ollama names neither of its two switches, and vLLM names only part of its one.
_ABOUT_THINKING = re.compile(r"thinking|reasoning|template")
_THINKING_SWITCHES = ("think", "reasoning_effort", "chat_template_kwargs")


@dataclass(frozen=True)
class Server:
    """What is known of a server and of the model on it."""

    kind: str
    window: int | None = None
    window_setting: str = "--context-size"
    longest_reply: int | None = None
    images: bool = True
    wants_thinking: bool = False
    keeps_recall: bool = False
    price: Price = field(default_factory=Price)
    tokenizer: Callable[[str], int] | None = None
    count_path: str | None = None
    """The route that counts a whole request."""
    formats: tuple[str, ...] | None = None
    """Its wire formats, where they are known without asking."""
    largest_window: int | None = None
    """Where each request chooses its window, the most that one may ask for."""
    is_cloud: bool = False
    """It only passes requests on to its maker's service."""
    takes_levels: bool = False
    """Its model cannot stop thinking, and heeds only `low`, `medium` or `high`."""
    is_strict: bool = False
    """It gives the model's own template each turn as it comes, and has only part of each format."""


class RemoteModel(Model):
    """`native` has, by kind of server, the client that takes over once that kind is recognised."""

    chat_path: str
    codec: Codec

    def __init__(
        self,
        kind: str,
        model: str,
        transport: Transport,
        settings: ModelSettings,
        native: Mapping[str, type["RemoteModel"]] | None = None,
    ) -> None:
        self.name = f"{kind}:{model}"
        self.kind = kind
        self.model = model
        self.transport = transport
        self.settings = settings
        self.has_key = bool(transport.key)
        self.proved_strict = False
        """The server refused a client's order of turns, and then took them as templates need."""
        self._server: Server | None = None
        self._lock = threading.Lock()
        self._native = native or {}
        self._routes: dict[str, bool] = {}
        """By wire format, whether the server was found to have it."""
        self._can_count = True
        self._instead: dict[tuple[str, str], object] = {}
        """What to send for a field's value that the server has refused."""

    @abstractmethod
    def _examine(self) -> Server:
        """Find out what the server is."""

    @abstractmethod
    def _prompt(self, request: Request) -> Json:
        """The part of a request's body that decides its token count."""

    @abstractmethod
    def _options(self, request: Request) -> Json:
        """The rest of the body."""

    @property
    def server(self) -> Server:
        if self._server is None:  # Once it is known, asking never waits.
            with self._lock:
                if self._server is None:
                    self._server = self._examine()
                    if UNPRICED in self.price.sources:
                        self.settings.report(Progress(f"{self.name} {_NO_PRICE}"))
        return self._server

    def conformed(self, request: Request) -> Request:
        """As this server's template needs it. Doing this twice changes nothing more."""
        if self.server.kind == "anthropic" and not self.server.is_strict:
            return request  # Its own format says all that it needs.
        needs = {"images": self.server.images, "result_images": self.codec.result_images}
        return replace(request, messages=conformed(request.messages, **needs))

    def adjusted(self, body: Json) -> Json:
        """A whole body, without options that this server is known to refuse or ignore."""
        return body

    @property
    def key(self) -> str:
        return f"{super().key} {self.transport.url}"

    @property
    def _is_local(self) -> bool:
        """A server of no known kind may be a gateway to a paid one."""
        server = self.server
        return server.kind in _LOCAL and not (server.is_cloud or is_public(self.transport.host))

    def profile(self) -> Profile:
        server, settings, keep = self.server, self.settings, self.settings.keep_recall
        told = [size for size in (server.window, settings.context_size) if size]
        known = min(told, default=server.price.window)
        window = known or ASSUMED_WINDOW
        if known is None and settings.reply_tokens:
            window = max(window, 2 * settings.reply_tokens)  # A guess must not veto a setting.
        reply = reply_allowance(window, settings.reply_tokens)
        reply = min(reply, server.longest_reply or reply)
        return Profile(
            window=window,
            reply_tokens=reply,
            default_budget=window - reply,
            window_setting=server.window_setting if window == server.window else "--context-size",
            tokenizer=server.tokenizer,
            images=server.images,
            wants_thinking=server.wants_thinking,
            keeps_recall=server.keeps_recall if keep is None else keep,
            recall_is_chosen=keep is not None,
            refuses_overflow=server.kind in _REFUSE_OVERFLOW,
            reads_ahead=settings.fold_ahead and self._is_local and not self.worst_case(1, 1),
            window_known=known is not None,
            largest_window=server.largest_window,
        )

    def stream(self, request: Request) -> Generator[Delta | Completion, None, None]:
        self.profile()  # In the caller's thread, where Ctrl-C can end the wait.
        check = self.transport.check_for(request.cancelled)
        yield from as_stream(partial(self.generate, request), check)

    async def generate(self, request: Request, on_delta: Callable[[Delta], object]) -> Completion:
        if self._server is None:
            await concurrency.in_thread(self.profile, abandon=True)
        if native := self._native.get(self.server.kind):
            return await self.speaking(native).generate(request, on_delta)
        request = self.conformed(request)
        body = self.adjusted(self._prompt(request) | self._options(request) | {"stream": True})
        tried: dict[tuple[str, str], object] = {}
        refused: list[Json] = []
        started = False

        def give(delta: Delta) -> None:
            nonlocal started
            started = True
            on_delta(delta)

        while True:
            sent = self._accepted(body, tried)
            try:
                completion = await self.transport.retrying(
                    partial(self._post, sent, give), lambda error: error.transient and not started
                )
            except Failure as error:
                if error.status == 401:
                    raise ModelError(f"{error} (check the API key for {self.name})") from None
                if started or (remedy := _remedy(error, sent, body)) is None:
                    raise
                name, value = remedy
                tried[_setting(name, body)] = value
                refused.append(sent)
                if self._accepted(body, tried) in refused:
                    raise
                continue
            self._learn(tried)
            if self.server.kind == "lmstudio":
                await concurrency.in_thread(partial(self._check_all_was_read, request, completion))
            return completion

    async def _post(self, body: Json, on_delta: Callable[[Delta], object]) -> Completion:
        answer, splitter = self.answer(on_delta), EventSplitter()
        async with self.transport.open(self.chat_path, body, self.transport.patience) as chunks:
            async for chunk in chunks:
                if not answer.add(splitter.feed(chunk)):
                    return answer.completion()
        answer.add(splitter.end())
        return answer.completion()

    def _learn(self, remedies: dict[tuple[str, str], object]) -> None:
        """Only a request that was then taken shows that its fields were the fault."""
        self._instead.update(remedies)
        for (name, _), value in remedies.items():
            outcome = "it is not sent" if value is None else f"{json.dumps(value)} is sent"
            self.settings.report(Progress(f"{self.name} refuses {name}, so {outcome}"))

    def count(self, request: Request) -> int | None:
        path = self.server.count_path
        if path is None or not self._can_count:
            return None
        try:
            body = self._accepted(self._prompt(self.conformed(request)), {})
            answer = self.transport.ask(path, body, cancelled=request.cancelled)
        except ContextOverflow as overflow:
            return overflow.prompt_tokens
        except Cancelled:
            return None
        except Failure as error:
            # A fault in the request is left for the call itself to report.
            self._can_count = error.status not in (404, 405, 501)
            return None
        return number(answer.get("input_tokens", answer.get("count")))

    def wire_format(self, wanted: str, *, recheck: bool = False) -> str | None:
        known = self.settings.formats or self.server.formats

        def has(name: str) -> bool:
            if known is not None:
                return name in known
            if recheck or (name != self.codec.name and name not in self._routes):
                found = self.transport.has_route(f"/v1/{ROUTES[name]}", {"model": self.model})
                self._routes[name] = name == self.codec.name if found is None else found
            return self._routes.get(name, True)

        candidates = dict.fromkeys((wanted, self.codec.name, *ROUTES))
        return next(filter(has, candidates), None if known is not None else self.codec.name)

    def worst_case(self, prompt_tokens: int, reply_tokens: int) -> float:
        return self.price.worst_case(prompt_tokens, reply_tokens)

    @property
    def price(self) -> Price:
        """As stated, or else as known. A public host that is given a key is never taken as free."""
        if stated := self.settings.price:
            return Price((Rates(*(dollars / 1e6 for dollars in stated)),))
        known = self.server.price
        if known.sources or not (self.has_key and is_public(self.transport.host)):
            return known
        return Price((UNPRICED,))

    def close(self) -> None:
        self.transport.close()

    def speaking(self, dialect: type["RemoteModel"]) -> "RemoteModel":
        """A client of the same server in another wire format, as many serve both."""
        twin = dialect(self.kind, self.model, self.transport, self.settings)
        twin._server, twin._instead, twin.has_key = self.server, self._instead, self.has_key
        if self.codec.name == "anthropic" and not twin.chat_path.startswith("/"):
            twin.chat_path = f"/v1/{twin.chat_path}"  # Anthropic's base URL has no /v1.
        return twin

    def answer(self, on_delta: Callable[[Delta], object] = lambda delta: None) -> Answer:
        return Answer(self._reader(), self.transport, self._priced, on_delta)

    def _reader(self) -> Reader:
        return self.codec.reader()

    def _check_all_was_read(self, request: Request, completion: Completion) -> None:
        """Notice dropped messages: a prompt has no fewer tokens than words, nor more than bytes."""
        if not (read := completion.usage.prompt_tokens):
            return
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

    def _accepted(self, body: Json, trying: dict[tuple[str, str], object]) -> Json:
        """The body without fields that are unset, and with what this server has asked for."""
        sent, instead = dict(body), self._instead | trying
        for name in (*_OPTIONAL, *_OTHER_CAP):
            if (setting := _setting(name, body)) in instead:
                sent[name] = instead[setting]
                if name in _OTHER_CAP and name in body:
                    sent[_OTHER_CAP[name]] = body[name]
        return {key: value for key, value in sent.items() if value is not None}

    def _thinking(self, request: Request) -> bool | None:
        return self.settings.thinking if request.thinking is None else request.thinking

    def _reply_tokens(self, request: Request) -> int:
        return request.max_tokens or self.profile().reply_tokens

    def _effort(self, request: Request) -> str | None:
        return None if self._thinking(request) is False else request.effort

    def _priced(self, reported: Json) -> Usage:
        prompt, reply, read, written, lasting, cost = self.codec.counts(reported)
        if cost is None and prompt is not None and reply is not None:
            cost = self.price.cost(Tokens(prompt, reply, read or 0, written, lasting))
        elif cost is None and not self.price.sources:
            cost = 0.0
        return Usage(prompt, reply, read, cost)


def _setting(name: str, body: Json) -> tuple[str, str]:
    """A model that cannot stop thinking can still be asked to think, so the value counts too."""
    return name, "" if name in _OTHER_CAP else repr(body.get(name))


def _remedy(error: Failure, sent: Json, body: Json) -> tuple[str, object] | None:
    """The dispensable field that a complaint is about, if any, and what to send for it."""
    said = str(error).lower()
    if error.status not in (400, 422) or re.search(r"messages\.\d", said):
        return None
    for sign, (name, value) in _REMEDIES.items():
        if sign in said and sent.get(name) != value:
            return name, value
    names = list(_OPTIONAL)
    if re.search(r"unsupported|not supported|unknown|unrecognized|not permitted", said):
        names += _OTHER_CAP
    named = [name for name in names if re.search(rf"\b{name}\b", said)]
    named += _THINKING_SWITCHES if _ABOUT_THINKING.search(said) else ()
    return next(((name, None) for name in named if name in sent and name in body), None)
