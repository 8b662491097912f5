"""From the store's rows to a window. The cost follows the window's size, not the log's."""

from collections.abc import Iterator
from itertools import islice, takewhile

from fanfold.errors import NotFound
from fanfold.memory import summaries, work
from fanfold.message import Message
from fanfold.store import (
    Key,
    Log,
    Measure,
    Settings,
    Summary,
    WindowRow,
    batches,
    schema,
    snapshots,
)
from fanfold.window import Counter, Recorder, Window

_RECORDER = Recorder(work.is_command, work.is_essential, work.can_follow, work.write_record)
_AT_ONCE = 500


def measures(rows: list[WindowRow]) -> dict[Key, Measure]:
    return {
        (row.kind, row.item): Measure(row.tokens, row.keep, row.counter or "")
        for row in rows
        if row.tokens is not None
    }


def empty(settings: Settings, count: Counter) -> Window:
    return Window(settings, count, summaries.extract, _RECORDER, work.WorkState())


def window(
    log: Log, rows: list[WindowRow], settings: Settings, count: Counter, known: dict[Key, Measure]
) -> Window:
    """Read the window's items, and measure those whose measures are not known."""

    def items(kind: str) -> list[int]:
        return [row.item for row in rows if row.kind == kind]

    tables = {"message": schema.messages, "summary": schema.summaries, "note": schema.notes}
    loaded = Window(
        settings,
        count,
        summaries.extract,
        _RECORDER,
        work.WorkState(),
        messages=log.messages(items("message")),
        summaries=log.summaries(items("summary")),
        notes=log.notes(items("note")),
        pinned=frozenset(row.item for row in rows if row.pinned),
        covered=frozenset(row.item for row in rows if row.covered),
        has_batches=bool(batches.delivered(log)),
        newest=log.path.newest,
        last_ids={kind: log.last(table) for kind, table in tables.items()},
    )
    if loaded.newest:
        newest = loaded.messages.get(loaded.newest) or log.message(loaded.newest)
        loaded.last_reply = newest.id if newest.role == "assistant" else newest.last_reply
    if loaded.summaries:
        _restore_work(log, loaded)
    keys = loaded.contents()
    loaded.measures = {key: known[key] for key in keys if key in known}
    loaded.remeasure([key for key in keys if key not in known])
    return loaded


def _restore_work(log: Log, loaded: Window) -> None:
    """From the last snapshot. After a purge, an upgrade or a long rewind, from the log."""
    saved = next(filter(None, map(work.WorkState.decoded, snapshots.latest_first(log))), None)
    if saved is None and not (loaded.records or snapshots.has_results(log)):
        return
    state = saved or work.WorkState()
    loaded.work_saved, last = state.through, max(s.last_message for s in loaded.summaries.values())

    def folded_since() -> Iterator[Message]:
        ids = takewhile(lambda item: item <= last, log.path.after(state.through))
        while page := list(islice(ids, _AT_ONCE)):
            yield from log.messages(batches.other_messages(log, page)).values()

    loaded.work = loaded.attempt(
        "the work record",
        lambda: state.advanced(folded_since(), loaded.settings.keep),
        lambda: state.forgetting(last),
    )


def covered_by(log: Log, summary: int) -> tuple[dict[int, Message], dict[int, Summary]]:
    covered = log.covered([summary])
    return log.messages(covered.messages), log.summaries(covered.summaries)


def summary_over(log: Log, window: Window, message: int) -> int:
    """The live summary that covers a message, or one that covers summaries around it."""
    around = {
        item: log.covered([item])
        for item, summary in window.summaries.items()
        if summary.first_message <= message <= summary.last_message
    }
    holders = [item for item in around if message in around[item].messages]
    if not (holders := holders or [item for item in around if around[item].summaries]):
        raise NotFound(f"#{message} is in no fold")
    return holders[0]
