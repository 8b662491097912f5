"""One request from start to finish. Each round of it is a `turns.Turn` like any other.

The coroutines here wait for the model. The other methods use the store, and run in a thread.
"""

import json
import logging
import secrets
from contextlib import suppress
from functools import partial
from typing import Any

from fanfold import turns
from fanfold.concurrency import in_thread, without_fail
from fanfold.conversation import (
    Conversation,
    Cursor,
    Edit,
    LastRequest,
    Match,
    View,
    WriteConflict,
    lookup,
    new_name,
)
from fanfold.errors import ContextOverflow, FanfoldError, ModelError, Refused
from fanfold.formats import History
from fanfold.formats.commands import Command
from fanfold.message import Message
from fanfold.models import Completion
from fanfold.models.failures import Rejection
from fanfold.proxy import activity, commands
from fanfold.proxy.delivery import JSON_TYPE, Delivery, HttpAnswer
from fanfold.proxy.live import Proxy
from fanfold.proxy.passthrough import Passthrough, StrictTemplate
from fanfold.proxy.relay import Relay, WrongFormat
from fanfold.proxy.side_calls import is_side_call
from fanfold.proxy.translation import Translation
from fanfold.proxy.upstream import Caller
from fanfold.store import events, prefixes
from fanfold.text.excerpts import RECALL_TOOL
from fanfold.turns import Call, Prepared, Reply, Sending, SideCall, Turn, ahead
from fanfold.window import Prompt, Window, shares, toolbox

_log = logging.getLogger("fanfold.proxy")

# Matching this few messages is sharing a greeting, which is no reason to share a log.
_GREETING = 2
_FIXED = ("system", "tools")
_LEAST_ROOM_FOR_RECALL = 1000
RECALL_ROUNDS = 4
"""How many times in one request the model may stop to use the recall tool."""
HIDDEN_ROUNDS = 6
"""How many times it may stop at all. The tools stay as they are, or the cache would be lost."""


