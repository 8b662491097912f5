"""A model for tests. It says what its script says, and refuses what a real server would."""

import json
import re
import threading
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

from fanfold.errors import ContextOverflow, ModelError
from fanfold.formats import Completion, Delta, Request, Usage
from fanfold.message import Message
from fanfold.models.base import Model, Profile, reply_allowance

ScriptedReply = str | Mapping[str, Any] | Completion | BaseException

_WORD = re.compile(r"\s*\S+|\s+")


class ScriptedModel(Model):
    """Answers from `replies`: an iterable, or a function of the request.

    A reply is text, an OpenAI-shaped assistant message, a whole Completion, or an exception to
    raise. With a `tokenizer` the model also reports usage and enforces its window. A prompt's size
    is then that of its messages' text, their tool calls and the tool schemas, with no framing.
    """

    def __init__(
        self,
        replies: Iterable[ScriptedReply] | Callable[[Request], ScriptedReply] = (),
        *,
        window: int = 8192,
        reply_tokens: int | None = None,
        tokenizer: Callable[[str], int] | None = None,
        price_per_token: float = 0.0,
        images: bool = True,
        wants_thinking: bool = False,
        keeps_recall: bool = False,
        window_known: bool = True,
        name: str = "scripted",
    ) -> None:
        self.name = name
        self.requests: list[Request] = []
        """Every request streamed so far, refused ones included."""
        if isinstance(replies, str):
            replies = [replies]
        self._script = replies if callable(replies) else iter(replies)
        self._price = price_per_token
        self._lock = threading.Lock()
        reply_tokens = reply_allowance(window, reply_tokens)
        self._profile = Profile(
            window=window,
            reply_tokens=reply_tokens,
            default_budget=window - reply_tokens,
            window_setting="ScriptedModel(window=...)",
            tokenizer=tokenizer,
            images=images,
            wants_thinking=wants_thinking,
            keeps_recall=keeps_recall,
            window_known=window_known,
        )

    def profile(self) -> Profile:
        return self._profile

    def count(self, request: Request) -> int | None:
        if self._profile.tokenizer is None:
            return None
        texts = [Message.parse(message).full_text for message in request.messages]
        texts += [json.dumps(tool, ensure_ascii=False) for tool in request.tools]
        return sum(map(self._profile.tokenizer, texts))

    def worst_case(self, prompt_tokens: int, reply_tokens: int) -> float:
        return (prompt_tokens + reply_tokens) * self._price

    def stream(self, request: Request) -> Generator[Delta | Completion, None, None]:
        self.requests.append(request)
        size, window = self.count(request), self._profile.window
        if size is not None and size + (request.max_tokens or self._profile.reply_tokens) > window:
            raise ContextOverflow(
                f"{self.name}: {size} tokens and the reply exceed the window of {window}",
                prompt_tokens=size,
                window=window,
            )
        completion = self._complete(self._next(request), size)
        fields = completion.message.fields
        for word in _WORD.findall(fields.get("reasoning_content") or fields.get("reasoning") or ""):
            yield Delta(thinking=word)
        for word in _WORD.findall(completion.message.text):
            yield Delta(text=word)
        yield completion

    def _next(self, request: Request) -> ScriptedReply:
        if callable(self._script):
            return self._script(request)
        with self._lock:
            reply = next(self._script, None)
        if reply is None:
            raise ModelError(f"{self.name} has no reply left for request {len(self.requests)}")
        return reply

    def _complete(self, reply: ScriptedReply, prompt_tokens: int | None) -> Completion:
        if isinstance(reply, BaseException):
            raise reply
        if isinstance(reply, Completion):
            return reply
        fields = {"content": reply} if isinstance(reply, str) else reply
        message = Message.parse({"role": "assistant", **fields})
        usage = Usage()
        if self._profile.tokenizer is not None and prompt_tokens is not None:
            reply_tokens = self._profile.tokenizer(message.full_text)
            cost = self.worst_case(prompt_tokens, reply_tokens)
            usage = Usage(prompt_tokens, reply_tokens, cost=cost)
        return Completion(message, "tool_calls" if message.tool_calls else "stop", usage)
