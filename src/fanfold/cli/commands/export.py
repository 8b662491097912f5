import click

from fanfold.cli.options import Options, shared


@click.command("export")
@click.argument("name")
@click.option("--mask", is_flag=True, help="Hide whatever looks like a key or a password.")
@shared()
def command(options: Options, name: str, mask: bool) -> None:
    """Print a conversation, one OpenAI-shaped message a line."""
    from fanfold import transcripts
    from fanfold.cli import opening, terminal

    with opening.existing(options, name) as chat:
        for message in chat:
            terminal.write(
                transcripts.dumps(transcripts.masked(message) if mask else message) + "\n"
            )
