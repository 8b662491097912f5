"""The agent's live page, served by its own process on loopback."""

import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from fanfold.library import Store
from fanfold.limits import RoomLimits
from fanfold.room import Attention, Host, Voice
from fanfold.web import Access, create_app, server

_ADDRESS = "127.0.0.1"
_POLL_SECONDS = 0.1
_LAST_LOOK_SECONDS = 1.5
"""For an open page to fetch how the agent ended."""


@contextmanager
def served(store: Store, name: str, port: int) -> Iterator[str]:
    """Gives the link. The app starts at the first visit, so an unwatched agent pays nothing."""
    access, ended = Access.of(store.database, _ADDRESS, (), None), threading.Event()
    with server.listen(_ADDRESS, port) as listener:
        thread = threading.Thread(target=_serve, args=[store, access, listener, ended], daemon=True)
        thread.start()
        try:
            yield f"{server.url_of(listener)}/conversations/{quote(name)}?token={access.token}"
        finally:
            ended.set()
            thread.join()


def _serve(store: Store, access: Access, listener: socket.socket, ended: threading.Event) -> None:
    while not select.select([listener], [], [], _POLL_SECONDS)[0]:
        if ended.is_set():
            return
    # With no rooms nothing is public, and it takes no work from a `fanfold serve` on this store.
    host = Host(store, Attention(None, Voice("bot"), RoomLimits()), lobby=False)
    with host, server.in_background(create_app(host, access), listener):
        ended.wait()
        time.sleep(_LAST_LOOK_SECONDS)
