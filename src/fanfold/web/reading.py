"""The routes that only read. A room and any other conversation have the same ones."""

from collections.abc import Callable

from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fanfold.store.schema import UNLIMITED
from fanfold.web import panel, transcript
from fanfold.web.feed import Feeds, Source
from fanfold.web.wire import Answer, number


def routes(prefix: str, find: Callable[[str], Source], feeds: Feeds) -> list[Route]:
    """`prefix` holds the parameter `name`, which `find` turns into a conversation."""

    def messages(request: Request, source: Source) -> Response:
        query = request.query_params
        with source.keeper.log() as log:
            if "ids" in query:
                ids = [number(item, "ids") for item in query["ids"].split(",")[: transcript.PAGE]]
                return Answer({"messages": transcript.messages(log, source.bot, ids)})
            before = number(query["before"], "before") if "before" in query else UNLIMITED
            return Answer(transcript.page(log, source.bot, before))

    def window(request: Request, source: Source) -> Response:
        return Answer(source.window())

    def summary(request: Request, source: Source) -> Response:
        item = number(request.path_params["summary"], "a summary's id")
        with source.keeper.log() as log:
            return Answer(transcript.summary(log, source.bot, item))

    def receipt(request: Request, source: Source) -> Response:
        with source.keeper.log() as log:
            return Answer(panel.receipt(log, message_of(request)))

    def commits(request: Request, source: Source) -> Response:
        most = transcript.PAGE
        with source.keeper.log() as log:
            return Answer({"commits": transcript.commits(log, log.head - most, most)})

    def events(request: Request, source: Source) -> Response:
        head = source.head()
        given = request.headers.get("last-event-id") or request.query_params.get("after")
        after = min(head, number(given, "Last-Event-ID")) if given else head
        stream = feeds.follow(source, after, resumed=bool(given))
        return EventSourceResponse(stream, sep="\n")

    def route(path: str, answer: Callable[[Request, Source], Response]) -> Route:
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
