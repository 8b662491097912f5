"""Writing to the terminal. Logged text is shown as text, never obeyed as escape codes."""

import json
import re
import sys
from typing import Any

from rich.console import Console
from rich.text import Text

out = Console(highlight=False, markup=False, emoji=False)
err = Console(highlight=False, markup=False, emoji=False, stderr=True)

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def write(text: str) -> None:
    """To standard output as it is, or made safe if that is a terminal."""
    sys.stdout.flush()
    safe = printable(text) if out.is_terminal else text
    sys.stdout.buffer.write(safe.encode("utf-8", "replace"))
    sys.stdout.buffer.flush()


def write_json(value: Any) -> None:
    write(json.dumps(value, indent=2) + "\n")


def say(text: str, style: str = "dim") -> None:
    """A remark for the person, on standard error so that pipes get only the result."""
    err.print(Text(printable(text), style), soft_wrap=True)


def warn(text: str) -> None:
    say(text, "yellow")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def gauge(tokens: int, budget: int, width: int = 20) -> str:
    bar = ("█" * round(tokens / budget * width)).ljust(width, "░")
    return f"{bar} {tokens:,} of {budget:,} tokens ({tokens / budget:.0%})"
