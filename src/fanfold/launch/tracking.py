"""Which conversation the client is in, and how full that is. One link leads to the latest."""

from pathlib import Path
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fanfold.formats import parent_of

_HEADER = "x-fanfold-conversation"


class Tracker:
    """`conversation_id` is added to each request, for a client that cannot send one."""

    def __init__(self, conversation_id: str | None, client: str, status_file: Path) -> None:
        self.names: list[str] = []
        """Of the conversations that took a turn, with the latest last."""
        self.route = Route("/live", self._redirect)
        self.id = conversation_id
        self._client, self._status_file = client, status_file
        status_file.write_text("fanfold: nothing sent yet")

    def around(self, app: ASGIApp) -> ASGIApp:
        async def tracked(scope: Scope, receive: Receive, send: Send) -> None:
            async def noting(message: Message) -> None:
                headers = Headers(raw=list(message.get("headers", ())))
                if name := headers.get(_HEADER):
                    self.names = [*(other for other in self.names if other != name), name]
                    if not parent_of(Headers(scope=scope)):
                        self._show(headers)
                await send(message)

            if scope["type"] == "http":
                headers = MutableHeaders(scope=scope)
                headers.setdefault("x-fanfold-client", quote(self._client))
                if self.id:
                    headers.setdefault(_HEADER, quote(self.id))
            await app(scope, receive, noting)

        return tracked

    def _show(self, headers: Headers) -> None:
        tokens, budget, folds = (
            int(headers[f"x-fanfold-{name}"]) for name in ("prompt-tokens", "budget", "folds")
        )
        self._status_file.write_text(
            f"fanfold: {tokens / budget:.0%} full, {tokens:,} of {budget:,} tokens, "
            f"{folds} fold{'' if folds == 1 else 's'}"
        )

    async def _redirect(self, request: Request) -> Response:
        latest = f"/{quote(self.names[-1])}" if self.names else ""
        return RedirectResponse(f"/conversations{latest}?{request.url.query}", 303)
