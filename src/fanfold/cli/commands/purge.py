import json
import sys
from typing import TYPE_CHECKING

import click

from fanfold.cli.options import Options, shared

if TYPE_CHECKING:
    from fanfold.window.purge import Purge

_MOST_LISTED = 10
_MOST_BYTES = 1 << 20


@click.command("purge")
@click.argument("secret", required=False)
@click.option("--conversation", metavar="NAME", help="Remove this conversation instead.")
@click.option("--message", type=int, metavar="ID", help="Remove only this one of its messages.")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@shared()
def command(
    options: Options,
    secret: str | None,
    conversation: str | None,
    message: int | None,
    dry_run: bool,
    yes: bool,
) -> None:
    """Remove a secret, a message or a conversation for good.

    SECRET is masked wherever it stands, in every conversation. Leave it out to keep it from your
    shell's history: it is then asked for without echo, or read from standard input.
    """
    from fanfold.cli import opening, terminal
    from fanfold.window.library import database_of
    from fanfold.window.purge import Purging

    if conversation is None and message is not None:
        raise click.UsageError("--message needs --conversation")
    if conversation is not None and secret is not None:
        raise click.UsageError("a secret goes from every conversation: leave out --conversation")
    with opening.existing_store(options) as store:
        if conversation is None and secret in (None, "-"):
            secret = _read_secret()
        database, whole = database_of(store), conversation if message is None else None
        purging = Purging(database, secret, conversation, message)
        terminal.write(_described(purging.preview, whole))
        if dry_run:
            return
        takes_something = bool(purging.preview.rows or whole)
        if takes_something and not yes:
            if not sys.stdin.isatty():
                raise click.ClickException("nothing was purged: add --yes to go ahead")
            click.confirm("This cannot be undone. Go ahead?", abort=True, err=True)
        purged = purging.run()
        if purged.rows or whole:
            kept = "Backups, exports and the model's provider keep what they had"
            if database.engine.dialect.name == "postgresql":
                kept += ", as do PostgreSQL's write-ahead log, its archives and any replicas"
            terminal.write(f"Purged. {kept}.\n")


def _read_secret() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("The secret (not shown)", hide_input=True, err=True))
    given = sys.stdin.buffer.read(_MOST_BYTES)
    try:
        return given.decode(json.detect_encoding(given))  # PowerShell writes UTF-16.
    except ValueError:
        raise click.ClickException("the secret on standard input is not UTF-8 text") from None


def _described(purge: "Purge", conversation: str | None) -> str:
    from fanfold.cli.terminal import counted

    lines = [f"The conversation {conversation} will be deleted."] if conversation else []
    if purge.rows:
        lines.append("Text will be removed from:")
    for name, ids in list(purge.messages.items())[:_MOST_LISTED]:
        listed = ", ".join(f"#{item}" for item in ids[:_MOST_LISTED])
        more = ", …" * (len(ids) > _MOST_LISTED)
        lines.append(f"  {counted(len(ids), 'message')} in {name}: {listed}{more}")
    if rest := list(purge.messages.values())[_MOST_LISTED:]:
        where = counted(len(rest), "more conversation")
        lines.append(f"  {counted(sum(map(len, rest)), 'message')} in {where}")
    lines += (f"  {table}: {count:,}" for table, count in purge.rows.items() if table != "messages")
    return "\n".join([*(lines or ["Nothing in the store holds that."]), *purge.notices, ""])
