"""What the console shows of a proxied chat beside its log: who the client is, and failed turns."""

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


def note_client(chat: Conversation, agent: str, client_id: str) -> None:
    """Only the first costs a commit."""
    with chat.log() as log:
        is_known = client_of(log)
    if not is_known:
        with chat.edit(_CLIENT) as edit:
            events.add(edit.commit, _CLIENT, client_id[:_LONGEST], author=agent[:_LONGEST])


def note_failure(chat: Conversation, request: int, error: BaseException) -> None:
    """Of the turn that was to answer the message `request`."""
    if isinstance(error, FanfoldError) and not isinstance(error, StoreError):
        # After the colon come the server's own words, which may quote the prompt.
        cause = str(error).partition(": ")[0]
        with chat.edit("notice") as edit:
            rooms.notify(edit.commit, Notice(request, TURN_FAILED, cause))
