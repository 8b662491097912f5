import click

from fanfold.cli.options import Options, shared


@click.command("search", context_settings={"ignore_unknown_options": True})
@click.argument("words", metavar="[NAME] TEXT", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(min=1), default=20, metavar="N", help="[default: 20]")
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
@shared()
def command(options: Options, words: tuple[str, ...], limit: int, as_json: bool) -> None:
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
