"""JSON in and out. Every failure leaves as {"error": {"rule", "message"}}."""

import json
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fanfold.errors import InvalidInput, NotFound, Refused


class Answer(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()  # As ASCII, since a log may hold half an emoji.


def failure(status: int, rule: str, message: str) -> Response:
    return Answer({"error": {"rule": rule, "message": message}}, status)


def explain(request: Request, error: Exception) -> Response:
    match error:
        case Refused():
            return failure(409, error.rule, str(error))
        case InvalidInput():
            return failure(400, "invalid", str(error))
        case NotFound():
            return failure(404, "not_found", str(error))
        case HTTPException():
            return failure(error.status_code, "http", error.detail)
    return failure(503, "unavailable", str(error))
