"""What all requests share. Nothing is lost with it: the store alone says which chat is which."""

import threading
from collections import OrderedDict
from typing import Any

from fanfold import turns
from fanfold.models import Model
from fanfold.proxy.upstream import Upstream
from fanfold.store.records import Layout
from fanfold.turns import sizing
from fanfold.window.conversation import Conversation
from fanfold.window.keeper import Keeper
from fanfold.window.library import Store, changes_of, database_of
from fanfold.window.tokens import Tokenizer

# This many conversations keep their windows in memory between requests.
_MOST_RECENT = 256


class Proxy:
    """`token` is the operator's, which never goes upstream."""

    def __init__(
        self,
        store: Store,
        model: Model,
        *,
        budget: int | None = None,
        layout: Layout | None = None,
        summariser: Model | None = None,
        daily_cap: float = turns.DAILY_CAP,
        token: str | None = None,
    ) -> None:
        self.database = database_of(store)
        self.upstream = Upstream(model, token)
        self.budget = budget
        self.layout = layout
        self.summariser = summariser
        self.daily_cap = daily_cap
        self._recent: OrderedDict[str, Conversation] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def tokenizer(self) -> Tokenizer:
        return sizing.tokenizer_of(self.upstream.model)

    def conversation(self, name: str, **changes: Any) -> Conversation:
        """Create or resume one, under the operator's settings."""
        if (chat := self._recent.get(name)) is None:
            changes = changes_of(self.budget, None, self.layout) | changes
            chat = Conversation(name, Keeper.open(self.database, name, self.tokenizer, changes))
        with self._lock:
            self._recent[name] = chat
            self._recent.move_to_end(name)
            if len(self._recent) > _MOST_RECENT:
                self._recent.popitem(last=False)
        return chat
