import click

from fanfold.cli.options import Options, shared


@click.command("undo")
@click.argument("name")
@click.option("--to", metavar="STEP", required=True, help="0 is before the first step.")
@shared()
def command(options: Options, name: str, to: str) -> None:
    """Put an agent's folder back as it was after a step. This too can be undone."""
    from fanfold.agent import undoing
    from fanfold.agent.checkpoints import Point
    from fanfold.cli import differences, opening

    with opening.existing(options, name) as chat:
        differences.show_undone(undoing.undo(chat, Point.parse(to)))
