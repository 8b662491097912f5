"""The options that say what an agent can reach, and who can reach it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import click

Command = Callable[..., None]


def _option(help: str, **details: Any) -> Any:
    return field(metadata={"help": help, **details})


@dataclass(frozen=True)
class Permissions:
    network: bool = _option("Let commands use the network.", is_flag=True, default=False)
    mount: tuple[Path, ...] = _option(
        "Let commands read this path, and not write it.",
        multiple=True,
        type=click.Path(path_type=Path),
    )
    hide: tuple[Path, ...] = _option(
        "Hide this path, such as .env. Remembered.", multiple=True, type=click.Path(path_type=Path)
    )
    pass_env: tuple[str, ...] = _option(
        "Pass this environment variable to commands.", multiple=True, metavar="NAME"
    )
    command_seconds: float = _option(
        "Timeout for a command or an MCP call. [default: 120]",
        type=click.FloatRange(min=0, min_open=True),
        default=120,
        metavar="N",
    )
    sandbox: bool = _option(
        "Run commands under bubblewrap. [default: if it works]", is_flag=True, default=True
    )
    ask: bool | None = _option(
        "Ask before each command, even in the sandbox. Remembered.", is_flag=True, default=None
    )
    checkpoints: bool = _option(
        "Record each step's changes, for `undo`. [default: on]", is_flag=True, default=True
    )
    mcp: tuple[str, ...] = _option(
        "Start this MCP server, outside the sandbox, and offer its tools.",
        multiple=True,
        metavar="SERVER[:TOOL,...]",
    )
    mcp_config: str | None = _option(
        "A JSON file with `mcpServers`. [default: mcp.json in your settings folder]",
        metavar="FILE",
    )
    page: bool = _option(
        "Serve its live page on loopback. [default: on]", is_flag=True, default=True
    )
    page_port: int = _option(
        "The page's port. [default: any free one]",
        type=click.IntRange(0, 65535),
        default=0,
        metavar="N",
    )
    irc: str | None = _option("Join ircs://HOST[:PORT]/#CHANNEL.", metavar="URL")
    irc_owner: tuple[str, ...] = _option(
        "Obey this account, or nick!user@host if there are no accounts.",
        multiple=True,
        metavar="WHO",
    )
    irc_nick: str = _option("Its nickname. [default: fanfold]", default="fanfold", metavar="NICK")
    irc_account: str | None = _option("Log in, with FANFOLD_IRC_PASSWORD.", metavar="NAME")
    irc_bot: tuple[str, ...] = _option(
        "Treat this nickname as a bot.", multiple=True, metavar="NICK"
    )

    @classmethod
    def take(cls, values: dict[str, Any]) -> "Permissions":
        return cls(**{option.name: values.pop(option.name) for option in fields(cls)})


def options(command: Command) -> Command:
    for option in reversed(fields(Permissions)):
        name = option.name.replace("_", "-")
        command = click.option(
            f"--{name}/--no-{name}" if option.metadata.get("is_flag") else f"--{name}",
            envvar=f"FANFOLD_{option.name.upper()}",
            **option.metadata,
        )(command)
    return command