class Exchange:
    _relay: Relay
    _options: turns.CallOptions
    _turn: Turn
    _history: History

    def __init__(self, proxy: Proxy, raw: bytes, caller: Caller, delivery: Delivery) -> None:
        self._proxy = proxy
        self._raw = raw
        self._caller = caller
        self._delivery = delivery
        self._model = proxy.upstream.model
        self._ticket = secrets.randbits(63)
        """Names this request in its receipt's link. Where its reply will be logged is not known."""
        self._is_connected = self._has_searched = self._is_reworded = False
        self._cursor: Cursor | None = None
        """Its place in a log, unless it is a side call."""
        self._found = Match()
        self._last: LastRequest | None = None

    async def complete(self) -> None:
        try:
            try:
                await self._answer()
            except WrongFormat:
                self._is_connected = False
                await self._answer()
        except WrongFormat:
            raise ModelError(
                f"cannot tell which formats {self._model.name} has: give --formats"
            ) from None
        except (ContextOverflow, Refused) as error:
            rule = error.rule if isinstance(error, Refused) else None
            if rule == "budget" and self._proxy.on_no_room:
                raise Refused(rule, self._proxy.on_no_room(str(error))) from None
            if rule == "daily_cap" or not self._is_connected or self._relay.overflow is None:
                raise
            self._delivery.start(self._relay.overflow)
        except Rejection:
            if not self._is_connected or self._relay.rejection is None:
                raise
            self._delivery.start(self._relay.rejection)

    async def count(self) -> None:
        """Count what would be sent. A count of the whole history would make a client compact."""

        def load() -> int:
            self._connect()
            prepared = self._side_call(self._match()).fit()
            self._send(prepared)
            return prepared.prompt.tokens

        ours = json.dumps({"input_tokens": await in_thread(load)}).encode()
        self._delivery.start(await self._relay.counted() or HttpAnswer(200, [JSON_TYPE], ours))

    async def _answer(self) -> None:
        try:
            await self._until_it_has_the_log()
        except StrictTemplate:
            self._relay.is_strict = True
            await self._until_it_has_the_log()
            if self._relay.rejection is None and self._delivery.answered:
                self._proxy.upstream.remote.proved_strict = True

    async def _until_it_has_the_log(self) -> None:
        while True:  # Each lost race is one that another request has won, so this ends.
            try:
                return await self._rounds()
            except WriteConflict:
                continue
            except BaseException as error:
                await without_fail(partial(self._note_failure, error))
                raise

    async def _rounds(self) -> None:
        """Take turns until the model has something for the client."""
        call = await in_thread(self._place)
        if isinstance(call, HttpAnswer):
            self._delivery.start(call)
            return
        if self._cursor is None:
            await self._turn.take_async(call)
            return
        cursor, splicer = self._cursor, self._relay.splicer
        self._proxy.idle.job = None
        while len(splicer.rounds) <= HIDDEN_ROUNDS:
            try:
                prepared, call = call or await in_thread(self._next_round), None
                reply = await self._turn.take_async(prepared)
            except WriteConflict:
                if not splicer.rounds:
                    raise
                # The client has part of a reply, so there is no restart.
                await in_thread(cursor.move_to_branch)
                continue
            except FanfoldError as error:
                # The client still waits for the end of its reply, so it must be told.
                if splicer.continues and not isinstance(error, ModelError):
                    self._delivery.answered = False
                raise
            for notice in reply.notices:
                if notice != turns.CUT_OFF:  # The allowance is the client's own.
                    _warn(cursor.chat, notice)
            if not splicer.continues:
                self._proxy.remember(cursor.chat, self._last or LastRequest(), len(self._raw))
                if ahead.may_follow(self._model, reply) and not self._caller.send:
                    self._proxy.idle.job = partial(self._fold_ahead, cursor.chat, reply)
                return
            self._delivery.answered = False
            if turns.PURGED in reply.notices:
                raise ModelError(turns.PURGED)
            splicer.next_round(reply.message)
        raise ModelError(f"{self._model.name} kept calling {RECALL_TOOL}, and never answered")

    async def _fold_ahead(self, chat: Conversation, reply: Reply) -> None:
        """The new prompt takes the way that the next request will, but no client hears of it."""

        def prepare() -> Turn | None:
            if not ahead.fold(chat, reply):
                return None
            self._delivery, self._cursor = Delivery(self._delivery.codec, lambda piece: None), None
            self._choose_relay()
            self._relay.only_reads = True
            self._offer_recall(_window_of(chat))
            view = View(ahead.NEXT_TURN, self._settings, latest=reply.id)
            return ahead.ReadAhead(chat, self._model, view, self._options, self._send)

        with suppress(FanfoldError, WriteConflict, WrongFormat, StrictTemplate):
            if turn := await in_thread(prepare):
                await turn.take_async()

    async def _write_meanwhile(self) -> None:
        if not self._turn.has_begun:
            await without_fail(self._turn.begin)

    def _connect(self) -> None:
        """Read the request and choose the way to the model, which may mean examining its server."""
        proxy, caller = self._proxy, self._caller
        self._history = proxy.read(self._delivery.codec, self._raw, caller)
        self._delivery.streams = self._history.streams
        proxy.upstream.check_payer(caller)
        summariser = proxy.summariser
        if summariser and not proxy.upstream.has_token(caller) and summariser.worst_case(1, 1):
            summariser = None  # It would be paid for with the operator's key.
        self._options = turns.CallOptions(
            proxy.daily_cap, reply_tokens=self._history.reply_cap, summariser=summariser
        )
        self._choose_relay()
        self._is_connected = True

    def _choose_relay(self) -> None:
        upstream = self._proxy.upstream
        parties = (upstream, self._history, self._caller, self._delivery)
        wire_format, as_it_is = upstream.route(self._history.codec.name, self._caller)
        self._relay = Passthrough(*parties) if as_it_is else Translation(*parties, wire_format)

    @property
    def _settings(self) -> dict[str, Any]:
        history, relay = self._history, self._relay
        is_passed_through = isinstance(relay, Passthrough)
        return {
            "system": history.system,
            "tools": (*relay.schemas, *relay.own_tools),
            "result_images": history.codec.result_images and not relay.is_strict,
            "wants_thinking": history.thinking_size > 0 or bool(history.previous_id),
            "keeps_recall": "thinking" in history.body and is_passed_through,
            "wire_format": history.codec.name if is_passed_through else None,
            "shortens_tools": self._may_hide_rounds,
            "warns_of_loops": True,
        } | commands.settings(self._proxy, history)

    @property
    def _may_hide_rounds(self) -> bool:
        history = self._history
        return bool(history.tools) and not history.prefill and history.body.get("n") in (None, 1)

    def _place(self) -> Call | HttpAnswer | None:
        """Find the request's place in a log, and prepare its first call or answer its command."""
        if not self._is_connected:
            self._connect()
        history, self._cursor = self._history, None
        if history.commands.waiting:
            return self._obey(history.commands.waiting)
        live = None if self._has_searched or self._borrows else self._proxy.following(history)
        self._has_searched = True
        if live and not is_side_call(history, self._caller.headers):
            chat, self._found = live
            cursor, window = Cursor(chat, history, self._found), chat.last_seen()
            if window and cursor.defer(window):
                self._cursor = cursor
                self._offer_recall(window)
                return self._next_round()
        found = self._match()
        if self._is_side_call(found):
            self._turn = self._side_call(found)
            return None
        self._enter(found)
        return self._next_round()

    def _obey(self, command: Command) -> HttpAnswer:
        found = self._match()
        answer = commands.Answer(self._proxy, self._history, self._caller.site or "/")
        if self._is_side_call(found):  # Such as a request for a title, which repeats the command.
            return answer.saying(f"ff {command.name}")
        if command.name == "pin" and command.argument:
            cursor = self._enter(found)
            if cursor.pending:
                cursor.catch_up()
            self._cursor = None
            return answer.to(command, cursor.chat, cursor.message)
        is_known = found.prefix and (found.newest is not None or self._history.is_named)
        chat = self._proxy.conversation(found.prefix.name) if found.prefix and is_known else None
        return answer.to(command, chat, 0)

    @property
    def _borrows(self) -> bool:
        """Whether earlier conversations in its project may have something to add to this turn."""
        history = self._history
        is_a_persons = len(history) > 0 and history.messages[-1]["role"] == "user"
        return self._proxy.project_memory and is_a_persons and not history.parent_id

    def _match(self) -> Match:
        found = self._proxy.match(self._history)
        self._history.inherit(found.system)
        return found

    def _is_side_call(self, found: Match) -> bool:
        history = self._history
        if is_side_call(history, self._caller.headers):
            return True
        if not history.is_named or found.prefix or history.last_reply >= 0:
            return False
        # Clients send small jobs under their chat's id, with no history and another system prompt.
        with self._proxy.database.reading() as connection:
            named = prefixes.with_chain(connection, history.seed)
        chats = (self._proxy.conversation(prefix.name) for prefix in named[:1])
        return any(chat.settings().system != history.system for chat in chats)

    def _side_call(self, found: Match) -> SideCall:
        settings = self._settings
        if found.prefix and found.newest == found.prefix.message and not found.opening:
            chat = self._proxy.conversation(found.prefix.name)
        else:
            chat, found = self._proxy.blank(), Match()
            settings = settings | {"chosen_budget": self._proxy.budget}
        said = tuple(entry.message for entry in self._history.since(found.known))
        coming = tuple(map(commands.unquoted, said))
        self._found, self._is_reworded = found, coming != said
        return SideCall(chat, self._model, View(coming, settings), self._options, self._send)

    def _enter(self, found: Match) -> Cursor:
        """Open, create or branch the matched conversation, and bring it up to date."""
        proxy, history = self._proxy, self._history
        if found.newest is None and found.known <= _GREETING and not found.trimmed:
            found = Match()
        if found.newest is None:
            history.since(found.known)  # A bad message must leave no conversation behind.
        if found.prefix is None:
            settings = self._settings | {"chosen_budget": proxy.budget}
            _, settings = turns.fitted_for(proxy.blank(), self._model, settings, history.reply_cap)
            del settings["chosen_budget"]  # The proxy adds it, if the operator gave one.
            chat = proxy.conversation(new_name(), **settings)
        else:
            chat = proxy.conversation(found.prefix.name)
            if found.newest is None:
                chat = proxy.conversation(chat.branch(new_name(), found.prefix.message).name)

        cursor, window = Cursor(chat, history, found), _window_of(chat)
        self._offer_recall(window)
        activity.note_client(chat, self._caller.headers, history, proxy.folder)
        if self._borrows or not cursor.defer(window):
            settings = self._settings
            # The turn adapts too, but what is new should be fitted beside the right fixed parts.
            if not found.prefix or any(getattr(window.settings, k) != settings[k] for k in _FIXED):
                turns.adapt(chat, self._model, partial(_warn, chat), settings, history.reply_cap)
            cursor.catch_up(borrows=self._borrows)
            self._offer_recall(_window_of(chat))
        self._cursor, self._found = cursor, found
        return cursor

    def _offer_recall(self, window: Window) -> None:
        """Once there is something to fetch. Folds are not undone, so the cache holds after that."""
        relay = self._relay
        tool = relay.codec.tool(lookup.SCHEMA)
        names = (given.get("function", given).get("name") for given in self._history.tools)
        if not self._may_hide_rounds or RECALL_TOOL in names:
            return
        # In a window with hardly any room, the tool would crowd out what it could fetch.
        is_offered = tool in window.settings.tools or shares(window).room >= _LEAST_ROOM_FOR_RECALL
        relay.splicer.has_recall = window.abridged and is_offered
        relay.own_tools = (tool,) if relay.splicer.has_recall else ()

    def _next_round(self) -> Call:
        cursor, relay, splicer = self._cursor, self._relay, self._relay.splicer
        assert cursor
        relay.forbids_calls = len(splicer.rounds) == HIDDEN_ROUNDS
        if not cursor.pending and self._may_hide_rounds:
            cursor.answer_lookups(
                splicer.has_recall,
                is_spent=len(splicer.rounds) > RECALL_ROUNDS,
                borrows=self._proxy.project_memory,
            )
        self._turn = self._new_turn(cursor)
        prepared = self._turn.fit()
        if not relay.own_tools:  # What is new may have set off the first fold.
            self._offer_recall(prepared.window)
            if relay.own_tools:
                self._turn = self._new_turn(cursor)
                prepared = self._turn.fit()
        return self._turn.prepare(prepared)

    def _new_turn(self, cursor: Cursor) -> Turn:
        splicer = self._relay.splicer

        def note_reply(edit: Edit, completion: Completion) -> None:
            events.add_request(edit.commit, self._ticket, completion.message.id)
            if splicer.continues:
                cursor.hash_hidden(edit, completion.message)
            else:
                seen = splicer.as_seen(completion.message)
                self._last = cursor.hash_reply(edit, completion.message, seen, splicer.reply_id)

        coming = tuple(entry.message for entry in cursor.pending)
        view = View(
            coming, self._settings, latest=cursor.newest, seq=self._found.seq if coming else None
        )
        return Turn(
            cursor.chat,
            self._model,
            view,
            self._options,
            self._send,
            note_reply,
            cursor.hash_pending,
        )

    def _note_failure(self, error: BaseException) -> None:
        """What the client said is logged however its turn ended, and so is the cause."""
        if self._cursor is None or self._last:
            return
        with suppress(FanfoldError, WriteConflict):
            if self._cursor.pending:
                self._cursor.catch_up()
            activity.note_failure(self._cursor.chat, self._cursor.message, error)

    def _send(self, prepared: Prepared) -> Sending:
        (prompt, window, _), cursor, site = prepared, self._cursor, self._caller.site
        unchanged = self._may_go_as_it_came(prompt, window)
        self._delivery.labels = labels = {"x-fanfold-prompt-tokens": str(prompt.tokens)}
        if cursor is None:
            return self._relay.load(prepared, unchanged=unchanged)
        self._relay.splicer.held = toolbox.unexplained(window)
        unchanged = unchanged and self._fits(prompt, window)
        whole = cursor.size(window) + sum(s.tokens for s in prompt.segments if s.kind in _FIXED)
        labels["x-fanfold-budget"] = str(prompt.budget)
        labels["x-fanfold-folds"] = str(window.last_ids.get("summary", 0))
        labels["x-fanfold-tokens-saved"] = str(0 if unchanged else max(0, whole - prompt.tokens))
        if site:
            labels["x-fanfold-conversation"] = cursor.chat.name
            labels["x-fanfold-receipt"] = f"{site}api/requests/{self._ticket}/prompt"
            labels["x-fanfold-window"] = f"{site}conversations/{cursor.chat.name}"
        sending = self._relay.load(prepared, unchanged=unchanged)
        return sending._replace(can_overlap=self._relay.overlap(self._write_meanwhile))

    def _may_go_as_it_came(self, prompt: Prompt, window: Window) -> bool:
        relay = self._relay
        if not isinstance(relay, Passthrough):
            return False
        if self._found.trimmed or self._is_reworded:
            return False
        if prompt.abridged or relay.overflow or relay.splicer.hides:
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


def _has_image(message: Message) -> bool:
    return any("image" in part["type"] for part in message.attachments)


def _window_of(chat: Conversation) -> Window:
    with chat.log() as log:
        return chat.window(log)


def _warn(chat: Conversation, notice: str) -> None:
    _log.warning("%s: %s", chat.name, notice)
