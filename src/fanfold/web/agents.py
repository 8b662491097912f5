"""The routes for watching and steering an agent."""

import difflib
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fanfold.agent import Controls, checkpoints_of, journal
from fanfold.conversation import Conversation
from fanfold.errors import InvalidInput, NotFound, Refused
from fanfold.library import Store
from fanfold.message import Json
from fanfold.sandbox import Point
from fanfold.store import events
from fanfold.web import views
from fanfold.web.responses import JsonResponse, body_of

_MOST_BYTES = 1 << 20
_LARGEST_DIFFED = 300_000
_NOTICES, _QUEUED = 3, 20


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


def routes(prefix: str, store: Store) -> list[Route]:
    def find(request: Request) -> Conversation:
        if (name := request.path_params["name"]) in store:
            with (chat := store.conversation(name)).log() as log:
                if events.last(log, "goal"):
                    return chat
        raise NotFound(f"there is no agent named {name!r}")

    def obey(request: Request, order: str, body: Json) -> Response:
        controls = Controls(chat := find(request))
        if order != "messages" and not controls.status().running:
            raise Refused("running", "the agent is not running: `fanfold agent` resumes it by name")
        _ORDERS[order](controls, body)
        return JsonResponse(_status(chat))

    def posting(order: str) -> Route:
        async def endpoint(request: Request) -> Response:
            body = await body_of(request, _MOST_BYTES)
            return await run_in_threadpool(obey, request, order, body)

        return Route(f"{prefix}/{order}", endpoint, methods=["POST"])

    def work(request: Request) -> Response:
        return JsonResponse(_work(find(request)))

    def diff(request: Request) -> Response:
        return JsonResponse(_diff(find(request), Path(request.query_params.get("path", ""))))

    def status(request: Request) -> Response:
        return JsonResponse(_status(find(request)))

    return [
        *map(posting, _ORDERS),
        Route(f"{prefix}/record/work", work),
        Route(f"{prefix}/record/diff", diff),
        Route(prefix, status),
    ]


def _status(chat: Conversation) -> Json:
    """With what has been asked of it and not yet taken up, so that the page shows that at once."""
    controls = Controls(chat)
    status = controls.status()
    with chat.log() as log:
        orders = journal.orders_after(log, status.seq) if status.running else []
        queued = events.after(log, "said", journal.heard_up_to(log), _QUEUED)
    return asdict(status) | {
        "state": str(status.state),
        "label": views.agent_state(status),
        "notices": controls.notices(_NOTICES),
        "order": orders[-1][1].name.lower() if orders else None,
        "queued": [{"name": said.author, "text": said.text} for said in queued],
    }


def _work(chat: Conversation) -> Json:
    def plain(value: object) -> object:
        if isinstance(value, list):
            return list(map(plain, value))
        return value._asdict() if hasattr(value, "_asdict") else value

    overview = vars(Controls(chat).overview())
    files = [{"path": path, "kind": kind} for path, kind in overview["changed_files"].items()]
    shown = {name: plain(value) for name, value in overview.items() if name != "status"}
    return shown | {"changed_files": files}


def _diff(chat: Conversation, path: Path) -> Json:
    """From the first checkpoint to the last. The folder itself is never read."""
    with closing(checkpoints_of(chat)) as checkpoints:
        change = next((c for c in checkpoints.net(Point(-1)) if c.path == path), None)
        if change is None:
            return {"reason": "it is as it was at the start"}
        if max(change.old.size, change.new.size) > _LARGEST_DIFFED:
            return {"reason": "it is too large to compare here: use `fanfold changes`"}
        old, new = checkpoints.content(change.old), checkpoints.content(change.new)
    if old is None or new is None:
        return {"reason": "its copy was purged, or was never kept"}
    if b"\0" in old + new:
        return {"reason": "it is a binary file"}
    lines = list(difflib.unified_diff(_lines(old), _lines(new), lineterm=""))[2:]  # No file names.
    return {"diff": "\n".join(lines)} if lines else {"reason": "no line of it differs"}


def _lines(content: bytes) -> list[str]:
    """Bytes that are not UTF-8 are shown as escapes, so no encoding is guessed."""
    return content.decode(errors="backslashreplace").split("\n") if content else []
