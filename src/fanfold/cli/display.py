"""Prompts, hits and pages, as the commands and the chat both show them."""

from collections.abc import Iterable, Sequence

from rich.table import Column, Table
from rich.text import Text

from fanfold.cli.terminal import counted, gauge, one_line, out, printable, say, write
from fanfold.window import dates, markup
from fanfold.window.conversation import Directive
from fanfold.window.excerpts import Page
from fanfold.window.prompt import Prompt, Segment
from fanfold.window.search import Hit

_COLOURS = {
    "system": "blue",
    "pin": "magenta",
    "directive": "magenta",
    "summary": "yellow",
    "recall": "green",
    "batch": "green",
    "state": "cyan",
}


def show_prompt(prompt: Prompt, *, full: bool) -> None:
    if full:
        for segment in prompt.segments:
            share = f"{segment.tokens} tokens, {segment.tokens / prompt.budget:.1%}"
            title = f"── {segment.id} · {segment.kind} · {segment.role} turn · {share}"
            out.print(Text(title, _COLOURS.get(segment.kind, "cyan")), soft_wrap=True)
            write(_text(segment) + "\n")
    elif prompt.segments:
        out.print(_table(prompt))
    total = gauge(prompt.tokens, prompt.budget)
    out.print(total + (", partly estimated" if prompt.estimated else ""), soft_wrap=True)


def _table(prompt: Prompt) -> Table:
    rows = [
        (s.id, s.kind, f"{s.tokens:,}", f"{s.tokens / prompt.budget:.1%}") for s in prompt.segments
    ]
    titles = ("id", "kind", "tokens", "share")
    columns = [
        Column(title, justify="right" if index > 1 else "left", no_wrap=True)
        for index, title in enumerate(titles)
    ]
    text = Column("text", no_wrap=True, overflow="ellipsis", ratio=1)
    table = Table(*columns, text, box=None, expand=True, pad_edge=False)
    for segment, row in zip(prompt.segments, rows, strict=True):
        preview = Text(one_line(_text(segment)[:400]), "default")
        table.add_row(*row, preview, style=_COLOURS.get(segment.kind))
    return table


def _text(segment: Segment) -> str:
    calls = [call["function"] for call in segment.fields.get("tool_calls", ())]
    lines = [segment.text, *(f"{call['name']}({call['arguments']})" for call in calls)]
    lines += (f"[{part['type']}]" for part in segment.parts if isinstance(part, dict))
    return "\n".join(filter(None, lines))


def show_hits(hits: Iterable[tuple[str, Hit]]) -> None:
    """Each hit comes with its conversation's name, or with nothing if there is only one."""
    shown = False
    for name, hit in hits:
        message, shown = hit.message, True
        label = f"{name} #{hit.id} {dates.spell(markup.day_of(message)) * message.dated}".strip()
        speaker = (f" {one_line(markup.speaker(message))}: ", "bold")
        line = Text.assemble((printable(label), "dim"), speaker, one_line(hit.snippet))
        out.print(line, soft_wrap=True)
    if not shown:
        say("No matches.")


def show_directives(directives: Sequence[Directive]) -> None:
    for directive in directives:
        notes = "  (doubtful)" * directive.doubtful
        notes += "" if directive.shown else "  (no room for it at this budget)"
        line = Text.assemble(
            (f"#{directive.id} ", "dim"), one_line(directive.text), (notes, "yellow")
        )
        out.print(line, soft_wrap=True)
    if not directives:
        say("No standing instructions.")


def show_page(page: Page) -> None:
    write(page.text if page.text.endswith("\n") else page.text + "\n")
    if page.pages > 1:
        say(f"Page {page.number} of {counted(page.pages, 'page')}, from line {page.first_line:,}.")
