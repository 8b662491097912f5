from pathlib import Path

import click

from fanfold.cli.options import Options, shared


@click.command("backup")
@click.argument("file")
@shared()
def command(options: Options, file: str) -> None:
    """Save the store to a new file, even while it is in use.

    The file is a SQLite store. To restore it, give it as --db, or copy it into PostgreSQL.
    """
    from fanfold.cli import opening, terminal
    from fanfold.store import copying
    from fanfold.window.library import database_of

    if "://" in file:
        raise click.UsageError("a backup is a file; `fanfold copy` takes a URL")
    path = Path(file).expanduser()
    with opening.existing_store(options) as store:
        copying.back_up(database_of(store), path)
    terminal.write(f"Saved {path.stat().st_size:,} bytes to {path}.\n")
