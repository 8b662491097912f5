"""A request's place in a log: what is new in its history goes in, and later the reply to that.

No lock is held between commits. Each step checks that the log still ends where this request left
it, so that requests that race, in any number of processes, never see each other's words.
"""

import secrets
from collections import Counter
from copy import copy
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from fanfold import limits
from fanfold.conversation import lookup, project
from fanfold.conversation.conversation import Conversation
from fanfold.conversation.edit import FITTED_ONE_BY_ONE, Edit
from fanfold.conversation.matching import LastRequest, Match
from fanfold.conversation.view import View, WriteConflict
from fanfold.formats import Entry, History, link
from fanfold.memory import admit
from fanfold.message import Json, Message, ToolCall
from fanfold.store import Log, Prefix, borrowings, prefixes
from fanfold.text.excerpts import RECALL_TOOL
from fanfold.window import Window, render, shares, toolbox

_COMPARED, _ALIKE = 400, 0.5
# A long history goes in by steps, so that other writers get their turn.
_AT_ONCE, _FOLDED_FINELY = 400, 200
_OPENING_SHARE = 3
# What one round of the recall tool may fetch: a share of the room, in characters, and a ceiling.
_LOOKUP_CHARACTERS_A_TOKEN, _LONGEST_LOOKUP = 0.6, 16_000


class Opening(NamedTuple):
    """What a client sends before the messages that it has dropped.

    What it sends there now outranks what was logged. A new message is logged and pinned, and the
    one that it stands in for is abandoned. A rewind past the new one undoes both.
    """

    added: list[Entry]
    replaced: list[int]
    kept: list[Message]
    """The first message, if it is a user's and the client still sends it."""


def changed_opening(log: Log, history: History, length: int, upto: int) -> Opening:
    """How the history's first `length` messages differ from the log's, up to a message."""
    sent = history.fingerprints[:length]
    earlier = [
        m for m in prefixes.latest_with_chain(log, history.opening_chain) if m.message <= upto
    ]
    first = prefixes.of_messages(log, islice(log.path.after(0), length))
    held = {row.fingerprint for row in (*earlier, *first)}
    new = [position for position in range(length) if sent[position] not in held]
    replaced = [row.message for row in earlier if row.fingerprint not in sent]

    def was_changed(position: int) -> bool:
        """As against dropped, with a summary in its place."""
        old, now = log.message(first[position].message), history.said(position)
        if old.role != now.role or first[position].fingerprint in sent:
            return False
        alike = SequenceMatcher(None, old.text[:_COMPARED], now.text[:_COMPARED], autojunk=False)
        is_followed = any(row.fingerprint == sent[i] for i, row in enumerate(first) if i > position)
        return is_followed or alike.ratio() >= _ALIKE

    if not replaced:
        replaced = [first[i].message for i in new if i < len(first) and was_changed(i)]
    entries = (history.entry(position) for position in new)
    added = [Entry(replace(message, origin="opening"), digest) for message, digest in entries]
    kept = [log.message(row.message) for row in first[:1] if row.fingerprint == sent[0]]
    return Opening(added, replaced, [message for message in kept if message.role == "user"])


def rewritten_opening(log: Log, history: History, length: int, common: int) -> Opening:
    """What makes the log's messages before `common` the same as the history's first `length`."""
    rows = prefixes.of_messages(log, log.path.after(0))
    held = (row for row in rows if row.message < common or row.chain == history.opening_chain)
    held = (row for row in held if row.chain != history.hidden_chain)
    wanted, replaced, added = Counter(history.fingerprints[:length]), [], []
    for row in held:
        wanted[row.fingerprint] -= 1
        if wanted[row.fingerprint] < 0:
            replaced.append(row.message)
    for position, fingerprint in enumerate(history.fingerprints[:length]):
        if wanted[fingerprint] > 0:
            wanted[fingerprint] -= 1
            message = replace(history.entry(position).message, origin="opening")
            added.append(Entry(message, fingerprint))
    return Opening(added, replaced, [])


def new_name() -> str:
    """Never from the text, which belongs where `purge` can reach it."""
    return f"proxy-{secrets.token_hex(5)}"


