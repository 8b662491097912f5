"""One connection to a server, from registration until it is lost. It never joins unauthenticated.

pydle carries and parses the lines. Its client is not used: that one ends negotiation at the first
line of a long list of capabilities, and registers all the same when SASL fails.
"""

import asyncio
import base64
import re
import ssl
import string
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydle.connection import Connection
from pydle.features.ircv3.tags import TaggedMessage
from pydle.protocol import ProtocolViolation

from fanfold.agent.irc.lines import plain
from fanfold.agent.irc.settings import IrcSettings, is_mask

_WANTED = ("account-tag", "batch", "message-tags")
_SASL_PIECE = 400
_MOST_NICKS = 20
_TAKEN = (433, 436, 437)
_REFUSALS = {
    **dict.fromkeys((902, 904, 905, 906), "the account or its password was refused"),
    **dict.fromkeys((403, 473, 476, 477, 479, 489), "the channel cannot be joined"),
    432: "the nickname was refused",
    464: "the server's password is wrong",
    465: "banned from the server",
    470: "sent to another channel",
    474: "banned from the channel",
    475: "the channel's key is wrong",
}
_FOLDED = {"ascii": ("", ""), "rfc1459": ("[]\\~", "{}|^"), "strict-rfc1459": ("[]\\", "{}|")}


class Lost(Exception):
    """Trying again may help."""


class Unfit(Lost):
    """A mistake in the settings, unless they have worked before."""


class Denied(Exception):
    """Trying again would only annoy the server."""


@dataclass(frozen=True)
class Heard:
    nick: str
    text: str
    """Without the nickname that addressed it."""
    private: bool
    owner: bool
    bot: bool


