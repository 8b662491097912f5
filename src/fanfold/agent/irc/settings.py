"""Where to connect, and as whom. Nothing that passes these checks can break out of its line."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote

from fanfold.errors import InvalidInput

LONGEST_NICK = 30
_URL = re.compile(
    r"(?P<scheme>ircs?)://(?P<host>[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[\da-f:.]+\])"
    r"(?::(?P<port>\d{1,5}))?/(?P<channel>[^?]+)(?:\?key=(?P<key>.+))?",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\s,:\x00-\x1f\ud800-\udfff][^\s,\x00-\x1f\ud800-\udfff]{0,63}")
_NICK = re.compile(rf"(?![\d-])[\w\[\]\\`^{{|}}-]{{1,{LONGEST_NICK}}}", re.ASCII)
_MASK = re.compile(r"[^\s!@]+![^\s!@]+@([^\s!@]+)")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    burst: int = 4
    """How many lines may go at once."""
    between_lines: float = 2
    first_retry: float = 2
    longest_retry: float = 300
    silence: float = 90
    """The server is pinged after this long, and given up after as long again."""
    progress: float = 300


@dataclass(frozen=True)
class IrcSettings:
    host: str
    port: int
    tls: bool
    channel: str
    key: str = field(default="", repr=False)
    nick: str = "fanfold"
    owners: tuple[str, ...] = ()
    """Accounts, or masks such as ann!*@host."""
    bots: tuple[str, ...] = ()
    account: str = ""
    password: str = field(default="", repr=False)
    """The account's, for SASL. With no account, the server's."""
    timing: Timing = Timing()

    @classmethod
    def at(cls, url: str) -> Self:
        if not (match := _URL.fullmatch(url)):
            raise InvalidInput("an IRC address must be ircs://HOST[:PORT]/#CHANNEL[?key=KEY]")
        tls, channel = match["scheme"].lower() == "ircs", unquote(match["channel"])
        return cls(
            match["host"].strip("[]"),
            int(match["port"] or (6697 if tls else 6667)),
            tls,
            channel if channel[0] in "#&" else f"#{channel}",
            unquote(match["key"] or ""),
        )

    def __post_init__(self) -> None:
        if not 0 < self.port < 65536:
            raise InvalidInput(f"{self.port} is not a port")
        if not _WORD.fullmatch(self.channel) or (self.key and not _WORD.fullmatch(self.key)):
            raise InvalidInput("an IRC channel and its key must each be one word, with no comma")
        if not _NICK.fullmatch(self.nick):
            raise InvalidInput(f"{self.nick!r} cannot be an IRC nickname")
        for owner in filter(is_mask, self.owners):
            mask = _MASK.fullmatch(owner)
            if not mask or not mask[1].strip("*?."):
                raise InvalidInput(
                    f"the owner {owner!r} must be an account, or a mask that names a host, such as "
                    "ann!*@example.org: anyone can take a nickname"
                )
        if self.account and not self.password:
            raise InvalidInput("an IRC account needs its password, in FANFOLD_IRC_PASSWORD")
        if not (self.password + self.account).isprintable() or len(self.password.encode()) > 400:
            raise InvalidInput("the IRC account and password must each be one short line")
        if self.password and not self.tls and not _LOOPBACK.fullmatch(self.host):
            raise InvalidInput("a password is sent only over TLS: use ircs://")


def is_mask(owner: str) -> bool:
    return any(mark in owner for mark in "!@*?")
