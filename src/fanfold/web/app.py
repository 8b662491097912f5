"""The application: every route, behind one guard."""

from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.routing import BaseRoute

from fanfold.errors import FanfoldError
from fanfold.web.guard import Access, Guard
from fanfold.web.wire import explain


def create_app(access: Access, *, mounts: Sequence[BaseRoute] = ()) -> Starlette:
    """`mounts` are further routes, for the operator only."""
    return Starlette(
        routes=[*mounts],
        middleware=[Middleware(Guard, access)],
        exception_handlers={FanfoldError: explain, HTTPException: explain},
    )