class Cursor:
    def __init__(self, chat: Conversation, history: History, found: Match) -> None:
        """`chat` is the matched conversation if the history takes it over, and else a new one."""
        self.chat = chat
        self.message = found.prefix.message if found.prefix else 0
        """The last of the history's messages to be logged."""
        self.newest = self.message
        """The same, or a hidden message after it."""
        self._logged_in = chat.id
        self.tokens = found.prefix.tokens if found.prefix else 0
        """The size of the log up to there."""
        self._chain = found.prefix.chain if found.prefix else history.seed
        self._history = history
        self._found = found
        self.pending: list[Entry] = []
        """New messages that the turn is to log, in the commit that saves its window."""

    def defer(self, window: Window) -> bool:
        """Say whether what is new only adds to the log's end, and if so leave it to the turn."""
        found, history = self._found, self._history
        is_an_addition = (
            self.message and found.newest == self.message and not (found.trimmed or found.common)
        )
        added = history.messages[found.known :]
        # Recall reads the store, which must hold all but the request by then.
        needs_no_store = len(added) == 1 or (
            0 < len(added) <= FITTED_ONE_BY_ONE and added[-1]["role"] == "tool"
        )
        if is_an_addition and needs_no_store and not _waiting_lookups(window):
            self.pending = history.since(found.known)
        return bool(self.pending)

    def size(self, window: Window) -> int:
        """That of the log, with what is pending."""
        return self.tokens + sum(_size(window, entry.message) for entry in self.pending)

    def hash_pending(self, edit: Edit) -> None:
        """In the commit that logs them."""
        ahead = copy(self)  # The commit may be undone and tried again.
        for message, entry in zip(edit.window.new.messages, self.pending, strict=True):
            ahead._hash(edit, message, entry.fingerprint)
        edit.afterwards.append(partial(self._move_to, ahead))

    def _move_to(self, ahead: "Cursor") -> None:
        self.message, self._chain, self.tokens = ahead.message, ahead._chain, ahead.tokens
        self.newest, self.pending = self.message, []

    def catch_up(self, *, borrows: bool = False) -> None:
        """Rewind whatever the client has abandoned, and log what it has added.

        With `borrows`, what earlier conversations say of the request goes before that.
        """
        self.pending = []
        found, history, chat = self._found, self._history, self.chat
        new = history.since(found.known)
        newest = self.message if found.newest is None else found.newest
        if found.trimmed and not new:
            with chat.log() as log:
                if changed_opening(log, history, found.opening, self.message).added:
                    # The request must stay the newest message, so it is logged again after them.
                    self.message = next(log.path.before(self.message))
                    new = history.since(len(history) - 1)
        if not new and found.newest == self.message:
            return  # A retry.
        if len(new) <= _AT_ONCE:
            chat.count_ahead(View(tuple(entry.message for entry in new)))
        for start in range(0, len(new) or 1, _AT_ONCE):
            with chat.edit("append") as edit:
                if edit.window.newest != newest:
                    raise WriteConflict
                if not newest:  # So that a named conversation can be found by its name alone.
                    prefixes.add(edit.commit, 0, history.seed, history.seed, 0)
                if newest != self.message:
                    edit.rewind(self.message)
                elif not new:  # So that a retry finds this branch, and makes no other.
                    last = history.fingerprints[-1]
                    prefixes.add(edit.commit, self.message, last, self._chain, self.tokens)
                if (found.trimmed or found.common) and new and not start:
                    self._renew_opening(edit)
                # Nothing may come between a call and its result.
                if borrows and new and not start and new[0].message.role != "tool":
                    for message in project.borrow(edit, new[-1].message):
                        hidden = history.hidden_chain
                        prefixes.add(edit.commit, message.id, hidden, hidden, 0)
                batch = new[start : start + _AT_ONCE]
                fine = _FOLDED_FINELY - (len(new) - start - len(batch))
                logged = edit.extend([entry.message for entry in batch], max(0, fine))
                for message, entry in zip(logged, batch, strict=True):
                    self._hash(edit, message, entry.fingerprint)
                    if message.id in edit.window.pinned:  # The log took it for a system prompt.
                        edit.window.unpin([message])
            newest = self.newest = self.message

    def hash_reply(
        self, edit: Edit, reply: Message, seen: Message | None = None, reply_id: str | None = None
    ) -> LastRequest:
        """`seen` is what the client got, if that differs, and `reply_id` the id that it has."""
        history, commit = self._history, edit.commit
        after = copy(self)  # This commit may be undone and tried again.
        after._hash(edit, reply, history.fingerprint((seen or reply).as_openai()))
        if reply_id and history.is_stored:
            key = history.response_key(reply_id)
            prefixes.add_response(edit.commit, reply.id, key, history.lasting_system)
        if commit.conversation != self.chat.id:
            return LastRequest(history.key, history.settled)
        prefix = Prefix(self.chat.id, self.chat.name, reply.id, after._chain, after.tokens)
        return LastRequest(history.key, history.settled, prefix, len(history) + 1, commit.seq)

    def hash_hidden(self, edit: Edit, message: Message) -> None:
        """For a call that no client saw, or its result. They stay in prompts, but match nothing."""
        hidden = self._history.hidden_chain
        prefixes.add(edit.commit, message.id, hidden, hidden, 0)
        self.newest, self._logged_in = message.id, edit.commit.conversation

    def answer_lookups(self, has_recall: bool, *, is_spent: bool, borrows: bool) -> None:
        """Log the result of each hidden call that the latest reply still waits for."""
        chat = self.chat
        with chat.log() as log:
            window = chat.window(log)
        if (chat.id, window.newest) != (self._logged_in, self.newest):
            raise WriteConflict
        if not (waiting := [c for c in _waiting_lookups(window) if c.is_held or has_recall]):
            return
        room = min(_LONGEST_LOOKUP, int(shares(window).room * _LOOKUP_CHARACTERS_A_TOKEN))

        def result(call: ToolCall) -> Message:
            if call.is_held:
                text = toolbox.explanation(window, call.name)
            else:
                share = room // len(waiting)
                text = lookup.SPENT if is_spent else lookup.look_up(chat, _arguments(call), share)
            return Message("tool", text, fields={"tool_call_id": call.given_id})

        results = tuple(map(result, waiting))
        chat.count_ahead(View(results))
        with chat.edit("append") as edit:
            if edit.window.newest != self.newest:
                raise WriteConflict
            for call, message in zip(waiting, results, strict=True):
                query = _arguments(call).get("query") if borrows and not call.is_held else None
                quotes = []
                if isinstance(query, str) and not is_spent:
                    quotes = project.looked_up(edit.commit, query, room // len(waiting) // 2)
                logged = edit.append(_with_quotes(message, quotes))
                borrowings.add(edit.commit, logged.id, (quote.source for quote in quotes))
                self.hash_hidden(edit, logged)

    def move_to_branch(self) -> None:
        """Go on by itself from its newest message, since another request has taken the log."""
        holder = Conversation(self.chat.database, self._logged_in, "", self.chat.tokenizer)
        self.chat = holder.branch(new_name(), self.newest)
        self.chat.tokenizer_is_chosen, self._logged_in = False, self.chat.id

    def _renew_opening(self, edit: Edit) -> None:
        history, commit, found = self._history, edit.commit, self._found
        added, replaced, kept = (
            rewritten_opening(commit, history, found.opening, found.common)
            if found.common
            else changed_opening(commit, history, found.opening, self.message)
        )
        for item in replaced:
            edit.replace_message(item, edit.window.next_id("message"))
        for entry in added:
            kept.append(admit(edit.window, replace(entry.message, at=commit.now)))
            prefixes.add(commit, kept[-1].id, entry.fingerprint, history.opening_chain, 0)
        for message in kept:  # Or what the client has dropped could push out what it still sends.
            is_small = (
                edit.window.count(message.full_text) * _OPENING_SHARE <= shares(edit.window).room
            )
            if is_small and message.id not in edit.window.pinned:
                edit.try_pin(message)
        if found.trimmed and (added or replaced):  # Now the log is no exact prefix of any history.
            self._chain = link(self._chain, history.opening_chain)

    def _hash(self, edit: Edit, message: Message, fingerprint: bytes) -> None:
        self.message, self._chain = message.id, link(self._chain, fingerprint)
        self.tokens += _size(edit.window, message)
        prefixes.add(edit.commit, message.id, fingerprint, self._chain, self.tokens)


def _size(window: Window, message: Message) -> int:
    return window.count(message.full_text, render.TURN_TOKENS)


def _waiting_lookups(window: Window) -> list[ToolCall]:
    reply = window.messages.get(window.last_reply)
    made = reply.tool_calls if reply else ()
    if not (calls := [call for call in made if call.is_held or call.name == RECALL_TOOL]):
        return []
    answered = {m.tool_call_id for m in window.messages.values() if m.call == window.last_reply}
    return [call for call in calls if call.given_id not in answered]


def _arguments(call: ToolCall) -> Json:
    try:
        arguments: Any = limits.loads(call.arguments)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def _with_quotes(result: Message, quotes: list[project.Quote]) -> Message:
    if not quotes:
        return result
    lines = [f"In this conversation:\n{result.text}", "In earlier ones:", *map(str, quotes)]
    return replace(result, content="\n".join(lines))
