"""One request from start to finish. A turn is taken by `turns.ask`, like any other."""

import json
import logging
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fanfold import turns
from fanfold.errors import ContextOverflow, Refused
from fanfold.models import Request
from fanfold.proxy import matching
from fanfold.proxy.delivery import Answer, Delivery
from fanfold.proxy.history import History
from fanfold.proxy.matching import Match
from fanfold.proxy.relay import Relay, WindowLearned
from fanfold.proxy.seat import Overtaken, Seat, new_name
from fanfold.proxy.side import Blank, is_side_call
from fanfold.proxy.state import Proxy
from fanfold.proxy.upstream import Caller
from fanfold.store import marks
from fanfold.turns import sizing
from fanfold.turns.paying import Call
from fanfold.window.conversation import keeper_of
from fanfold.window.draft import Draft
from fanfold.window.edit import Edit
from fanfold.window.keeper import Keeper
from fanfold.window.prompt import Prompt

_log = logging.getLogger("fanfold.proxy")

_ATTEMPTS = 5
_RETREAT = 0.6
# Matching this few messages is sharing a greeting, which is no reason to share a log.
_GREETING = 2


class Exchange(turns.Hooks):
    def __init__(self, proxy: Proxy, history: History, caller: Caller, delivery: Delivery) -> None:
        self._proxy = proxy
        self._history = history
        self._caller = caller
        self._delivery = delivery
        self._new_relay = partial(Relay, proxy.upstream, history, caller, delivery)
        self._relay = self._new_relay()
        self._settings: dict[str, Any] = {
            "system": history.system,
            "tools": history.schemas,
            "result_images": history.wire.result_images,
        }

    def complete(self) -> None:
        for _ in range(_ATTEMPTS):
            try:
                return self._attempt()
            except WindowLearned:
                self._relay = self._new_relay()
            except (ContextOverflow, Refused) as error:
                if self._relay.overflow is None or getattr(error, "rule", None) == "daily_cap":
                    raise
                return self._delivery.start(self._relay.overflow)
        raise ContextOverflow(f"{self._relay.name} names a different window each time")

    def _attempt(self) -> None:
        while not self._is_side_call(found := self._match()):
            # Each lost race is one that another request has won, so this ends.
            with suppress(Overtaken):
                return self._turn(found)
        return self._side_call(found)

    def count(self) -> None:
        """Count what would be sent. A count of the whole history would make a client compact."""
        _, prompt = self._preview(self._match(), self._budget())
        answer = self._relay.counted()
        if answer.status in (404, 405, 501):
            counted = json.dumps({"input_tokens": prompt.tokens}).encode()
            answer = Answer(200, [(b"content-type", b"application/json")], counted)
        self._delivery.start(answer)

    def _match(self) -> Match:
        with self._proxy.database.reading() as connection:
            return matching.match(connection, self._history)

    def _budget(self) -> int:
        profile = self._relay.profile()
        wanted = self._proxy.budget or profile.default_budget
        room = profile.window - profile.reply_tokens if profile.window_known else wanted
        return min(wanted, room)

    def _is_side_call(self, found: Match) -> bool:
        history = self._history
        if is_side_call(history, self._caller.headers):
            return True
        if not history.is_named or found.mark or history.last_reply >= 0:
            return False
        # It starts afresh under the name of a chat that is under way, and as someone else.
        with self._proxy.database.reading() as connection:
            named = marks.with_chain(connection, history.seed)
        keepers = (keeper_of(self._proxy.conversation(mark.name)) for mark in named[:1])
        return any(keeper.settings().system != history.system for keeper in keepers)

    # A turn

    def _turn(self, found: Match) -> None:
        proxy = self._proxy
        if found.newest is None and found.known <= _GREETING and not found.trimmed:
            found = Match()
        self._history.since(found.known)  # A bad message must leave no conversation behind.
        if found.mark is None:
            chat = proxy.conversation(new_name(), budget=self._budget(), **self._settings)
        else:
            chat = proxy.conversation(found.mark.name)
            if found.newest is None:
                chat = proxy.conversation(chat.branch(new_name(), found.mark.message).name)

        def warn(notice: str) -> None:
            _log.warning("%s: %s", chat.name, notice)

        sizing.adapt(keeper_of(chat), self._relay, warn, **self._settings)
        self._seat, self._trimmed = Seat(chat, self._history, found), found.trimmed
        self._seat.catch_up()
        reply = turns.ask(
            chat,
            None,
            self._relay,
            summariser=proxy.summariser,
            daily_cap=proxy.daily_cap,
            hooks=self,
        )
        for notice in reply.notices:
            if notice != turns.CUT_OFF:  # The allowance is the client's own.
                warn(notice)

    def prompt(self, keeper: Keeper) -> Prompt:
        draft, seat = keeper.preview(), self._seat
        if draft.newest != seat.message:
            raise Overtaken
        view = keeper.build(draft)
        self._unchanged = unchanged = not self._trimmed and self._fits(view, draft)
        whole = seat.tokens + sum(s.tokens for s in view.segments if s.kind in ("system", "tools"))
        site, name, reply = self._caller.base_url, seat.chat.name, draft.next_id("message")
        self._delivery.labels = {
            "x-fanfold-conversation": name,
            "x-fanfold-prompt-tokens": str(view.tokens),
            "x-fanfold-budget": str(view.budget),
            "x-fanfold-tokens-saved": str(0 if unchanged else max(0, whole - view.tokens)),
            "x-fanfold-receipt": f"{site}api/conversations/{name}/replies/{reply}/prompt",
            "x-fanfold-window": f"{site}conversations/{name}",
        }
        return self._relay.load(view, unchanged=unchanged)

    def _fits(self, view: Prompt, draft: Draft) -> bool:
        """Whether the history can go as it came."""
        # Thinking that was signed after a rebuilt prompt is void after any other.
        is_bound = any(message.bound_to for message in draft.messages.values())
        # The view keeps only the thinking behind tool calls, and the history has it all.
        kept = (m.thinking for m in draft.messages.values() if m.tool_calls)
        unshown = max(0, self._history.thinking_size - sum(len(str(t)) for t in kept if t)) // 3
        has_room = view.tokens + unshown <= view.budget and self._relay.overflow is None
        return has_room and not (view.abridged or is_bound)

    def binding(self, prompt: Prompt) -> str | None:
        return None if self._unchanged else replace(prompt, relayed=None).checksum

    def recording(self, keeper: Keeper) -> AbstractContextManager[Edit]:
        return self._seat.replying()

    # Not a turn

    def _side_call(self, found: Match) -> None:
        budget = self._budget()
        for _ in range(_ATTEMPTS):
            keeper, prompt = self._preview(found, budget)
            cap = self._proxy.daily_cap
            with (
                Call(keeper, self._relay, "side call", prompt.tokens, cap) as call,
                suppress(ContextOverflow),
            ):
                call.run(Request(prompt.messages))
                return
            budget = int(prompt.tokens * _RETREAT)
        raise ContextOverflow(f"no prompt was small enough for {self._relay.name}")

    def _preview(self, found: Match, budget: int) -> tuple[Keeper, Prompt]:
        """Load the prompt that this history would get, writing nothing."""
        history, profile = self._history, self._relay.profile()
        if found.mark and found.newest == found.mark.message and not found.opening:
            keeper = keeper_of(self._proxy.conversation(found.mark.name))
        else:
            keeper, found = Blank(self._proxy.database, self._proxy.tokenizer), Match()
        coming = [entry.message for entry in history.since(found.known)]
        view = keeper.prompt(*coming, budget=budget, images=profile.images, **self._settings)
        unchanged = not (found.trimmed or view.abridged or self._relay.overflow)
        self._delivery.labels = {"x-fanfold-prompt-tokens": str(view.tokens)}
        return keeper, self._relay.load(view, unchanged=unchanged)
