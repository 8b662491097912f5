import click

from fanfold.cli.options import Options, shared


@click.command("prompt")
@click.argument("name")
@click.option("--ask", metavar="TEXT", help="As it would be if this were said next.")
@click.option("--reply", type=int, metavar="ID", help="As it was sent for that reply.")
@click.option("--full", is_flag=True, help="Show every segment's whole text.")
@click.option("--json", "as_json", is_flag=True, help="Print the messages and segments as JSON.")
@shared("window")
def command(
    options: Options, name: str, ask: str | None, reply: int | None, full: bool, as_json: bool
) -> None:
    """Show a conversation's prompt, segment by segment.

    Nothing is written, so --budget, --layout and --system only show what they would do.
    """
    from fanfold.cli import display, opening, terminal
    from fanfold.window.conversation import keeper_of, parse
    from fanfold.window.library import changes_of

    if ask is not None and reply is not None:
        raise click.UsageError("give --ask or --reply, not both")
    with opening.existing(options, name) as chat:
        if reply is None:
            changes = changes_of(options.budget, options.system, options.layout)
            prompt = keeper_of(chat).prompt(*([] if ask is None else [parse(ask)]), **changes)
        else:
            prompt = (receipt := chat.receipt(reply)).prompt
            if receipt.removed:
                terminal.warn("Something has since been removed from this prompt by a purge.")
    if not as_json:
        display.show_prompt(prompt, full=full)
        return
    shown = ("id", "kind", "tokens", "text", "sources")
    terminal.write_json(
        {
            "messages": prompt.messages,
            "tools": prompt.tools,
            "tokens": prompt.tokens,
            "budget": prompt.budget,
            "estimated": prompt.estimated,
            "segments": [{key: getattr(s, key) for key in shown} for s in prompt.segments],
        }
    )
