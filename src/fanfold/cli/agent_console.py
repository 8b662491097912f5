"""An agent in the terminal: its news as it happens, and a line to type into meanwhile.

While it runs, answers and the final report go to standard output, and all else to standard error.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.patch_stdout import patch_stdout
from prompt_toolkit.styles import Style
from rich.table import Column, Table
from rich.text import Text

from fanfold.agent import REPORTED, Controls, News, Overview, Phase
from fanfold.cli.terminal import counted, one_line, out, printable, say, warn, write_json
from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError, NotFound

HELP = "Type to talk to it. /pause, /resume, /status, /stop (or Ctrl-C)."
_WIDTH, _RESULT_LINES = 200, 3
_FOLLOW_SECONDS = 0.5
_HEADINGS = {
    Phase.ASKING: "Waiting for approval",
    Phase.WAITING: "Waiting for the model's server",
    Phase.LIMITED: "Halted",
    Phase.REPEATING: "Halted",
}


def agent_in(chat: Conversation) -> Controls:
    if not (controls := Controls(chat)).status().goal:
        raise NotFound(f"{chat.name!r} is a chat, not an agent")
    return controls


def show_overview(overview: Overview, *, as_json: bool = False) -> None:
    if as_json:
        write_json(_plain(asdict(overview)))
        return
    table = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for heading, text in overview.rows():
        table.add_row(heading, Text(printable(text)))
    out.print(table)


def _plain(value: Any) -> Any:
    if isinstance(value, dict) or hasattr(value, "_asdict"):
        items = value if isinstance(value, dict) else value._asdict()
        return {key: _plain(item) for key, item in items.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, datetime):
        return value.isoformat()
    return str(value) if isinstance(value, Phase) else value


def show_log(controls: Controls, last: int | None, *, follow: bool, full: bool) -> None:
    ended, day = threading.Event(), None

    def end_with_the_agent() -> None:
        with suppress(FanfoldError):
            while follow and controls.status().running:
                time.sleep(_FOLLOW_SECONDS)
        ended.set()

    threading.Thread(target=end_with_the_agent, daemon=True).start()
    with suppress(KeyboardInterrupt):
        for news in controls.follow(controls.before_steps(last) if last else 0, ended):
            text, style = _described(news, full=full)
            if text and news.at:
                at = news.at.astimezone()
                if day != (day := at.date()):
                    out.print(f"{day:%A %d %B %Y}", style="bold")
                time_of_day = " " * 8 if news.kind in ("attempt", "score") else f"{at:%H:%M:%S}"
                lines = printable(text).replace("\n", "\n" + " " * 9)
                out.print(Text(f"{time_of_day} {lines}", style), soft_wrap=True)


def has_terminal() -> bool:
    """A job in the background has one too, but would be suspended if it read from it."""
    try:
        return sys.stdin.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (AttributeError, ValueError):
        return False
    except OSError:  # It is a terminal, though not this process's own.
        return True


@contextmanager
def watched(
    controls: Controls, folder: Path, link: str | None, stop: Callable[[], None], *, typing: bool
) -> Iterator[None]:
    status, after, ended = controls.status(), controls.head(), threading.Event()
    resuming = f", resuming after {counted(status.steps, 'step')}" if status.steps else ""
    say(f"Agent {controls.name!r} in {folder}{resuming}.")
    if link:
        say(f"Its live page is at {link}", "none")
    keyboard = _Keyboard(controls, stop) if typing else None

    def follow() -> None:
        with suppress(OSError):  # A closed pipe is no reason to stop the work.
            for news in controls.follow(after, ended):
                _show(news, typing=typing)
                if keyboard:
                    keyboard.note(news)

    with ExitStack() as stack:
        if keyboard:
            say(HELP)
            stack.enter_context(patch_stdout(raw=True))
            stack.enter_context(keyboard.listening())
        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        stack.callback(follower.join)
        stack.callback(ended.set)
        yield


def _show(news: News, *, typing: bool) -> None:
    text, style = _described(news)
    if news.kind == "answer":
        out.print(Text(printable(news.text.strip()), style), soft_wrap=True)
    elif news.state in (Phase.DONE, Phase.IDLE) and news.text:
        out.print(Text(printable(text), style), soft_wrap=True)
    elif news.state is Phase.ASKING:
        warn(f"Run this? [y/n]\n{news.text}")
    elif news.kind == "control" and news.text == "pause":
        say(f"{text} Any running command will finish first.")
    else:
        is_echo = news.kind == "said" and typing and not news.name
        is_the_error = news.state is Phase.FAILED and not typing  # The command fails with it.
        if text and not (is_echo or is_the_error or news.state in (Phase.WORKING, Phase.DONE)):
            say(text, style)


def _described(news: News, *, full: bool = False) -> tuple[str, str]:
    """The text, which may be empty, and its style."""
    match news.kind:
        case "step":
            shown = news.text if full else _clipped(one_line(news.text[: _WIDTH * 4]))
            return f"{news.number:>4} {shown}", "cyan"
        case "attempt" if news.text != REPORTED:
            lines = news.text.rstrip().split("\n")
            if not full and len(lines) > _RESULT_LINES:
                cause = lines[:1] if news.text.startswith("Error") else []
                lines = [*cause, "…", *lines[-_RESULT_LINES:]]
            return "\n".join(f"     {line if full else _clipped(line)}" for line in lines), "dim"
        case "score":
            return f"     Score: {news.text}", "magenta"
        case "undo":
            return f"The folder was put back to step {news.text}.", "yellow"
        case "answer":
            return f"To {news.name or 'user'}: {news.text.strip()}", "bold"
        case "said":
            return f"{news.name or 'user'}: {news.text}", "none"
        case "control":
            return f"{news.name or 'You'} asked it to {news.text}.", "dim"
        case "notice":
            return f"Note: {news.text}", "yellow"
        case "status" if news.state:
            heading = _HEADINGS.get(news.state, str(news.state).capitalize())
            style = {Phase.DONE: "green", Phase.WORKING: "dim"}.get(news.state, "yellow")
            return f"{heading}: {news.text}" if news.text else f"{heading}.", style
    return "", ""


def _clipped(text: str) -> str:
    line = printable(text[: _WIDTH + 1])
    return line if len(line) <= _WIDTH else f"{line[:_WIDTH]}…"


class _Keyboard:
    def __init__(self, controls: Controls, stop: Callable[[], None]) -> None:
        self._controls, self._stop = controls, stop
        self._steps = controls.status().steps
        self._status = News("status", 0, "", state=Phase.WORKING)
        self._ended = threading.Event()
        self._session: PromptSession[str] = PromptSession(
            style=Style.from_dict({"bottom-toolbar": "noreverse fg:ansibrightblack"}),
            bottom_toolbar=lambda: f"{self._status.state} · {counted(self._steps, 'step')}",
        )

    def note(self, news: News) -> None:
        if news.kind == "status":
            self._status = news
        elif news.kind == "step":
            self._steps = news.number or 0
        self._session.app.invalidate()

    @contextmanager
    def listening(self) -> Iterator[None]:
        thread = threading.Thread(target=self._listen, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._ended.set()
            while thread.is_alive():  # It must leave the terminal as it found it.
                if loop := self._session.app.loop:
                    with suppress(RuntimeError):
                        loop.call_soon_threadsafe(self._leave)
                thread.join(0.05)

    def _leave(self) -> None:
        app = self._session.app
        if app.future and not app.future.done():
            app.erase_when_done = True
            app.exit(result="")

    def _listen(self) -> None:
        while not self._ended.is_set():
            try:
                self._handle(self._session.prompt([("bold", "> ")], handle_sigint=False).strip())
            except (KeyboardInterrupt, EOFError):
                self._stop()
                return
            except FanfoldError as error:
                warn(f"Error: {error}")

    def _handle(self, line: str) -> None:
        controls, status = self._controls, self._status
        orders = {"/pause": controls.pause, "/resume": controls.resume, "/stop": controls.stop}
        if line in orders:
            orders[line]()
        elif line == "/status":
            show_overview(controls.overview())
        elif status.state is Phase.ASKING and line.lower() in ("y", "yes", "n", "no"):
            controls.approve(status.seq, line.lower().startswith("y"))
        elif line[:1] == "/" and line[1:].isalpha():
            say(HELP)
        elif line:
            controls.say(line)
            if status.state in (Phase.PAUSED, Phase.ASKING):
                say(f"It is {status.state}, and will hear that when it goes on.")
