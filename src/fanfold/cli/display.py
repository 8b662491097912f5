"""Prompts, hits, pages and checkpoints in the terminal."""

import difflib
import re
import stat
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from rich.table import Column, Table
from rich.text import Text

from fanfold.cli.terminal import (
    counted,
    gauge,
    one_line,
    out,
    printable,
    say,
    warn,
    write,
    write_json,
)
from fanfold.conversation import Directive
from fanfold.errors import FanfoldError
from fanfold.memory import Hit
from fanfold.message import Json, Message
from fanfold.sandbox import Checkpoint, Checkpoints, FileChange, Point, Undone, Version, outline
from fanfold.store.statistics import Statistics
from fanfold.text import dates, markup
from fanfold.text.excerpts import Page
from fanfold.window import Prompt, Segment

_COLOURS = {
    "system": "blue",
    "pin": "magenta",
    "directive": "magenta",
    "summary": "yellow",
    "recall": "green",
    "batch": "green",
    "state": "cyan",
}
_NO_NEWLINE = "\n\\ No newline at end of file\n"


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


def show_pins(pins: Sequence[Message]) -> None:
    for pin in pins:
        speaker = (f"{one_line(markup.speaker(pin))}: ", "bold")
        line = Text.assemble((f"#{pin.id} ", "dim"), speaker, one_line(pin.full_text[:200]))
        out.print(line, soft_wrap=True)
    if not pins:
        say("No pinned messages.")


def show_totals(title: str, rows: Mapping[str, Statistics]) -> None:
    titles = ("replies", "sent", "saved", "written", "cached", "cost")
    numbers = (Column(title, justify="right", no_wrap=True) for title in titles)
    table = Table(Column(title, overflow="fold"), *numbers, box=None, pad_edge=False)
    for label, totals in [*rows.items(), ("total", sum(rows.values(), Statistics()))]:
        counts = (f"{n:,}" for n in (totals.replies, totals.sent, totals.saved, totals.written))
        reuse = "-" if totals.cache_reuse is None else f"{totals.cache_reuse:.0%}"
        table.add_row(label, *counts, reuse, f"${totals.cost:,.4f}")
    table.rows[-1].style = "bold"
    out.print(table)


def show_page(page: Page) -> None:
    write(page.text if page.text.endswith("\n") else page.text + "\n")
    if page.pages > 1:
        say(f"Page {page.number} of {counted(page.pages, 'page')}, from line {page.first_line:,}.")


def show_history(checkpoints: Iterable[Checkpoint], *, as_json: bool) -> None:
    if as_json:
        write_json(
            [
                {
                    "step": str(point),
                    "at": at.isoformat(),
                    "note": note,
                    "changes": [
                        {"path": str(c.path), "change": _verb(c)} for c in outline(changes)
                    ],
                }
                for point, at, note, changes in checkpoints
            ]
        )
        return
    for point, at, note, changes in checkpoints:
        write(f"step {point}  {at.astimezone():%Y-%m-%d %H:%M:%S}  {note}".rstrip() + "\n")
        _list(changes)


def show_diff(checkpoints: Checkpoints, since: Point) -> None:
    def lines(version: Version) -> list[str] | None:
        data = checkpoints.content(version)
        if data is None or b"\0" in data or stat.S_ISLNK(version.mode):
            return None
        try:
            return re.findall(r"[^\n]*\n|[^\n]+", data.decode())
        except UnicodeError:
            return None

    for change in outline(checkpoints.net(since)):
        old, new, name = lines(change.old), lines(change.new), one_line(str(change.path))
        if old is None or new is None or old == new:
            write(f"# {_verb(change)} {name}\n")
            continue
        before = f"a/{name}" if change.old.mode else "/dev/null"
        after = f"b/{name}" if change.new.mode else "/dev/null"
        diff = difflib.unified_diff(old, new, before, after)
        write("".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in diff))


def show_undone(undone: Undone) -> None:
    _list(undone.changes)
    if undone.changes:
        say(f"To take this back, undo --to {undone.before}.")
    elif not undone.left:
        say("The folder is already as it was then.")
    for path, why in undone.left.items():
        warn(f"Left {one_line(str(path))}: {why}.")
    if undone.left:
        raise FanfoldError(f"{counted(len(undone.left), 'path')} could not be put back")


def _list(changes: Iterable[FileChange]) -> None:
    for change in outline(changes):
        slash = "/" * stat.S_ISDIR(change.new.mode or change.old.mode)
        write(f"  {_verb(change):8} {one_line(str(change.path))}{slash}\n")


def _verb(change: FileChange) -> str:
    return "removed" if not change.new.mode else "changed" if change.old.mode else "added"


def show_conversations(families: list[tuple[Json, list[Json]]]) -> None:
    """Each is a row of the catalogue, with those of its subagents."""
    table = Table(box=None, pad_edge=False)
    table.add_column("name", overflow="fold", min_width=16)
    table.add_column("title", overflow="fold")
    table.add_column("kind")
    table.add_column("messages", justify="right", min_width=8)
    table.add_column("updated", no_wrap=True, min_width=16)
    for head, subagents in families:
        for row in (head, *subagents):
            client = one_line(row["client"].partition("/")[0].partition(" ")[0][:20])
            kind = f"agent: {row['agent']}" if row["agent"] else client or row["kind"]
            title = Text(one_line(row["title"]) if row["title"] != row["name"] else "")
            if row is head and row["folder"]:
                title.append(f"\n{one_line(row['folder'])}", "dim")
            table.add_row(
                Text(row["name"] if row is head else f"└ {row['name']}"),
                title,
                Text(kind if row is head else "subagent"),
                f"{row['messages']:,}",
                f"{datetime.fromisoformat(row['updated']).astimezone():%Y-%m-%d %H:%M}",
            )
    out.print(table)
