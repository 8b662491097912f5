"""Talking with a model in the terminal."""

import sys
from dataclasses import asdict

import click

from fanfold.cli.completion import NAME
from fanfold.cli.options import ENCODING, Options, shared


@click.command("chat")
@click.argument("name", type=NAME, default="chat")
@shared("window", "model")
def chat_command(options: Options, name: str) -> None:
    """Talk with a model in the terminal.

    The conversation NAME, by default "chat", is created or resumed. Type /help inside.
    """
    from fanfold.cli import opening, repl, talking

    with talking.talker(options) as talker, opening.created(options, name) as chat:
        talker.wake()
        repl.Repl(chat, talker).run()


@click.command("ask")
@click.argument("name", type=NAME)
@click.argument("text")
@click.option("--json", "as_json", is_flag=True, help="Print the reply with its id and usage.")
@ENCODING
@shared("window", "model")
def ask_command(
    options: Options, name: str, text: str, as_json: bool, encoding: str | None
) -> None:
    """Take one turn in a conversation and print the reply.

    A TEXT of - is read from standard input.
    """
    from fanfold import limits
    from fanfold.cli import opening, talking, terminal
    from fanfold.text.encoding import decode

    if text == "-":
        given = sys.stdin.buffer.read(limits.MESSAGE * 4 + 1)  # No character takes more.
        if len(given) > limits.MESSAGE * 4:
            raise click.ClickException(f"a message may have {limits.MESSAGE:,} characters")
        text = decode(given, "standard input", encoding).removesuffix("\n")
    if not text.strip():
        raise click.ClickException("there is nothing to ask: TEXT is empty")
    with talking.talker(options) as talker, opening.created(options, name) as chat:
        reply = talker.ask(chat, text, show=not as_json)
    if reply.id == 2:  # Its name may have been mistyped.
        terminal.say(f"Started a new conversation, {name!r}.")
    if as_json:
        said = {"id": reply.id, "text": reply.text, "finish": reply.finish}
        terminal.write_json(said | {"usage": asdict(reply.usage)})
