import click

from fanfold.cli.options import Options, shared


@click.command("changes")
@click.argument("name")
@click.option("--since", metavar="STEP", help="Only what changed after this step.")
@click.option("--diff", is_flag=True, help="Show the net change as a unified diff.")
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
@shared()
def command(options: Options, name: str, since: str | None, diff: bool, as_json: bool) -> None:
    """List what each of an agent's steps changed in its folder."""
    from contextlib import closing

    from fanfold.agent.checkpoints import Point
    from fanfold.agent.undoing import checkpoints_of
    from fanfold.cli import differences, opening

    if diff and as_json:
        raise click.UsageError("--diff and --json cannot be used together")
    point = None if since is None else Point.parse(since)
    with opening.existing(options, name) as chat, closing(checkpoints_of(chat)) as checkpoints:
        if diff:
            differences.show_diff(checkpoints, point or Point(0))
        else:
            differences.show_history(checkpoints.history(point), as_json=as_json)
