import sys
from dataclasses import asdict

import click

from fanfold.cli.options import Options, shared


@click.command("ask")
@click.argument("name")
@click.argument("text")
@click.option("--json", "as_json", is_flag=True, help="Print the reply with its id and usage.")
@shared("window", "model")
def command(options: Options, name: str, text: str, as_json: bool) -> None:
    """Take one turn in a conversation and print the reply.

    A TEXT of - is read from standard input.
    """
    from fanfold import sizes
    from fanfold.cli import opening, talking, terminal

    if text == "-":
        given = sys.stdin.buffer.read(sizes.MESSAGE * 4 + 1)  # No character takes more.
        if len(given) > sizes.MESSAGE * 4:
            raise click.ClickException(f"a message may have {sizes.MESSAGE:,} characters")
        wide = given[:2] in (b"\xff\xfe", b"\xfe\xff")
        text = given.decode("utf-16" if wide else "utf-8-sig", "replace").removesuffix("\n")
    if not text.strip():
        raise click.ClickException("there is nothing to ask: TEXT is empty")
    with talking.talker(options) as talker, opening.created(options, name) as chat:
        reply = talker.ask(chat, text, show=not as_json)
    if reply.id == 2:  # Its name may have been mistyped.
        terminal.say(f"Started a new conversation, {name!r}.")
    if as_json:
        said = {"id": reply.id, "text": reply.text, "finish": reply.finish}
        terminal.write_json(said | {"usage": asdict(reply.usage)})
