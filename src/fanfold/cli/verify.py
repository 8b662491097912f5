import click

from fanfold.cli.options import Options, shared


@click.command("verify")
@shared()
def command(options: Options) -> None:
    """Check views, indexes and receipts against the log."""
    from fanfold.cli import opening, terminal

    with opening.existing_store(options) as store:
        problems, checked = store.verify(), len(store.conversations())
    for problem in problems:
        terminal.write(problem + "\n")
    if problems:
        raise click.ClickException(f"found {terminal.counted(len(problems), 'problem')}")
    terminal.write(f"No problems in {terminal.counted(checked, 'conversation')}.\n")
