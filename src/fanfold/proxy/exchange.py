"""One request from start to finish. Each round of it is a `turns.turn` like any other."""

import json
import logging
import secrets
from contextlib import suppress
from functools import partial
from typing import Any

from fanfold import turns
from fanfold.conversation import (
    Conversation,
    Edit,
    Match,
    Overtaken,
    Seat,
    View,
    lookup,
    new_name,
)
from fanfold.errors import ContextOverflow, FanfoldError, ModelError, Refused
from fanfold.formats import History
from fanfold.message import Message
from fanfold.models import Completion
from fanfold.models.failures import Rejection
from fanfold.proxy import activity
from fanfold.proxy.delivery import JSON_TYPE, Delivery, HttpAnswer
from fanfold.proxy.passthrough import Passthrough, StrictTemplate
from fanfold.proxy.relay import Relay, WrongFormat
from fanfold.proxy.side_calls import is_side_call
from fanfold.proxy.translation import Translation
from fanfold.proxy.upstream import Caller, Proxy
from fanfold.store import events, marks
from fanfold.text.excerpts import RECALL_TOOL
from fanfold.turns import Allowance, Sending
from fanfold.window import Prompt, Window, shares

_log = logging.getLogger("fanfold.proxy")

# Matching this few messages is sharing a greeting, which is no reason to share a log.
_GREETING = 2
_FIXED = ("system", "tools")
_LEAST_ROOM_FOR_RECALL = 1000
RECALL_ROUNDS = 4
"""How many times in one request the model may stop to use the recall tool."""


