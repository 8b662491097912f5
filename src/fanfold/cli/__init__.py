"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import io
import sys
from typing import Any

import click

from fanfold.cli.commands import (
    agent,
    chat,
    conversations,
    launch,
    serve,
    store,
    stream,
    transcripts,
)
from fanfold.errors import FanfoldError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A narrow locale must not end a command.
            sys.stdout.reconfigure(errors="replace")
        try:
            return super().invoke(ctx)
        except FanfoldError as error:
            from fanfold.cli.terminal import printable

            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fanfold", prog_name="fanfold")
def main() -> None:
    """Keep an LLM conversation of any length inside a small context window.

    Options follow the command's name. They can also come from a TOML settings file, and those that
    commands share from FANFOLD_* variables.
    """


for _module in (agent, chat, conversations, launch, serve, store, stream, transcripts):
    for _command in vars(_module).values():
        if isinstance(_command, click.Command):
            main.add_command(_command)