class Session:
    def __init__(self, settings: IrcSettings) -> None:
        self.settings, self.nick = settings, settings.nick
        self._connection = Connection(settings.host, settings.port, settings.tls, tls_verify=True)
        self._capabilities: set[str] = set()
        self._features: dict[str, str] = {}
        self._joined = False

    async def open(self) -> None:
        """Connect, register and join."""
        try:
            await self._connection.connect()
        except ssl.SSLCertVerificationError as error:
            raise Unfit(f"its certificate is not trusted: {error.verify_message}") from None
        except ssl.SSLError as error:
            raise Unfit(f"it does not speak TLS on this port ({error.reason})") from None
        async with asyncio.timeout(self.settings.timing.silence):
            await self._register()
            self._check_owners()
            if bot := self._features.get("BOT"):
                await self.send("MODE", self.nick, f"+{bot[0]}")
            await self.send("JOIN", *filter(None, [self.settings.channel, self.settings.key]))
            while not self._joined:
                if (line := await self._next()).command in (405, 437, 471):
                    raise Lost(_words(line))
                self._joined = line.command == "JOIN" and self._is_me(line.source)

    async def close(self) -> None:
        if writer := self._connection.writer:
            with suppress(OSError):
                async with asyncio.timeout(1):
                    await self.send("QUIT", "Leaving")
                    while await self._connection.recv():  # Closing first could lose our last lines.
                        pass
            writer.transport.abort()

    async def send(self, command: str, *parameters: str) -> None:
        line = TaggedMessage(command=command, params=parameters).construct()
        # Not pydle's own `send`, whose `wait_for` can swallow a cancellation on Python 3.11.
        self._connection.writer.write(line.encode())
        async with asyncio.timeout(self._connection.SEND_TIMEOUT):
            await self._connection.writer.drain()

    async def listen(self) -> AsyncIterator[Heard]:
        """What is said to us: in private, or in the channel after our nickname."""
        while True:
            line = await self._next()
            if line.command == "KICK" and self._is_me("".join(line.params[1:2])):
                raise Lost(f"kicked from {self.settings.channel}: {_words(line)}")
            # A batch replays history, and an old instruction must not be followed again.
            is_speech = line.command == "PRIVMSG" and len(line.params) == 2
            if is_speech and "batch" not in line.tags and (heard := self._heard(line)):
                yield heard

    async def _register(self) -> None:
        settings, offered, tries, authenticated = self.settings, set(), 1, False
        await self.send("CAP", "LS", "302")
        if settings.password and not settings.account:
            await self.send("PASS", settings.password)
        await self.send("NICK", self.nick)
        await self.send("USER", "fanfold", "0", "*", "fanfold agent")
        while (line := await self._next()).command not in (376, 422):  # The end of the welcome.
            match line.command, line.params:
                case "CAP", [_, "LS", *more, names]:
                    offered |= {name.partition("=")[0] for name in names.split()}
                    if not more:
                        wanted = offered & {*_WANTED, *["sasl"] * bool(settings.account)}
                        await self.send("CAP", *(["REQ", " ".join(wanted)] if wanted else ["END"]))
                case "CAP", [_, "ACK" | "NAK" as answer, names]:
                    self._capabilities = set(names.split()) if answer == "ACK" else set()
                    sasl = "sasl" in self._capabilities
                    await self.send(*(("AUTHENTICATE", "PLAIN") if sasl else ("CAP", "END")))
                case "AUTHENTICATE", ["+"] if "sasl" in self._capabilities:
                    secret = base64.b64encode(f"\0{settings.account}\0{settings.password}".encode())
                    for start in range(0, len(secret) + 1, _SASL_PIECE):
                        piece = secret[start : start + _SASL_PIECE].decode()
                        await self.send("AUTHENTICATE", piece or "+")
                case 903, _:
                    authenticated = True
                    await self.send("CAP", "END")
                case 1, [nick, *_]:
                    self.nick = nick
                case 5, [_, *features, _]:
                    self._features |= dict(feature.partition("=")[::2] for feature in features)
                case command, _ if command in _TAKEN:
                    if (tries := tries + 1) > _MOST_NICKS:
                        raise Lost("every nickname that was tried is taken")
                    # Every server allows nine characters.
                    room = max(9, len(settings.nick)) - len(str(tries))
                    await self.send("NICK", f"{settings.nick[:room]}{tries}")
        if settings.account and not authenticated:
            raise Unfit("it does not offer SASL, so the account cannot be used")

    def _check_owners(self) -> None:
        if self.settings.owners and not self._owners():
            raise Unfit(
                "it has accounts, so name each owner by account and not by mask"
                if "account-tag" in self._capabilities
                else "it does not tell accounts, so name each owner by a mask, as in ann!*@host"
            )

    async def _next(self) -> Any:
        """The next line, once the server's own business is dealt with."""
        while True:
            try:
                line = TaggedMessage.parse(await self._receive())
            except (ProtocolViolation, ValueError):
                continue
            if line.command == "PING":
                await self.send("PONG", plain(line.params[-1])[:400] if line.params else "")
            elif line.command == "NICK" and line.params and self._is_me(line.source):
                self.nick = line.params[0]
            elif line.command == "ERROR":
                denied = re.search("password|banned|[gkz]-?lined", _words(line), re.IGNORECASE)
                raise (Denied if denied and not self._joined else Lost)(_words(line))
            elif line.command in _REFUSALS and not self._joined:
                raise Denied(f"{_REFUSALS[line.command]} ({_words(line)})")
            else:
                return line
            if line.command == "PING":
                await self._reclaim_nick()

    async def _receive(self) -> bytes:
        for _ in range(2):
            with suppress(TimeoutError):
                async with asyncio.timeout(self.settings.timing.silence):
                    data: bytes = await self._connection.recv()
                if not data.endswith(b"\n"):
                    raise Lost("the server closed the connection")
                return data
            await self.send("PING", "fanfold")
            await self._reclaim_nick()
        raise Lost("the server stopped answering")

    async def _reclaim_nick(self) -> None:
        """It is often our own lost connection that held it."""
        if self._joined and self.nick != self.settings.nick:
            await self.send("NICK", self.settings.nick)

    def _heard(self, line: Any) -> Heard | None:
        (target, text), nick = line.params, (line.source or "").partition("!")[0]
        if text.startswith("\x01") or not nick or self._is_me(nick):
            return None
        text, private = plain(text).strip(), self._is_me(target)
        call = re.fullmatch(r"(?:@([^\s:,]+)[:,]?|([^\s:,]+) ?[:,])\s*(.*)", text)
        if call and self._is_me(call[1] or call[2]):
            text = call[3]
        elif not private:
            return None
        if not text or not (private or self._fold(target) == self._fold(self.settings.channel)):
            return None
        identity = line.tags.get("account") if "account-tag" in self._capabilities else line.source
        owner = isinstance(identity, str) and self._matches(identity, self._owners())
        bot = "bot" in line.tags or self._matches(nick, list(self.settings.bots))
        return Heard(plain(nick), text, private, owner, bot)

    def _owners(self) -> list[str]:
        accounts = "account-tag" in self._capabilities
        return [owner for owner in self.settings.owners if is_mask(owner) != accounts]

    def _matches(self, name: str, masks: list[str]) -> bool:
        patterns = (re.escape(self._fold(mask)) for mask in masks)
        return any(
            re.fullmatch(pattern.replace(r"\*", ".*").replace(r"\?", "."), self._fold(name))
            for pattern in patterns
        )

    def _is_me(self, source: str | None) -> bool:
        return self._fold((source or "").partition("!")[0]) == self._fold(self.nick)

    def _fold(self, name: str) -> str:
        """Not `lower`, by which a name with a Kelvin sign would equal an owner's with a K."""
        upper, lower = _FOLDED.get(self._features.get("CASEMAPPING", "rfc1459"), ("", ""))
        return name.translate(
            str.maketrans(string.ascii_uppercase + upper, string.ascii_lowercase + lower)
        )


def _words(line: Any) -> str:
    return plain(line.params[-1]) if line.params else str(line.command)
