"""Protected delivery. A batch is logged whole, outside the window, so none is refused for room.

Code reads it from the log. A model is shown it a portion at a time, and a portion stays until it is
released. A release saves the state in the same commit, and must start where the last one ended, so
every character counts exactly once.
"""

import json
from dataclasses import dataclass, replace

from fanfold.conversation.edit import Edit
from fanfold.errors import InvalidInput, Refused
from fanfold.message import Json, Message
from fanfold.store import BATCH, Log, Note, batches, contents, schema
from fanfold.window import Prompt, folding, state


@dataclass(frozen=True)
class Batch:
    id: int
    """The message that holds it."""
    number: int
    text: str
    span: range
    """Its place in the stream, in characters."""
    cursor: Json
    """Where its source stood afterwards."""


on_show = state.portion_on_show


def deliver(edit: Edit, text: str, cursor: Json | None = None) -> Batch:
    if not isinstance(text, str) or not text:
        raise InvalidInput("a batch must be text, and not empty")
    commit, cursor = edit.commit, cursor or {}
    number, start = edit.delivered or _delivered(commit)
    message = edit.window.deliver(Message("tool", text, BATCH, commit.now, trusted=False))
    batch = Batch(message.id, number + 1, text, range(start, start + len(text)), cursor)
    commit.add(
        schema.batches,
        start=start,
        stop=batch.span.stop,
        number=batch.number,
        message=batch.id,
        cursor=commit.texts.add(contents.compact_json(cursor)),
    )
    edit.delivered = (batch.number, batch.span.stop)
    return batch


def _delivered(log: Log) -> tuple[int, int]:
    last = batches.past(log, batches.delivered(log) - 1, 1)
    return (last[0].number, last[0].stop) if last else (0, 0)


def read(log: Log, after: int = 0, most: int = 16) -> list[Batch]:
    """The batches from that place in the stream on, released or not."""
    rows = batches.past(log, after, most)
    messages = log.messages(row.message for row in rows)
    cursors = contents.fetch(log.connection, (row.cursor for row in rows))
    return [
        Batch(
            row.message,
            row.number,
            messages[row.message].text[max(0, after - row.start) :],
            range(max(after, row.start), row.stop),
            json.loads(cursors[row.cursor]),
        )
        for row in rows
    ]


def latest(log: Log) -> Batch | None:
    last = batches.past(log, batches.delivered(log) - 1, 1)
    return read(log, last[0].start, 1)[0] if last else None


def waiting(log: Log, most: int = 16) -> list[Batch]:
    """What is logged and not released, oldest first."""
    return read(log, batches.released(log), most)


def show(edit: Edit) -> bool:
    """Put the next portion in the prompt, split to fit. Says whether there was one."""
    window = edit.window
    if on_show(window):
        return True
    _catch_up(edit)
    if not (found := waiting(edit.commit, 1)):
        return False
    (batch,) = found
    note = Note(
        window.next_id("note"), BATCH, batch.id, (batch.text,), (batch.id,), 0, batch.span.start
    )
    window.add_note(replace(note, parts=(batch.text[: state.portion(window, note)],)))
    folding.check_room(window)
    return True


def seen(prompt: Prompt) -> range | None:
    """The part of the stream that a prompt shows. A smaller budget splits a portion further."""
    spans = (segment.id[1:].split("-") for segment in prompt.tail if segment.kind == BATCH)
    return next((range(int(start), int(stop)) for start, stop in spans), None)


def release(edit: Edit, span: range, value: state.Value, memo: Json | None = None) -> None:
    """Save the state that results from this part of the stream, and let that part go."""
    commit, window = edit.commit, edit.window
    _catch_up(edit)
    reached = batches.released(commit)
    if not reached == span.start < span.stop <= batches.delivered(commit):
        raise Refused(
            "exactly_once",
            f"characters {span.start}-{span.stop} are not the next part of the stream, which has "
            f"been applied up to {reached}",
        )
    state.save(window, value, memo, lasting=True)
    if shown := on_show(window):
        window.retire_note(shown.id)
    commit.add(schema.releases, start=span.start, stop=span.stop)


def _catch_up(edit: Edit) -> None:
    """Make this commit's own deliveries and releases readable."""
    edit.hand_over_messages()
    edit.commit.flush()