class Exchange:
    def __init__(self, proxy: Proxy, history: History, caller: Caller, delivery: Delivery) -> None:
        self._proxy = proxy
        self._history = history
        self._caller = caller
        self._delivery = delivery
        self._model = proxy.upstream.model
        proxy.upstream.check_payer(caller)
        summariser = proxy.summariser
        if summariser and not proxy.upstream.has_token(caller) and summariser.worst_case(1, 1):
            summariser = None  # It would be paid for with the operator's key.
        self._options = turns.CallOptions(
            proxy.daily_cap, reply_tokens=history.reply_cap, summariser=summariser
        )
        self._relay = self._chosen_relay()
        self._ticket = secrets.randbits(63)
        """Names this request in its receipt's link. Where its reply will be logged is not known."""

    def _chosen_relay(self) -> Relay:
        parties = (self._proxy.upstream, self._history, self._caller, self._delivery)
        wire_format, as_it_is = self._proxy.upstream.route(self._history.wire.name)
        return Passthrough(*parties) if as_it_is else Translation(*parties, wire_format)

    @property
    def _settings(self) -> dict[str, Any]:
        history, relay = self._history, self._relay
        return {
            "system": history.system,
            "tools": (*relay.schemas, *relay.own_tools),
            "result_images": history.wire.result_images and not relay.is_strict,
            "wants_thinking": history.thinking_size > 0 or bool(history.previous_id),
            "keeps_recall": "thinking" in history.body and isinstance(relay, Passthrough),
        }

    def complete(self) -> None:
        try:
            try:
                self._answer()
            except WrongFormat:
                self._relay = self._chosen_relay()
                self._answer()
        except WrongFormat:
            raise ModelError(
                f"cannot tell which formats {self._model.name} has: give --formats"
            ) from None
        except (ContextOverflow, Refused) as error:
            if self._relay.overflow is None or getattr(error, "rule", None) == "daily_cap":
                raise
            self._delivery.start(self._relay.overflow)
        except Rejection:
            if self._relay.rejection is None:
                raise
            self._delivery.start(self._relay.rejection)

    def _answer(self) -> None:
        try:
            self._take_turn_or_side_call()
        except StrictTemplate:
            self._relay.is_strict = True
            self._take_turn_or_side_call()
            if self._relay.rejection is None and self._delivery.answered:
                self._proxy.upstream.remote.proved_strict = True

    def _take_turn_or_side_call(self) -> None:
        while not self._is_side_call(found := self._match()):
            # Each lost race is one that another request has won, so this ends.
            with suppress(Overtaken):
                self._turn(found)
                return
        chat, view, trimmed = self._unlogged(found)
        send = partial(self._send_unlogged, trimmed)
        turns.side_call(chat, self._model, view, self._options, send)

    def count(self) -> None:
        """Count what would be sent. A count of the whole history would make a client compact."""
        chat, view, trimmed = self._unlogged(self._match())
        prompt, window, allowed = turns.dry_run(chat, self._model, view, self._options)
        self._send_unlogged(trimmed, prompt, window, allowed)
        ours = json.dumps({"input_tokens": prompt.tokens}).encode()
        self._delivery.start(self._relay.counted() or HttpAnswer(200, [JSON_TYPE], ours))

    def _match(self) -> Match:
        found = self._proxy.match(self._history)
        self._history.inherit(found.system)
        return found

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
        if found.newest is None:
            history.since(found.known)  # A bad message must leave no conversation behind.
        if found.mark is None:
            settings = self._settings | {"chosen_budget": proxy.budget}
            allowed = turns.allowance_for(proxy.blank(), self._model, settings, history.reply_cap)
            chat = proxy.conversation(new_name(), budget=allowed.budget, **self._settings)
        else:
            chat = proxy.conversation(found.mark.name)
            if found.newest is None:
                chat = proxy.conversation(chat.branch(new_name(), found.mark.message).name)

        seat, window = Seat(chat, history, found), _window_of(chat)
        self._offer_recall(window)
        settings = self._settings
        # The turn adapts too, but what is new should be fitted beside the right fixed parts.
        if not found.mark or any(getattr(window.settings, k) != settings[k] for k in _FIXED):
            turns.adapt(chat, self._model, partial(_warn, chat), settings, history.reply_cap)
        seat.catch_up()
        if not self._relay.own_tools:  # What was new may have set off the first fold.
            self._offer_recall(_window_of(chat))
        agent = self._caller.headers.get("user-agent", "")
        with activity.recorded(chat, seat.message, agent, history.client_id):
            self._rounds(seat, found.trimmed)

    def _offer_recall(self, window: Window) -> None:
        """Once there is something to fetch. Folds are not undone, so the cache holds after that."""
        relay, body = self._relay, self._history.body
        tool = relay.wire.tool(lookup.SCHEMA)
        tools = self._history.tools
        names = (given.get("function", given).get("name") for given in tools)
        if (
            not tools
            or RECALL_TOOL in names
            or self._history.prefill
            or body.get("n") not in (None, 1)
        ):
            return
        # In a window with hardly any room, the tool would crowd out what it could fetch.
        is_offered = tool in window.settings.tools or shares(window).room >= _LEAST_ROOM_FOR_RECALL
        relay.splicer.hides = window.abridged and is_offered
        relay.own_tools = (tool,) * relay.splicer.hides

    def _rounds(self, seat: Seat, trimmed: bool) -> None:
        """Take turns until the model has something for the client."""
        relay, splicer = self._relay, self._relay.splicer
        while len(splicer.rounds) <= RECALL_ROUNDS:
            if len(splicer.rounds) == RECALL_ROUNDS:
                relay.own_tools = ()
            try:
                if splicer.hides:
                    seat.answer_lookups()
                reply = self._round(seat, trimmed)
            except Overtaken:
                if not splicer.rounds:
                    raise
                seat.move_to_branch()  # The client has part of a reply, so there is no restart.
                continue
            except FanfoldError as error:
                # The client is still waiting for the end of its reply, so it must be told.
                self._delivery.answered &= isinstance(error, ModelError) or not splicer.continues
                raise
            if not splicer.continues:
                return
            splicer.next_round(reply)
            self._delivery.answered = False
        raise ModelError(f"{self._model.name} kept calling {RECALL_TOOL}, and never answered")

    def _round(self, seat: Seat, trimmed: bool) -> Message:
        splicer = self._relay.splicer

        def mark(edit: Edit, completion: Completion) -> None:
            events.add_request(edit.commit, self._ticket, completion.message.id)
            if splicer.continues:
                seat.mark_hidden(edit, completion.message)
            else:
                seen = splicer.as_seen(completion.message)
                seat.mark_reply(edit, completion.message, seen, splicer.reply_id)

        view = View(settings=self._settings, latest=seat.newest)
        send = partial(self._send, seat, trimmed)
        reply = turns.turn(seat.chat, self._model, view, self._options, send, mark)
        for notice in reply.notices:
            if notice != turns.CUT_OFF:  # The allowance is the client's own.
                _warn(seat.chat, notice)
        if turns.PURGED in reply.notices and splicer.continues:
            self._delivery.answered = False
            raise ModelError(turns.PURGED)
        return reply.message

    def _send(
        self, seat: Seat, trimmed: bool, prompt: Prompt, window: Window, allowed: Allowance
    ) -> Sending:
        unchanged = self._may_go_as_it_came(prompt, window, trimmed) and self._fits(prompt, window)
        whole = seat.tokens + sum(
            s.tokens for s in prompt.segments if s.kind in ("system", "tools")
        )
        site, name = self._caller.base_url, seat.chat.name
        self._delivery.labels = {
            "x-fanfold-conversation": name,
            "x-fanfold-prompt-tokens": str(prompt.tokens),
            "x-fanfold-budget": str(prompt.budget),
            "x-fanfold-tokens-saved": str(0 if unchanged else max(0, whole - prompt.tokens)),
            "x-fanfold-receipt": f"{site}api/requests/{self._ticket}/prompt",
            "x-fanfold-window": f"{site}conversations/{name}",
        }
        return self._relay.load(prompt, window, allowed, unchanged=unchanged)

    def _may_go_as_it_came(self, prompt: Prompt, window: Window, trimmed: bool) -> bool:
        relay = self._relay
        if not isinstance(relay, Passthrough):
            return False
        if trimmed or prompt.abridged or relay.overflow or relay.splicer.hides:
            return False
        if not window.settings.images and any(map(_has_image, window.messages.values())):
            return False
        return not relay.is_strict or self._history.suits_templates

    def _fits(self, prompt: Prompt, window: Window) -> bool:
        # Thinking that was signed after a rebuilt prompt is void after any other.
        is_bound = any(message.bound_to for message in window.messages.values())
        # The view keeps only the thinking behind tool calls, and the history has it all.
        kept = (m.thinking for m in window.messages.values() if m.tool_calls)
        unshown = max(0, self._history.thinking_size - sum(len(str(t)) for t in kept if t)) // 3
        return prompt.tokens + unshown <= prompt.budget and not is_bound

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
        unchanged = self._may_go_as_it_came(prompt, window, trimmed)
        self._delivery.labels = {"x-fanfold-prompt-tokens": str(prompt.tokens)}
        return self._relay.load(prompt, window, allowed, unchanged=unchanged)


def _has_image(message: Message) -> bool:
    return any("image" in part["type"] for part in message.attachments)


def _window_of(chat: Conversation) -> Window:
    with chat.log() as log:
        return chat.window(log)


def _warn(chat: Conversation, notice: str) -> None:
    _log.warning("%s: %s", chat.name, notice)
