"""What requests share: the operator's settings, and the conversations that are in use.

A live conversation holds its window and its client's last history, so a request that goes on from
that history reads only what is new. The store stays the truth: each use checks the latest commit.
"""

import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from cachetools import LRUCache

from fanfold import turns
from fanfold.conversation import (
    Conversation,
    LastRequest,
    Match,
    checked_settings,
    matching,
    open_conversation,
)
from fanfold.formats import Codec, History, RecentBodies, Settled
from fanfold.library import Store
from fanfold.library.history import locate, own_history
from fanfold.models import Model
from fanfold.proxy.idle import Idle
from fanfold.proxy.upstream import Caller, Upstream, keys_in
from fanfold.store import Layout

MOST_BYTES = 64_000_000
"""Of the requests that are kept in memory."""
MOST_CONVERSATIONS = 256


class Proxy:
    """`token` is the operator's, which never goes upstream.

    Given a conversation in place of a store, it takes every request as a turn in that one.
    """

    def __init__(
        self,
        store: Store | Conversation,
        model: Model,
        *,
        budget: int | None = None,
        layout: Layout | None = None,
        keep: tuple[str, ...] | None = None,
        summariser: Model | None = None,
        daily_cap: float = turns.DAILY_CAP,
        token: str | None = None,
        most_request_bytes: int | None = None,
        on_no_room: Callable[[str], str] | None = None,
        folder: str = "",
        project_memory: bool = False,
    ) -> None:
        self.database = store.database
        self.upstream = Upstream(model, token)
        self.layout = layout
        self.keep = keep
        self.summariser = summariser
        self.daily_cap = daily_cap
        self.most_request_bytes = most_request_bytes
        self.on_no_room = on_no_room
        """Hears of a system prompt and tools that do not fit, and words the refusal."""
        self.folder = folder
        """Where its one client was started, if fanfold started that."""
        self.project_memory = project_memory
        self.idle = Idle()
        self._budget = budget
        self._only = store if isinstance(store, Conversation) else None
        self._live: LRUCache[str, tuple[Conversation, int]]
        self._live = LRUCache(MOST_BYTES, getsizeof=lambda held: held[1])
        self._by_history: WeakValueDictionary[bytes, Conversation] = WeakValueDictionary()
        self._bodies = RecentBodies()
        self._lock = threading.Lock()

    @property
    def budget(self) -> int | None:
        return self._only.settings().chosen_budget if self._only else self._budget

    def read(self, codec: Codec, raw: bytes, caller: Caller) -> History:
        if self._only:
            return own_history(self._only, codec, raw)
        api_key = " ".join(dict.fromkeys(keys_in(caller).values()))
        return History(
            codec, raw, caller.headers, api_key, self._settled_as, split=self._bodies.split
        )

    def _settled_as(self, key: bytes) -> Settled | None:
        chat = self._by_history.get(key)
        return chat.settled_as(key) if chat else None

    def following(self, history: History) -> tuple[Conversation, Match] | None:
        """The live conversation that this history goes on from. The store is not asked."""
        chat = self._only or self._by_history.get(history.key)
        found = chat.last_request.followed_by(history) if chat else None
        return (chat, found) if chat and found else None

    def match(self, history: History) -> Match:
        """Where in the store a request's history is."""
        if self._only:
            return locate(self._only, history)
        with self.database.reading() as connection:
            return matching.match(connection, history)

    def conversation(self, name: str, **settings: Any) -> Conversation:
        """Create or resume one, under the operator's settings."""
        if self._only:
            return self._only
        with self._lock:
            chat, _ = self._live.get(name, (None, 0))
        if chat is None or self.database.find(name) != chat.id:  # It may have been renamed.
            settings = checked_settings(self.budget, None, self.layout, self.keep) | settings
            chat = open_conversation(self.database, name, self.upstream.model.tokenizer, settings)
            self.remember(chat, LastRequest(), 0)
        return chat

    def remember(self, chat: Conversation, last: LastRequest, size: int) -> None:
        """`size` is that of the request, which `last` keeps in memory."""
        if size > MOST_BYTES and not self._only:
            last, size = LastRequest(), 0
        with self._lock:
            self._by_history.pop(chat.last_request.key, None)
            chat.last_request = last
            if last.key:
                self._by_history[last.key] = chat
            self._live[chat.name] = (
                chat,
                min(MOST_BYTES, max(size, MOST_BYTES // MOST_CONVERSATIONS)),
            )

    def blank(self) -> Conversation:
        """For a history that is in no log, and is not to be."""
        return Conversation(self.database, 0, "", self.upstream.model.tokenizer)
