"""JSON in and out. Every failure leaves as {"error": {"rule", "message"}}."""

import json
import logging
import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from fanfold.errors import InvalidInput, NotFound, Refused
from fanfold.message import Json
from fanfold.store.schema import UNLIMITED

STATIC = Path(__file__).with_name("static")

_log = logging.getLogger(__name__)


class JsonResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        # As ASCII, since a log may hold half an emoji.
        return json.dumps(content, default=datetime.isoformat).encode()


async def body_of(request: Request, most_bytes: int) -> Json:
    sent = b""
    try:
        async for chunk in request.stream():
            if len(sent := sent + chunk) > most_bytes:
                raise HTTPException(413, f"a request's body may have {most_bytes:,} bytes")
        body = json.loads(sent or b"{}")
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise InvalidInput(f"the request's body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise InvalidInput("the request's body must be a JSON object")
    return body


def number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise InvalidInput(f"{what} must be a whole number, not {text[:40]!r}")
    return min(int(text.lstrip("0")[:12] or 0), UNLIMITED)  # Larger would overflow a column.


def failure(status: int, rule: str, message: str) -> Response:
    return JsonResponse({"error": {"rule": rule, "message": message}}, status)


def refusal(rule: str, message: str, lifts: datetime | None, **beside: int) -> Response:
    """429 if waiting will cure it, and otherwise 409."""
    if lifts is None:
        return failure(409, rule, message)
    wait = max(1, math.ceil((lifts - datetime.now(UTC)).total_seconds()))
    error = {"rule": rule, "message": message, "lifts": lifts.isoformat()}
    return JsonResponse({"error": error, **beside}, 429, {"Retry-After": str(wait)})


def explain(request: Request, error: Exception) -> Response:
    match error:
        case Refused():
            return refusal(error.rule, str(error), error.lifts)
        case InvalidInput():
            return failure(400, "invalid", str(error))
        case NotFound():
            return failure(404, "not_found", str(error))
        case HTTPException():
            return failure(error.status_code, "http", error.detail)
    _log.error("%s", error)  # It may name the store's path or host, which is not for visitors.
    return failure(503, "unavailable", "the store cannot be used; the server's log says why")
