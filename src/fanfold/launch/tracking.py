"""Which conversation the client is in. One link, known before it starts, leads to the latest."""

from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADER = "x-fanfold-conversation"


class Tracker:
    """`conversation_id` is added to each request, for a client that cannot send one."""

    def __init__(self, conversation_id: str | None) -> None:
        self.names: list[str] = []
        """Of the conversations that took a turn, with the latest last."""
        self.route = Route("/live", self._redirect)
        self._id = conversation_id

    def around(self, app: ASGIApp) -> ASGIApp:
        async def tracked(scope: Scope, receive: Receive, send: Send) -> None:
            async def noting(message: Message) -> None:
                if name := Headers(raw=list(message.get("headers", ()))).get(_HEADER):
                    self.names = [*(other for other in self.names if other != name), name]
                await send(message)

            if self._id and scope["type"] == "http":
                MutableHeaders(scope=scope).setdefault(_HEADER, quote(self._id))
            await app(scope, receive, noting)

        return tracked

    async def _redirect(self, request: Request) -> Response:
        latest = f"/{quote(self.names[-1])}" if self.names else ""
        return RedirectResponse(f"/conversations{latest}?{request.url.query}", 303)
