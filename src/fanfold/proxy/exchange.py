"""One request from start to finish. A turn is taken by `turns.turn`, like any other."""

import json
import logging
from contextlib import suppress
from functools import partial
from typing import Any

from fanfold import turns
from fanfold.conversation import Conversation, Match, Overtaken, Seat, View, matching, new_name
from fanfold.errors import ContextOverflow, Refused
from fanfold.formats import History
from fanfold.proxy import activity
from fanfold.proxy.delivery import Delivery, HttpAnswer
from fanfold.proxy.relay import Relay
from fanfold.proxy.side_calls import is_side_call
from fanfold.proxy.upstream import Caller, Proxy
from fanfold.store import marks
from fanfold.turns import Allowance, Sending
from fanfold.window import Prompt, Window

_log = logging.getLogger("fanfold.proxy")

# Matching this few messages is sharing a greeting, which is no reason to share a log.
_GREETING = 2


class Exchange:
    def __init__(self, proxy: Proxy, history: History, caller: Caller, delivery: Delivery) -> None:
        self._proxy = proxy
        self._history = history
        self._caller = caller
        self._delivery = delivery
        self._model = proxy.upstream.model
        self._relay = Relay(proxy.upstream, history, caller, delivery)
        self._options = turns.CallOptions(
            proxy.daily_cap, reply_tokens=history.reply_cap, summariser=proxy.summariser
        )
        self._settings: dict[str, Any] = {
            "system": history.system,
            "tools": history.schemas,
            "result_images": history.wire.result_images,
            "wants_thinking": history.thinking_size > 0,
            "keeps_recall": "thinking" in history.body,
        }

    def complete(self) -> None:
        try:
            while not self._is_side_call(found := self._match()):
                # Each lost race is one that another request has won, so this ends.
                with suppress(Overtaken):
                    return self._turn(found)
            chat, view, trimmed = self._unlogged(found)
            send = partial(self._send_unlogged, trimmed)
            turns.side_call(chat, self._model, view, self._options, send)
        except (ContextOverflow, Refused) as error:
            if self._relay.overflow is None or getattr(error, "rule", None) == "daily_cap":
                raise
            self._delivery.start(self._relay.overflow)

    def count(self) -> None:
        """Count what would be sent. A count of the whole history would make a client compact."""
        chat, view, trimmed = self._unlogged(self._match())
        prompt, window, allowed = turns.dry_run(chat, self._model, view, self._options)
        self._send_unlogged(trimmed, prompt, window, allowed)
        answer = self._relay.counted()
        if answer.status in (404, 405, 501):
            counted = json.dumps({"input_tokens": prompt.tokens}).encode()
            answer = HttpAnswer(200, [(b"content-type", b"application/json")], counted)
        self._delivery.start(answer)

    def _match(self) -> Match:
        with self._proxy.database.reading() as connection:
            return matching.match(connection, self._history)

    def _is_side_call(self, found: Match) -> bool:
        history = self._history
        if is_side_call(history, self._caller.headers):
            return True
        if not history.is_named or found.mark or history.last_reply >= 0:
            return False
        # It starts afresh under the name of a chat that is under way, and as someone else.
        with self._proxy.database.reading() as connection:
            named = marks.with_chain(connection, history.seed)
        chats = (self._proxy.conversation(mark.name) for mark in named[:1])
        return any(chat.settings().system != history.system for chat in chats)

    # A turn

    def _turn(self, found: Match) -> None:
        proxy, history = self._proxy, self._history
        if found.newest is None and found.known <= _GREETING and not found.trimmed:
            found = Match()
        self._history.since(found.known)  # A bad message must leave no conversation behind.
        if found.mark is None:
            settings = self._settings | {"chosen_budget": proxy.budget}
            allowed = turns.allowance_for(proxy.blank(), self._model, settings, history.reply_cap)
            chat = proxy.conversation(new_name(), budget=allowed.budget, **self._settings)
        else:
            chat = proxy.conversation(found.mark.name)
            if found.newest is None:
                chat = proxy.conversation(chat.branch(new_name(), found.mark.message).name)

        def warn(notice: str) -> None:
            _log.warning("%s: %s", chat.name, notice)

        turns.adapt(chat, self._model, warn, self._settings, history.reply_cap)
        seat = Seat(chat, history, found)
        seat.catch_up()
        agent = self._caller.headers.get("user-agent", "")
        with activity.recorded(chat, seat.message, agent, history.client_id):
            reply = turns.turn(
                chat,
                self._model,
                View(settings=self._settings, latest=seat.message),
                self._options,
                partial(self._send, seat, found.trimmed),
                lambda edit, completion: seat.mark_reply(edit, completion.message),
            )
        for notice in reply.notices:
            if notice != turns.CUT_OFF:  # The allowance is the client's own.
                warn(notice)

    def _send(
        self, seat: Seat, trimmed: bool, prompt: Prompt, window: Window, allowed: Allowance
    ) -> Sending:
        unchanged = not trimmed and self._fits(prompt, window)
        whole = seat.tokens + sum(
            s.tokens for s in prompt.segments if s.kind in ("system", "tools")
        )
        site, name, reply = self._caller.base_url, seat.chat.name, window.next_id("message")
        self._delivery.labels = {
            "x-fanfold-conversation": name,
            "x-fanfold-prompt-tokens": str(prompt.tokens),
            "x-fanfold-budget": str(prompt.budget),
            "x-fanfold-tokens-saved": str(0 if unchanged else max(0, whole - prompt.tokens)),
            "x-fanfold-receipt": f"{site}api/conversations/{name}/replies/{reply}/prompt",
            "x-fanfold-window": f"{site}conversations/{name}",
        }
        return self._relay.load(prompt, window, allowed, unchanged=unchanged)

    def _fits(self, prompt: Prompt, window: Window) -> bool:
        """Whether the history can go as it came."""
        # Thinking that was signed after a rebuilt prompt is void after any other.
        is_bound = any(message.bound_to for message in window.messages.values())
        # The view keeps only the thinking behind tool calls, and the history has it all.
        kept = (m.thinking for m in window.messages.values() if m.tool_calls)
        unshown = max(0, self._history.thinking_size - sum(len(str(t)) for t in kept if t)) // 3
        has_room = prompt.tokens + unshown <= prompt.budget and self._relay.overflow is None
        return has_room and not (prompt.abridged or is_bound)

    # Not a turn

    def _unlogged(self, found: Match) -> tuple[Conversation, View, bool]:
        """The view of a history that is not to be logged, and whether the log holds more."""
        settings = self._settings
        if found.mark and found.newest == found.mark.message and not found.opening:
            chat = self._proxy.conversation(found.mark.name)
        else:
            chat, found = self._proxy.blank(), Match()
            settings = settings | {"chosen_budget": self._proxy.budget}
        coming = tuple(entry.message for entry in self._history.since(found.known))
        return chat, View(coming, settings), found.trimmed

    def _send_unlogged(
        self, trimmed: bool, prompt: Prompt, window: Window, allowed: Allowance
    ) -> Sending:
        unchanged = not (trimmed or prompt.abridged or self._relay.overflow)
        self._delivery.labels = {"x-fanfold-prompt-tokens": str(prompt.tokens)}
        return self._relay.load(prompt, window, allowed, unchanged=unchanged)
