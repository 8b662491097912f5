"""Importing and exporting."""

import click

from fanfold.cli.completion import NAME
from fanfold.cli.options import ENCODING, Options, shared


@click.command("import")
@click.argument("file")
@click.option(
    "--into", "name", type=NAME, required=True, metavar="NAME", help="The conversation to add to."
)
@click.option("--format", "format_", metavar="FORMAT", help="[default: detected from the content]")
@click.option("--pick", metavar="N|TITLE", help="Import only this one of its conversations.")
@ENCODING
@shared("window")
def import_command(
    options: Options,
    file: str,
    name: str,
    format_: str | None,
    pick: str | None,
    encoding: str | None,
) -> None:
    """Add a transcript's messages to a conversation.

    FILE is an export from ChatGPT, Claude.ai or Open WebUI (its zip or folder will do), a Claude
    Code, Cline, Codex, OpenCode or Pi session, OpenAI messages or an IRC log; - is standard
    input. Messages that the conversation already has are skipped.
    """
    from rich import progress

    from fanfold import transcripts
    from fanfold.cli import opening, terminal

    damaged = foreign = 0

    def report(problem: transcripts.Problem) -> None:
        nonlocal damaged, foreign
        damaged, foreign = damaged + problem.is_damage, foreign + (not problem.is_damage)
        terminal.warn(f"{file}: {problem}")

    bar = progress.Progress(
        console=terminal.err, transient=True, disable=not terminal.err.is_terminal
    )
    task = bar.add_task("Importing", total=None)
    transcript = transcripts.read(
        file,
        format=format_,
        pick=pick,
        encoding=encoding,
        on_problem=report,
        on_progress=lambda done, total: bar.update(task, completed=done, total=total),
    )
    with opening.created(options, name) as chat, bar:
        added, skipped = transcripts.add(chat, transcript)
        status = chat.status()
    if damaged and not added and not skipped:
        raise click.ClickException(f"nothing in {file} could be read")
    outcome = [f"Imported {terminal.counted(added, 'message')} ({transcript.format}) into {name}"]
    outcome += [f"{skipped:,} already there"] * bool(skipped)
    outcome += [f"{damaged:,} damaged"] * bool(damaged)
    window = f"The window takes {status.tokens:,} of {status.budget:,} tokens."
    terminal.write(f"{'; '.join(outcome)}. {window}\n")
    if skips := [
        f"{count:,} {reason}" for reason, count in transcript.skipped.most_common() if count
    ]:
        terminal.write(terminal.printable(f"Records skipped: {'; '.join(skips)}.") + "\n")
    if foreign:
        left_out = terminal.counted(foreign, "record")
        raise click.ClickException(f"left out {left_out} that could not be read")


@click.command("export")
@click.argument("name", type=NAME)
@click.option("--mask", is_flag=True, help="Hide whatever looks like a key or a password.")
@shared()
def export_command(options: Options, name: str, mask: bool) -> None:
    """Print a conversation, one OpenAI-shaped message a line."""
    from fanfold import transcripts
    from fanfold.cli import opening, terminal

    with opening.existing(options, name) as chat:
        for message in chat:
            terminal.write(
                transcripts.dumps(transcripts.masked(message) if mask else message) + "\n"
            )
