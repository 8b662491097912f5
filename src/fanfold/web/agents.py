"""The routes by which the operator steers an agent, which runs in a process of its own."""

from collections.abc import Callable
from dataclasses import asdict

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fanfold.agent.controls import Controls
from fanfold.errors import InvalidInput, NotFound, Refused
from fanfold.message import Json
from fanfold.web.wire import Answer, body_of
from fanfold.window.library import Store

_MOST_BYTES = 1 << 20
_NOTICES = 3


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
    def find(name: str) -> Controls:
        if name in store and (controls := Controls(store.conversation(name))).status().goal:
            return controls
        raise NotFound(f"there is no agent named {name!r}")

    def described(controls: Controls) -> Response:
        status = controls.status()
        notices = controls.notices(_NOTICES)
        return Answer(asdict(status) | {"state": str(status.state), "notices": notices})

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
