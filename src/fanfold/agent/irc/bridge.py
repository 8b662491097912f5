"""Between a channel and an agent. Only what an owner says to it, in the channel, reaches the log.

So nobody else's words can become an instruction, and nothing private can be repeated in public.
"""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from fanfold.agent import record
from fanfold.agent.controls import Controls, News, Phase
from fanfold.agent.irc.client import Client
from fanfold.agent.irc.session import Heard
from fanfold.agent.irc.settings import IrcSettings
from fanfold.errors import FanfoldError

MOST_EXCHANGES = 30
MOST_WITH_A_BOT = 4
_RUN_ENDS_AFTER = 600
_REFUSE_EVERY = 60
_LONGEST_NOTICE = 300
_LONGEST_APPROVABLE = 900
_FROM_IRC = " on IRC"
_ORDER = re.compile(r"(status|pause|resume|stop|help)[.!?]?|(approve|deny) (\d{1,10})")
_PUBLIC = ("State", "Steps", "Goal", "Plan", "Changed", "Check", "Score", "Failures", "Spent")
_HELP = "Say status, pause, resume or stop. Anything else, said in the channel, goes to the model."


@dataclass
class _Run:
    """Exchanges with one speaker, with no long silence and nobody else between them."""

    last: float
    exchanges: int = 0
    answered: bool = True


class Bridge:
    def __init__(self, settings: IrcSettings, controls: Controls, gone: Callable[[], None]) -> None:
        """`gone` is called if it has to give up on the server, as after a ban."""
        self._controls, self._timing, self._gone = controls, settings.timing, gone
        self._client = Client(settings, self._hear, self._report)
        self._runs: dict[str, _Run] = {}
        self._refused = self._progressed = -float("inf")
        self._reported = ""
        self._done = threading.Event()
        self._relay = threading.Thread(target=self._follow, args=[controls.head()], daemon=True)

    def __enter__(self) -> Self:
        self._client.start()
        if not self._client.settings.owners:
            self._report("IRC: it will obey nobody there, as no --irc-owner is named")
        self._relay.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._relay.join()
        self._client.close()

    def _hear(self, heard: Heard) -> None:
        def reply(text: str) -> None:
            self._client.notice(text, heard.nick if heard.private else None)

        try:
            if not heard.owner:
                if not heard.bot and time.monotonic() > self._refused + _REFUSE_EVERY:
                    self._refused = time.monotonic()
                    reply(f"{heard.nick}: I take instructions only from my owners.")
            elif order := _ORDER.fullmatch(heard.text.lower()):
                reply(self._obey(order[1] or order[2], int(order[3] or 0), heard.nick + _FROM_IRC))
            elif heard.private:
                reply(_HELP)
            elif (left := self._exchanges_left(heard)) > 0:
                self._controls.say(heard.text, heard.nick + _FROM_IRC)
                if self._controls.status().state is Phase.PAUSED:
                    reply("Paused. I will read that when you say resume.")
            elif left == 0:
                reply(f"{heard.nick}: that is enough in a row. Wait ten minutes, please.")
        except FanfoldError as error:
            reply(f"{heard.nick}: {error}")

    def _obey(self, order: str, asked: int, name: str) -> str:
        """What to reply. An order that changes the state is answered by the news of it."""
        if order == "help":
            return _HELP
        if order == "status":
            rows = self._controls.overview().rows()
            return "\n".join(f"{name}: {_brief(text)}" for name, text in rows if name in _PUBLIC)
        if order in ("approve", "deny"):
            self._controls.approve(asked, order == "approve", name)
        else:
            getattr(self._controls, order)(name)
        return ""

    def _exchanges_left(self, heard: Heard) -> int:
        """Negative once the speaker has been told. A bot need not say that it is one."""
        now = time.monotonic()
        run = self._runs.get(heard.nick)
        if not run or now > run.last + _RUN_ENDS_AFTER:
            run = _Run(now)
            if not heard.bot:  # A person has joined in.
                self._runs.clear()
            self._runs[heard.nick] = run
        most = MOST_WITH_A_BOT if heard.bot else MOST_EXCHANGES
        run.exchanges += run.answered or run.exchanges > most
        run.answered = False
        if run.exchanges <= most:
            run.last = now
        return most + 1 - run.exchanges

    def _follow(self, after: int) -> None:
        for news in self._controls.follow(
            after, self._done, ("status", "notice", "step", "answer")
        ):
            self._tell(news)

    def _tell(self, news: News) -> None:
        if news.kind == "answer" and news.name.endswith(_FROM_IRC):
            nick = news.name.removesuffix(_FROM_IRC)
            if run := self._runs.get(nick):
                run.answered = True
            self._client.say(f"{nick}: {news.text.strip()}")
        elif news.kind == "notice" and not news.text.startswith("IRC: "):
            self._client.notice(_brief(news.text))
        elif news.state is Phase.ASKING:
            self._client.notice(_question(news))
        elif news.state:
            reason = record.brief_report(news.text, _LONGEST_NOTICE)
            self._client.notice(f"{str(news.state).capitalize()}: {reason}".removesuffix(": "))
        elif news.kind == "step" and time.monotonic() > self._progressed + self._timing.progress:
            self._progressed = time.monotonic()
            self._client.notice(_brief(f"Step {news.number}: {news.text}", 120))

    def _report(self, text: str) -> None:
        """Once for each kind of trouble, or a server that is away for days would fill the log."""
        kind = text.partition("; trying again")[0]
        if kind != self._reported:
            self._reported = kind
            with suppress(FanfoldError):
                self._controls.notify(text)
        if self._client.failure:
            self._gone()


def _question(asking: News) -> str:
    command = repr(asking.text)  # So that nothing in it is hidden.
    if len(command.encode()) > _LONGEST_APPROVABLE:
        return f"A command too long to show needs approval: see the page, or say deny {asking.seq}"
    return f"Run this? Say approve {asking.seq} or deny {asking.seq}: {command}"


def _brief(text: str, most: int = _LONGEST_NOTICE) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[:most]}…"
