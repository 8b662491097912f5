import click

from fanfold.cli.options import Options, shared

_REPAIR = "`fanfold verify --repair` rebuilds windows and indexes from the log"
_RESTORE = "these cannot be rebuilt from the log, so restore a backup"


@click.command("verify")
@click.option("--repair", is_flag=True, help="First rebuild any damaged window or index.")
@shared()
def command(options: Options, repair: bool) -> None:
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
