"""The routes by which a visitor changes a room. They decide nothing: the store's rules do."""

from collections.abc import Callable
from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fanfold.message import Json
from fanfold.room.host import Host
from fanfold.room.room import Room
from fanfold.room.visitors import Visitor
from fanfold.web import transcript
from fanfold.web.reading import message_of
from fanfold.web.visits import Visits
from fanfold.web.wire import Answer, body_of, refusal

Act = Callable[[Room, Visitor, Request, Json], Response | None]

_MOST_BYTES_A_CHARACTER = 12  # An emoji, escaped.
_OTHER_BYTES = 2048


def _say(room: Room, visitor: Visitor, request: Request, body: Json) -> Response:
    message, notice = room.say(visitor, body.get("name"), body.get("text"))
    if notice and notice.refusal:  # Of the reply. The message itself was kept.
        return refusal(notice.cause, notice.text, notice.lifts, id=message)
    return Answer({"id": message} | ({"notice": transcript.notice(notice)} if notice else {}))


def _set_budget(room: Room, visitor: Visitor, request: Request, body: Json) -> None:
    room.set_budget(visitor, body.get("tokens", "missing"))


def _pin(room: Room, visitor: Visitor, request: Request, body: Json) -> None:
    room.pin(visitor, message_of(request))


def _unpin(room: Room, visitor: Visitor, request: Request, body: Json) -> None:
    room.unpin(visitor, message_of(request))


def _ask_without(room: Room, visitor: Visitor, request: Request, body: Json) -> None:
    room.ask_without(visitor, message_of(request), body.get("without"))


def routes(prefix: str, host: Host, visits: Visits) -> list[Route]:
    most_bytes = host.limits.message_size * _MOST_BYTES_A_CHARACTER + _OTHER_BYTES

    def route(method: str, path: str, act: Act) -> Route:
        async def endpoint(request: Request) -> Response:
            room, body = host.room(request.path_params["name"]), await body_of(request, most_bytes)
            acted = partial(act, room, visits.visitor(request), request, body)
            return await run_in_threadpool(room.keeper.despite_outage, acted) or Answer({})

        return Route(prefix + path, endpoint, methods=[method])

    return [
        route("POST", "/messages", _say),
        route("PUT", "/budget", _set_budget),
        route("PUT", "/pins/{message}", _pin),
        route("DELETE", "/pins/{message}", _unpin),
        route("POST", "/replies/{message}/alternatives", _ask_without),
    ]
