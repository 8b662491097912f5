"""What the console shows of a proxied chat beside its log: who the client is, and failed turns."""

import asyncio
import re
from collections.abc import Mapping

from fanfold.conversation import Conversation, project
from fanfold.errors import FanfoldError, StoreError
from fanfold.formats import History
from fanfold.store import Log, Notice, events, rooms

TURN_FAILED, HUNG_UP = "turn_failed", "hung_up"
_CLIENT, _PARENT = "client", "parent"
_WORKING_FOLDER = re.compile(r"(?:[Ww]orking directory: |<cwd>)(/[^\n<]{0,1000})")
_LONGEST = 200


def client_of(log: Log) -> tuple[str, str] | None:
    """The client's User-Agent, and its own id for the conversation if it gave one."""
    event = events.last(log, _CLIENT)
    return (event.author, event.text) if event else None


def parent_of(log: Log) -> str:
    """For a subagent's conversation, the client's id for the one that started it."""
    event = events.last(log, _PARENT)
    return event.text if event else ""


def note_client(
    chat: Conversation, headers: Mapping[str, str], history: History, started_in: str
) -> None:
    """Only the first costs a commit. `started_in` is the folder, if fanfold started the client."""
    with chat.log() as log:
        if client_of(log):
            return
    # A client may have been told to work somewhere else.
    stated = _WORKING_FOLDER.search(history.system)
    folder = stated[1].strip() if stated else started_in
    agent = headers.get("x-fanfold-client") or headers.get("user-agent", "")
    with chat.edit(_CLIENT) as edit:
        events.add(edit.commit, _CLIENT, history.client_id[:_LONGEST], author=agent[:_LONGEST])
        if history.parent_id:
            events.add(edit.commit, _PARENT, history.parent_id[:_LONGEST])
        if folder:
            project.set_folder(
                edit.commit, folder, lends=bool(started_in) and not history.parent_id
            )


def note_failure(chat: Conversation, request: int, error: BaseException) -> None:
    """Of the turn that was to answer the message `request`."""
    if isinstance(error, asyncio.CancelledError):
        notice = Notice(request, HUNG_UP, "the client hung up before the reply had ended")
    elif isinstance(error, FanfoldError) and not isinstance(error, StoreError):
        # After the colon come the server's own words, which may quote the prompt.
        notice = Notice(request, TURN_FAILED, str(error).partition(": ")[0])
    else:
        return
    with chat.edit("notice") as edit:
        rooms.notify(edit.commit, notice)
