import click

from fanfold.cli.options import Options, shared


@click.command("copy")
@click.argument("target")
@shared()
def command(options: Options, target: str) -> None:
    """Copy the whole store into an empty one, such as on PostgreSQL.

    TARGET is a postgresql:// URL or a file. Stop whatever writes to the store first: the copy is
    as of one moment, and gets nothing that is said later.
    """
    from fanfold.cli import opening, terminal
    from fanfold.store import copying
    from fanfold.window.library import Store, database_of

    with opening.existing_store(options) as source, Store(target) as copy:
        rows = copying.copy(database_of(source), database_of(copy))
        copied = terminal.counted(len(copy.conversations()), "conversation")
        terminal.write(f"Copied {copied}, in {rows:,} rows, to {database_of(copy).location}.\n")
