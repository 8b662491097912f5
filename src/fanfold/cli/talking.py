"""A turn in the terminal: progress while the model loads and reads, then its reply as it comes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich import progress as bars

from fanfold import models, turns
from fanfold.cli import opening
from fanfold.cli.options import Options
from fanfold.cli.terminal import err, say, warn, write
from fanfold.conversation import Conversation
from fanfold.library import ask


class Waiting:
    """One transient line on standard error: a download's bar, or a spinner."""

    def __init__(self) -> None:
        self._display: bars.Progress | None = None
        self._task: str | None = None

    def report(self, news: models.Progress) -> None:
        if news.text != self._task or news.done is None:
            say(news.text)  # Stays on screen, and reaches logs that show no bars.
        if news.done is None:
            return
        if news.text != self._task:
            speed = (bars.TransferSpeedColumn(), bars.TimeRemainingColumn())
            self._start(bars.BarColumn(), bars.DownloadColumn(), *speed)
            self._task = news.text
        if self._display:
            self._display.update(self._display.task_ids[0], completed=news.done, total=news.total)

    def spin(self, text: str) -> None:
        self._start(bars.SpinnerColumn(), bars.TextColumn(f"[dim]{text}"), bars.TimeElapsedColumn())

    def _start(self, *columns: bars.ProgressColumn) -> None:
        self.stop()
        if err.is_terminal:
            self._display = bars.Progress(
                *columns, console=err, transient=True, redirect_stdout=False
            )
            self._display.add_task("", total=None)
            self._display.start()

    def stop(self) -> None:
        if self._display:
            self._display.stop()
        self._display = self._task = None


class Talker:
    def __init__(self, options: Options, stack: ExitStack) -> None:
        self._waiting = Waiting()
        self._cap = opening.daily_cap(options)
        self.model = opening.main_model(options, stack, self._waiting.report)
        self._summariser = opening.summariser(self.model, options, stack, self._waiting.report)

    def wake(self) -> None:
        """Fetch and load the model, or reach its server."""
        self._waiting.spin("starting the model")
        try:
            self.model.profile()
        finally:
            self._waiting.stop()

    def ask(self, chat: Conversation, text: str, *, show: bool = True) -> turns.Reply:
        started = thinking = False

        def stream(delta: models.Delta) -> None:
            nonlocal started, thinking
            if delta.thinking and not thinking and not started:
                thinking = True
                self._waiting.spin("thinking")
            if show and (piece := delta.text if started else delta.text.lstrip()):
                self._waiting.stop()
                started = True
                write(piece)

        self._waiting.spin("reading the prompt")
        try:
            reply = ask(
                chat,
                text,
                self.model,
                on_delta=stream,
                summariser=self._summariser,
                daily_cap=self._cap,
            )
        finally:
            self._waiting.stop()
            if started:
                write("\n")
        for call in reply.message.tool_calls:
            warn(f"The model called {call.name}, but no tools run here.")
        for notice in reply.notices:
            warn(f"Note: {notice}")
        return reply


@contextmanager
def talker(options: Options) -> Iterator[Talker]:
    with ExitStack() as stack:
        yield Talker(options, stack)
