"""Looking into conversations, and organising them."""

from dataclasses import asdict

import click

from fanfold.cli.completion import NAME
from fanfold.cli.options import Options, shared


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
@shared()
def list_command(options: Options, as_json: bool) -> None:
    """List the conversations in the store."""
    from fanfold.agent import Controls
    from fanfold.cli import display, opening, terminal
    from fanfold.web.catalog import Catalog, families

    rows = []
    if opening.store_exists(options):
        with opening.existing_store(options) as store:
            for chat, row in Catalog(store, ()).rows():
                label = Controls(chat).status().label if row["kind"] == "agent" else None
                rows.append(row | {"agent": label})
    if as_json:
        terminal.write_json(rows)
    elif not rows:
        terminal.say("No conversations yet. Start one with `fanfold chat` or `fanfold import`.")
    else:
        display.show_conversations(families(rows))


@click.command("read")
@click.argument("name", type=NAME)
@click.argument("message_id", metavar="ID", type=int)
@click.option("--page", type=click.IntRange(min=1), default=1, metavar="N", help="[default: 1]")
@shared()
def read_command(options: Options, name: str, message_id: int, page: int) -> None:
    """Show one message in full, a page at a time."""
    from fanfold.cli import display, opening

    with opening.existing(options, name) as chat:
        display.show_page(chat.read(message_id, page))


@click.command("search", context_settings={"ignore_unknown_options": True})
@click.argument("words", metavar="[NAME] TEXT", type=NAME, nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(min=1), default=20, metavar="N", help="[default: 20]")
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
@shared()
def search_command(options: Options, words: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Find messages, folded or not.

    TEXT is plain text in any language, with no syntax. Without NAME, all are searched.
    """
    from fanfold.cli import display, opening, terminal

    if len(words) > 2:
        raise click.UsageError(f"expected [NAME] TEXT, with TEXT in quotes; got {' '.join(words)}")
    *name, text = words
    with opening.existing_store(options) as store:
        chats = [opening.find(store, *name)] if name else store.conversations()
        hits = [(chat.name, hit) for chat in chats for hit in chat.search(text, limit)]
    hits = sorted(hits, key=lambda pair: -pair[1].score)[:limit]
    if as_json:
        terminal.write_json(
            [
                {"conversation": chat, "id": hit.id, "role": hit.message.role}
                | {"name": hit.message.name, "snippet": hit.snippet, "text": hit.text}
                | {
                    "at": hit.message.at.isoformat()
                    if hit.message.dated and hit.message.at
                    else None
                }
                for chat, hit in hits
            ]
        )
    else:
        display.show_hits(("" if name else chat, hit) for chat, hit in hits)


@click.command("prompt")
@click.argument("name", type=NAME)
@click.option("--ask", metavar="TEXT", help="Show the prompt as if TEXT were the next message.")
@click.option(
    "--reply", type=int, metavar="ID", help="Show the prompt that was sent for this reply."
)
@click.option("--full", is_flag=True, help="Show every segment's whole text.")
@click.option("--json", "as_json", is_flag=True, help="Print the messages and segments as JSON.")
@shared("window")
def prompt_command(
    options: Options, name: str, ask: str | None, reply: int | None, full: bool, as_json: bool
) -> None:
    """Show a conversation's prompt, segment by segment.

    Nothing is written, so --budget, --layout and --system only show what they would do.
    """
    from fanfold.cli import display, opening, terminal
    from fanfold.conversation import View, checked_settings, parse

    if ask is not None and reply is not None:
        raise click.UsageError("give --ask or --reply, not both")
    with opening.existing(options, name) as chat:
        if reply is None:
            changes = checked_settings(options.budget, options.system, options.layout)
            prompt = chat.build(chat.preview(View(() if ask is None else (parse(ask),), changes)))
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


@click.command("directives")
@click.argument("name", type=NAME)
@click.option(
    "--remove", type=int, metavar="ID", help="Remove the directive that this message gave."
)
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
@shared()
def directives_command(options: Options, name: str, remove: int | None, as_json: bool) -> None:
    """List a conversation's standing instructions."""
    from fanfold.cli import display, opening, terminal

    with opening.existing(options, name) as chat:
        if remove is not None:
            chat.remove_directive(remove)
        directives = chat.directives()
    if as_json:
        terminal.write_json([asdict(directive) for directive in directives])
    else:
        display.show_directives(directives)


@click.command("rename")
@click.argument("name", type=NAME)
@click.argument("new_name")
@shared()
def rename_command(options: Options, name: str, new_name: str) -> None:
    """Give a conversation a new name."""
    from fanfold.cli import opening, terminal

    with opening.existing_store(options) as store:
        store.rename(opening.find(store, name).name, new_name)
    terminal.write(f"Renamed {name} to {new_name}.\n")


@click.command("branch")
@click.argument("name", type=NAME)
@click.argument("new_name")
@click.option("--at", type=int, metavar="ID", help="The last message to share. [default: all]")
@shared()
def branch_command(options: Options, name: str, new_name: str, at: int | None) -> None:
    """Start a new conversation from another's history.

    The history is shared, not copied, and the original is not changed.
    """
    from fanfold.cli import opening, terminal

    with opening.existing(options, name) as chat:
        held = terminal.counted(chat.branch(new_name, at).status().messages, "message")
    terminal.write(f"Created {new_name}, with {held} from {name}.\n")


@click.command("pin")
@click.argument("name", type=NAME)
@click.argument("message_id", metavar="[ID]", type=int, required=False)
@click.option("--remove", is_flag=True, help="Unpin the message.")
@shared()
def pin_command(options: Options, name: str, message_id: int | None, remove: bool) -> None:
    """Keep a message in every prompt, and list the pins.

    `fanfold search` shows the ids of messages. Without ID, this only lists.
    """
    from fanfold.cli import display, opening

    if remove and message_id is None:
        raise click.UsageError("--remove needs the ID of a message")
    with opening.existing(options, name) as chat:
        if message_id is not None:
            (chat.unpin if remove else chat.pin)(message_id)
        with chat.log() as log:
            pins = log.messages(sorted(chat.window(log).pinned)).values()
    display.show_pins(list(pins))
