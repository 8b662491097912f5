import click

from fanfold.cli.options import Options, shared


@click.command("export")
@click.argument("name")
@shared()
def command(options: Options, name: str) -> None:
    """Print a conversation, one OpenAI-shaped message a line."""
    from fanfold import transcripts
    from fanfold.cli import opening, terminal

    with opening.existing(options, name) as chat:
        for message in chat:
            terminal.write(transcripts.dumps(message) + "\n")
