"""The application: every route, behind one guard."""

from collections.abc import Sequence
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from fanfold.errors import FanfoldError, NotFound
from fanfold.room import Host
from fanfold.web import agents, console, monitoring, routes
from fanfold.web.catalog import Catalog
from fanfold.web.feed import Feeds, Followed
from fanfold.web.guard import Access, Guard, Visits
from fanfold.web.responses import STATIC, JsonResponse, body_of, explain, failure

_MOST_TOKEN_BYTES = 4096


def create_app(host: Host, access: Access, *, mounts: Sequence[BaseRoute] = ()) -> Starlette:
    """`mounts` are further routes, which `access` guards like the rest."""
    store, feeds, visits = host.store, Feeds(host.database), Visits(host.database)
    host.listeners.append(feeds.nudge)

    def room(name: str) -> Followed:
        found = host.room(name)
        return Followed(found.chat, found)

    def conversation(name: str) -> Followed:
        if name in host.rooms:
            return room(name)
        if name not in store:
            raise NotFound(f"there is no conversation named {name!r}")
        return Followed(store.conversation(name))

    def page(request: Request) -> Response:
        """One page serves every address. It holds nothing private, and asks for what it shows."""
        if access.sign_in(request, request.query_params.get("token", "")):
            rest = request.url.remove_query_params("token").query  # Out of the browser's history.
            return RedirectResponse(quote(request.url.path) + (f"?{rest}" if rest else ""), 303)
        return FileResponse(STATIC / "index.html")

    def rooms(request: Request) -> Response:
        return JsonResponse({"rooms": list(host.rooms), "operator": access.is_operator(request)})

    async def sign_in(request: Request) -> Response:
        token = (await body_of(request, _MOST_TOKEN_BYTES)).get("token")
        if not access.sign_in(request, str(token)):
            return failure(401, "operator", "that is not the operator's token")
        return JsonResponse({})

    def sign_out(request: Request) -> Response:
        access.sign_out(request)
        return JsonResponse({})

    return Starlette(
        routes=[
            *mounts,
            *monitoring.routes(host),
            *routes.room_routes("/api/rooms/{name}", host, visits),
            *routes.reading_routes("/api/rooms/{name}", room, feeds),
            *routes.reading_routes("/api/conversations/{name:path}", conversation, feeds),
            routes.request_route(store),
            *console.routes(Catalog(store, host.rooms), conversation),
            *agents.routes("/api/agents/{name:path}", store),
            Route("/api/rooms", rooms),
            Route("/api/operator", sign_in, methods=["POST"]),
            Route("/api/operator", sign_out, methods=["DELETE"]),
            Route("/", page),
            Route("/rooms/{name}", page),
            Route("/conversations", page),
            Route("/conversations/{name:path}", page),
            Mount("/static", StaticFiles(directory=STATIC)),
        ],
        middleware=[
            Middleware(monitoring.timing, host.database),
            *visits.middleware(),
            Middleware(Guard, access),
        ],
        exception_handlers={FanfoldError: explain, HTTPException: explain},
    )
