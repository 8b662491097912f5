"""The list of conversations. A row is read again only after its conversation has changed."""

import re
from collections.abc import Container
from dataclasses import asdict
from itertools import islice

from fanfold import harness
from fanfold.agent import Controls
from fanfold.conversation import Conversation, project
from fanfold.errors import InvalidInput, NotFound
from fanfold.library import Store
from fanfold.message import Json
from fanfold.proxy import activity
from fanfold.store import Log, batches, changes, events, prefixes, rooms, tasks
from fanfold.text.markup import valid
from fanfold.web import views

_TITLE = "title"
_LONGEST_TITLE = 200
_TITLE_FROM_REQUEST = 100
_OPENING_MESSAGES = 12
_NO_REQUEST = re.compile(r"(/[\w-]+)?")  # Nothing, or a client's bare command.


class Catalog:
    def __init__(self, store: Store, rooms: Container[str]) -> None:
        self._store = store
        self._rooms = rooms
        self._known: dict[int, Json] = {}

    def rows(self) -> list[tuple[Conversation, Json]]:
        """Oldest first."""
        chats = self._store.conversations()
        with self._store.database.reading() as connection:
            heads = changes.heads(connection, [chat.id for chat in chats])
        known, found = self._known, []
        for chat in chats:
            row = known.get(chat.id, {})
            is_fresh = (row.get("commit"), row.get("name")) == (heads.get(chat.id), chat.name)
            try:
                # An agent's process can die without a commit.
                found.append((chat, row if is_fresh and not row["running"] else self.row(chat)))
            except NotFound:  # It was purged just now.
                continue
        self._known = {chat.id: row for chat, row in found}
        return found

    def row(self, chat: Conversation) -> Json:
        status = chat.status()
        with chat.log() as log:
            kind = "room" if chat.name in self._rooms else _kind(log)
            client, client_id = activity.client_of(log) or ("", "")
            parent_id, folder = activity.parent_of(log), project.folder_of(log)
            chosen, goal = events.last(log, _TITLE), events.last(log, "goal")
            is_named = kind in ("room", "stream")  # A stream's requests are fanfold's own.
            own = chat.name if is_named else goal.text if goal else _first_request(log)
            state, running = _state(log, kind), False
        if kind == "agent":
            agent = Controls(chat).status()
            state, running = views.agent_state(agent), agent.running
        title = (chosen and chosen.text) or views.preview(own, _TITLE_FROM_REQUEST)
        return asdict(status) | {
            "updated": status.updated.isoformat(),
            "title": title or client_id or chat.name,
            "kind": kind,
            "client": client,
            "client_id": client_id,
            "parent_id": parent_id,
            "folder": folder,
            "state": state,
            "running": running,
        }


def families(rows: list[Json]) -> list[tuple[Json, list[Json]]]:
    """Each conversation with those of its subagents, and of theirs."""
    heads = {row["client_id"]: row for row in rows if row["client_id"] and not row["parent_id"]}
    found: dict[str, tuple[Json, list[Json]]] = {}
    for row in rows:
        head = heads.get(row["parent_id"], row)
        _, subagents = found.setdefault(head["name"], (head, []))
        if head is not row:
            subagents.append(row)
            heads.setdefault(row["client_id"], head)
    return list(found.values())


def set_title(chat: Conversation, title: object) -> None:
    """For display only: links and clients go by the name. An empty title restores the default."""
    if not isinstance(title, str) or len(title) > _LONGEST_TITLE:
        raise InvalidInput(f"a title must be text of up to {_LONGEST_TITLE} characters")
    with chat.edit(_TITLE) as edit:
        events.add(edit.commit, _TITLE, valid(" ".join(title.split())))


def _kind(log: Log) -> str:
    if events.last(log, "goal"):
        return "agent"
    if batches.delivered(log):
        return "stream"
    if prefixes.of_messages(log, log.path.latest(1)):
        return "proxy"
    first = log.messages(islice(log.path.after(0), 1)).values()
    return "import" if any(m.origin in ("import", "import end") for m in first) else "chat"


def _first_request(log: Log) -> str:
    opening = log.outlines(islice(log.path.after(0), _OPENING_MESSAGES)).values()
    pinned = {row.item for row in log.window_rows() if row.pinned}
    asked = sorted((o.id for o in opening if o.role == "user"), key=pinned.__contains__)
    requests = (log.message(item).text for item in asked)  # A pin is more often a rule than a task.
    said = (harness.read(text).words for text in requests)
    return next((text for text in said if not _NO_REQUEST.fullmatch(text)), "")


def _state(log: Log, kind: str) -> str:
    """A proxied request is logged before its call, so one with no reply or failure is under way."""
    if kind == "room":
        return "replying" if tasks.owed(log, 1) else "idle"
    newest = log.path.newest
    if kind != "proxy" or log.outlines([newest])[newest].role == "assistant":
        return "idle"
    if notice := rooms.notices(log, "message", [newest]).get(newest):
        return "interrupted" if notice.cause == activity.HUNG_UP else "failed"
    return "unanswered"
