"""The operator's routes: listing, searching and changing conversations."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fanfold.conversation import Conversation
from fanfold.errors import NotFound
from fanfold.memory import Hit
from fanfold.message import Json
from fanfold.web import contents, timeline, views
from fanfold.web.catalog import Catalog, families, set_title
from fanfold.web.feed import Followed
from fanfold.web.responses import JsonResponse, body_of, number
from fanfold.web.routes import message_of

Handler = Callable[[Conversation, Request, Json], Json | Response | None]

_MOST_BYTES = 1 << 20
_HITS, _HITS_IN_EACH = 50, 5
# No SVG, which can hold scripts.
_IMAGE = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,(.*)", re.DOTALL)


def routes(catalog: Catalog, find: Callable[[str], Followed]) -> list[Route]:
    def listing(request: Request) -> Response:
        grouped = families([row for _, row in catalog.rows()])
        parents = {row["name"]: head["name"] for head, subagents in grouped for row in subagents}
        rows = (row for head, subagents in grouped for row in (head, *subagents))
        return JsonResponse(
            {"conversations": [r | {"parent": parents.get(r["name"])} for r in rows]}
        )

    def search_all(request: Request) -> Response:
        query = request.query_params.get("q", "")
        found = [
            (hit, row) for chat, row in catalog.rows() for hit in chat.search(query, _HITS_IN_EACH)
        ]
        # Scores depend on each log's own words, so the query as typed counts first.
        found.sort(key=lambda f: (query.casefold() in f[0].snippet.casefold(), f[0].score))
        hits = [
            _hit(hit) | {"conversation": row["name"], "title": row["title"]}
            for hit, row in found[::-1][:_HITS]
        ]
        return JsonResponse({"hits": hits})

    def route(method: str, path: str, handler: Handler) -> Route:
        def handle(request: Request, body: Json) -> Response:
            result = handler(find(request.path_params["name"]).chat, request, body)
            return result if isinstance(result, Response) else JsonResponse(result or {})

        async def endpoint(request: Request) -> Response:
            return await run_in_threadpool(handle, request, await body_of(request, _MOST_BYTES))

        return Route("/api/conversations/{name:path}" + path, endpoint, methods=[method])

    return [
        Route("/api/conversations", listing),
        Route("/api/search", search_all),
        route("GET", "/about", lambda chat, request, body: catalog.row(chat)),
        route("GET", "/search", _search),
        route("GET", "/seen", _seen),
        route("GET", "/directives", _directives),
        route("GET", "/timeline", _timeline),
        route("GET", "/replies/{message}/turn", _turn),
        route("GET", "/messages/{message}/whole", _whole),
        route("GET", "/messages/{message}/attachments/{number}", _attachment),
        route("PUT", "/title", lambda chat, request, body: set_title(chat, body.get("title"))),
        route("PUT", "/budget", lambda chat, _, body: chat.set_budget(body.get("tokens", "none"))),
        route("PUT", "/pins/{message}", lambda chat, request, _: chat.pin(message_of(request))),
        route("DELETE", "/pins/{message}", lambda chat, asked, _: chat.unpin(message_of(asked))),
        route("DELETE", "/directives/{message}", _remove_directive),
    ]


def _hit(hit: Hit) -> Json:
    return {"id": hit.id, "name": hit.message.speaker, "snippet": hit.snippet}


def _search(chat: Conversation, request: Request, body: Json) -> Json:
    return {"hits": [_hit(hit) for hit in chat.search(request.query_params.get("q", ""), _HITS)]}


def _seen(chat: Conversation, request: Request, body: Json) -> Json:
    with chat.log() as log:
        return contents.sightings(log, request.query_params.get("q", ""))


def _directives(chat: Conversation, request: Request, body: Json) -> Json:
    return {"directives": [asdict(directive) for directive in chat.directives()]}


def _remove_directive(chat: Conversation, request: Request, body: Json) -> None:
    chat.remove_directive(message_of(request))


def _timeline(chat: Conversation, request: Request, body: Json) -> Json:
    around = request.query_params.get("around")
    with chat.log() as log:
        return timeline.chart(log, number(around, "around") if around else None)


def _turn(chat: Conversation, request: Request, body: Json) -> Json:
    with chat.log() as log:
        return timeline.turn(log, message_of(request))


def _whole(chat: Conversation, request: Request, body: Json) -> Json:
    message = chat.message(message_of(request))
    return {"content": message.text, "calls": views.calls(message), "thinking": message.thinking}


def _attachment(chat: Conversation, request: Request, body: Json) -> Response:
    """An embedded image as itself. Anything else as its JSON, so that nothing is fetched or run."""
    message = chat.message(message_of(request))
    place = number(request.path_params["number"], "an attachment's number")
    if place >= len(message.attachments):
        raise NotFound(f"message {message.id} has no attachment {place}")
    part = message.attachments[place]
    if image := _IMAGE.fullmatch(views.image_url(part)):
        with suppress(ValueError):
            return Response(base64.b64decode(image[2]), media_type=image[1])
    return JsonResponse(part)
