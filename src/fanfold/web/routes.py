"""The routes for reading any conversation, and for acting in a room.

They decide nothing: the store's rules do.
"""

from collections.abc import Callable
from functools import partial
from urllib.parse import quote

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from fanfold.conversation import Conversation, despite_outage
from fanfold.errors import NotFound
from fanfold.library import Store
from fanfold.message import Json
from fanfold.room import Host, Room, Visitor
from fanfold.store.events import reply_to_request
from fanfold.store.schema import UNLIMITED
from fanfold.web import views
from fanfold.web.feed import Feeds, Followed
from fanfold.web.guard import Visits
from fanfold.web.responses import JsonResponse, body_of, number, refusal

Act = Callable[[Room, Visitor, Request, Json], Response | None]

_MOST_BYTES_A_CHARACTER = 12  # An emoji, escaped.
_OTHER_BYTES = 4096
_PING_SECONDS = 10


def reading_routes(prefix: str, find: Callable[[str], Followed], feeds: Feeds) -> list[Route]:
    """`prefix` holds the parameter `name`, which `find` turns into a conversation."""

    def messages(request: Request, source: Followed) -> Response:
        query = request.query_params
        with source.chat.log() as log:
            if "ids" in query:
                ids = [number(item, "ids") for item in query["ids"].split(",")[: views.PAGE]]
                return JsonResponse({"messages": views.messages(log, source.bot, ids)})
            if "after" in query:
                return JsonResponse(
                    views.page(log, source.bot, after=number(query["after"], "after"))
                )
            before = number(query["before"], "before") if "before" in query else UNLIMITED
            return JsonResponse(views.page(log, source.bot, before=before))

    def window(request: Request, source: Followed) -> Response:
        return JsonResponse(source.window())

    def summary(request: Request, source: Followed) -> Response:
        item = number(request.path_params["summary"], "a summary's id")
        with source.chat.log() as log:
            return JsonResponse(views.summary(log, source.bot, item))

    def receipt(request: Request, source: Followed) -> Response:
        return _receipt(request, source.chat, message_of(request), prefix.split("/")[2])

    def commits(request: Request, source: Followed) -> Response:
        most = views.PAGE
        with source.chat.log() as log:
            return JsonResponse({"commits": views.commits(log, log.head - most, most)})

    def events(request: Request, source: Followed) -> Response:
        head = source.head()
        given = request.headers.get("last-event-id") or request.query_params.get("after")
        after = min(head, number(given, "Last-Event-ID")) if given else head
        stream = feeds.follow(source, after, resumed=bool(given))
        # A page cannot see the usual comment, and needs to tell a quiet stream from a dead one.
        ping = partial(ServerSentEvent, "{}", event="ping", sep="\n")
        return EventSourceResponse(stream, sep="\n", ping=_PING_SECONDS, ping_message_factory=ping)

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


def request_route(store: Store) -> Route:
    """Where the proxy's X-Fanfold-Receipt header leads."""

    def receipt(request: Request) -> Response:
        given, found = request.path_params["number"], None
        if given < 2**63:
            with store.database.reading() as connection:
                found = reply_to_request(connection, given)
        if found is None:
            raise NotFound("this request has no receipt: its reply has not ended, or is not logged")
        name, reply = found
        return _receipt(request, store.conversation(name), reply, "conversations")

    return Route("/api/requests/{number:int}/prompt", receipt)


def _receipt(request: Request, chat: Conversation, reply: int, kind: str) -> Response:
    page = f"/{kind}/{quote(chat.name, safe='')}?reply={reply}"
    if "text/html" in request.headers.get("accept", ""):  # A person followed the link.
        return RedirectResponse(page, 303)
    with chat.log() as log:
        return JsonResponse(views.receipt(log, reply) | {"page": page})


def message_of(request: Request) -> int:
    return number(request.path_params["message"], "a message's id")


def _say(room: Room, visitor: Visitor, request: Request, body: Json) -> Response:
    message, notice = room.say(visitor, body.get("name"), body.get("text"), body.get("key"))
    if notice and notice.refusal:  # Of the reply. The message itself was kept.
        return refusal(notice.cause, notice.text, notice.lifts, id=message)
    return JsonResponse({"id": message} | ({"notice": views.notice(notice)} if notice else {}))


def _retry(room: Room, visitor: Visitor, request: Request, body: Json) -> None:
    room.retry(visitor, message_of(request))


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
        route("POST", "/messages/{message}/retry", _retry),
        route("PUT", "/budget", _set_budget),
        route("PUT", "/pins/{message}", _pin),
        route("DELETE", "/pins/{message}", _unpin),
        route("POST", "/replies/{message}/alternatives", _ask_without),
    ]
