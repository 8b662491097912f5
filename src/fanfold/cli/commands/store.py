"""Looking after the store, and checking the setup."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fanfold.cli.completion import NAME
from fanfold.cli.options import ENCODING, Options, shared

_REPAIR = "`fanfold verify --repair` rebuilds windows and indexes from the log"
_RESTORE = "these cannot be rebuilt from the log, so restore a backup"
if TYPE_CHECKING:
    from fanfold.purge import Purge
    from fanfold.store import Database
    from fanfold.store.statistics import Statistics

_MOST_LISTED = 10
_MOST_BYTES = 1 << 20


@click.command("stats")
@click.argument("name", type=NAME, required=False)
@click.option("--json", "as_json", is_flag=True, help="Print an object per conversation and day.")
@shared()
def stats_command(options: Options, name: str | None, as_json: bool) -> None:
    """Show tokens sent and saved, cache reuse and cost.

    Totals are by conversation and by UTC day. With NAME, only that conversation counts.
    """
    from collections import defaultdict

    from fanfold.cli import display, opening, terminal
    from fanfold.store.statistics import Statistics

    with opening.existing_store(options) as store:
        found = _totals(store.database, opening.find(store, name).id if name else None)
    if as_json:
        terminal.write_json(
            [
                {"conversation": chat, "day": day, "cache_reuse": totals.cache_reuse}
                | {key: value for key, value in vars(totals).items() if key != "cache_known"}
                for chat, day, totals in found
            ]
        )
    elif not found:
        terminal.say("No model has been called yet.")
    else:
        chats: dict[str, Statistics] = defaultdict(Statistics)
        days: dict[str, Statistics] = defaultdict(Statistics)
        for chat, day, totals in found:
            chats[chat or "(no conversation)"] += totals
            days[day] += totals
        if not name:
            display.show_totals("conversation", chats)
            terminal.out.print()
        display.show_totals("day", days)


def _totals(database: "Database", only: int | None) -> "list[tuple[str | None, str, Statistics]]":
    """By day. Side calls and purged conversations have a cost, but no name."""
    from fanfold.conversation import receipts
    from fanfold.store import spending, statistics

    with database.reading() as connection:
        spent = spending.by_day(connection).items()
    found = {key: statistics.Statistics(cost=cost) for key, cost in spent if only in (None, key[0])}
    names = database.names()
    for chat in [only] if only else names:
        with database.log(chat) as log:
            days = statistics.by_day(log, lambda *reply: receipts.rebuild(*reply).prompt.tokens)
        for day, totals in days.items():
            found[chat, day] = totals + found.get((chat, day), statistics.Statistics())
    rows = [(names.get(chat), day.isoformat(), totals) for (chat, day), totals in found.items()]
    return sorted(rows, key=lambda row: (row[1], row[0] or ""))


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
@shared("window", "model")
def doctor_command(options: Options, as_json: bool) -> None:
    """Check the store, model, window, tokenizer and sandbox.

    It shows what fanfold would use with these options, and exits with 1 if any of it cannot be
    used. It contacts the model's server, but asks for no reply and changes nothing.
    """
    from fanfold.cli import doctor, terminal

    findings = []
    for finding in doctor.examine(options):
        findings.append(finding)
        if not as_json:
            terminal.write(f"{finding.part:<10} {finding.state:<8} {finding.text}\n")
    if as_json:
        terminal.write_json([finding._asdict() for finding in findings])
    if any(finding.state == "error" for finding in findings):
        sys.exit(1)


@click.command("backup")
@click.argument("file")
@shared()
def backup_command(options: Options, file: str) -> None:
    """Save the store to a new file, even while it is in use.

    The file is a SQLite store. To restore it, give it as --db, or copy it into PostgreSQL.
    """
    from fanfold.cli import opening, terminal
    from fanfold.store import backup

    if "://" in file:
        raise click.UsageError("a backup is a file; `fanfold copy` takes a URL")
    path = Path(file).expanduser()
    with opening.existing_store(options) as store:
        backup.back_up(store.database, path)
    terminal.write(f"Saved {path.stat().st_size:,} bytes to {path}.\n")


@click.command("copy")
@click.argument("target")
@shared()
def copy_command(options: Options, target: str) -> None:
    """Copy the whole store into an empty one, such as on PostgreSQL.

    TARGET is a postgresql:// URL or a file. Stop all writers first: the copy is a snapshot, and
    later messages are not added to it.
    """
    from fanfold.cli import opening, terminal
    from fanfold.library import Store
    from fanfold.store import backup

    with opening.existing_store(options) as source, Store(target) as copy:
        rows = backup.copy(source.database, copy.database)
        copied = terminal.counted(len(copy.conversations()), "conversation")
        terminal.write(f"Copied {copied}, in {rows:,} rows, to {copy.database.location}.\n")


@click.command("verify")
@click.option("--repair", is_flag=True, help="First rebuild any damaged window or index.")
@shared()
def verify_command(options: Options, repair: bool) -> None:
    """Check views, indexes and receipts against the log."""
    from fanfold.cli import opening, terminal

    with opening.existing_store(options) as store:
        for rebuilt in store.repair() if repair else ():
            terminal.write(rebuilt + "\n")
        problems, checked = store.verify(), len(store.conversations())
    for problem in problems:
        terminal.write(problem + "\n")
    if problems:
        found = terminal.counted(len(problems), "problem")
        raise click.ClickException(f"found {found}: {_RESTORE if repair else _REPAIR}")
    terminal.write(f"No problems in {terminal.counted(checked, 'conversation')}.\n")


@click.command("purge")
@click.argument("secret", required=False)
@click.option("--conversation", type=NAME, metavar="NAME", help="Remove this conversation instead.")
@click.option("--message", type=int, metavar="ID", help="Remove only this one of its messages.")
@click.option("--dry-run", is_flag=True, help="Only show what would be removed.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@ENCODING
@shared()
def purge_command(
    options: Options,
    secret: str | None,
    conversation: str | None,
    message: int | None,
    dry_run: bool,
    yes: bool,
    encoding: str | None,
) -> None:
    """Remove a secret, a message or a conversation for good.

    SECRET is masked wherever it occurs, in every conversation. Leave it out to keep it from your
    shell's history: it is then asked for without echo, or read from standard input.
    """
    from fanfold.cli import opening, terminal
    from fanfold.purge import Purging

    if conversation is None and message is not None:
        raise click.UsageError("--message needs --conversation")
    if conversation is not None and secret is not None:
        raise click.UsageError("a secret goes from every conversation: leave out --conversation")
    with opening.existing_store(options) as store:
        if conversation is None and secret in (None, "-"):
            secret = _read_secret(encoding)
        database, whole = store.database, conversation if message is None else None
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


def _read_secret(encoding: str | None) -> str:
    from fanfold.text.encoding import decode

    if sys.stdin.isatty():
        return str(click.prompt("The secret (not shown)", hide_input=True, err=True))
    return decode(sys.stdin.buffer.read(_MOST_BYTES), "standard input", encoding)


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
