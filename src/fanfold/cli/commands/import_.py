import click

from fanfold.cli.options import Options, shared


@click.command("import")
@click.argument("file")
@click.option("--into", "name", required=True, metavar="NAME", help="The conversation to add to.")
@click.option("--format", "format_", metavar="FORMAT", help="[default: told from the content]")
@click.option("--pick", metavar="N|TITLE", help="One conversation from a file of several.")
@shared("window")
def command(options: Options, file: str, name: str, format_: str | None, pick: str | None) -> None:
    """Add a transcript's messages to a conversation.

    FILE holds OpenAI messages, a Pi or Claude Code session, a ChatGPT export or an IRC log; - is
    standard input. Messages that the conversation already has are skipped.
    """
    from rich import progress

    from fanfold import transcripts
    from fanfold.cli import opening, terminal

    damaged = 0

    def report(problem: transcripts.Problem) -> None:
        nonlocal damaged
        damaged += 1
        terminal.warn(f"{file}: {problem}")

    bar = progress.Progress(
        console=terminal.err, transient=True, disable=not terminal.err.is_terminal
    )
    task = bar.add_task("Importing", total=None)
    transcript = transcripts.read(
        file,
        format=format_,
        pick=pick,
        on_problem=report,
        on_progress=lambda done, total: bar.update(task, completed=done, total=total),
    )
    with opening.created(options, name) as chat, bar:
        fresh = transcripts.unseen(transcript, chat)
        added = chat.extend(fresh)
        status = chat.status()
    if damaged and not added and not fresh.skipped:
        raise click.ClickException(f"nothing in {file} could be read")
    outcome = [f"Imported {terminal.counted(added, 'message')} ({transcript.format}) into {name}"]
    outcome += [f"{fresh.skipped:,} already there"] * bool(fresh.skipped)
    outcome += [f"{damaged:,} damaged"] * bool(damaged)
    window = f"The window takes {status.tokens:,} of {status.budget:,} tokens."
    terminal.write(f"{'; '.join(outcome)}. {window}\n")
