"""Messages and commits as the page reads them. The cost follows the page, never the log."""

from collections.abc import Iterable
from datetime import datetime
from itertools import islice

from fanfold.errors import NotFound
from fanfold.message import Json
from fanfold.store import changes, remarks, schema
from fanfold.store.log import Log
from fanfold.store.records import Change
from fanfold.store.remarks import Notice
from fanfold.window import receipts, render

PAGE = 100
_LONGEST_TEXT = 100_000  # Only a tool's output or a paste, outside any room, is longer.


def page(log: Log, bot: str, before: int) -> Json:
    ids = list(islice(log.path.before(before), PAGE + 1))
    return {"messages": messages(log, bot, ids[:PAGE]), "more": len(ids) > PAGE, "commit": log.head}


def messages(log: Log, bot: str, ids: Iterable[int]) -> list[Json]:
    found = log.messages(ids)
    replies = [message.id for message in found.values() if message.role == "assistant"]
    with_receipt = {row.message for row in log.facts(schema.receipts, "message", replies)}
    asked = {row.message: row.asked for row in log.facts(schema.answers, "message", replies)}
    marked = _marks(log, list(found))
    return [
        {
            "id": message.id,
            "role": message.role,
            "name": message.name or (bot if message.role == "assistant" else message.role),
            "text": message.full_text[:_LONGEST_TEXT],
            "cut": len(message.full_text) > _LONGEST_TEXT,
            "at": _time(message.at) if message.dated else None,
            "importance": message.importance,
            "receipt": message.id in with_receipt,
            "asked": asked.get(message.id),
            **marked[message.id],
        }
        for message in found.values()
    ]


def _marks(log: Log, ids: list[int]) -> dict[int, Json]:
    """What later commits can add to a message."""
    judgments, notices = (
        remarks.judgments(log, "message", ids),
        remarks.notices(log, "message", ids),
    )
    retried = {row.message for row in log.facts(schema.alternatives, "message", ids)}
    return {
        item: {
            "judgment": judgments[item]._asdict() if item in judgments else None,
            "notice": notice(notices[item]) if item in notices else None,
            "alternatives": alternatives(receipts.rebuild(log, item)) if item in retried else [],
        }
        for item in ids
    }


def alternatives(receipt: receipts.Receipt) -> list[Json]:
    return [{"without": a.without, "text": a.message.full_text} for a in receipt.alternatives]


def notice(notice: Notice) -> Json:
    return {
        "rule": notice.cause,
        "message": notice.text,
        "refusal": notice.refusal,
        "lifts": _time(notice.lifts),
    }


def summary(log: Log, bot: str, item: int) -> Json:
    """The messages that a summary stands for, and any older summaries still to be opened."""
    if not (found := log.summaries([item])):
        raise NotFound(f"there is no summary {item} in this conversation")
    ids: list[int] = []
    unopened: tuple[int, ...] = (item,)
    while unopened and len(ids) < PAGE:
        covered = log.covered(unopened)
        ids += covered.messages
        unopened = covered.summaries
    return {
        "count": found[item].message_count,
        "text": render.summary(found[item], {row.item for row in log.window() if row.pinned}).text,
        "messages": messages(log, bot, ids),
        "more": unopened,
    }


def commits(log: Log, after: int, most: int) -> list[Json]:
    """The inspector's lines."""
    found = changes.read(log.connection, log.conversation, after, most)
    notices = remarks.notices(log, "seq", [change.seq for change in found])
    return [_line(change, notices.get(change.seq)) for change in found]


def _line(change: Change, noticed: Notice | None) -> Json:
    def names(keys: Iterable[tuple[str, int]]) -> list[str]:
        return [f"{kind[0]}{item}" if item else kind for kind, item in keys if kind != "framing"]

    return {
        "seq": change.seq,
        "at": _time(change.at),
        "action": change.action,
        "appended": [change.appended.start, change.appended.stop],
        "in": names((row.kind, row.item) for row in change.entered),
        "out": names(change.left),
        "importance": {row.item: row.importance for row in change.entered if row.kind == "message"},
        "folded": change.folded,
        "unfolded": change.unfolded,
        "tokens_before": change.tokens_before,
        "tokens_after": change.tokens_after,
        "budget": change.budget,
        "notice": noticed and notice(noticed) | {"about": noticed.message},
    }


def events(log: Log, bot: str, after: int, most: int) -> list[Json]:
    """Each commit's line, with the messages that it added and the marks that it left on others."""
    lines = commits(log, after, most)
    seqs = [line["seq"] for line in lines]
    new = {
        m["id"]: m for m in messages(log, bot, (i for c in lines for i in range(*c["appended"])))
    }
    about = {seq: judgment.message for seq, judgment in remarks.judgments(log, "seq", seqs).items()}
    about |= {row.seq: row.message for row in log.facts(schema.alternatives, "seq", seqs)}
    about |= {c["seq"]: c["notice"]["about"] for c in lines if c["notice"] and c["notice"]["about"]}
    rewound = {row.seq: row.kept for row in log.facts(schema.rewinds, "seq", seqs)}
    marked = _marks(log, [item for item in about.values() if item not in new])
    for line in lines:
        subject = about.get(line["seq"])
        line["messages"] = [new[item] for item in range(*line["appended"])]
        line["marks"] = {subject: marked[subject]} if subject in marked else {}
        line["rewound_to"] = rewound.get(line["seq"])
    return lines


def _time(when: datetime | None) -> str | None:
    return when.isoformat() if when else None
