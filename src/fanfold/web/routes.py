"""The API's routes: reading any conversation, acting in a room, and steering an agent.

They decide nothing: the store's rules do.
"""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from sse_starlette import EventSourceResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fanfold.agent import Controls
from fanfold.conversation import despite_outage
from fanfold.errors import InvalidInput, NotFound, Refused
from fanfold.library import Store
from fanfold.message import Json
from fanfold.room import Host, Room, Visitor
from fanfold.store.schema import UNLIMITED
from fanfold.web import views
from fanfold.web.feed import Feeds, Followed
from fanfold.web.guard import Visits
from fanfold.web.responses import JsonResponse, body_of, number, refusal

Act = Callable[[Room, Visitor, Request, Json], Response | None]

_MOST_BYTES_A_CHARACTER = 12  # An emoji, escaped.
_OTHER_BYTES = 2048
_MOST_BYTES = 1 << 20
_NOTICES = 3


def reading_routes(prefix: str, find: Callable[[str], Followed], feeds: Feeds) -> list[Route]:
    """`prefix` holds the parameter `name`, which `find` turns into a conversation."""

    def messages(request: Request, source: Followed) -> Response:
        query = request.query_params
        with source.chat.log() as log:
            if "ids" in query:
                ids = [number(item, "ids") for item in query["ids"].split(",")[: views.PAGE]]
                return JsonResponse({"messages": views.messages(log, source.bot, ids)})
            before = number(query["before"], "before") if "before" in query else UNLIMITED
            return JsonResponse(views.page(log, source.bot, before))

    def window(request: Request, source: Followed) -> Response:
        return JsonResponse(source.window())

    def summary(request: Request, source: Followed) -> Response:
        item = number(request.path_params["summary"], "a summary's id")
        with source.chat.log() as log:
            return JsonResponse(views.summary(log, source.bot, item))

    def receipt(request: Request, source: Followed) -> Response:
        with source.chat.log() as log:
            return JsonResponse(views.receipt(log, message_of(request)))

    def commits(request: Request, source: Followed) -> Response:
        most = views.PAGE
        with source.chat.log() as log:
            return JsonResponse({"commits": views.commits(log, log.head - most, most)})

    def events(request: Request, source: Followed) -> Response:
        head = source.head()
        given = request.headers.get("last-event-id") or request.query_params.get("after")
        after = min(head, number(given, "Last-Event-ID")) if given else head
        stream = feeds.follow(source, after, resumed=bool(given))
        return EventSourceResponse(stream, sep="\n")

    def route(path: str, answer: Callable[[Request, Followed], Response]) -> Route:
        def endpoint(request: Request) -> Response:
            return answer(request, find(request.path_params["name"]))

        return Route(prefix + path, endpoint)

    return [
        route("/messages", messages),
        route("/window", window),
        route("/summaries/{summary}", summary),
        route("/replies/{message}/prompt", receipt),
        route("/commits", commits),
        route("/events", events),
    ]


def message_of(request: Request) -> int:
    return number(request.path_params["message"], "a message's id")


def _say(room: Room, visitor: Visitor, request: Request, body: Json) -> Response:
    message, notice = room.say(visitor, body.get("name"), body.get("text"))
    if notice and notice.refusal:  # Of the reply. The message itself was kept.
        return refusal(notice.cause, notice.text, notice.lifts, id=message)
    return JsonResponse({"id": message} | ({"notice": views.notice(notice)} if notice else {}))


def _set_budget(room: Room, visitor: Visitor, request: Request, body: Json) -> None:
    room.set_budget(visitor, body.get("tokens", "missing"))


def _pin(room: Room, visitor: Visitor, request: Request, body: Json) -> None:
    room.pin(visitor, message_of(request))


def _unpin(room: Room, visitor: Visitor, request: Request, body: Json) -> None:
    room.unpin(visitor, message_of(request))


def _ask_without(room: Room, visitor: Visitor, request: Request, body: Json) -> None:
    room.ask_without(visitor, message_of(request), body.get("without"))


def room_routes(prefix: str, host: Host, visits: Visits) -> list[Route]:
    most_bytes = host.limits.message_size * _MOST_BYTES_A_CHARACTER + _OTHER_BYTES

    def route(method: str, path: str, act: Act) -> Route:
        async def endpoint(request: Request) -> Response:
            room, body = host.room(request.path_params["name"]), await body_of(request, most_bytes)
            acted = partial(act, room, visits.visitor(request), request, body)
            return await run_in_threadpool(despite_outage, acted) or JsonResponse({})

        return Route(prefix + path, endpoint, methods=[method])

    return [
        route("POST", "/messages", _say),
        route("PUT", "/budget", _set_budget),
        route("PUT", "/pins/{message}", _pin),
        route("DELETE", "/pins/{message}", _unpin),
        route("POST", "/replies/{message}/alternatives", _ask_without),
    ]


def _approve(controls: Controls, body: Json) -> None:
    if type(body.get("asked")) is not int or type(body.get("yes")) is not bool:
        raise InvalidInput("an approval needs `asked`, the status's seq, and `yes`, true or false")
    controls.approve(body["asked"], body["yes"])


_ORDERS: dict[str, Callable[[Controls, Json], None]] = {
    "messages": lambda controls, body: controls.say(body.get("text", "")),
    "pause": lambda controls, body: controls.pause(),
    "resume": lambda controls, body: controls.resume(),
    "stop": lambda controls, body: controls.stop(),
    "approval": _approve,
}


def agent_routes(prefix: str, store: Store) -> list[Route]:
    def find(name: str) -> Controls:
        if name in store and (controls := Controls(store.conversation(name))).status().goal:
            return controls
        raise NotFound(f"there is no agent named {name!r}")

    def described(controls: Controls) -> Response:
        status = controls.status()
        notices = controls.notices(_NOTICES)
        return JsonResponse(asdict(status) | {"state": str(status.state), "notices": notices})

    def obey(name: str, order: str, body: Json) -> Response:
        controls = find(name)
        if order != "messages" and not controls.status().running:
            raise Refused("running", "the agent is not running: `fanfold agent` resumes it by name")
        _ORDERS[order](controls, body)
        return described(controls)

    def route(order: str) -> Route:
        async def endpoint(request: Request) -> Response:
            body = await body_of(request, _MOST_BYTES)
            return await run_in_threadpool(obey, request.path_params["name"], order, body)

        return Route(f"{prefix}/{order}", endpoint, methods=["POST"])

    def status(request: Request) -> Response:
        return described(find(request.path_params["name"]))

    return [*map(route, _ORDERS), Route(prefix, status)]
