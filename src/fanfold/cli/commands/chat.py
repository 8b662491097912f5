import click

from fanfold.cli.options import Options, shared


@click.command("chat")
@click.argument("name", default="chat")
@shared("window", "model")
def command(options: Options, name: str) -> None:
    """Talk with a model in the terminal.

    The conversation NAME, by default "chat", is created or resumed. Type /help inside.
    """
    from fanfold.cli import opening, repl, talking

    with talking.talker(options) as talker, opening.created(options, name) as chat:
        talker.wake()
        repl.Repl(chat, talker).run()
