from dataclasses import asdict

import click

from fanfold.cli.options import Options, shared


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
@shared()
def command(options: Options, as_json: bool) -> None:
    """List the conversations in the store."""
    from rich.table import Column, Table

    from fanfold.cli import opening, terminal

    found = []
    if opening.store_exists(options):
        with opening.existing_store(options) as store:
            found = [chat.status() for chat in store.conversations()]
    if as_json:
        terminal.write_json([asdict(s) | {"updated": s.updated.isoformat()} for s in found])
    elif not found:
        terminal.say("No conversations yet. Start one with `fanfold chat` or `fanfold import`.")
    else:
        numbers = (Column(t, justify="right") for t in ("messages", "folds", "tokens", "budget"))
        name = Column("name", overflow="fold")
        table = Table(name, *numbers, "layout", "updated", box=None, pad_edge=False)
        for s in found:
            sizes = (f"{size:,}" for size in (s.messages, s.folds, s.tokens, s.budget))
            table.add_row(s.name, *sizes, s.layout, f"{s.updated.astimezone():%Y-%m-%d %H:%M}")
        terminal.out.print(table)
