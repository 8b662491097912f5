from dataclasses import asdict

import click

from fanfold.cli.options import Options, shared


@click.command("directives")
@click.argument("name")
@click.option("--remove", type=int, metavar="ID", help="Stop repeating this one.")
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
@shared()
def command(options: Options, name: str, remove: int | None, as_json: bool) -> None:
    """List a conversation's standing instructions."""
    from fanfold.cli import display, opening, terminal

    with opening.existing(options, name) as chat:
        if remove is not None:
            chat.remove_directive(remove)
        directives = chat.directives()
    if as_json:
        terminal.write_json([asdict(directive) for directive in directives])
    else:
        display.show_directives(directives)
