"""A request's place in a log: what is new in its history goes in, and later the reply to that.

No lock is held between commits. Each step checks that the log still ends where this request left
it, so that requests that race, in any number of processes, never see each other's words.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from fanfold.message import Message
from fanfold.proxy.history import Entry, History, link
from fanfold.proxy.matching import Match
from fanfold.store import marks
from fanfold.window import render
from fanfold.window.conversation import Conversation, keeper_of
from fanfold.window.edit import Edit

# A long history goes in by steps, so that other writers get their turn.
_AT_ONCE = 200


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

    def catch_up(self, new: list[Entry]) -> None:
        """Rewind whatever the client has abandoned, and log what it has added."""
        found, history = self._found, self._history
        newest = self.message if found.newest is None else found.newest
        steps = [new[start : start + _AT_ONCE] for start in range(0, len(new), _AT_ONCE)]
        if not steps and found.newest == self.message:
            return  # A retry.
        for step in steps or [new]:
            with keeper_of(self.chat).edit("append") as edit:
                if edit.draft.newest != newest:
                    raise Overtaken
                if not newest:  # So that a named conversation can be found by its name alone.
                    marks.add(edit.commit, 0, history.seed, history.seed, 0)
                if newest != self.message:
                    edit.rewind(self.message)
                elif not step:  # So that a retry finds this branch, and makes no other.
                    last = history.fingerprints[-1]
                    marks.add(edit.commit, self.message, last, self._chain, self.tokens)
                for entry in step:
                    self._append(edit, entry)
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

    def _append(self, edit: Edit, entry: Entry) -> None:
        for aside in entry.asides:
            if all(aside.text != shown.text for shown in edit.draft.messages.values()):
                # As the log's first message, one with the system's role would be pinned for good.
                edit.append(aside if edit.draft.newest else Message("user", aside.content))
        self._mark(edit, edit.append(entry.message), entry.fingerprint)

    def _mark(self, edit: Edit, message: Message, fingerprint: bytes) -> None:
        self.message, self._chain = message.id, link(self._chain, fingerprint)
        self.tokens += edit.draft.count(message.full_text, render.TURN_TOKENS)
        marks.add(edit.commit, message.id, fingerprint, self._chain, self.tokens)
