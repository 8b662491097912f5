"""The interactive chat. An error in one turn or command never ends the session."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.styles import Style

from fanfold.cli import display
from fanfold.cli.talking import Talker
from fanfold.cli.terminal import counted, gauge, one_line, say, warn
from fanfold.concurrency import Background
from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError, InvalidInput, NotFound
from fanfold.message import Message
from fanfold.text import markup
from fanfold.turns import Reply, adapt, ahead

_COMMAND = re.compile(r"/([a-z]+)(?:\s+(.*))?", re.DOTALL)
_HISTORY = 200
_RECAP = 4


class Repl:
    def __init__(self, chat: Conversation, talker: Talker) -> None:
        self.chat = chat
        self.talker = talker
        self._unread: Reply | None = None
        self.commands: dict[str, Callable[[str], None]] = {
            run.__name__: run
            for run in (
                *(self.pin, self.unpin, self.directives, self.search, self.read, self.budget),
                *(self.prompt, self.saw, self.rewind, self.help, self.quit),
            )
        }

    def run(self) -> None:
        adapt(self.chat, self.talker.model, warn)
        failed = False
        for line in self._typed() if sys.stdin.isatty() else sys.stdin:
            try:
                self._handle(line.strip("\r\n"))
            except EOFError:
                break
            except KeyboardInterrupt:
                say("Stopped.")
            except FanfoldError as error:
                warn(f"Error: {error}")
                failed = True
        if failed and not sys.stdin.isatty():
            sys.exit(1)

    def _typed(self) -> Iterator[str]:
        recent = self._recent()
        say(f"{self.chat.name} with {self.talker.model.name}. /help lists commands; Ctrl-D leaves.")
        for message in recent[-_RECAP:]:
            say(f"#{message.id} {markup.speaker(message)}: {one_line(message.full_text[:200])}")
        session: PromptSession[str] = PromptSession(
            # From the log, so that what was typed is kept in no second place.
            history=InMemoryHistory([m.text for m in recent if m.role == "user"]),
            completer=WordCompleter([f"/{name}" for name in self.commands], sentence=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
            style=Style.from_dict({"bottom-toolbar": "noreverse fg:ansibrightblack"}),
        )
        while True:
            try:
                with closing(Background(self._fold_ahead)):
                    line = session.prompt([("bold", "\n> ")], bottom_toolbar=self._gauge())
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
            yield line

    async def _fold_ahead(self, put: object) -> None:
        reply, self._unread = self._unread, None
        if reply:
            await ahead.fold_and_send(self.chat, self.talker.model, reply)

    def _recent(self) -> list[Message]:
        with self.chat.log() as log:
            return list(log.messages(log.path.latest(_HISTORY)).values())

    def _gauge(self) -> str:
        status = self.chat.status()
        counts = (counted(status.messages, "message"), counted(status.folds, "fold"))
        return " · ".join([gauge(status.tokens, status.budget), *counts])

    def _handle(self, line: str) -> None:
        if command := _COMMAND.fullmatch(line.strip()):
            if command[1] not in self.commands:
                raise NotFound(f"there is no command /{command[1]}; /help lists them")
            self.commands[command[1]](command[2] or "")
        elif line.strip():
            self._take_turn(line[1:] if line.startswith("//") else line)

    def _take_turn(self, text: str) -> None:
        folds = self.chat.status().folds
        reply = self._unread = self.talker.ask(self.chat, text)
        recalled = [len(s.sources) for s in reply.prompt.segments if s.id == "recall"]
        remarks = [f"#{reply.id}", *(f"recalled {counted(n, 'message')}" for n in recalled)]
        say(" · ".join(remarks + ["folded"] * (self.chat.status().folds > folds)))

    def _latest(self, role: str) -> int:
        if said := [message.id for message in self._recent() if message.role == role]:
            return said[-1]
        raise NotFound(f"there is no {role} message yet")

    def pin(self, argument: str) -> None:
        """[ID]: Keep a message in every prompt; by default, your last."""
        message_id = _number(argument) if argument else self._latest("user")
        self.chat.pin(message_id)
        say(f"Pinned #{message_id}: {one_line(self.chat.message(message_id).full_text[:60])}")

    def unpin(self, argument: str) -> None:
        """ID: Unpin a message, so that it can be folded."""
        self.chat.unpin(_number(argument))
        say(f"Unpinned #{_number(argument)}.")

    def directives(self, argument: str) -> None:
        """[ID]: List your standing instructions; with ID, remove that one."""
        if argument:
            self.chat.remove_directive(_number(argument))
        display.show_directives(self.chat.directives())

    def search(self, argument: str) -> None:
        """TEXT: Find messages, folded or not."""
        display.show_hits(("", hit) for hit in self.chat.search(argument, limit=8))

    def read(self, argument: str) -> None:
        """ID [PAGE]: Show a message in full."""
        message_id, _, page = argument.partition(" ")
        display.show_page(self.chat.read(_number(message_id), _number(page or "1")))

    def budget(self, argument: str) -> None:
        """[TOKENS]: Show or set the budget. Lowering it folds, and raising it unfolds."""
        if argument:
            self.chat.set_budget(_number(argument))
            adapt(self.chat, self.talker.model, warn)
        say(self._gauge())

    def prompt(self, argument: str) -> None:
        """[TEXT]: Show the next prompt; with TEXT, as if you said that."""
        display.show_prompt(self.chat.prompt(argument or None), full=False)

    def saw(self, argument: str) -> None:
        """[ID]: Show in full what the model was sent for a reply; by default, its last."""
        reply = _number(argument) if argument else self._latest("assistant")
        display.show_prompt(self.chat.receipt(reply).prompt, full=True)

    def rewind(self, argument: str) -> None:
        """[ID]: Go back to just after a message; by default, take back your last turn."""
        if argument:
            kept = _number(argument)
        else:
            with self.chat.log() as log:
                kept = next(log.path.before(self._latest("user")), 0)
        self.chat.rewind(kept)
        say(f"Back to {f'#{kept}' if kept else 'the start'}. What followed stays in the log.")

    def help(self, argument: str) -> None:
        """: Show this list."""
        for name, run in self.commands.items():
            usage, _, purpose = (inspect.getdoc(run) or "").partition(": ")
            say(f"{f'/{name} {usage}':<19}{purpose}", "none")
        say("Ctrl-C stops a reply. Start a message with // if it should begin with /.")

    def quit(self, argument: str) -> None:
        """: Leave. The conversation resumes by name."""
        raise EOFError


def _number(text: str) -> int:
    digits = text.strip().lstrip("#m").replace(",", "")
    if not digits.isdecimal() or len(digits) > 12:
        raise InvalidInput(f"{text!r} is not a number" if text else "that needs a message's id")
    return int(digits)
