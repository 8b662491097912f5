"""The server: rooms, the proxy and the console."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from fanfold.cli.options import Options, shared
from fanfold.limits import REQUEST, RoomLimits

Command = Callable[..., None]


def _option(name: str, help: str, **details: Any) -> Callable[[Command], Command]:
    variable = "FANFOLD_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, help=help, envvar=variable, show_default=True, **details)


def _limits(command: Command) -> Command:
    for limit in reversed(fields(RoomLimits)):
        whole, about = limit.type is not float, limit.metadata
        command = _option(
            f"--{limit.name.replace('_', '-')}",
            about["help"],
            default=limit.default,
            type=click.INT if whole else click.FLOAT,
            metavar="N" if whole else "X",
        )(command)
    return command


@click.command("serve")
@_option("--host", "The address to listen on.", default="127.0.0.1", metavar="ADDRESS")
@_option("--port", "The port. 0 picks a free one.", default=8000, type=click.INT, metavar="N")
@_option("--allow-host", "A public host name of this server.", multiple=True, metavar="NAME")
@_option("--trust-proxy", "Trust X-Forwarded-For from this reverse proxy.", metavar="ADDRESS")
@_option("--token", "The operator's token. [default: generated once, and kept in the store]")
@_option("--room", "Another public room, besides the lobby.", multiple=True, metavar="NAME")
@_option("--publish", "Make an existing conversation a public room.", multiple=True, metavar="NAME")
@_option("--bot-name", "The model's name in rooms, as in @bot.", default="bot", metavar="NAME")
@_option(
    "--judge",
    "What decides on replies without a mention: builtin, jev, jev:MODEL, model, a SPEC, or none.",
    default="builtin",
)
@_option(
    "--judge-url", "The judge's server. [default: --base-url, if of the same kind]", metavar="URL"
)
@_option(
    "--log-format",
    "json logs every request, commit and call, without any message text.",
    default="text",
    type=click.Choice(["text", "json"]),
)
@_option(
    "--max-request-mb",
    "The largest request to the proxy, in megabytes.",
    default=REQUEST // 10**6,
    type=click.IntRange(min=1),
    metavar="N",
)
@_limits
@shared("window", "model")
def serve_command(options: Options, **values: Any) -> None:
    """Serve the chat room, the proxy and the console."""
    from fanfold.cli import serve_run

    limits = RoomLimits(**{limit.name: values.pop(limit.name) for limit in fields(RoomLimits)})
    serve_run.serve(options, limits, **values)
