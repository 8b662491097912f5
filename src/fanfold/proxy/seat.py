"""A request's place in a log: what is new in its history goes in, and later the reply to that.

No lock is held between commits. Each step checks that the log still ends where this request left
it, so that requests that race, in any number of processes, never see each other's words.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace

from fanfold.message import Message
from fanfold.proxy import opening
from fanfold.proxy.history import History, link
from fanfold.proxy.matching import Match
from fanfold.store import marks
from fanfold.window import render
from fanfold.window.conversation import Conversation, keeper_of
from fanfold.window.edit import Edit
from fanfold.window.shares import shares

# A long history goes in by steps, so that other writers get their turn.
_AT_ONCE = 200
_OPENING_SHARE = 3


class Overtaken(Exception):
    """Another request has changed the conversation since this one looked."""


def new_name() -> str:
    """Never from the text, which belongs where `purge` can reach it."""
    return f"proxy-{secrets.token_hex(5)}"


class Seat:
    def __init__(self, chat: Conversation, history: History, found: Match) -> None:
        """`chat` is the matched conversation if the history takes it over, and else a new one."""
        self.chat = chat
        self.message = found.mark.message if found.mark else 0
        """The last of the history's messages to be logged."""
        self.tokens = found.mark.tokens if found.mark else 0
        """The size of the log up to there."""
        self._chain = found.mark.chain if found.mark else history.seed
        self._history = history
        self._found = found

    def catch_up(self) -> None:
        """Rewind whatever the client has abandoned, and log what it has added."""
        found, history, keeper = self._found, self._history, keeper_of(self.chat)
        new = history.since(found.known)
        newest = self.message if found.newest is None else found.newest
        if found.trimmed and not new:
            with keeper.log() as log:
                if opening.changes(log, history, found.opening, self.message).added:
                    # The request must stay the newest message, so it is logged again after them.
                    self.message = next(log.path.before(self.message))
                    new = history.since(len(history) - 1)
        if not new and found.newest == self.message:
            return  # A retry.
        if len(new) <= _AT_ONCE:
            keeper.rehearse(*(entry.message for entry in new))
        for start in range(0, len(new) or 1, _AT_ONCE):
            with keeper.edit("append") as edit:
                if edit.draft.newest != newest:
                    raise Overtaken
                if not newest:  # So that a named conversation can be found by its name alone.
                    marks.add(edit.commit, 0, history.seed, history.seed, 0)
                if newest != self.message:
                    edit.rewind(self.message)
                elif not new:  # So that a retry finds this branch, and makes no other.
                    last = history.fingerprints[-1]
                    marks.add(edit.commit, self.message, last, self._chain, self.tokens)
                if found.trimmed and new and not start:
                    self._renew_opening(edit)
                for message, fingerprint in new[start : start + _AT_ONCE]:
                    self._mark(edit, logged := edit.append(message), fingerprint)
                    if logged.id in edit.draft.pinned:  # The log took it for a system prompt.
                        edit.draft.unpin([logged])
            newest = self.message

    @contextmanager
    def replying(self) -> Iterator[Edit]:
        """The commit for the reply: on a branch, if another request's got in first."""
        while True:
            with keeper_of(self.chat).edit("reply") as edit:
                if edit.draft.newest == self.message:
                    yield edit
                    reply = edit.draft.new.messages[-1]
                    # On a copy, as this commit may be undone and tried again.
                    copy(self)._mark(edit, reply, self._history.fingerprint(reply.as_openai()))
                    return
            self.chat = self.chat.branch(new_name(), self.message)

    def _renew_opening(self, edit: Edit) -> None:
        history, commit = self._history, edit.commit
        added, replaced, kept = opening.changes(commit, history, self._found.opening, self.message)
        for item in replaced:
            edit.replace_message(item, edit.draft.next_id("message"))
        for entry in added:
            kept.append(edit.draft.append(replace(entry.message, at=commit.now)))
            marks.add(commit, kept[-1].id, entry.fingerprint, history.opening_chain, 0)
        for message in kept:  # Or what the client has dropped could push out what it still sends.
            is_small = (
                edit.draft.count(message.full_text) * _OPENING_SHARE <= shares(edit.draft).room
            )
            if is_small and message.id not in edit.draft.pinned:
                edit.try_pin(message)
        if added or replaced:  # From here on the log is no exact prefix of any history.
            self._chain = link(self._chain, history.opening_chain)

    def _mark(self, edit: Edit, message: Message, fingerprint: bytes) -> None:
        self.message, self._chain = message.id, link(self._chain, fingerprint)
        self.tokens += edit.draft.count(message.full_text, render.TURN_TOKENS)
        marks.add(edit.commit, message.id, fingerprint, self._chain, self.tokens)
