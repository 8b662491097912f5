"""What a run leaves: the state, an account of every line, and who read how much."""

from collections.abc import Iterator

from fanfold.conversation import Conversation, batches
from fanfold.message import Json
from fanfold.store import batches as stored
from fanfold.streams import asking
from fanfold.streams.kinds import HEADER
from fanfold.streams.stream import Stream
from fanfold.window import estimate, state

_MEASURED = 20_000


def of(chat: Conversation, stream: Stream) -> Json:
    reduction = stream.reduction
    with chat.log() as log:
        saved, applied = state.current(chat.window(log)), stored.released(log)
        sample = "".join(batch.text for batch in batches.read(log, 0, 2))[:_MEASURED]
    report: Json = {"name": chat.name, "state": saved.value if saved else {}}
    by_code = 0
    if not stream.as_prose:
        by_code = (chat.tokenizer or estimate)(sample) * applied // max(1, len(sample))
        counts = reduction.totals.counts.items()
        report |= {
            "script": reduction.plan.script,
            "lines": reduction.totals.lines,
            "kinds": {kind: count.lines for kind, count in counts},
            "ignored": [kind for kind, count in counts if not count.changes],
            "changed": [change._asdict() for change in stream.changes],
        }
    return report | {"tokens": {"model": asking.tokens_read(chat), "code": by_code}}


def doubts(chat: Conversation, stream: Stream) -> Iterator[str]:
    """What passed the checks, and yet might be a mistake."""
    if stream.as_prose:
        return
    reduction = stream.reduction
    with chat.log() as log:
        saved = state.current(chat.window(log))
    if saved and not saved.whole:
        yield "the state has outgrown its share of the budget: it is all kept, and shown in part"
    if HEADER in reduction.totals.counts:
        yield f"taken as a header: {reduction.kinds.header}"
    for kind, count in reduction.totals.counts.items():
        if count.first_idle:
            number, line = count.first_idle
            yield (
                f"at least {count.idle:,} of {count.lines:,} {kind} lines changed nothing, such as "
                f"line {number:,}: {line[:80]}"
            )
