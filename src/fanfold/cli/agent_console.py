"""An agent in the terminal: its news as it happens, and a line to type into meanwhile.

Answers and the final report go to standard output, and all else to standard error.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.patch_stdout import patch_stdout
from prompt_toolkit.styles import Style
from rich.text import Text

from fanfold.agent import REPORTED, Controls, News, Phase
from fanfold.cli.terminal import counted, one_line, out, printable, say, warn
from fanfold.errors import FanfoldError

HELP = "Type to talk to it. /pause, /resume, /status, /stop (or Ctrl-C)."
_WIDTH, _RESULT_LINES = 200, 3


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
    controls: Controls, folder: Path, stop: Callable[[], None], *, typing: bool
) -> Iterator[None]:
    status, after, ended = controls.status(), controls.head(), threading.Event()
    resuming = f", resuming after {counted(status.steps, 'step')}" if status.steps else ""
    say(f"Agent {controls.name!r} in {folder}{resuming}.")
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
    match news.kind:
        case "step":
            say(f"{news.number:>4} {_clipped(one_line(news.text[: _WIDTH * 4]))}", "cyan")
        case "attempt" if news.text != REPORTED:
            lines = news.text.rstrip().rsplit("\n", _RESULT_LINES)
            shown = lines if len(lines) <= _RESULT_LINES else ["…", *lines[1:]]
            say("\n".join(f"     {_clipped(line)}" for line in shown))
        case "answer":
            out.print(Text(printable(news.text.strip()), "bold"), soft_wrap=True)
        case "said" if news.name or not typing:
            say(f"{news.name or 'user'}: {news.text}", "none")
        case "control" if news.text == "pause":
            say(f"{news.name or 'You'} asked it to pause. Any running command will finish first.")
        case "control":
            say(f"{news.name or 'You'} asked it to {news.text}.")
        case "notice":
            warn(f"Note: {news.text}")
        case "status":
            _show_state(news, typing=typing)


def _show_state(news: News, *, typing: bool) -> None:
    heading = f"{str(news.state).capitalize()}{': ' if news.text else '.'}{news.text}"
    match news.state:
        case Phase.DONE | Phase.IDLE if news.text:
            out.print(Text(printable(heading), "green"), soft_wrap=True)
        case Phase.ASKING:
            warn(f"Run this without a sandbox? [y/n]\n{news.text}")
        case Phase.WAITING:
            warn(f"Waiting for the model's server: {news.text}")
        case Phase.LIMITED | Phase.REPEATING:
            warn(f"Halted: {news.text}")
        case Phase.FAILED if not typing:
            pass  # The command fails with it.
        case Phase.STUCK | Phase.PAUSED | Phase.STOPPED | Phase.FAILED:
            warn(heading)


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
            now = controls.status()
            say(f"{now.state} after {counted(now.steps, 'step')}. {now.reason}\nGoal: {now.goal}")
        elif status.state is Phase.ASKING and line.lower() in ("y", "yes", "n", "no"):
            controls.approve(status.seq, line.lower().startswith("y"))
        elif line[:1] == "/" and line[1:].isalpha():
            say(HELP)
        elif line:
            controls.say(line)
            if status.state in (Phase.PAUSED, Phase.ASKING):
                say(f"It is {status.state}, and will hear that when it goes on.")
