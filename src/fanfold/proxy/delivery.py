"""An exchange's answer on its way to the client, and what each failure is called there."""

import json
import logging
import math
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from fanfold.errors import (
    ContextOverflow,
    FanfoldError,
    InvalidInput,
    ModelError,
    NotFound,
    Refused,
)
from fanfold.formats import Codec
from fanfold.models.failures import Failure

Headers = list[tuple[bytes, bytes]]

JSON_TYPE = (b"content-type", b"application/json")
STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]

_RULE_STATUSES = {"daily_cap": 429, "operator": 401}

_log = logging.getLogger("fanfold.proxy")


class HttpAnswer(NamedTuple):
    status: int
    headers: Headers
    body: bytes


Piece = HttpAnswer | bytes
"""The status and headers come first, and then more of the body."""


def refusal(codec: Codec, status: int, code: str, message: str) -> HttpAnswer:
    headers = [JSON_TYPE]
    if code == "daily_cap":  # The SDKs would otherwise try again, and the cap lasts all day.
        headers.append((b"x-should-retry", b"false"))
    return HttpAnswer(status, headers, json.dumps(codec.error(status, code, message)).encode())


def explained(codec: Codec, error: Exception) -> HttpAnswer:
    match error:
        case Refused():
            status, code = _RULE_STATUSES.get(error.rule, 400), error.rule
        case InvalidInput():
            status, code = 400, "invalid"
        case NotFound():
            status, code = 404, "not_found"
        case ContextOverflow():
            status, code = 400, "context_length_exceeded"
        case Failure(status=int(status)) if 400 <= status < 600:
            answer = refusal(codec, status, "upstream", str(error))
            if error.retry_after is not None:
                answer.headers.append(
                    (b"retry-after", b"%d" % math.ceil(min(error.retry_after, 1e9)))
                )
            return answer
        case ModelError():
            status, code = 502, "upstream"
        case FanfoldError():
            status, code = 503, "unavailable"
        case _:
            return refusal(codec, 500, "internal", "fanfold failed: the server's log has the cause")
    return refusal(codec, status, code, str(error))


class Delivery:
    def __init__(self, codec: Codec, put: Callable[[Piece], None]) -> None:
        self.labels: dict[str, str] = {}
        """Our own headers, for whenever the status line goes."""
        self.answered = False
        """Whether the answer has begun. Each hidden round begins it anew."""
        self.has_status = False
        """Whether the status line has gone, after which an error can only follow in the body."""
        self.streams = False
        """Whether the client asked for a stream, once its request has been read."""
        self.codec = codec
        self._put = put
        self._ending = b""

    async def attend(self, work: Callable[[], Awaitable[object]]) -> None:
        """Do the work. If it fails before it has answered, that failure is the answer."""
        try:
            await work()
        except FanfoldError as error:
            if not self.answered:
                self.start(explained(self.codec, error))
            elif not isinstance(error, ModelError):
                _log.warning("a reply was passed on but not logged: %s", error)
        finally:
            self._put(self._ending)

    def start(self, answer: HttpAnswer) -> None:
        self.answered = True
        self.send(answer)

    def send(self, answer: HttpAnswer) -> None:
        if self.has_status:
            self._put(self._late(answer))
            return
        self.has_status = True
        labels = ((name.encode(), value.encode()) for name, value in self.labels.items())
        self._put(answer._replace(headers=[*answer.headers, *labels]))

    def write(self, events: bytes) -> None:
        """With none, this says that the server has taken the request."""
        self._put(events)

    def end_with(self, events: bytes) -> None:
        """Held until the reply is logged, so that the client's next request finds it there."""
        self._ending += events

    def _late(self, answer: HttpAnswer) -> bytes:
        """An answer whose status can no longer be sent."""
        if answer.status < 300:
            return answer.body
        said = answer.body.decode(errors="replace")
        try:
            error = json.loads(said)
        except ValueError:
            error = None
        if not isinstance(error, dict) or "error" not in error:
            error = self.codec.error(answer.status, "upstream", f"HTTP {answer.status}: {said}")
        return self.codec.error_event(error) if self.streams else json.dumps(error).encode()
