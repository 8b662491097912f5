import click

from fanfold.cli.options import Options, shared


@click.command("read")
@click.argument("name")
@click.argument("message_id", metavar="ID", type=int)
@click.option("--page", type=click.IntRange(min=1), default=1, metavar="N", help="[default: 1]")
@shared()
def command(options: Options, name: str, message_id: int, page: int) -> None:
    """Show one message in full, a page at a time."""
    from fanfold.cli import display, opening

    with opening.existing(options, name) as chat:
        display.show_page(chat.read(message_id, page))
