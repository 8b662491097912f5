"""Answering `ff status` and the other commands, in the client's format and with no model."""

import json
from dataclasses import replace
from typing import Any

from fanfold.conversation import Conversation, View
from fanfold.errors import FanfoldError, InvalidInput
from fanfold.formats import Completion, History, Usage
from fanfold.formats.commands import ANSWER, Command, without_lines
from fanfold.memory.work import is_kept, state_of
from fanfold.message import Message
from fanfold.proxy.delivery import JSON_TYPE, STREAM_HEADERS, HttpAnswer
from fanfold.proxy.live import Proxy
from fanfold.store import prefixes
from fanfold.text.excerpts import one_line
from fanfold.window import breakdown, folding

_HELP = """These are answered by fanfold. The model sees neither them nor their answers.

- `ff status`: what the window holds
- `ff pin TEXT`: put this text in every prompt
- `ff keep PATH`: never fold what is known of this file, or the results of this tool
- `ff unpin NUMBER` or `ff unpin PATH`: undo either
- `ff fold`: fold now"""
_NOTHING_YET = "Nothing is logged in this conversation yet."


def settings(proxy: Proxy, history: History) -> dict[str, Any]:
    """What the history's commands have set. A client that goes back before one undoes it."""
    given = [c for c in (*history.commands.answered, history.commands.waiting) if c and c.argument]
    if not any(command.name == "keep" for command in given):
        return {}
    kept = dict.fromkeys(proxy.keep or ())
    for name, argument in given:
        if name == "keep":
            kept[_pattern(argument)] = None
        elif name == "unpin":
            kept.pop(_pattern(argument), None)
    return {"keep": tuple(kept)}


def unquoted(message: Message) -> Message:
    text = without_lines(message.text) if message.role == "user" else message.text
    return (
        message if text == message.text or message.attachments else replace(message, content=text)
    )


def _pattern(argument: str) -> str:
    """Clients complete a path after an @."""
    return argument.strip("\"'`").removeprefix("@").removeprefix("./")


class Answer:
    def __init__(self, proxy: Proxy, history: History, site: str) -> None:
        self._proxy, self._history, self._site = proxy, history, site
        self._writer = history.codec.writer(history.body, proxy.upstream.model_id)
        self._labels: dict[str, str] = {}
        self._tokens = 0
        self._pinned: tuple[Conversation, int] | None = None

    def to(self, command: Command, chat: Conversation | None, newest: int) -> HttpAnswer:
        """`newest` is the last of the history's messages that is logged."""
        try:
            text = self._obey(command, chat, newest)
        except FanfoldError as error:
            text = f"Not done: {error}"
        if chat:
            status = chat.status()
            self._tokens = status.tokens
            sizes = {"prompt-tokens": status.tokens, "budget": status.budget, "folds": status.folds}
            labels = sizes | {"conversation": chat.name}
            self._labels = {f"x-fanfold-{name}": str(value) for name, value in labels.items()}
        return self.saying(f"{ANSWER}{text}")

    def saying(self, text: str) -> HttpAnswer:
        history, writer = self._history, self._writer
        completion = Completion(Message("assistant", text), "stop", Usage(self._tokens, 0))
        events = [*writer.write("text", text), *writer.finish(completion)]
        body = (
            b"".join(e.raw for e in events)
            if history.streams
            else json.dumps(writer.whole).encode()
        )
        if history.is_stored and self._pinned:
            chat, message = self._pinned
            with chat.edit("pin") as edit:
                key = history.response_key(writer.whole["id"])
                prefixes.add_response(edit.commit, message, key, history.lasting_system)
        elif history.previous_id:  # So that the next request goes on from the same place.
            own, previous = json.dumps(writer.whole["id"]), json.dumps(history.previous_id)
            body = body.replace(own.encode(), previous.encode())
        headers = [(name.encode(), value.encode()) for name, value in self._labels.items()]
        return HttpAnswer(200, headers + (STREAM_HEADERS if history.streams else [JSON_TYPE]), body)

    def _obey(self, command: Command, chat: Conversation | None, newest: int) -> str:
        match command:
            case "keep", argument if argument:
                return self._keep(chat, _pattern(argument))
            case "unpin", argument if argument:
                return self._unpin(chat, argument)
            case "pin", argument if argument and chat:
                self._pinned = chat, newest
                chat.pin(newest)
                return f"Pinned as #{newest}. It is in every prompt until `ff unpin {newest}`."
            case "status", _:
                return self._status(chat) if chat else _NOTHING_YET
            case "fold", _:
                return _fold(chat) if chat else _NOTHING_YET
        return _HELP

    def _status(self, chat: Conversation) -> str:
        prompt, status, kept = chat.prompt(), chat.status(), chat.settings().keep
        segments = [segment for segment in prompt.segments if segment not in prompt.tail]
        sizes = breakdown.by_kind(segments)
        tokens, about = sum(size for *_, size in sizes), "About " * prompt.estimated
        lines = [
            f"{about}{tokens:,} of {prompt.budget:,} tokens, {tokens / prompt.budget:.0%} full. "
            f"Folds: {status.folds}. Messages logged: {status.messages:,}.",
            "\n```",
            *(f"{name:<14}{size:>8,}" for _, name, size in sizes),
            "```\n",
        ]
        for pin in (segment.sources[0] for segment in segments if segment.kind == "pin"):
            lines.append(f"- Pinned #{pin}: {one_line(chat.message(pin).full_text, 70)}")
        lines += (f"- Kept: `{pattern}`" for pattern in kept)
        # Without the operator's token, since a model's tools can read its client's transcript.
        return "\n".join([*lines, f"\n{self._site}conversations/{chat.name}"])

    def _keep(self, chat: Conversation | None, pattern: str) -> str:
        said = f"Keeping `{pattern}` until `ff unpin {pattern}`."
        if chat and (paths := self._apply_keep(chat, pattern)):
            return f"{said} It matches {one_line(', '.join(paths), 200)}."
        return f"{said} The model has read no such file yet. Ask it to, and the text stays."

    def _apply_keep(self, chat: Conversation, pattern: str) -> list[str]:
        """Gives the known files that match. Any that were folded come back now."""
        with chat.edit("configure") as edit:
            edit.configure(**settings(self._proxy, self._history))
            paths = [path for path in state_of(edit.window).files if is_kept(path, [pattern])]
            if paths and edit.window.records:
                folding.fold_work(edit.window, [])
        return paths

    def _unpin(self, chat: Conversation | None, argument: str) -> str:
        pattern, earlier = _pattern(argument), self._history.commands.answered
        if any(name == "keep" and _pattern(given) == pattern for name, given in earlier):
            if chat:
                chat.configure(**settings(self._proxy, self._history))
            return f"`{pattern}` may fold again."
        pins = {str(item): item for item in chat.preview().pinned} if chat else {}
        if not (chat and (number := argument.removeprefix("#")) in pins):
            raise InvalidInput(f"`{argument}` is neither pinned nor kept. `ff status` lists those.")
        chat.unpin(pins[number])
        return f"Unpinned #{number}."


def _fold(chat: Conversation) -> str:
    before, folded = chat.status(), chat.preview(View(folds_early=True))
    if folded.size() >= before.tokens:
        return "A fold would free nothing just now."
    chat.commit("fold", lambda edit: None, folded)
    return f"Folded from {before.tokens:,} to {chat.status().tokens:,} tokens. The log has it all."
