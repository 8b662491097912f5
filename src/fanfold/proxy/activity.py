"""What the console shows of a proxied chat beside its log: who the client is, and failed turns."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError, StoreError
from fanfold.store import Log, Notice, events, rooms

TURN_FAILED = "turn_failed"
_CLIENT = "client"
_LONGEST = 200


def client_of(log: Log) -> tuple[str, str] | None:
    """The client's User-Agent, and its own id for the conversation if it gave one."""
    event = events.last(log, _CLIENT)
    return (event.author, event.text) if event else None


@contextmanager
def recorded(chat: Conversation, request: int, agent: str, client_id: str) -> Iterator[None]:
    """Around the turn that answers the message `request`. Only the first costs a commit."""
    with chat.log() as log:
        is_known = client_of(log)
    if not is_known:
        with chat.edit(_CLIENT) as edit:
            events.add(edit.commit, _CLIENT, client_id[:_LONGEST], author=agent[:_LONGEST])
    try:
        yield
    except FanfoldError as error:
        # After the colon come the server's own words, which may quote the prompt.
        cause = str(error).partition(": ")[0]
        if not isinstance(error, StoreError):
            with suppress(FanfoldError), chat.edit("notice") as edit:
                rooms.notify(edit.commit, Notice(request, TURN_FAILED, cause))
        raise
